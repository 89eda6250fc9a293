//! The gateway example, as real processes that share a real Redis.

use std::time::Duration;

use fleetbreak::{Fleet, RedisStore, Snapshot, State};
use futures_util::future::join_all;
use reqwest::Response;
use tempfile::NamedTempFile;

use self::example::vendor::{Plan, Vendor};
use crate::process::{self, Process};
use crate::rig::{patiently, reqwest_client};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{PATIENCE, ms, secs};
use crate::upstream::DeadPort;

#[allow(dead_code, reason = "`gateway_process` stands in for its `main`")]
#[path = "../../examples/gateway/main.rs"]
mod example;

/// Nothing lapses within a test, however slow the machine is.
const HOUR: Duration = secs(3600);
const ROOMY: Plan = Plan { tokens: u64::MAX, per: HOUR, streams: u64::MAX, pace: Duration::ZERO };
/// In tokens. A prompt here is one more.
const LONGEST_ANSWER: u64 = 19;

/// In a child this is the gateway. Run as a test, it shows the gateway with its built-in vendors.
#[tokio::test]
async fn gateway_process() {
    if !process::is_child() {
        let gateway = Gateway::start(&[]);
        let answer = gateway.chat("max_tokens=3&priority=low").await;
        assert_eq!(answer.text().await.unwrap(), "Warm\nthe\npot,\n");
        for (query, status) in
            [("max_tokens=1000", 413), ("max_tokens=1&priority=urgent", 400), ("", 400)]
        {
            assert_eq!(gateway.chat(query).await.status(), status, "{query}");
        }
        return gateway.stop();
    }
    process::follow_parent();
    let fleet = example::fleet().unwrap().store_timeout(PATIENCE).connect_timeout(PATIENCE).build();
    example::serve(&fleet).await.unwrap();
    assert_no_store_errors(&fleet);
}

struct Gateway(Process);

impl Gateway {
    fn start(variables: &[(&str, &str)]) -> Self {
        let unset = ["REDIS_URL", "SETTINGS", "PROVIDERS", "REPLICAS"].map(|name| (name, ""));
        Self(Process::start("gateway::gateway_process", [&unset, variables].concat()))
    }

    /// The variable `kind` lists `urls`, under the names `0`, `1` and so on.
    fn fleet<const N: usize>(redis: &Redis, kind: &str, urls: &[&str], keys: &str) -> [Self; N] {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("[default]\ntimeout = '1m'\n{keys}")).unwrap();
        let list: Vec<_> = (0..).zip(urls).map(|(nth, url)| format!("{nth}={url}")).collect();
        let (path, list) = (file.path().to_str().unwrap(), list.join(","));
        [(); N]
            .map(|()| Self::start(&[("REDIS_URL", &redis.url), ("SETTINGS", path), (kind, &list)]))
    }

    async fn chat(&self, query: &str) -> Response {
        let request = reqwest_client().post(format!("{}/chat?{query}", self.0.url)).body("Tea?");
        patiently(request.send()).await.unwrap()
    }

    /// The process checks on its way out that it had no store errors.
    fn stop(self) {
        self.0.stop("INT");
    }
}

/// The first provider, as an operator sees it.
async fn first_provider(redis: &Redis) -> Option<Snapshot> {
    let store = RedisStore::from_url(&redis.url, "gateway").unwrap();
    Fleet::builder(store).store_timeout(PATIENCE).build().inspect("0").await.unwrap()
}

