//! `list`, `show` and `watch`, and what every command has in common.

use fleetbreak::{Fleet, Force, Policy, RedisStore};
use pollster::block_on;
use serde_json::{Value, json};

use crate::support::redis::{NAMESPACE, Redis, assert_no_store_errors};
use crate::support::server::Server;
use crate::support::{PATIENCE, secs};
use crate::tools::cli::{BINARY, Cli, Ran, isolated, nobody_listens};
use crate::tools::{HOSTILE, add_counts, lasting, thousand_names, used, wait_until_listed};

pub fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn list_puts_troubled_breakers_first_and_says_why_and_until_when() {
    let redis = Redis::start();
    let fleet = redis.fleet();
    used(&fleet, "auth", 3, 0);
    used(&fleet, "mail", 3, 1);
    used(&fleet, "rates", 1, 2);
    block_on(used(&fleet, "search", 1, 0).force(Force::closed().reason("false alarm"))).unwrap();
    wait_until_listed(&fleet, 4);

    let table = Cli(&redis.url).run(&["list"]).success();
    let rows: Vec<_> = table.lines().map(words).collect();
    assert_eq!(rows[0], "NAME STATE CALLS FAILED REJECTED P50 P99 WORKERS SINCE NEXT WHY");
    assert!(rows[1].starts_with("rates open 3 66% 0 - - 1 "), "{table}");
    assert!(rows[1].contains(" ago probe in ") && rows[1].ends_with("(2 of 3 calls)"), "{table}");
    assert!(rows[2].ends_with("until released operator override: false alarm"), "{table}");
    assert_eq!(rows[3..], ["mail closed 4 25% 0 - - 1", "auth closed 3 0% 0 - - 1"]);
    assert_no_store_errors(&fleet);
}

#[test]
fn an_open_circuit_in_shadow_mode_is_not_passed_off_as_rejecting() {
    let redis = Redis::start();
    let policy = lasting().to_builder().shadow(true).build().unwrap();
    let rates = redis.fleet().breaker("rates", policy).unwrap();
    (0..2).for_each(|_| rates.acquire_blocking().unwrap().failure().wait());
    let shown = Cli(&redis.url).run(&["show", "rates"]).success();
    assert!(shown.contains("(2 of 2 calls); in shadow mode, so calls go through"), "{shown}");
}

#[test]
fn json_has_one_shape_for_list_show_and_watch() {
    let redis = Redis::start();
    let (cli, fleet) = (Cli(&redis.url), redis.fleet());
    used(&fleet, "rates", 1, 2);
    add_counts(&redis, &["rates".into()], &[("timed_out", 1), ("t12", 3)]);

    let shown = cli.json(&["show", "rates"]);
    assert_eq!((&shown["state"], &shown["calls"]), (&json!("open"), &json!(3)));
    assert_eq!((&shown["counts"]["failed"], &shown["counts"]["timed_out"]), (&json!(2), &json!(1)));
    assert_eq!((&shown["cause"], &shown["policy"]), (&shown["transitions"][0], &json!(lasting())));
    assert!((11.0..16.0).contains(&shown["latency_ms"]["p50"].as_f64().unwrap()), "{shown}");
    let time = |text: &Value| humantime::parse_rfc3339(text.as_str().unwrap()).unwrap();
    assert_eq!(time(&shown["until"]), time(&shown["cause"]["at"]) + secs(600));

    let watched = serde_json::from_str(&cli.start(&["watch", "--json"]).line_with("rates"));
    for mut other in [cli.json(&["list"])[0].take(), watched.unwrap()] {
        // The one part that moves on with time.
        other["timeline"] = shown["timeline"].clone();
        assert_eq!(other, shown);
    }
}

#[test]
fn show_gives_the_transitions_and_a_policy_that_can_be_read_back() {
    let redis = Redis::start();
    block_on(used(&redis.fleet(), "rates", 0, 2).reset()).unwrap();

    let shown = Cli(&redis.url).run(&["show", "rates"]).success();
    let (policy, transitions) = shown.split_once("Policy\n").unwrap().1.split_once("\n\n").unwrap();
    assert_eq!(toml::from_str(policy), Ok::<Policy, _>(lasting()));
    let transitions: Vec<_> = transitions.lines().map(words).collect();
    assert!(transitions[1].ends_with("ago closed reset"), "{shown}");
    assert!(transitions[2].ends_with("ago open failure count (2 of 2 calls)"), "{shown}");
}

