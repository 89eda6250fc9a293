//! Who may read the dashboard, and who may give orders through it.

use fleetbreak::observe::Dashboard;
use fleetbreak::{Fleet, State};
use pollster::block_on;
use serde_json::{Value, json};

use crate::support::redis::Redis;
use crate::tools::cli::{BINARY, Cli, Ran, isolated, nobody_listens};
use crate::tools::web::{CLIENT, Site, fetch, send};
use crate::tools::{TOKEN, used};

fn open_rates() -> Value {
    json!({ "breaker": "rates", "order": "open" })
}

fn state(fleet: &Fleet) -> State {
    block_on(fleet.inspect("rates")).unwrap().unwrap().state
}

fn site_that_takes_orders() -> (Site, Fleet) {
    let fleet = Fleet::in_memory();
    used(&fleet, "rates", 1, 0);
    let dashboard = Dashboard::new(&fleet).token(TOKEN).unwrap().allow_host("Ops.Example.com");
    assert!(!format!("{dashboard:?}").contains(TOKEN));
    (Site::serve(dashboard.router()), fleet)
}

#[test]
fn the_command_serves_loopback_and_takes_no_orders_by_default() {
    let help = Ran::of(isolated(BINARY).args(["dashboard", "--help"])).success();
    assert!(help.contains("[default: 127.0.0.1:"), "{help}");

    let redis = Redis::start();
    let fleet = redis.fleet();
    used(&fleet, "rates", 1, 0);
    let (dashboard, url) = Cli(&redis.url).dashboard(&["--allow-host", "ops.example.com"]);
    assert_eq!(fetch(CLIENT.get(&url).header("host", "ops.example.com")).0, 200);
    for token in ["", TOKEN] {
        let (status, why) =
            fetch(CLIENT.post(format!("{url}orders")).bearer_auth(token).json(&open_rates()));
        assert!(status == 403 && why.contains("read-only"), "{status} {why}");
    }
    assert_eq!(state(&fleet), State::Closed);
    dashboard.signal("TERM");
    assert_eq!(dashboard.finish().code, Some(0));
}

#[test]
fn the_command_starts_without_redis_but_not_with_a_weak_token_or_a_taken_port() {
    let url = nobody_listens();
    let (dashboard, page) = Cli(&url).dashboard(&[]);
    dashboard.complaint_with("cannot use Redis");
    assert_eq!(fetch(CLIENT.get(&page)).0, 200);

    let taken = page.trim_start_matches("http://").trim_end_matches('/');
    Cli(&url).run(&["dashboard", "--listen", taken]).assert_error("cannot listen on");
    for weak in ["", "secret", "sixteen or more but spaced"] {
        Cli(&url)
            .run(&["dashboard", "--listen", taken, "--token", weak])
            .assert_error("a token is");
    }
}

#[test]
fn an_order_needs_the_token() {
    let (site, fleet) = site_that_takes_orders();
    assert_eq!(fetch(site.order(&open_rates())).0, 401);
    for wrong in ["", &TOKEN[1..], &TOKEN[..16], &format!("{TOKEN}x"), &TOKEN.to_uppercase()] {
        assert_eq!(fetch(site.order(&open_rates()).bearer_auth(wrong)).0, 401);
    }
    assert_eq!(fetch(site.get("/orders").bearer_auth(TOKEN)).0, 405);
    assert_eq!(state(&fleet), State::Closed);

    let (status, report) = fetch(site.order(&open_rates()).bearer_auth(TOKEN));
    assert!(status == 200 && report.contains(r#""state":"forced_open""#), "{status} {report}");
    assert_eq!(state(&fleet), State::ForcedOpen);
}

#[test]
fn another_origin_cannot_give_an_order_even_with_the_token() {
    let (site, fleet) = site_that_takes_orders();
    let with =
        |name, value| fetch(site.order(&open_rates()).bearer_auth(TOKEN).header(name, value)).0;
    for origin in ["https://evil.example", "http://127.0.0.1:1", "null", ""] {
        assert_eq!(with("origin", origin), 403, "{origin}");
    }
    for relation in ["cross-site", "same-site"] {
        assert_eq!(with("sec-fetch-site", relation), 403, "{relation}");
    }
    assert_eq!(state(&fleet), State::Closed);
    assert_eq!((with("origin", &site.url), with("sec-fetch-site", "same-origin")), (200, 200));
}

#[test]
fn a_rebound_name_can_neither_read_nor_order() {
    let (site, fleet) = site_that_takes_orders();
    for host in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "a b"] {
        let origin = format!("http://{host}");
        let order = site.order(&open_rates()).bearer_auth(TOKEN).header("origin", origin);
        for request in [site.get("/"), site.get("/updates"), site.get("/hystrix.stream"), order] {
            assert_eq!(send(request.header("host", host)).status(), 403, "{host}");
        }
    }
    assert_eq!(state(&fleet), State::Closed);
    for host in ["localhost:7380", "[::1]:7380", "10.0.0.7", "ops.example.COM:8443"] {
        assert_eq!(fetch(site.get("/").header("host", host)).0, 200, "{host}");
    }
}

#[test]
fn a_bad_order_is_refused_with_its_cause() {
    let (site, fleet) = site_that_takes_orders();
    for (order, expected, cause) in [
        (json!({ "breaker": "rtaes", "order": "open" }), 404, "no breaker"),
        (json!({ "breaker": "", "order": "open" }), 422, "name must be"),
        (json!({ "breaker": "rates", "order": "explode" }), 422, "unknown variant"),
        (json!({ "breaker": "rates", "order": "open", "fro": "1m" }), 422, "unknown field"),
        (json!({ "breaker": "rates", "order": "open", "for": "soon" }), 422, "not a duration"),
        (json!({ "breaker": "rates", "order": "open", "for": "0s" }), 422, "lasts 1ms to 365d"),
    ] {
        let (status, why) = fetch(site.order(&order).bearer_auth(TOKEN));
        assert!(status == expected && why.contains(cause), "{order}: {status} {why}");
    }
    assert_eq!(state(&fleet), State::Closed);
    assert_eq!(block_on(fleet.list()).unwrap().len(), 1);
}

#[test]
fn the_page_cannot_be_framed_or_load_anything_from_elsewhere() {
    let (site, _fleet) = site_that_takes_orders();
    let page = send(site.get("/"));
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");
}

#[test]
fn an_address_that_lacks_its_host_or_its_port_is_refused_with_an_example() {
    for address in ["7380", ":7380", "localhost"] {
        let ran = Cli(&nobody_listens()).run(&["dashboard", "--listen", address]);
        assert!(ran.code == Some(2) && ran.stderr.contains("such as 127.0.0.1:7380"), "{ran:?}");
    }
}
