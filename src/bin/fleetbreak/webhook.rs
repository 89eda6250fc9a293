//! Posts messages to a webhook, in the form that Slack takes. Its URL is a secret.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::json;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::failure::Failure;
use crate::output::{complain, printable};

/// Messages that may wait for a webhook that is slow or down.
const BACKLOG: usize = 1_000;
/// Slack takes about one post a second, so a backlog goes this many messages to a post.
const LINES_PER_POST: usize = 20;
const POST_LIMIT: Duration = Duration::from_secs(5);
const SECONDS_BETWEEN_TRIES: [u64; 7] = [1, 2, 4, 8, 15, 30, 60];
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

pub struct Webhook {
    queue: Sender<String>,
    poster: JoinHandle<()>,
}

impl Webhook {
    pub fn start(url: &str) -> Result<Self, Failure> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(Failure::Plain("the webhook must be an http or https URL".into()))?;
        let client = Client::builder().timeout(POST_LIMIT).redirect(redirect::Policy::none());
        let client = client.build().map_err(|error| Failure::Plain(explain(error)))?;
        let (queue, queued) = mpsc::channel(BACKLOG);
        Ok(Self { queue, poster: tokio::spawn(post_all(client, url, queued)) })
    }

    /// It never waits.
    pub fn send(&self, message: String) {
        if let Err(refused) = self.queue.try_send(message) {
            complain(format_args!("the webhook is too far behind for: {}", refused.into_inner()));
        }
    }

    /// Gives the last messages a moment to go, since no other dashboard will send them.
    pub async fn finish(self) {
        drop(self.queue);
        let _ = timeout(DRAIN_LIMIT, self.poster).await;
    }
}

/// One post at a time, so that an incident's end never overtakes its start.
async fn post_all(client: Client, url: Url, mut queued: Receiver<String>) {
    let mut lines = Vec::new();
    loop {
        let most = if queued.len() >= LINES_PER_POST { LINES_PER_POST } else { 1 };
        if queued.recv_many(&mut lines, most).await == 0 {
            return;
        }
        if let Err(why) = post(&client, &url, &lines).await {
            complain(format_args!("the webhook failed ({why}) for: {}", lines.join("; ")));
        }
        lines.clear();
    }
}

async fn post(client: &Client, url: &Url, lines: &[String]) -> Result<(), String> {
    let text = lines.iter().map(|line| inert(line)).collect::<Vec<_>>().join("\n");
    let body = json!({ "text": text, "mrkdwn": false, "unfurl_links": false });
    let mut pauses = SECONDS_BETWEEN_TRIES.into_iter();
    loop {
        let (why, is_worth_repeating) = match client.post(url.clone()).json(&body).send().await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) => {
                let status = reply.status();
                let is_passing =
                    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                (format!("status {status}"), is_passing)
            }
            // One that went out and got no answer may have been taken.
            Err(error) => {
                let was_never_sent = error.is_connect();
                (explain(error), was_never_sent)
            }
        };
        let Some(pause) = pauses.next().filter(|_| is_worth_repeating) else { return Err(why) };
        complain(format_args!("the webhook failed ({why}); trying again in {pause}s"));
        sleep(Duration::from_secs(pause)).await;
    }
}

/// Slack reads `<!channel>` as a mention and `<url|text>` as a link, even in plain text.
fn inert(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The root cause, without the URL.
fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