#[test]
fn looking_writes_nothing() {
    let redis = Redis::start();
    let (cli, fleet) = (Cli(&redis.url), redis.fleet());
    used(&fleet, "rates", 0, 2);
    wait_until_listed(&fleet, 1);
    block_on(fleet.shutdown());
    let writes = || {
        let info: String = redis.query(&["INFO", "persistence"]);
        info.lines().find(|line| line.starts_with("rdb_changes")).unwrap().to_owned()
    };

    let before = writes();
    cli.run(&["list"]).success();
    cli.run(&["show", "rates"]).success();
    cli.run(&["show", "rtaes"]).assert_error("no breaker called \"rtaes\" in the namespace test");
    assert_eq!(writes(), before);
}

#[test]
fn colour_is_only_for_a_terminal() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    add_counts(&redis, &["rates".into()], &[("succeeded", 1)]);

    assert!(cli.on_terminal("$CLI list").line_with("rates").contains("\x1b[32mclosed"));
    assert!(!cli.on_terminal("NO_COLOR=1 $CLI list").line_with("rates").contains('\x1b'));
    assert!(!cli.run(&["list"]).success().contains('\x1b'));
}

#[test]
fn names_and_reasons_cannot_command_a_terminal() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    cli.run(&["open", HOSTILE, "--create", "--reason", "NOTE"]).success();
    wait_until_listed(&redis.fleet(), 1);
    // The library refuses control characters, but anything can write to Redis.
    let key = format!("fleetbreak:1:{NAMESPACE}/breaker/{HOSTILE}");
    let record: String = redis.query(&["HGET", &key, "record"]);
    let record = record.replace("NOTE", r"\u001b]0;owned\u0007\u009b2J\nforged");
    redis.query::<()>(&["HSET", &key, "record", &record]);

    let line = cli.on_terminal("NO_COLOR=1 $CLI list").line_with("<img");
    assert!(line.contains(r"\u{202e}gpj") && line.contains(r"\u{1b}]0;owned\u{7}\u{9b}2J\nforged"));
    for args in [&["list"][..], &["show", HOSTILE], &["list", "--json"], &["reset", HOSTILE]] {
        let output = cli.run(args).success();
        assert!(output.contains("forged") && !output.contains("\nforged"), "{output}");
        assert!(!output.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{output:?}");
    }
    assert_eq!(cli.json(&["show", HOSTILE])["name"], HOSTILE);
}

#[test]
fn a_thousand_breakers_are_listed_and_a_closed_pipe_is_no_error() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    add_counts(&redis, &thousand_names(), &[("succeeded", 1)]);

    assert_eq!(cli.run(&["list"]).success().lines().count(), 1001);
    for args in [&["list"][..], &["list", "--json"], &["watch"]] {
        let (_, closed) = std::io::pipe().unwrap();
        Ran::of(cli.command(args).stdout(closed)).success();
    }
}

#[test]
fn watch_logs_each_change_and_rides_out_a_lost_redis() {
    let mut server = Server::start(&[]);
    let url = server.url();
    let cli = Cli(&url);
    cli.run(&["close", "rates", "--create"]).success();

    let watch = cli.start(&["watch"]);
    watch.line_with("rates: forced closed, until released");
    cli.run(&["release", "rates"]).success();
    assert!(watch.line_with("rates").ends_with("rates: closed"));

    server.kill();
    watch.complaint_with("lost Redis");
    server.restart();
    watch.complaint_with("Redis is back");
    let store = RedisStore::from_url(&url, NAMESPACE).unwrap();
    let fleet = Fleet::builder(store).store_timeout(PATIENCE).build();
    used(&fleet, "mail", 0, 2);
    assert!(watch.line_with("mail: open").ends_with("failure count (2 of 2 calls)"));
}

