//! `history` and `workers`: what happened, why, who did it, and which host is sick.

use crate::looking::words;
use crate::running::job;
use crate::support::eventually;
use crate::support::redis::Redis;
use crate::tools::SickFleet;
use crate::tools::cli::{Cli, Ran};

#[test]
fn history_gives_an_incident_with_its_cause_and_each_order_with_its_author() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let codes = [(); 4].map(|()| job(&cli, &[], "exit 2").code);
    assert_eq!(codes, [2, 2, 2, 75].map(Some));
    assert!(cli.run(&["list"]).success().contains("; mostly exit 2"));
    Ran::of(cli.command(&["reset", "job"]).env("USER", "ana")).success();
    let terms = ["--for", "10m", "--by", "bo\u{202e}", "--reason", "false alarm"];
    cli.run(&[&["close", "job"], terms.as_slice()].concat()).success();

    let table = cli.run(&["history", "job"]).success();
    let rows: Vec<_> = table.lines().map(words).collect();
    assert_eq!(rows[0], "WHEN NAME WHAT FOR FAILED REFUSED LOWEST WHY");
    let incident = " 1 0% consecutive failures (3 of 3 calls); mostly exit 2";
    assert!(rows[1].contains("Z job incident ") && rows[1].ends_with(incident), "{table}");
    assert!(rows[2].contains("Z job reset by ana@"), "{table}");
    assert!(rows[3].ends_with(r"job forced closed 10m by bo\u{202e}: false alarm"), "{table}");
    assert_eq!(cli.run(&["history"]).success(), table);
    assert_eq!(cli.json(&["history", "j*"])[0], cli.json(&["history", "job"]));
    cli.run(&["history", "Job"]).assert_error("did you mean \"job\"?");

    let shown = cli.run(&["show", "job"]).success();
    assert!(shown.contains("3  exit 2") && shown.contains("by ana@"), "{shown}");
}

#[test]
fn one_sick_worker_of_three_is_trouble_with_its_host() {
    let redis = Redis::start();
    let (cli, _workers) = (Cli(&redis.url), SickFleet::start(&redis, "web-3"));
    let warning = format!("worker web-3 (pid {}) fails alone", std::process::id());
    eventually("it is listed", || {
        cli.run(&["list", "--state", "troubled"]).stdout.contains(&warning)
    });

    cli.start(&["watch"]).line_with(&format!("rates: closed; {warning}"));

    let mut rows = Vec::new();
    eventually("all are known", || {
        rows = cli.run(&["workers", "rates"]).success().lines().map(words).collect();
        rows.len() == 4 && rows[1].ends_with("fails alone")
    });
    assert_eq!(rows[0], "HOST PID VERSION CALLS FAILED STATE SEEN TROUBLE");
    let start = format!("web-3 {} {} ", std::process::id(), env!("CARGO_PKG_VERSION"));
    assert!(rows[1].starts_with(&start) && rows[2].contains(" 0 closed "), "{rows:#?}");
}
