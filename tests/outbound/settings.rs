//! Commands' settings: reading them, and replacing them.

use std::time::Duration;

use fleetbreak::command::{Cause, CommandSettings, Commands, Retry, Settings, from_fn};
use fleetbreak::{Policy, Trip};
use futures_util::FutureExt;
use serde_json::json;

use crate::commands::{fail, hang, succeed};
use crate::rig::{NAME, Rig};
use crate::support::{ms, secs};

const FILE: &str = r#"# Outbound calls
[default]
timeout = "2s"
attempts = 2
open_for = "5s"

[breakers."db.example"]
timeout = "250ms"
max_concurrent = 20
trip = { failure_count = 5 }
"#;

fn expected() -> Settings {
    let policy = Policy::builder().open_for(secs(5));
    let default = CommandSettings::default().timeout(secs(2)).retry(Retry::attempts(2));
    let default = default.policy(policy.clone().build().unwrap());
    let db = default.clone().timeout(ms(250)).max_concurrent(20);
    let db = db.policy(policy.trip(Trip::failure_count(5)).build().unwrap());
    Settings::new(default).unwrap().with("db.example", db).unwrap()
}

#[test]
fn a_breakers_table_lies_over_the_default_however_the_file_was_saved() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("commands.toml");
    let crlf = FILE.replace('\n', "\r\n");
    for text in
        [FILE, FILE.trim_end(), &crlf, &format!("\u{feff}{crlf}"), &FILE.replace(" = ", "\t=")]
    {
        std::fs::write(&path, text).unwrap();
        assert_eq!(Settings::from_toml_file(&path), Ok(expected()), "{text:?}");
    }
    assert_eq!(Settings::from_toml(""), Ok(Settings::default()));

    std::fs::write(&path, b"\xff\xfe[\0").unwrap();
    let error = Settings::from_toml_file(&path).unwrap_err().to_string();
    assert!(error.contains("commands.toml") && error.contains("UTF-8"), "{error}");
}

#[test]
fn any_serde_source_will_do() {
    let source = json!({
        "default": { "timeout": "2s", "attempts": 2, "open_for": "5s" },
        "breakers": {
            "db.example": { "timeout": "250ms", "max_concurrent": 20, "trip": { "failure_count": 5 } },
        },
    });
    assert_eq!(serde_json::from_value::<Settings>(source).unwrap(), expected());
}

#[test]
fn every_key_of_a_policy_is_a_key_of_a_table() {
    let policy = json!({
        "trip": { "failure_count": 3 }, "window": { "fixed": "1m" }, "open_for": "7s",
        "max_open_for": "9s", "probes": 4, "successes_to_close": 5, "probe_timeout": "11s",
        "ramp": "1s", "outage_rule": false, "retry_budget": 0.3, "consistency": "strict", "shadow": true,
    });
    let keys = |it: &serde_json::Value| it.as_object().unwrap().len();
    assert_eq!(keys(&policy), keys(&json!(Policy::default())), "a policy has a new key");
    let settings: Settings = serde_json::from_value(json!({ "default": policy })).unwrap();
    let expected = CommandSettings::default().policy(serde_json::from_value(policy).unwrap());
    assert_eq!(settings.get("any"), &expected);
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    for (text, names) in [
        ("[default]\ntimeuot = '1s'", &["`timeuot`", "line 2"][..]),
        ("[defualt]", &["`defualt`"]),
        ("[rates]\ntimeout = '1s'", &["`rates`", "`breakers`"]),
        ("[breakers.db]\ntrip = { failure_cuont = 1 }", &["`failure_cuont`"]),
        ("[breakers.db]\ntimeout = 500", &["timeout = 500", "duration"]),
        ("[breakers.db]\ntimeout = '0s'", &["`timeout`", "\"db\""]),
        ("[default]\nattempts = 0", &["`attempts`", "[default]"]),
        ("[default]\nmax_concurrent = 0", &["`max_concurrent`"]),
        ("[breakers.db]\ntrip = { failure_rate = 50 }", &["`failure_rate`", "\"db\""]),
    ] {
        let error = Settings::from_toml(text).unwrap_err().to_string();
        assert!(names.iter().all(|name| error.contains(name)), "{error}");
    }
    let error = Settings::new(CommandSettings::default().deadline(Duration::MAX)).unwrap_err();
    assert!(error.to_string().contains("`deadline`"));
}

#[test]
fn replacing_the_settings_keeps_the_counts_and_the_circuit() {
    let rig = Rig::new();
    let opening_at = |failures| {
        Settings::from_toml(&format!("default = {{ trip.failure_count = {failures} }}")).unwrap()
    };
    let commands = Commands::with_settings(&rig.fleet, opening_at(100));
    let is_rejected = || rig.finish(commands.run(from_fn("db", fail))).0.unwrap_err().rejection();
    assert!(is_rejected().is_none() && is_rejected().is_none());

    commands.set_settings(opening_at(3));
    assert!(is_rejected().is_none() && is_rejected().is_some());
    commands.set_settings(Settings::default());
    assert!(is_rejected().is_some());
    assert_eq!(rig.fleet.get("db").unwrap().policy(), Policy::default());
}

#[test]
fn a_new_bulkhead_counts_the_calls_that_are_running() {
    let rig = Rig::new();
    let (commands, policy) = (Commands::new(&rig.fleet), rig.breaker.policy());
    let mut running = Box::pin(commands.run(from_fn(NAME, hang)));
    assert!((&mut running).now_or_never().is_none());

    commands.set_settings(Settings::from_toml("default.max_concurrent = 1").unwrap());
    let error = rig.finish(commands.run(from_fn(NAME, succeed))).0.unwrap_err();
    assert!(matches!(error.cause(), Cause::BulkheadFull));
    assert_eq!(rig.breaker.policy(), policy, "the settings say nothing of the policy");
}
