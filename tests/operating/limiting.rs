//! Quotas and the cap on concurrency: through `run`, and wherever an operator looks.

use serde_json::json;

use crate::running::{held_job, job, let_go};
use crate::support::redis::Redis;
use crate::tools::browser::Browser;
use crate::tools::cli::Cli;
use crate::tools::web::{CLIENT, fetch};

#[test]
fn jobs_share_a_quota_whose_use_and_refusals_show_everywhere() {
    let browser = Browser::start();
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let run = || job(&cli, &["--policy", "quota = { limit = 3, per = '1h' }"], "echo ran");
    assert_eq!([(); 3].map(|()| run().success()), ["ran\n"; 3]);
    let refused = run();
    assert_eq!((refused.code, &*refused.stdout), (Some(75), ""));
    let why = "job: the fleet's quota is spent (3 per 1h); try again in ";
    assert!(refused.stderr.contains(why), "{refused:?}");

    for args in [&["list"][..], &["show", "job"]] {
        let output = cli.run(args).success();
        for text in ["using 3 of 3 per 1h", "quota spent: 1 call refused"] {
            assert!(output.contains(text), "{output}");
        }
    }
    let shown = cli.json(&["show", "job"]);
    assert_eq!(json!([shown["limits"][0]["used"], shown["refused"]]), json!([3, 1]));

    let (_dashboard, url) = cli.dashboard(&[]);
    let (_, page) = fetch(CLIENT.get(format!("{url}metrics")));
    for series in [r#"used{breaker="job",limit="3 per 1h"} 3"#, r#"{breaker="job",by="quota"} 1"#] {
        assert!(page.contains(series), "{page}");
    }
    browser.open(&url);
    browser.wait_for("article .limits", "using 3 of 3 per 1h");
    browser.wait_for("article.troubled .warnings", "quota spent: 1 call refused");
    browser.assert_no_errors();
}

#[test]
fn a_cap_of_one_keeps_jobs_from_overlapping() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    // Each job is a new process, which hears of a live limit only during its one call.
    cli.run(&["set", "job", "--create", "concurrency = 1"]).success();
    let first = held_job(&cli, 0);
    let second = job(&cli, &[], "echo ran");
    assert_eq!((second.code, &*second.stdout), (Some(75), ""));
    assert!(second.stderr.contains("as many calls as it may (1 at once)"), "{second:?}");
    assert!(cli.run(&["list"]).success().contains("using 1 of 1 at once"));
    let_go(first).success();
    assert_eq!(job(&cli, &[], "echo ran").success(), "ran\n");
}
