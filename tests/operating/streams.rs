//! The page's stream and the Hystrix stream.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::Body;
use axum::http::Request;
use fleetbreak::observe::Dashboard;
use fleetbreak::{Fleet, Force, Policy, RedisStore};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::redis::{NAMESPACE, Redis, assert_no_store_errors};
use crate::support::server::Server;
use crate::support::{PATIENCE, eventually, ms, secs};
use crate::tools::web::{CLIENT, Events, RUNTIME, Site, block_on};
use crate::tools::{HOSTILE, add_counts, thousand_names, used};

const REQUIRED: &str = "type name group isCircuitBreakerOpen errorPercentage errorCount \
    requestCount currentConcurrentExecutionCount latencyExecute_mean latencyExecute";
const ROLLING_COUNTS: &str = "CollapsedRequests ExceptionsThrown Failure FallbackFailure \
    FallbackRejection FallbackSuccess ResponsesFromCache SemaphoreRejected ShortCircuited Success \
    ThreadPoolRejected Timeout";
const PROPERTIES: &str = "circuitBreakerRequestVolumeThreshold \
    circuitBreakerSleepWindowInMilliseconds circuitBreakerErrorThresholdPercentage \
    circuitBreakerForceOpen circuitBreakerForceClosed executionIsolationStrategy \
    executionIsolationThreadTimeoutInMilliseconds executionIsolationThreadInterruptOnTimeout \
    executionIsolationSemaphoreMaxConcurrentRequests fallbackIsolationSemaphoreMaxConcurrentRequests \
    metricsRollingStatisticalWindowInMilliseconds requestCacheEnabled requestLogEnabled";

fn site(fleet: &Fleet) -> Site {
    Site::serve(Dashboard::new(fleet).router())
}

fn changed(update: &Value) -> Vec<&str> {
    update["changed"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(event: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&event[key], value, "{key}");
    }
}

#[test]
fn a_hystrix_event_has_every_field_and_the_whole_fleets_figures() {
    let redis = Redis::start();
    let (fleet, rates) = (redis.fleet(), ["rates".into()]);
    add_counts(&redis, &rates, &[("admitted", 12), ("succeeded", 7), ("t12", 7), ("cache_hit", 4)]);
    add_counts(&redis, &rates, &[("failed", 3), ("timed_out", 1), ("rejected", 5), ("t20", 3)]);

    let event = Events::open(site(&fleet).get("/hystrix.stream")).find(|_| true);
    let keys = [("", REQUIRED), ("rollingCount", ROLLING_COUNTS), ("propertyValue_", PROPERTIES)];
    for (prefix, names) in keys {
        names.split(' ').for_each(|it| assert!(!event[format!("{prefix}{it}")].is_null(), "{it}"));
    }
    let expected = json!({
        "type": "HystrixCommand", "name": "rates", "reportingHosts": 1,
        "isCircuitBreakerOpen": false, "currentConcurrentExecutionCount": 2,
        "requestCount": 12, "errorCount": 3, "errorPercentage": 25,
        "rollingCountSuccess": 7, "rollingCountFailure": 2, "rollingCountTimeout": 1,
        "rollingCountShortCircuited": 5, "rollingCountResponsesFromCache": 4,
        "propertyValue_executionIsolationStrategy": "SEMAPHORE",
        "propertyValue_metricsRollingStatisticalWindowInMilliseconds": 600_000,
    });
    assert_has(&event, expected);
    let latency =
        ["50", "90", "99", "99.5"].map(|it| event["latencyExecute"][it].as_u64().unwrap());
    assert!((11..=16).contains(&latency[0]), "{latency:?}");
    assert!(latency[1..].iter().all(|it| (181..=256).contains(it)), "{latency:?}");
    assert_no_store_errors(&fleet);
}

#[test]
fn the_hystrix_stream_pings_until_there_is_a_breaker_and_its_names_hold_no_markup() {
    let fleet = Fleet::in_memory();
    let site = site(&fleet);
    let mut events = Events::open(site.get("/hystrix.stream"));
    assert_eq!(events.next_text().unwrap(), "ping: \n\n");

    block_on(fleet.breaker(HOSTILE, Policy::default()).unwrap().force(Force::open())).unwrap();
    let event = events.find(|_| true);
    let name = event["name"].as_str().unwrap();
    assert!(!name.contains(['<', '>', '"', '\'', '&', '=']), "{name}");
    assert_eq!(percent_encoding::percent_decode_str(name).decode_utf8().unwrap(), HOSTILE);
    let expected = json!({
        "isCircuitBreakerOpen": true,
        "propertyValue_circuitBreakerForceOpen": true,
        "propertyValue_circuitBreakerErrorThresholdPercentage": 50,
        "propertyValue_circuitBreakerRequestVolumeThreshold": 20,
    });
    assert_has(&event, expected);
}

