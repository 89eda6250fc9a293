//! `dashboard --webhook`.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::Value;

use crate::running::job;
use crate::support::eventually;
use crate::support::redis::Redis;
use crate::support::server::free_port;
use crate::tools::cli::{Cli, Running};
use crate::tools::web::{CLIENT, Site, fetch};

const SECRET: &str = "T000/B000/hunter2";

/// A webhook that keeps the text of each post, and answers as `reply` says for its number.
struct Receiver {
    url: String,
    texts: Arc<Mutex<Vec<String>>>,
    _site: Site,
}

impl Receiver {
    /// Where `reply` gives `None`, it never answers.
    fn start(reply: fn(usize) -> Option<StatusCode>) -> Self {
        let texts = Arc::<Mutex<Vec<String>>>::default();
        let kept = Arc::clone(&texts);
        let take = async move |Json(body): Json<Value>| {
            kept.lock().push(body["text"].as_str().unwrap().into());
            let reply = reply(kept.lock().len());
            match reply {
                Some(status) => status,
                None => std::future::pending().await,
            }
        };
        let site = Site::serve(Router::new().route(&format!("/{SECRET}"), post(take)));
        Self { url: format!("{}/{SECRET}", site.url), texts, _site: site }
    }

    fn count(&self, text: &str) -> usize {
        self.texts.lock().iter().filter(|it| it.contains(text)).count()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        eventually(text, || self.count(text) > 0);
    }
}

#[test]
fn two_dashboards_post_once_when_an_incident_begins_and_once_when_it_ends() {
    let redis = Redis::start();
    let (cli, hook) = (Cli(&redis.url), Receiver::start(|_| Some(StatusCode::OK)));
    let dashboards = [(); 2].map(|()| cli.dashboard(&["--webhook", &hook.url]).0);

    job(&cli, &["--policy", "trip = { failure_count = 1 }"], "exit 2");
    cli.run(&["open", "<!channel>", "--create", "--reason", "<https://a.test|R&D>"]).success();
    hook.wait_for("job (test): incident began");
    hook.wait_for("&lt;!channel&gt; (test): incident began");
    cli.run(&["reset", "job"]).success();
    hook.wait_for("job (test): incident ended after ");

    // One that starts later repeats nothing, and ends what another began.
    drop(dashboards);
    cli.run(&["release", "<!channel>"]).success();
    let (late, _) = cli.dashboard(&["--webhook", &hook.url]);
    hook.wait_for("&lt;!channel&gt; (test): incident ended");
    late.signal("TERM");
    late.finish().success();
    let counts = ["", "began", "mostly exit 2", "&lt;https://a.test|R&amp;D&gt;", "<"];
    assert_eq!(counts.map(|text| hook.count(text)), [4, 2, 2, 2, 0], "{:#?}", hook.texts.lock());
}

#[test]
fn an_incident_that_ends_when_its_breaker_expires_is_told_once_though_its_claim_is_lost() {
    const JOURNAL: &str = "fleetbreak:1:test/journal/rates";
    let redis = Redis::start();
    let (cli, hook) = (Cli(&redis.url), Receiver::start(|_| Some(StatusCode::OK)));
    let _dashboard = cli.dashboard(&["--webhook", &hook.url]);
    cli.run(&["open", "rates", "--create"]).success();
    hook.wait_for("incident began");

    // As it is an hour later, when nobody has called since.
    let id: String = redis.query(&["HGET", JOURNAL, "incident"]);
    let (field, began) = (format!("incident:{id}"), id.parse::<u64>().unwrap());
    let entry: String = redis.query(&["HGET", JOURNAL, &field]);
    let [expires, _edited, rest] = Vec::from_iter(entry.splitn(3, ' ')).try_into().unwrap();
    let entry = format!("{expires} {} {rest}", began - 3_600_000);
    redis.query::<()>(&["HSET", JOURNAL, &field, &entry]);
    assert_eq!(redis.query::<u8>(&["HDEL", JOURNAL, &format!("claim:{id} began")]), 1);
    assert_eq!(redis.query::<u8>(&["DEL", "fleetbreak:1:test/breaker/rates"]), 1);

    hook.wait_for("incident ended");
    assert_eq!(hook.count("incident began"), 1);
}

#[test]
fn a_webhook_that_fails_is_tried_again_and_one_that_hangs_stalls_nothing() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let hook = Receiver::start(|nth| (nth == 1).then_some(StatusCode::SERVICE_UNAVAILABLE));
    let (dashboard, url) = cli.dashboard(&["--webhook", &hook.url]);
    cli.run(&["open", "rates", "--create"]).success();
    eventually("it is tried again", || hook.count("rates") == 2);

    cli.run(&["open", "mail", "--create"]).success();
    eventually("the dashboard serves", || {
        fetch(CLIENT.get(format!("{url}metrics"))).1.contains("mail")
    });
    hook.wait_for("mail");
    dashboard.signal("TERM");
    let ran = dashboard.finish();
    assert!(ran.code == Some(0) && ran.stderr.contains("status 503"), "{ran:?}");
    assert_eq!(hook.count("rates"), 2, "a post that may have been taken is not repeated");
    assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
}

#[test]
fn the_webhooks_url_never_appears() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let dead = format!("http://127.0.0.1:{}/{SECRET}", free_port());
    cli.run(&["open", "rates", "--create"]).success();
    let mut command = cli.command(&["dashboard", "--listen", "127.0.0.1:0"]);
    let dashboard = Running::of(command.env("FLEETBREAK_WEBHOOK", &dead));
    let complaint = dashboard.complaint_with("the webhook failed");
    assert!(complaint.contains("refused") && !complaint.contains("hunter2"), "{complaint}");

    for args in [&[&*dead][..], &["--listen", &dead], &["--webhook", SECRET]] {
        let ran = cli.run(&[&["dashboard"], args].concat());
        assert!(ran.code != Some(0) && !format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}
