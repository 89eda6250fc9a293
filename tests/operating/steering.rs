//! `open`, `close`, `release` and `reset`.

use fleetbreak::observe::Order;
use fleetbreak::{Force, Refusal};
use pollster::block_on;
use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::redis::{NAMESPACE, Redis, assert_no_store_errors};
use crate::tools::cli::Cli;
use crate::tools::{lasting, used, wait_until_listed};

#[test]
fn each_order_reaches_a_worker_and_says_what_it_left() {
    let redis = Redis::start();
    let (cli, fleet) = (Cli(&redis.url), redis.fleet());
    let rates = used(&fleet, "rates", 0, 2);
    let order = |args: &[&str], says: &str, refusal: Option<Refusal>| {
        let said = cli.run(args).success();
        assert!(said.starts_with(says), "{said}");
        let ask = || rates.call_blocking(|| Ok::<_, fleetbreak::Rejected>(()));
        eventually(says, || ask().err().map(|it| it.flatten().refusal()) == refusal);
    };

    order(&["close", "rates"], "rates: forced closed, until released", None);
    let timed = ["open", "rates", "--for", "10m"];
    cli.run(&timed).assert_error("already forced closed until it is released");
    order(
        &[&timed[..], &["--replace"]].concat(),
        "rates: forced open, ends in ",
        Some(Refusal::Forced),
    );
    order(&["release", "rates"], "rates: open, probe in ", Some(Refusal::Open));
    order(&["reset", "rates"], "rates: closed\n", None);

    let shown = cli.json(&["show", "rates"]);
    assert_eq!((&shown["policy"], &shown["policy_mismatch"]), (&json!(lasting()), &json!(false)));
    assert_no_store_errors(&fleet);
}

#[test]
fn an_override_keeps_its_reason_outlasts_a_reset_and_ends_at_its_deadline() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    used(&redis.fleet(), "rates", 1, 0);

    let opened = cli.json(&["open", "rates", "--reason", "vendor upgrade"]);
    assert_eq!(
        (&opened["cause"]["note"], &opened["until"]),
        (&json!("vendor upgrade"), &Value::Null)
    );
    assert_eq!(cli.json(&["reset", "rates"])["state"], "forced_open");
    cli.run(&["open", "rates", "--for", "300ms", "--replace"]).success();
    eventually("it ends", || cli.json(&["show", "rates"])["state"] == "closed");
}

#[test]
fn an_unknown_name_is_an_error_unless_it_is_to_be_created() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    for typo in ["open", "close", "release", "reset"].map(|order| cli.start(&[order, "rtaes"])) {
        typo.finish().assert_error("no breaker called \"rtaes\"");
    }
    assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);

    assert_eq!(cli.json(&["open", "rates", "--create"])["policy"], Value::Null);
    let first_worker = redis.fleet().breaker("rates", lasting()).unwrap();
    assert_eq!(first_worker.acquire_blocking().unwrap_err().refusal(), Refusal::Forced);
}

#[test]
fn bad_terms_are_refused_by_name_and_change_nothing() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    used(&redis.fleet(), "rates", 1, 0);

    cli.run(&["open", "rates", "--for", "0s"]).assert_error("an override lasts 1ms to 365d");
    cli.run(&["open", "rates", "--for", "9999years"]).assert_error("an override lasts");
    cli.run(&["open", "rates", "--reason", "two\nlines"]).assert_error("reason must not hold");
    cli.run(&["open", "", "--create"]).assert_error("name must be 1 to 256 bytes");
    let unitless = cli.run(&["open", "rates", "--for", "10"]);
    assert!(unitless.code == Some(2) && unitless.stderr.contains("unit"), "{unitless:?}");
    assert_eq!(cli.json(&["show", "rates"])["transitions"], json!([]));
}

#[test]
fn an_unreadable_breaker_is_not_shown_as_closed_and_a_reset_repairs_it() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    cli.run(&["open", "rates", "--create"]).success();
    wait_until_listed(&redis.fleet(), 1);
    let key = &*format!("fleetbreak:1:{NAMESPACE}/breaker/rates");
    for damage in
        [&["HSET", key, "record", "?"][..], &["HSET", key, "version", "?"], &["SET", key, "?"]]
    {
        redis.query::<()>(damage);

        let listed = cli.run(&["list"]);
        assert!(
            listed.code == Some(1) && listed.stdout.contains("rates  unreadable"),
            "{listed:?}"
        );
        cli.run(&["show", "rates"]).assert_error("reset it");
        assert_eq!(cli.run(&["reset", "rates"]).success(), "rates: closed\n");
    }
}

#[test]
fn giving_an_order_leaves_a_service_free_to_choose_the_policy() {
    let fleet = fleetbreak::Fleet::in_memory();
    block_on(Order::Force(Force::open()).give_or_create(&fleet, "rates")).unwrap().unwrap();
    let rates = fleet.breaker("rates", lasting()).unwrap();
    assert_eq!(rates.acquire_blocking().unwrap_err().refusal(), Refusal::Forced);
}
