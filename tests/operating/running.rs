//! `run`.

use std::io::Write;
use std::process::Stdio;

use fleetbreak::{Policy, Trip, Window};
use pollster::block_on;
use serde_json::json;

use crate::support::redis::{NAMESPACE, Redis};
use crate::support::server::Server;
use crate::support::{eventually, secs};
use crate::tools::cli::{BINARY, Cli, Ran, Running, isolated, nobody_listens};
use crate::tools::{cluster_up_to, lasting, used};

pub fn job(cli: &Cli, options: &[&str], script: &str) -> Ran {
    cli.run(&[&["run", "job"], options, &["--", "sh", "-c", script]].concat())
}

/// A job that has begun, and exits with `code` when it is [let go](let_go).
pub fn held_job(cli: &Cli, code: u8) -> Running {
    let script = format!("echo begun; read line; exit {code}");
    let mut command = cli.command(&["run", "job", "--", "sh", "-c", &script]);
    let job = Running::of(command.stdin(Stdio::piped()));
    job.line_with("begun");
    job
}

pub fn let_go(mut job: Running) -> Ran {
    drop(job.child.stdin.take());
    job.finish()
}

pub fn counted<const N: usize>(cli: &Cli, counters: [&str; N]) -> [u64; N] {
    let shown = cli.json(&["show", "job"]);
    counters.map(|counter| shown["counts"][counter].as_u64().unwrap())
}

#[test]
fn the_streams_and_the_exit_code_are_the_programs_own() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let script = r#"cat; echo "$0 $1" >&2; exit 42"#;
    let mut command = cli.command(&["run", "job", "--", "sh", "-c", script, "--json", "a b"]);
    let mut running = Running::of(command.stdin(Stdio::piped()));
    running.child.stdin.take().unwrap().write_all(b"hello\n").unwrap();

    let Ran { code, stdout, stderr, .. } = running.finish();
    assert_eq!((code, &*stdout, &*stderr), (Some(42), "hello\n", "--json a b\n"));
    assert_eq!(job(&cli, &[], "true").success(), "");
    assert_eq!(job(&cli, &[], "kill -KILL $$").killed_by, Some(9));
    assert_eq!(counted(&cli, ["admitted", "succeeded", "failed"]), [3, 1, 2]);
}

#[test]
fn by_default_three_failures_in_a_row_stop_the_fourth_run() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    // This leaves a breaker with no policy, which must not pass for the library's default.
    cli.run(&["reset", "job", "--create"]).success();
    let codes = [1, 1, 0, 1, 1, 1].map(|code| job(&cli, &[], &format!("exit {code}")).code);
    assert_eq!(codes, [1, 1, 0, 1, 1, 1].map(Some));

    let rejected = job(&cli, &[], "echo ran");
    assert_eq!((rejected.code, &*rejected.stdout), (Some(75), ""));
    assert!(rejected.stderr.contains("job: the circuit is open; try again in "), "{rejected:?}");
    assert_eq!(counted(&cli, ["rejected"]), [1]);
}

#[test]
fn a_job_joins_the_workers_breaker_under_their_policy() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let breaker = used(&redis.fleet(), "job", 0, 1);

    assert_eq!(job(&cli, &[], "false").code, Some(1));
    let seen = block_on(breaker.snapshot());
    assert_eq!((seen.state, seen.policy_mismatch), (fleetbreak::State::Open, false));
    assert_eq!(job(&cli, &[], "true").code, Some(75));
}

#[test]
fn a_given_policy_applies_from_lines_or_a_file() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(toml::to_string(&lasting()).unwrap().as_bytes()).unwrap();

    let lines = ["--policy", "trip = { failure_count = 5 }", "--policy", "shadow = true"];
    job(&cli, &lines, "true").success();
    // Under the library's 10 s window, a job that runs once a minute could never trip.
    let for_jobs = Policy::builder().window(Window::sliding(secs(3600))).open_for(secs(60));
    let for_jobs = for_jobs.successes_to_close(1).probe_timeout(secs(3600));
    let expected = for_jobs.trip(Trip::failure_count(5)).shadow(true).build().unwrap();
    assert_eq!(cli.json(&["show", "job"])["policy"], json!(expected));
    job(&cli, &["--policy-file", file.path().to_str().unwrap()], "true").success();
    assert_eq!(cli.json(&["show", "job"])["policy"], json!(lasting()));

    let refused = |options: &[&str], cause| job(&cli, options, "echo ran").assert_error(cause);
    refused(&["--policy", "probes = 0"], "`probes` must be from 1 to 100");
    refused(&["--policy", "probes = 1", "--policy", "prbes = 1"], "line 2: unknown field `prbes`");
    refused(&["--policy-file", "no-such.toml"], "cannot read no-such.toml");
}

