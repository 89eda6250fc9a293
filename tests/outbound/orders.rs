//! The orders example, as real processes.

use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::example::config::Config;
use self::example::vendor::Vendor;
use crate::process::{self, Process};
use crate::rig::reqwest_client;
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{PATIENCE, secs};

#[allow(dead_code, reason = "`service_process` stands in for its `main`")]
#[path = "../../examples/orders/main.rs"]
mod example;

/// In a child this is the service. Run as a test, it shows the service with its built-in vendor.
#[tokio::test]
async fn service_process() {
    if !process::is_child() {
        let service = Service::start(&[]);
        assert_eq!(service.order("GBP").await.body["cents"], 11094);
        return service.stop();
    }
    process::follow_parent();
    let config = Config::from_env().unwrap();
    let fleet = config.fleet().unwrap().store_timeout(PATIENCE).connect_timeout(PATIENCE).build();
    example::serve(&config, &fleet).await.unwrap();
    assert_no_store_errors(&fleet);
}

struct Service {
    process: Process,
    dir: TempDir,
}

struct Answer {
    status: u16,
    retry_after: Option<u64>,
    body: Value,
}

impl Service {
    fn start(variables: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        let database = dir.path().join("orders.db");
        let usual =
            [("REDIS_URL", ""), ("RATES_URL", ""), ("DATABASE", database.to_str().unwrap())];
        let process = Process::start("orders::service_process", [&usual, variables].concat());
        Self { process, dir }
    }

    async fn call(&self, method: Method, path: &str, body: impl ToString) -> Answer {
        let request = reqwest_client().request(method, format!("{}{path}", self.process.url));
        let response = request.body(body.to_string()).timeout(PATIENCE).send().await.unwrap();
        let retry_after = response.headers().get("retry-after");
        let retry_after = retry_after.map(|it| it.to_str().unwrap().parse().unwrap());
        let (status, body) = (response.status().as_u16(), response.json::<Value>().await.unwrap());
        assert_eq!(body["error"].is_string(), status >= 400, "{status} {body}");
        Answer { status, retry_after, body }
    }

    async fn post(&self, body: impl ToString) -> Answer {
        self.call(Method::POST, "/orders", body).await
    }

    async fn order(&self, currency: &str) -> Answer {
        self.post(json!({ "customer": "Ada", "totalCents": 12900, "currency": currency })).await
    }

    fn rows(&self) -> u32 {
        let database = rusqlite::Connection::open(self.dir.path().join("orders.db")).unwrap();
        database.query_row("SELECT count(*) FROM orders", [], |row| row.get(0)).unwrap()
    }

    /// The process checks on its way out that it had no store errors.
    fn stop(self) {
        self.process.stop("TERM");
    }
}

async fn set_mode(vendor: &Vendor, mode: &str) {
    let response = reqwest_client().put(format!("{}/mode/{mode}", vendor.url)).send().await;
    response.unwrap().error_for_status().unwrap();
}

