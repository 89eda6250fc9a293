//! A provider on loopback that enforces its own limits, and knows nothing of fleetbreak.
//!
//! `POST /complete?max_tokens=N` streams an answer at a token a line, and charges for those and for
//! the words of the prompt. `GET /usage` counts the 429s that it has sent.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::stream;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

const ANSWER: &str = "Warm the pot, add a spoon of leaves for each cup, pour on boiling water, \
                      and wait four minutes.";

/// What a vendor has sold.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The most tokens in any time of `per`.
    pub tokens: u64,
    pub per: Duration,
    /// The most answers at once.
    pub streams: u64,
    /// How long a token takes.
    pub pace: Duration,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub tokens: u64,
    pub open_streams: u64,
    /// The 429s.
    pub refused: u64,
}

#[derive(Default)]
struct Account {
    usage: Usage,
    /// Each charge in the window, and the tokens that had been used before it.
    window: VecDeque<(Instant, u64)>,
}

#[derive(Clone)]
pub struct Vendor {
    pub url: String,
    plan: Plan,
    account: Arc<Mutex<Account>>,
}

impl Vendor {
    /// Serves on a free port for as long as the runtime lives.
    pub async fn start(plan: Plan) -> std::io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let vendor = Self { url, plan, account: Arc::default() };
        let routes = Router::new()
            .route("/complete", post(complete))
            .route("/usage", get(async |State(vendor): State<Self>| Json(vendor.usage())))
            .with_state(vendor.clone());
        let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap_or(()));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(vendor)
    }

    pub fn usage(&self) -> Usage {
        self.account.lock().usage
    }

    /// Charges for an answer, unless the plan has no room for it.
    fn open(&self, tokens: u64) -> Option<OpenStream> {
        let Account { usage, window } = &mut *self.account.lock();
        while window.pop_front_if(|(at, _)| at.elapsed() >= self.plan.per).is_some() {}
        let in_window = window.front().map_or(0, |(_, before)| usage.tokens - before);
        if in_window + tokens > self.plan.tokens || usage.open_streams == self.plan.streams {
            usage.refused += 1;
            return None;
        }
        window.push_back((Instant::now(), usage.tokens));
        usage.tokens += tokens;
        usage.open_streams += 1;
        Some(OpenStream(self.clone()))
    }
}

/// Counts as one of the plan's streams until it is dropped.
struct OpenStream(Vendor);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.account.lock().usage.open_streams -= 1;
    }
}

#[derive(Deserialize)]
struct Options {
    max_tokens: usize,
}

async fn complete(
    State(vendor): State<Vendor>,
    Query(options): Query<Options>,
    prompt: String,
) -> Result<Body, StatusCode> {
    let words: Vec<_> = ANSWER.split_whitespace().take(options.max_tokens).collect();
    let tokens = prompt.split_whitespace().count() + words.len();
    let open = vendor.open(tokens as u64).ok_or(StatusCode::TOO_MANY_REQUESTS)?;
    let lines = stream::unfold((words.into_iter(), open), async |(mut words, open)| {
        let line = format!("{}\n", words.next()?);
        tokio::time::sleep(open.0.plan.pace).await;
        Some((Ok::<_, Infallible>(line), (words, open)))
    });
    Ok(Body::from_stream(lines))
}
