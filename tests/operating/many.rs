//! Patterns, `--state` and `--sort`, for looking and for orders.

use serde_json::Value;

use crate::support::redis::Redis;
use crate::tools::cli::Cli;
use crate::tools::{add_counts, thousand_names, used, wait_until_listed};

/// `mail/eu` has tripped, and `search` is the busiest.
fn small_fleet() -> Redis {
    let redis = Redis::start();
    let fleet = redis.fleet();
    used(&fleet, "mail/eu", 0, 2);
    used(&fleet, "mail/us", 1, 0);
    used(&fleet, "search", 5, 0);
    wait_until_listed(&fleet, 3);
    redis
}

#[track_caller]
fn names(cli: &Cli, args: &[&str]) -> Vec<String> {
    let name = |it: &Value| it["name"].as_str().unwrap().into();
    cli.json(args).as_array().unwrap().iter().map(name).collect()
}

#[test]
fn list_takes_patterns_states_and_an_order() {
    let redis = small_fleet();
    let list = |args: &[&str]| names(&Cli(&redis.url), &[&["list"], args].concat());
    assert_eq!(list(&["mail/*"]), ["mail/eu", "mail/us"]);
    assert_eq!(list(&["*/us", "search"]), ["mail/us", "search"]);
    assert_eq!(list(&["--state", "open,forced_open"]), ["mail/eu"]);
    assert_eq!(list(&["mail*", "--state", "closed"]), ["mail/us"]);
    assert_eq!(list(&["--sort", "calls"]), ["search", "mail/eu", "mail/us"]);
    assert_eq!(list(&["mail"]), [""; 0]);
}

#[test]
fn an_order_for_many_shows_them_and_changes_nothing_until_it_is_confirmed() {
    let redis = small_fleet();
    let cli = Cli(&redis.url);
    let forced = || names(&cli, &["list", "--state", "forced"]);

    let preview = cli.run(&["open", "mail/*"]);
    assert_eq!((preview.code, preview.stdout.lines().count()), (Some(1), 3), "{preview:?}");
    assert!(preview.stderr.contains("add --yes to go ahead with these 2 breakers"), "{preview:?}");
    assert_eq!(names(&cli, &["open", "mail/*", "--dry-run"]), ["mail/eu", "mail/us"]);
    assert_eq!(names(&cli, &["open", "search", "--dry-run"]), ["search"]);
    cli.run(&["open", "post/*", "--yes", "--create"]).assert_error("matches");
    for (answer, count) in [("\n", 0), ("y\n", 2)] {
        let mut asked = cli.on_terminal("exec $CLI open 'mail/*'");
        asked.line_with("mail/us");
        asked.type_in(answer);
        asked.finish();
        assert_eq!(forced().len(), count, "{answer:?}");
    }

    let said = cli.run(&["release", "--state", "forced-open", "--yes"]).success();
    assert!(said.starts_with("mail/eu: open") && said.ends_with("\nmail/us: closed\n"), "{said}");
    assert_eq!(forced(), [""; 0]);
}

#[test]
fn a_star_in_a_breakers_own_name_is_literal_and_a_hundred_orders_all_arrive() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    add_counts(&redis, &[&thousand_names()[..100], &["host*".into()]].concat(), &[("failed", 1)]);
    assert_eq!(cli.json(&["close", "host*"])["name"], "host*");
    assert_eq!(names(&cli, &["open", "host-*", "--yes"]).len(), 100);
    assert_eq!(names(&cli, &["list", "--state", "forced-open"]).len(), 100);
}