#[test]
fn a_settings_file_names_the_fleet_and_lies_under_a_given_policy() {
    let redis = Redis::start();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "[cli]\nredis = '{}'\nnamespace = '{NAMESPACE}'\n", redis.url).unwrap();
    write!(file, "[default]\ntimeout = '1s'\n[breakers.'j*']\nprobes = 7\nramp = '9S'").unwrap();
    let run = |args: &[&str]| {
        Ran::of(isolated(BINARY).env("FLEETBREAK_SETTINGS", file.path()).args(args))
    };

    run(&["run", "job", "--policy", "ramp = '1s'", "--", "true"]).success();
    let policy = &Cli(&redis.url).json(&["show", "job"])["policy"];
    let keys = json!([policy["probes"], policy["ramp"], policy["open_for"]]);
    assert_eq!(keys, json!([7, "1s", "1m"]));

    let opened = run(&["open", "job", "--for", "10M"]).success();
    assert!(opened.contains("ends in 10m") || opened.contains("ends in 9m"), "{opened}");
    run(&["show", "job", "--namespace", "other"]).assert_error("in the namespace other");
    run(&["list", "--settings", "no-such.toml"]).assert_error("no-such.toml");
}

fn settings_file(text: &str) -> tempfile::TempPath {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file.into_temp_path()
}

#[test]
fn a_key_that_leaves_the_settings_file_no_longer_applies() {
    for key in ["shadow = true", "trip = { consecutive_failures = 100 }"] {
        let redis = Redis::start();
        let cli = Cli(&redis.url);
        let file = settings_file(&format!("[breakers.'j*']\n{key}"));
        let options = ["--settings", file.to_str().unwrap()];
        job(&cli, &options, "true").success();

        std::fs::write(&file, "").unwrap();
        let codes = [(); 4].map(|()| job(&cli, &options, "false").code);
        assert_eq!(codes, [1, 1, 1, 75].map(Some), "{key}");
    }
}

#[test]
fn a_job_with_a_settings_file_still_inherits_the_workers_policy() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let fleet = redis.fleet();
    used(&fleet, "job", 1, 0);
    block_on(fleet.shutdown());
    let file = settings_file(&format!("default.probes = {}", lasting().probes()));
    let policy_of_a_run = || {
        job(&cli, &["--settings", file.to_str().unwrap()], "true").success();
        cli.json(&["show", "job"])["policy"].take()
    };
    assert_eq!(policy_of_a_run(), json!(lasting()));
    assert_eq!(cli.json(&["show", "job"])["policy_mismatch"], false);

    std::fs::write(&file, "default.probes = 7").unwrap();
    assert_eq!(policy_of_a_run(), json!(lasting().to_builder().probes(7).build().unwrap()));
    std::fs::write(&file, "").unwrap();
    assert_eq!(policy_of_a_run(), json!(lasting()));
}

#[test]
fn a_typo_in_the_settings_file_stops_a_job_but_not_an_order() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let file = settings_file("default.timout = '1s'");
    let path = file.to_str().unwrap();
    job(&cli, &["--settings", path], "echo ran").assert_error("`timout`");

    let ran = cli.run(&["open", "job", "--create", "--settings", path]);
    assert!(ran.code == Some(0) && ran.stderr.contains("`timout`"), "{ran:?}");
    assert_eq!(cli.json(&["show", "job"])["state"], "forced_open");
}