#[test]
fn the_stores_load_does_not_grow_with_viewers_and_ends_with_the_last() {
    let redis = Redis::start();
    add_counts(&redis, &["rates".into()], &[("succeeded", 1)]);
    let site = site(&redis.fleet());
    let view = |nth: usize| {
        let mut events = Events::open(site.get(["/updates", "/hystrix.stream"][nth % 2]));
        events.find(|_| true);
        events
    };

    for count in [1, 100] {
        let (started, before) = (Instant::now(), redis.scripts_run());
        let viewers: Vec<_> = (0..count).map(view).collect();
        // Those who come and go cost nothing either.
        (0..count).map(view).for_each(drop);
        std::thread::sleep(secs(3));
        let (reads, took) = (redis.scripts_run() - before, started.elapsed());
        println!("{} viewers: {reads} reads in {took:?}", viewers.len());
        assert!(u128::from(reads) <= took.as_millis() / 500 + 3, "{reads} reads in {took:?}");
    }
    eventually("the reading stops", || {
        let before = redis.scripts_run();
        std::thread::sleep(ms(1200));
        redis.scripts_run() == before
    });
    view(0);
}

#[test]
fn after_the_first_update_only_what_changed_is_sent() {
    let redis = Redis::start();
    add_counts(&redis, &thousand_names(), &[]);
    let site = site(&redis.fleet());
    let mut updates = Events::open(site.get("/updates"));
    let first = updates.find(|it| it["error"].is_null());
    assert_eq!(changed(&first).len(), 1000);

    add_counts(&redis, &["host-7.example.com".into()], &[("failed", 1)]);
    assert_eq!(changed(&updates.find(|it| !changed(it).is_empty())), ["host-7.example.com"]);
    redis.query::<()>(&["DEL", &format!("fleetbreak:1:{NAMESPACE}/breaker/host-8.example.com")]);
    assert_eq!(updates.find(|it| it["gone"] != json!([]))["gone"], json!(["host-8.example.com"]));
}

#[test]
fn a_viewer_who_never_reads_holds_up_nobody_and_has_no_backlog() {
    let fleet = Fleet::in_memory();
    let rates = used(&fleet, "rates", 1, 0);
    let router = Dashboard::new(&fleet).router();
    // With no socket in between, since a kernel would buffer megabytes for it.
    let request = Request::get("/updates").body(Body::empty()).unwrap();
    let stalled: Result<_, Infallible> = block_on(router.clone().oneshot(request));
    let mut stalled = stalled.unwrap().into_body().into_data_stream();

    let site = Site::serve(router);
    let mut updates = Events::open(site.get("/updates"));
    for note in ["first", "second", "third", "last"] {
        block_on(rates.force(Force::open().reason(note))).unwrap();
        updates.find(|it| it["changed"][0]["cause"]["note"] == note);
    }
    let next = stalled.next().now_or_never().unwrap().unwrap().unwrap();
    let update = str::from_utf8(&next).unwrap().rsplit_once("data: ").unwrap().1;
    let update: Value = serde_json::from_str(update).unwrap();
    assert_eq!(update["changed"][0]["cause"]["note"], "last");
}

#[test]
fn a_frozen_store_is_reported_and_its_old_figures_are_kept_but_not_passed_off_as_new() {
    let server = Server::start(&[]);
    let store = RedisStore::from_url(&server.url(), NAMESPACE).unwrap();
    let fleet = Fleet::builder(store).store_timeout(PATIENCE).build();
    used(&fleet, "rates", 0, 2);
    let site = site(&fleet);
    let mut updates = Events::open(site.get("/updates"));
    updates.find(|it| changed(it) == ["rates"]);

    server.freeze();
    assert_eq!(updates.find(|it| it["error"].is_string())["gone"], json!([]));
    let newcomer = Events::open(site.get("/updates")).find(|_| true);
    assert!(newcomer["error"].is_string() && newcomer["changed"][0]["state"] == "open");
    assert_eq!(Events::open(site.get("/hystrix.stream")).next_text().unwrap(), "ping: \n\n");
    server.thaw();
    updates.find(|it| it["error"].is_null());
}

#[test]
fn a_viewer_does_not_hold_up_a_graceful_shutdown() {
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let stopped = stopped.map(drop).shared();
    let router =
        Dashboard::new(&Fleet::in_memory()).with_graceful_shutdown(stopped.clone()).router();
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/updates", listener.local_addr().unwrap());
    let server =
        RUNTIME.spawn(axum::serve(listener, router).with_graceful_shutdown(stopped).into_future());

    let mut updates = Events::open(CLIENT.get(url));
    updates.find(|_| true);
    stop.send(()).unwrap();
    eventually("the server ends", || server.is_finished());
}