#[test]
fn watch_redraws_what_fits_on_a_terminal() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    add_counts(&redis, &thousand_names()[..30], &[("succeeded", 1)]);

    let mut watch = cli.on_terminal("exec $CLI watch");
    watch.line_with("7 of 30 breakers");
    cli.run(&["open", "host-9.example.com", "--reason", "drill"]).success();
    assert!(watch.line_with("drill").contains("host-9.example.com"));
    watch.type_in("\x03");
    assert_eq!(watch.finish().code, Some(130));
}

#[test]
fn watch_fits_eighty_columns_and_still_says_why() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let name = "https://日本語.a-very-long-host-name.eu-central-1.example.com";
    add_counts(&redis, &[name.into()], &[("succeeded", 1_234_567), ("t12", 3)]);
    cli.run(&["close", name, "--for", "1h", "--reason", &"why ".repeat(40)]).success();

    let watch = cli.on_terminal("stty cols 80; NO_COLOR=1 exec $CLI watch");
    for text in ["NAME", "https://日本語"] {
        let line = anstream::adapter::strip_str(&watch.line_with(text)).to_string();
        assert!(unicode_width::UnicodeWidthStr::width(line.trim_end()) <= 80, "{line}");
    }
    let row = watch.line_with("https://日本語");
    assert!(row.contains("forced closed") && row.contains("operator override"), "{row}");
}

#[test]
fn calls_that_a_bulkhead_turns_away_are_shown_as_rejected() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    add_counts(&redis, &["db".into()], &[("succeeded", 50), ("bulkhead_full", 50)]);
    let row = words(cli.run(&["list", "--state", "troubled"]).success().lines().last().unwrap());
    assert_eq!(row, "db closed 50 0% 50 - - 0 bulkhead full: 50 calls refused");
    assert_eq!(cli.json(&["show", "db"])["refused"], 50);
}

#[test]
fn completions_need_no_fleet_and_complete_a_command() {
    let line = "source <($0 completions bash); COMP_WORDS=(fleetbreak rel); COMP_CWORD=1
        _fleetbreak fleetbreak rel fleetbreak; echo ${COMPREPLY[*]}";
    assert_eq!(Ran::of(isolated("bash").args(["-c", line, BINARY])).success(), "release\n");
}

#[test]
fn the_fleet_comes_from_flags_or_the_environment_and_never_from_a_default() {
    let redis = Redis::start();
    add_counts(&redis, &["rates".into()], &[("succeeded", 1)]);
    let list = |variables: &[(&str, &str)], flags: &[&str]| {
        Ran::of(isolated(BINARY).arg("list").args(flags).envs(variables.iter().copied()))
    };
    let (url, namespace) = (("REDIS_URL", &*redis.url), ("FLEETBREAK_NAMESPACE", NAMESPACE));

    assert!(list(&[url, namespace], &[]).success().contains("rates"));
    assert_eq!(list(&[url, namespace], &["--namespace", "other", "--json"]).success(), "[]\n");
    list(&[url], &[]).assert_error("--namespace or FLEETBREAK_NAMESPACE");
    list(&[], &[]).assert_error("--redis or REDIS_URL");
    list(&[url], &["--namespace", "a/b"]).assert_error("a namespace is");
}

#[test]
fn a_password_never_appears() {
    let server = Server::start(&["--requirepass", "hunter2-right"]);
    let with = |url: &str, password: &str| url.replace("://", &format!("://:{password}@"));
    let right = with(&server.url(), "hunter2-right");
    let (wrong, dead) = (with(&server.url(), "hunter2"), with(&nobody_listens(), "hunter2"));
    let mut help = isolated(BINARY);
    help.args(["dashboard", "--help"]).env("REDIS_URL", &right).env("FLEETBREAK_TOKEN", "hunter2");

    let mut runs = vec![Ran::of(&mut help)];
    for url in [&right, &wrong, &dead, &format!("{right}/x"), &right.replace("redis", "gopher")] {
        let commands = [&["list"][..], &["check"], &["run", "job", "--", "true"]];
        runs.extend(commands.map(|args| Cli(url).run(args)));
    }
    let misplaced =
        [&[&*right][..], &["list", &right], &["show", &right], &["open", "--for", &right]];
    runs.extend(misplaced.map(|args| Cli(&right).run(args)));
    for ran in runs {
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
    assert_eq!(Cli(&right).json(&["list"])[0]["name"], "job");
}