async fn until(has_happened: impl AsyncFn() -> bool) {
    patiently(async {
        while !has_happened().await {
            tokio::time::sleep(ms(20)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn three_gateways_use_up_both_quotas_and_no_vendor_sends_a_429() {
    let plan = Plan { tokens: 600, per: HOUR, streams: 2, pace: ms(1) };
    let (first, second) = (Vendor::start(plan).await.unwrap(), Vendor::start(plan).await.unwrap());
    let (redis, urls) = (Redis::start(), [&*first.url, &*second.url]);
    let keys = "quota = { limit = 600, per = '1h' }\nconcurrency = 2\nqueue_for = '100ms'";
    let gateways: [_; 3] = Gateway::fleet(&redis, "PROVIDERS", &urls, keys);

    let ask_until = async |max_tokens: u64, is_enough: &dyn Fn() -> bool| {
        let ask = async |gateway: &Gateway| {
            while !is_enough() {
                let response = gateway.chat(&format!("max_tokens={max_tokens}")).await;
                if response.status() == 503 {
                    tokio::time::sleep(ms(20)).await;
                } else {
                    let answer = response.error_for_status().unwrap().text().await.unwrap();
                    assert_eq!(answer.lines().count() as u64, LONGEST_ANSWER);
                }
            }
        };
        patiently(join_all(gateways.iter().chain(&gateways).map(ask))).await;
    };
    let used = async || -> Vec<_> {
        first_provider(&redis).await.iter().flat_map(|it| &it.limits).map(|it| it.used).collect()
    };

    ask_until(LONGEST_ANSWER + 10, &|| first.usage().tokens >= 200).await;
    // Each estimate has been corrected to what the vendor charged.
    until(async || used().await == [first.usage().tokens, 0]).await;
    let is_used_up = |vendor: &Vendor| vendor.usage().tokens >= plan.tokens * 95 / 100;
    ask_until(LONGEST_ANSWER, &|| is_used_up(&first) && is_used_up(&second)).await;

    for gateway in gateways {
        let refusal = gateway.chat("max_tokens=30&priority=high").await;
        assert!(refusal.status() == 503 && refusal.headers().contains_key("retry-after"));
        gateway.stop();
    }
    assert_eq!([first.usage().refused, second.usage().refused], [0, 0]);
    assert_eq!(used().await, [first.usage().tokens, 0]);
}

#[tokio::test]
async fn the_place_of_a_gateway_that_is_killed_goes_to_another() {
    let endless = Plan { streams: 1, pace: HOUR, ..ROOMY };
    let (redis, vendor) = (Redis::start(), Vendor::start(endless).await.unwrap());
    let keys = "concurrency = 1\nqueue_for = '1m'";
    let [doomed, heir] = Gateway::fleet(&redis, "PROVIDERS", &[&vendor.url], keys);
    let stream = doomed.chat("max_tokens=1").await;
    assert_eq!(stream.status(), 200);

    let kill_once_the_heir_waits = async {
        let is_waiting = |it: Snapshot| it.limits.iter().any(|limit| limit.waiting == 1);
        until(async || first_provider(&redis).await.is_some_and(is_waiting)).await;
        drop(doomed);
    };
    let (answer, ()) = tokio::join!(heir.chat("max_tokens=1"), kill_once_the_heir_waits);
    assert_eq!((answer.status().as_u16(), vendor.usage().refused), (200, 0));
    assert!(patiently(stream.text()).await.is_err());
}

#[tokio::test]
async fn with_one_dead_replica_of_five_no_caller_of_any_gateway_sees_an_error() {
    let (redis, dead) = (Redis::start(), DeadPort::new());
    let live = join_all([ROOMY; 4].map(async |plan| Vendor::start(plan).await.unwrap())).await;
    let urls: Vec<_> = [&*dead.url].into_iter().chain(live.iter().map(|it| &*it.url)).collect();
    let keys = "trip = { failure_count = 5 }\nwindow = '1h'\nopen_for = '1h'\nconcurrency = 8";
    let gateways: [_; 3] = Gateway::fleet(&redis, "REPLICAS", &urls, keys);

    let ask = async |gateway: &Gateway| {
        for _ in 0..20 {
            let answer = gateway.chat("max_tokens=1").await;
            assert_eq!(answer.text().await.unwrap(), "Warm\n");
        }
    };
    join_all(gateways.iter().map(ask)).await;
    gateways.into_iter().for_each(Gateway::stop);

    let tokens: Vec<_> = live.iter().map(|vendor| vendor.usage().tokens).collect();
    assert!(tokens.iter().sum::<u64>() == 120 && !tokens.contains(&0), "each once: {tokens:?}");
    assert_eq!(first_provider(&redis).await.unwrap().state, State::Open);
}
