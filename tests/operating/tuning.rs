//! `set`, `unset` and `delete`, and where `show` says that each setting comes from.

use fleetbreak::{Fleet, Settings};
use pollster::block_on;
use serde_json::json;

use crate::looking::words;
use crate::running::job;
use crate::support::redis::Redis;
use crate::support::{PATIENCE, eventually};
use crate::tools::cli::Cli;
use crate::tools::web::{CLIENT, fetch};
use crate::tools::{TOKEN, lasting, used, wait_until_listed};

fn shown(cli: &Cli) -> Vec<String> {
    cli.run(&["show", "rates"]).success().lines().map(words).collect()
}

#[test]
fn set_reaches_a_worker_and_show_names_each_values_source_until_unset() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let file = Settings::from_toml("default.retry_budget = 0.2").unwrap();
    let fleet = Fleet::builder(redis.store()).store_timeout(PATIENCE).settings(file).build();
    let rates = used(&fleet, "rates", 1, 0);
    let wait_for_probes = |probes| {
        eventually("the worker follows", || {
            rates.acquire_blocking().unwrap().success().wait();
            rates.policy().probes() == probes
        });
        block_on(fleet.flush());
    };

    let keys = ["set", "rates", "probes = 3", "timeout = '2s'"];
    let terms = ["--for", "2h", "--by", "ana", "--reason", "slow vendor"];
    let said = cli.run(&[keys.as_slice(), &terms].concat()).success();
    assert!(said.starts_with("rates: live for ") && said.contains("probes = 3"), "{said}");
    wait_for_probes(3);
    let lines = shown(&cli);
    for expected in [
        "probes = 3 # live",
        "timeout = \"2s\" # live",
        "open_for = \"10m\" # code",
        "retry_budget = 0.2 # file",
        "outage_rule = true # default",
        "ago by ana: slow vendor",
    ] {
        assert!(lines.iter().any(|line| line.ends_with(expected)), "{expected}: {lines:#?}");
    }

    let left = cli.run(&["unset", "rates", "probes"]).success();
    assert!(left.ends_with(": timeout = \"2s\"\n"), "{left}");
    wait_for_probes(1);
    assert_eq!(cli.run(&["unset", "rates"]).success(), "rates: no live settings\n");
}

#[test]
fn bad_settings_are_refused_by_name_and_nothing_is_stored() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    used(&redis.fleet(), "rates", 1, 0);
    cli.run(&["set", "rates", "probes = 0"]).assert_error("`probes` must be from 1 to 100");
    cli.run(&["set", "rates", "prbes = 1"]).assert_error("`prbes`");
    cli.run(&["set", "rates"]).assert_error("give a breaker and its keys");
    cli.run(&["set", "rates", "probes = 2", "--shadow"]).assert_error("cannot be tried in shadow");
    cli.run(&["unset", "rates", "prbes"]).assert_error("not the name of a setting");
    assert_eq!(cli.json(&["history", "rates"])["actions"], json!([]));
}

#[test]
fn a_job_obeys_live_settings_and_does_not_hand_them_on() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    cli.run(&["set", "job", "--create", "trip = { failure_count = 1 }"]).success();
    assert_eq!([(); 2].map(|()| job(&cli, &[], "false").code), [Some(1), Some(75)]);
    cli.run(&["unset", "job"]).success();
    cli.run(&["reset", "job"]).success();
    assert_eq!([(); 2].map(|()| job(&cli, &[], "false").code), [Some(1), Some(1)]);
}

#[test]
fn show_gives_a_shadow_policys_report_and_how_other_workers_differ() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let other = redis.fleet();
    let policy = lasting().to_builder().probes(7).build().unwrap();
    other.breaker("rates", policy).unwrap().acquire_blocking().unwrap().success().wait();
    block_on(other.shutdown());
    used(&redis.fleet(), "rates", 1, 0);
    cli.run(&["set", "rates", "--shadow", "trip = { failure_count = 1 }"]).success();

    let lines = shown(&cli);
    let title = lines.iter().position(|line| line.starts_with("Other workers' policies")).unwrap();
    assert_eq!(lines[title + 1], "probes = 7");
    assert!(lines.iter().any(|it| it.starts_with("the shadow policy would have")), "{lines:#?}");
    assert_eq!(cli.run(&["unset", "rates", "--shadow"]).success(), "rates: no live settings\n");
}

#[test]
fn the_dashboard_sets_unsets_and_deletes_only_with_the_token_and_on_record() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    used(&redis.fleet(), "rates", 1, 0);
    let (_dashboard, url) = cli.dashboard(&["--token", TOKEN]);
    let send = |order, token| {
        let form = json!({ "breaker": "rates", "order": order, "keys": "probes = 3", "by": "ana" });
        fetch(CLIENT.post(format!("{url}orders")).bearer_auth(token).json(&form)).0
    };
    let probes = || cli.json(&["show", "rates"])["policy"]["probes"].take();

    assert_eq!((send("set", "a guess"), send("delete", "a guess"), probes()), (401, 401, json!(1)));
    assert_eq!((send("set", TOKEN), probes()), (200, json!(3)));
    assert_eq!(cli.json(&["history", "rates"])["actions"][0]["by"], "ana (dashboard)");
    assert_eq!((send("unset", TOKEN), probes()), (200, json!(1)));
    assert_eq!(send("delete", TOKEN), 200);
    assert_eq!(fetch(CLIENT.get(format!("{url}details?breaker=rates"))).0, 404);
}

#[test]
fn delete_removes_the_breakers_that_match_with_their_history() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    for name in ["old/a", "old/b", "new"] {
        cli.run(&["open", name, "--create"]).success();
    }
    wait_until_listed(&redis.fleet(), 3);
    let said = cli.run(&["delete", "old/*", "--yes"]).success();
    assert_eq!(said, "old/a: deleted; it was forced open\nold/b: deleted; it was forced open\n");
    for command in ["list", "history"] {
        let left = cli.json(&[command]);
        assert_eq!((left.as_array().unwrap().len(), &left[0]["name"]), (1, &"new".into()));
    }
}