#[test]
fn a_slow_probe_keeps_its_slot_and_its_success_closes_the_circuit() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let policy = "trip = { failure_count = 1 }\nopen_for = '100ms'\nsuccesses_to_close = 1";
    assert_eq!(job(&cli, &["--policy", policy], "false").code, Some(1));
    eventually("a probe is due", || cli.json(&["show", "job"])["state"] == "half_open");

    let probe = held_job(&cli, 0);
    // Longer than a lease.
    std::thread::sleep(secs(4));
    assert_eq!(job(&cli, &[], "true").code, Some(75));
    let_go(probe).success();
    assert_eq!(cli.json(&["show", "job"])["state"], "closed");
}

#[test]
fn a_program_that_cannot_start_and_an_ignored_code_are_not_failures() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let missing = cli.run(&["run", "job", "--", "no-such-program"]);
    assert!(missing.code == Some(127) && missing.stderr.contains("no-such-program"), "{missing:?}");
    assert_eq!(cli.run(&["run", "job", "--", "/"]).code, Some(126));
    assert_eq!(job(&cli, &["--ignore", "2,64"], "exit 64").code, Some(64));
    assert_eq!(counted(&cli, ["ignored", "failed"]), [3, 0]);
}

#[test]
fn a_dead_or_frozen_redis_does_not_stop_the_program() {
    let frozen = Server::start(&[]);
    frozen.freeze();
    for url in [nobody_listens(), frozen.url()] {
        let ran = job(&Cli(&url), &[], "echo ran; exit 3");
        assert_eq!((ran.code, &*ran.stdout), (Some(3), "ran\n"));
        assert!(ran.stderr.contains("running unguarded"), "{ran:?}");
    }
}

#[test]
fn the_outcome_is_delivered_if_a_frozen_redis_thaws_while_the_program_runs() {
    let server = Server::start(&[]);
    let url = server.url();
    server.freeze();
    let unguarded = held_job(&Cli(&url), 1);
    server.thaw();
    eventually("it has tried Redis again", || !server.info("cmdstat_hdel").is_empty());
    // Nothing shows when it has read the reply.
    std::thread::sleep(secs(2));

    assert_eq!(let_go(unguarded).stderr.lines().count(), 1);
    assert_eq!(counted(&Cli(&url), ["failed"]), [1]);
}

#[test]
fn the_outcome_is_delivered_though_redis_restarts_or_was_down_at_the_start() {
    let mut server = Server::start(&[]);
    let url = server.url();
    let cli = Cli(&url);
    let guarded = held_job(&cli, 1);
    // Long enough for its breaker to go idle, so that nothing notices the restart.
    std::thread::sleep(secs(2));
    server.kill();
    let unguarded = held_job(&cli, 1);
    server.restart();
    // A store that has just been refused does not try again at once.
    std::thread::sleep(secs(1));

    assert_eq!(let_go(guarded).stderr, "");
    assert_eq!(counted(&cli, ["failed"]), [1]);
    assert_eq!(let_go(unguarded).stderr.lines().count(), 1);
    assert_eq!(counted(&cli, ["failed"]), [2]);
}

#[test]
fn an_outcome_that_cannot_be_delivered_is_reported_and_the_exit_code_stands() {
    let mut server = Server::start(&[]);
    let running = held_job(&Cli(&server.url()), 0);
    server.kill();
    let ran = let_go(running);
    assert!(ran.code == Some(0) && ran.stderr.contains("may not have been counted"), "{ran:?}");
}

#[test]
fn the_outcome_is_delivered_though_another_shard_is_out_of_service() {
    let node = cluster_up_to(16_383);
    let url = format!("redis+cluster://127.0.0.1:{}", node.port);
    let ran = job(&Cli(&url), &[], "false");
    assert_eq!((ran.code, &*ran.stderr), (Some(1), ""));
    assert_eq!(counted(&Cli(&url), ["failed", "dropped"]), [1, 0]);
}

#[test]
fn an_open_breaker_stops_the_program_though_redis_takes_no_writes() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    used(&redis.fleet(), "job", 0, 2);
    cli.run(&["open", "forced", "--create"]).success();
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);

    for name in ["job", "forced"] {
        let ran = cli.run(&["run", name, "--", "echo", "ran"]);
        assert_eq!((ran.code, &*ran.stdout), (Some(75), ""), "{ran:?}");
    }
}
