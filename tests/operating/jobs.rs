//! `run` beside a fleet, from one day to the next, and when Redis has forgotten an override.

use std::collections::HashMap;

use fleetbreak::{Policy, State};
use pollster::block_on;
use serde_json::json;

use crate::running::{counted, job};
use crate::support::eventually;
use crate::support::redis::{NAMESPACE, Redis};
use crate::support::server::Server;
use crate::tools::cli::{Cli, Ran, nobody_listens};
use crate::tools::{used, wait_until_listed};

const DAY_MS: u64 = 24 * 3600 * 1000;

#[track_caller]
fn assert_held_back(ran: &Ran, why: &str) {
    assert_eq!((ran.code, &*ran.stdout), (Some(75), ""), "{ran:?}");
    assert!(ran.stderr.contains(why), "{why:?} is not in {ran:?}");
}

#[test]
fn a_given_policy_yields_to_the_workers_unless_it_is_imposed() {
    let redis = Redis::start();
    let (cli, fleet) = (Cli(&redis.url), redis.fleet());
    let breaker = fleet.breaker("job", Policy::default()).unwrap();
    breaker.acquire_blocking().unwrap().failure().wait();
    let strict = ["--policy", "trip = { consecutive_failures = 1 }"];

    let ran = job(&cli, &strict, "echo ran; false");
    assert!(ran.stdout == "ran\n" && ran.stderr.contains("--impose-policy"), "{ran:?}");
    let seen = block_on(breaker.snapshot());
    assert_eq!((seen.state, seen.policy_mismatch), (State::Closed, false));

    job(&cli, &[&strict[..], &["--impose-policy"]].concat(), "false");
    assert_eq!(cli.json(&["show", "job"])["state"], "open");
}

/// Moves each time in the breaker's hash back by a day, if Redis would have kept it for that long.
fn let_a_day_pass(redis: &Redis) {
    let key = &*format!("fleetbreak:1:{NAMESPACE}/breaker/job");
    assert!(redis.query::<u64>(&["PTTL", key]) > 7 * DAY_MS, "even a weekly job finds it");
    let earlier = |text: &str| -> String {
        let pieces = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let shift = |piece: &[u8]| match str::from_utf8(piece).unwrap() {
            time if time.len() == 13 && time.parse::<u64>().is_ok() => {
                (time.parse::<u64>().unwrap() - DAY_MS).to_string()
            }
            other => other.into(),
        };
        pieces.map(shift).collect()
    };
    for (field, value) in redis.query::<HashMap<String, String>>(&["HGETALL", key]) {
        redis.query::<()>(&["HSET", key, &earlier(&field), &earlier(&value)]);
        if earlier(&field) != field {
            redis.query::<()>(&["HDEL", key, &field]);
        }
    }
}

#[test]
fn a_daily_job_that_keeps_failing_is_on_record_and_sits_out_every_other_day() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let day = |script| {
        let code = job(&cli, &[], script).code.unwrap();
        let_a_day_pass(&redis);
        code
    };
    assert_eq!([day("false"), day("false")], [1, 1]);
    assert_eq!(cli.json(&["show", "job"])["warnings"], json!(["the last 2 calls failed"]));

    let scripts = ["false", "false", "false", "true", "true", "true"];
    assert_eq!(scripts.map(day), [1, 75, 1, 75, 0, 0]);
    let shown = cli.json(&["show", "job"]);
    assert_eq!((&shown["trouble"], &shown["policy"]["open_for"]), (&json!(0), &json!("1m")));
}

#[test]
fn an_override_that_a_job_has_seen_holds_while_redis_is_down_and_after_an_empty_restart() {
    let mut server = Server::start(&[]);
    let url = server.url();
    let cli = Cli(&url);
    let run = || job(&cli, &[], "echo ran");
    cli.run(&["open", "job", "--create", "--reason", "migration"]).success();
    assert_held_back(&run(), "forced open");

    server.kill();
    assert_held_back(&run(), "forced open when last seen");
    let other = ["run", "other", "--", "echo", "ran"];
    assert_eq!(cli.run(&other).stdout, "ran\n");
    server.restart();
    assert_held_back(&run(), "forced open");
    assert_eq!(cli.json(&["show", "job"])["cause"]["note"], "migration");

    cli.run(&["release", "job"]).success();
    assert_eq!(run().success(), "ran\n");
    server.kill();
    assert_eq!(run().stdout, "ran\n");
}

#[test]
fn a_remembered_override_ends_on_time_and_never_stops_the_workers() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    cli.run(&["open", "job", "--create"]).success();
    assert_held_back(&job(&cli, &[], "true"), "forced open");
    redis.query::<()>(&["FLUSHALL"]);
    let breaker = used(&redis.fleet(), "job", 1, 0);
    assert_held_back(&job(&cli, &[], "true"), "Redis has lost the override");
    assert_eq!(block_on(breaker.snapshot()).state, State::Closed);

    cli.run(&["open", "job", "--for", "2s"]).success();
    job(&cli, &[], "true");
    redis.query::<()>(&["FLUSHALL"]);
    eventually("the job runs again", || job(&cli, &[], "true").code == Some(0));
}

#[test]
fn a_release_holds_though_the_breaker_has_expired_before_the_job_is_back() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    cli.run(&["open", "job", "--create"]).success();
    assert_held_back(&job(&cli, &[], "true"), "forced open");
    block_on(redis.fleet().operator("job").unwrap().release()).unwrap();
    redis.query::<()>(&["DEL", &format!("fleetbreak:1:{NAMESPACE}/breaker/job")]);
    job(&cli, &[], "true").success();
}

#[test]
fn with_require_store_a_job_never_runs_unguarded() {
    let redis = Redis::start();
    let run = |url: &str| job(&Cli(url), &["--require-store"], "echo ran");
    assert_eq!(run(&redis.url).success(), "ran\n");
    assert_held_back(&run(&nobody_listens()), "--require-store");
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_held_back(&run(&redis.url), "--require-store");
    assert_eq!(counted(&Cli(&redis.url), ["succeeded"]), [1]);
}

#[test]
fn a_name_is_trimmed_and_a_near_miss_is_named() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let run = |name| cli.run(&["run", name, "--", "echo", "ran"]);
    for name in [" rates\t", "shard-1"] {
        cli.run(&["open", name, "--create"]).success();
    }
    wait_until_listed(&redis.fleet(), 2);
    assert_held_back(&run("rates \r"), "rates: the circuit is forced open");
    cli.run(&["show", "ratse"]).assert_error("did you mean \"rates\"?");

    for name in ["Rates", "Rates", "rate"] {
        let ran = run(name);
        let warning = "did you mean \"rates\", which is forced open?";
        assert!(ran.stdout == "ran\n" && ran.stderr.contains(warning), "{ran:?}");
    }
    assert_eq!(run("shard-2").success(), "ran\n");
}