async fn calls(vendor: &Vendor) -> u64 {
    let response = reqwest_client().get(format!("{}/calls", vendor.url)).send().await;
    response.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn an_order_is_converted_stored_and_found() {
    let vendor = Vendor::start().await.unwrap();
    let service = Service::start(&[("RATES_URL", &format!("{}/", vendor.url))]);
    assert_eq!(service.call(Method::GET, "/health", "").await.body, json!({ "status": "ok" }));

    let order =
        json!({ "customer": " Ada ", "totalCents": 12900, "currency": " gbp ", "note": "gift" });
    let Answer { status, body, .. } = service.post(order).await;
    let fields = ["id", "customer", "cents", "currency", "note"].map(|name| &body[name]);
    assert_eq!((status, json!(fields)), (200, json!([1, "Ada", 11094, "GBP", "gift"])));
    let reference = body["reference"].as_str().unwrap();
    assert!(reference.starts_with("ORD-"));
    humantime::parse_rfc3339(body["createdAt"].as_str().unwrap()).unwrap();
    assert_eq!(service.call(Method::GET, &format!("/orders/{reference}"), "").await.body, body);

    let half = service.post(json!({ "customer": "Bo", "totalCents": 75, "currency": "GBP" })).await;
    assert_eq!(half.body["cents"], 65, "64.5 is rounded up");
    let euros = service.post(json!({ "customer": "Bo", "totalCents": i64::MAX })).await.body;
    assert_eq!(json!([euros["cents"], euros["currency"]]), json!([i64::MAX, "EUR"]));
    assert_eq!(calls(&vendor).await, 2);

    let metrics =
        reqwest_client().get(format!("{}/metrics", service.process.url)).send().await.unwrap();
    assert_eq!(metrics.status() == 200, cfg!(feature = "metrics"));
}

#[tokio::test]
async fn a_bad_request_is_refused_in_json_before_any_io() {
    let vendor = Vendor::start().await.unwrap();
    let service = Service::start(&[("RATES_URL", &vendor.url)]);
    for (field, values) in [
        ("customer", json!([null, "", "  ", 7])),
        ("totalCents", json!([null, 0, -1, 1.5, "100", true, u64::MAX])),
        ("currency", json!(["", "GB", "GBPX", "G8P", "£b", 826])),
        ("note", json!([1, {}])),
    ] {
        for value in values.as_array().unwrap() {
            let mut order = json!({ "customer": "Ada", "totalCents": 100, "currency": "GBP" });
            order[field] = value.clone();
            let Answer { status, body, .. } = service.post(&order).await;
            assert!(status == 422 && body["error"].as_str().unwrap().contains(field), "{order}");
        }
    }
    for body in ["", "{", "[]", "null"] {
        assert_eq!(service.post(body).await.status, 422);
    }
    for (path, status) in
        [("/orders/ORD-0", 404), ("/orders/%ff", 404), ("/", 404), ("/orders", 405)]
    {
        assert_eq!(service.call(Method::GET, path, "").await.status, status);
    }
    assert_eq!((calls(&vendor).await, service.rows()), (0, 0));
}

#[tokio::test]
async fn a_failed_lookup_is_502_and_stores_nothing() {
    let vendor = Vendor::start().await.unwrap();
    let service = Service::start(&[("RATES_URL", &vendor.url)]);
    set_mode(&vendor, "flaky").await;
    assert_eq!((service.order("GBP").await.status, calls(&vendor).await), (200, 2));

    for (mode, currency, detail) in [
        ("broken", "GBP", "status 500"),
        ("not-json", "GBP", "not the JSON"),
        ("healthy", "XXX", "status 404"),
        ("slow", "GBP", "timed out"),
    ] {
        set_mode(&vendor, mode).await;
        let started = Instant::now();
        let Answer { status, body, .. } = service.order(currency).await;
        assert!(status == 502 && body["detail"].as_str().unwrap().contains(detail), "{body}");
        // A busy machine can only make it later.
        assert!(mode != "slow" || started.elapsed() >= secs(3));
    }
    assert_eq!(service.rows(), 1);
}

#[tokio::test]
async fn failures_seen_by_one_instance_make_the_other_answer_503_without_calling_the_vendor() {
    let (redis, vendor) = (Redis::start(), Vendor::start().await.unwrap());
    let variables = [("REDIS_URL", &*redis.url), ("RATES_URL", &*vendor.url)];
    let (first, second) = (Service::start(&variables), Service::start(&variables));
    set_mode(&vendor, "broken").await;
    for _ in 0..5 {
        assert_eq!(first.order("GBP").await.status, 502);
    }

    let calls_so_far = calls(&vendor).await;
    let Answer { status, retry_after, .. } = second.order("GBP").await;
    assert!(status == 503 && matches!(retry_after, Some(1..=5)), "{status} {retry_after:?}");
    assert_eq!((calls(&vendor).await, first.rows(), second.rows()), (calls_so_far, 0, 0));
    assert_eq!(second.order("EUR").await.status, 200);
    first.stop();
    second.stop();
}
