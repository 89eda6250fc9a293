//! The fleet's `/metrics`, and the alert rules, as Prometheus's own tool reads them.

use std::process::Stdio;

use crate::support::eventually;
use crate::support::redis::Redis;
use crate::support::server::Server;
use crate::tools::cli::{Cli, Ran, Running, isolated};
use crate::tools::web::{CLIENT, fetch};
use crate::tools::{add_counts, used, wait_until_listed};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/prometheus");
const RULES: &str = include_str!("../../prometheus/alerts.yml");

fn scrape(url: &str) -> String {
    let (status, page) = fetch(CLIENT.get(format!("{url}metrics")));
    assert_eq!(status, 200, "{page}");
    page
}

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let start = format!("fleetbreak_fleet_{series} ");
    let value = page.lines().find_map(|line| line.strip_prefix(&start));
    value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}

#[test]
fn the_dashboard_serves_the_whole_fleets_figures_with_latency() {
    let redis = Redis::start();
    let fleet = redis.fleet();
    used(&fleet, "rates", 1, 2);
    used(&fleet, r#"a"} 1 \n"#, 1, 0);
    wait_until_listed(&fleet, 2);
    add_counts(&redis, &["rates".into()], &[("t12", 3), ("bulkhead_full", 4)]);
    let (_dashboard, url) = Cli(&redis.url).dashboard(&[]);

    let page = scrape(&url);
    for (series, expected) in [
        ("store_up", 1.0),
        (r#"state{breaker="rates",state="open"}"#, 1.0),
        (r#"state{breaker="rates",state="closed"}"#, 0.0),
        (r#"window_calls{breaker="rates",outcome="failure"}"#, 2.0),
        (r#"window_refusals{breaker="rates",by="bulkhead"}"#, 4.0),
        (r#"workers{breaker="a\"} 1 \\n"}"#, 1.0),
    ] {
        assert_eq!(value(&page, series), expected, "{series}");
    }
    let median = value(&page, r#"call_duration_seconds{breaker="rates",percentile="50"}"#);
    assert!((0.011..0.016).contains(&median), "{median}");
    let words = RULES.split(|c: char| !(c.is_alphanumeric() || c == '_'));
    for name in words.filter(|word| word.starts_with("fleetbreak_fleet_")) {
        assert!(page.contains(&format!("# TYPE {name} ")), "a rule uses {name}");
    }

    let mut lint =
        Running::of(isolated("promtool").args(["check", "metrics"]).stdin(Stdio::piped()));
    lint.type_in(&page);
    drop(lint.child.stdin.take());
    lint.finish().success();
}

#[test]
fn old_figures_are_not_served_while_redis_is_lost() {
    let mut server = Server::start(&[]);
    let redis = server.url();
    Cli(&redis).run(&["open", "rates", "--create"]).success();
    let (_dashboard, url) = Cli(&redis).dashboard(&[]);
    eventually("it is served", || scrape(&url).contains("rates"));
    server.kill();
    eventually("the loss shows", || value(&scrape(&url), "store_up") == 0.0);
    assert!(!scrape(&url).contains("rates"));
}

#[test]
fn every_alert_rule_fires_when_it_should_and_not_otherwise() {
    let tests = include_str!("../../prometheus/alerts.test.yml");
    for rule in RULES.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname=\"{rule}\"")), "{rule} is never seen to fire");
    }
    let mut promtool = isolated("promtool");
    Ran::of(promtool.args(["test", "rules", "alerts.test.yml"]).current_dir(FOLDER)).success();
}
