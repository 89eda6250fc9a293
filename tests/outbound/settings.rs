//! The settings file: reading it, laying it over the code, and replacing it.

use std::error::Error;
use std::time::Duration;

use fleetbreak::command::{Cause, CommandSettings, Commands, Retry, Settings, from_fn};
use fleetbreak::{Fleet, MemoryStore, Policy, PolicyError, SettingsErrorKind, Trip, Window};
use futures_util::FutureExt;
use serde_json::json;

use crate::commands::{fail, hang, succeed};
use crate::rig::{NAME, Rig, builder};
use crate::support::{ms, secs};
use crate::upstream::{Upstream, redirect, stall};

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
        "throttle": false, "queue_for": "2s", "quota": { "limit": 5, "per": "1s" }, "concurrency": 2,
    });
    let keys = |it: &serde_json::Value| it.as_object().unwrap().len();
    let unknown = serde_json::from_value::<Policy>(json!({ "x": 1 })).unwrap_err().to_string();
    assert_eq!(keys(&policy), unknown.split(", `").count(), "a policy has a new key: {unknown}");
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
        ("[default]\n\ntimeout = 2", &["line 3", "`timeout`", r#""2s""#]),
        ("[default]\nmax_wait = '1.5'", &["`max_wait`", "a unit"]),
        ("[default]\nwindow = 10", &["`window`", r#""10s""#]),
        ("[default]\ntrip = { failure_rate = 'half' }", &["`failure_rate`", r#""50%""#]),
        ("[default]\nprobes = 'two'", &["probes = 'two'"]),
        ("[breakers.api.example.com]\ntimeout = '1s'", &[r#"[breakers."api.example.com"]"#]),
        ("[breakers.api.com]\ntrip.failure_count = 1", &[r#"[breakers."api.com"]"#]),
        ("[breakers.db]\ntirp = { failure_count = 1 }", &["unknown field `tirp`", "line 2"]),
        ("[breakers]\ntimeout = '1s'", &["line 2", "a table"]),
        ("[default]\nfailure_statuses = [5]", &["`failure_statuses`"]),
        ("[default]\ngrpc_failure_codes = ['down']", &["`down`", "`unavailable`"]),
        ("[http]\nconnect_timeout = '0s'", &["`connect_timeout`", "[http]"]),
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

#[test]
fn an_error_has_a_kind_and_a_source_and_shows_no_password() {
    let error = Settings::from_toml("default.probes = 0").unwrap_err();
    assert_eq!(error.kind(), SettingsErrorKind::Invalid);
    assert_eq!(error.source().unwrap().downcast_ref::<PolicyError>().unwrap().setting(), "probes");
    let error = Settings::from_toml_file("no-such.toml").unwrap_err();
    assert_eq!(error.kind(), SettingsErrorKind::Read);
    assert!(error.source().unwrap().is::<std::io::Error>());

    let cli = "[cli]\nredis = 'redis://:hunter2@a.test'";
    assert!(!format!("{:?}", Settings::from_toml(cli).unwrap()).contains("hunter2"));
    for text in [cli.replace("redis =", "url ="), cli.replace('\'', ""), format!("{cli}\nx")] {
        let error = Settings::from_toml(&text).unwrap_err();
        assert_eq!(error.kind(), SettingsErrorKind::Parse);
        assert!(!crate::rig::printed(&error).contains("hunter2"), "{error:?}");
    }
}

#[test]
fn the_most_specific_table_wins_key_by_key_in_any_order() {
    let mut tables = [
        "[default]\nprobes = 2\nopen_for = '1s'\nramp = '1s'\nprobe_timeout = '1s'",
        "[breakers.'*/eu']\nopen_for = '2s'\nramp = '2s'\nprobe_timeout = '2s'",
        "[breakers.'mail/*']\nramp = '3s'\nprobe_timeout = '3s'",
        "[breakers.'mail/eu']\nprobe_timeout = '4s'",
    ];
    for _ in 0..tables.len() {
        tables.rotate_left(1);
        let settings = Settings::from_toml(&tables.join("\n")).unwrap();
        let fleet = Fleet::builder(MemoryStore::new()).settings(settings).build();
        let keys = |name| {
            let policy = fleet.breaker(name, Policy::default()).unwrap().policy();
            assert_eq!(policy.probes(), 2);
            [policy.open_for(), policy.ramp(), policy.probe_timeout()].map(|it| it.as_secs())
        };
        assert_eq!(keys("mail"), [1, 1, 1]);
        assert_eq!(keys("sms/eu"), [2, 2, 2]);
        assert_eq!(keys("mail/us"), [1, 3, 3]);
        assert_eq!(keys("mail/north/eu"), [2, 3, 3]);
        assert_eq!(keys("mail/eu"), [2, 3, 4]);
    }
}

#[test]
fn a_key_in_the_file_replaces_only_that_key_of_a_breaker_made_in_code() {
    let rig = Rig::opening_at(5);
    let code = rig.breaker.policy();
    let file = Settings::from_toml("default.open_for = '7s'").unwrap();
    let commands = Commands::with_settings(&rig.fleet, file);
    rig.finish(commands.run(from_fn(NAME, succeed))).0.unwrap();
    let _others = Commands::new(&rig.fleet);
    assert_eq!(rig.breaker.policy(), code.to_builder().open_for(secs(7)).build().unwrap());
    rig.fleet.breaker(NAME, code).unwrap();

    let code = Policy::builder().window(Window::fixed(secs(1))).open_for(secs(1));
    rig.breaker.set_policy(code.clone().build().unwrap());
    assert_eq!(rig.breaker.policy(), code.clone().open_for(secs(7)).build().unwrap());
    commands.set_settings(Settings::default());
    assert_eq!(rig.breaker.policy(), code.build().unwrap());
}

#[tokio::test]
async fn a_clients_timeout_is_its_requests_or_else_the_files_or_else_its_own() {
    let (rig, upstream) = (Rig::new(), Upstream::start([stall()]).await);
    let client = builder(rig.guard()).timeout(secs(9)).build().unwrap();
    let get = || client.get(&upstream.url);

    let in_code = Settings::new(CommandSettings::default().timeout(secs(1))).unwrap();
    let commands = Commands::with_settings(&rig.fleet, in_code);
    rig.stall(get().send(), upstream.has_seen(1), secs(9)).await.unwrap_err();
    commands.set_settings(Settings::from_toml("breakers.upstream.timeout = '4s'").unwrap());
    rig.stall(get().send(), upstream.has_seen(2), secs(4)).await.unwrap_err();
    rig.stall(get().timeout(secs(6)).send(), upstream.has_seen(3), secs(6)).await.unwrap_err();
}

#[tokio::test]
async fn a_client_is_built_with_the_files_http_table() {
    let (rig, upstream) = (Rig::new(), Upstream::start([redirect(302, "/next")]).await);
    rig.fleet.set_settings(Settings::from_toml("http.max_redirects = 0").unwrap());
    assert_eq!(rig.client().get(&upstream.url).send().await.unwrap().status(), 302);
}

#[test]
fn no_mistake_repeats_a_password() {
    for text in [
        "[cli]\npassword = 'hunter2'",
        "[default]\ntoken = { value = 'hunter2' }",
        "cli = 'redis://:hunter2@a.test'",
        "cli = 'hunter2'",
        "cli = { namespace = 'a', password = 'hunter2' }",
        "http = 'https://proxy:hunter2@a.test'",
        "[cli]\nREDIS = 'REDIS://a.test?password=hunter2'",
        "[cli]\nredis = [\n'hunter2']",
        "[cli]\nredis = \"\"\"\nhunter2",
        "[cli]\nhunter2",
        "[cli]\n'redis://:hunter2@a.test' = true",
        "[default]\ntimeout = 'redis://:hunter2@a.test'",
        "[default]\ntimeout = 5 # the password is hunter2",
        "[breakers.'https://me:hunter2@a.test']\nprobes = 0",
        "[breakers.https://me:hunter2@a.test]",
    ] {
        let error = Settings::from_toml(text).unwrap_err();
        assert!(!crate::rig::printed(&error).contains("hunter2"), "{text}: {error:?}");
    }
    let message = |text| Settings::from_toml(text).unwrap_err().to_string();
    assert!(message("[cli]\npassword = 'a'").starts_with("line 2: unknown field `password`"));
    assert!(message("cli = 'a'").starts_with("line 1: expected a [cli] table"));
}

#[test]
fn a_table_for_an_origin_applies_however_the_origin_is_spelled() {
    let applies = |table: &str, name: &str| {
        let settings = Settings::from_toml(&format!("[breakers.'{table}']\nprobes = 2")).unwrap();
        settings.policy(name).probes() == 2
    };
    for table in [
        "https://pay.example/",
        "HTTPS://Pay.example",
        "https://pay.example:443",
        "https://pay.example.:443/",
        "https://*.Example/",
    ] {
        for name in ["https://pay.example", "https://pay.example#acme", table] {
            assert!(applies(table, name), "{table} {name}");
        }
        assert!(!applies(table, "https://pay.example:8443"), "{table}");
    }
    for (table, name) in [
        ("http://pay.example:443", "http://pay.example"),
        ("https://*:443", "https://pay.example:8443"),
        ("https://pay.example/V1", "https://pay.example/v1"),
        ("https://pay.example/#Acme", "https://pay.example#acme"),
        ("Rates", "rates"),
    ] {
        assert!(!applies(table, name), "{table} {name}");
    }
}

#[test]
fn a_scoped_breaker_has_the_keys_of_its_name_beneath_its_own() {
    let text = "[breakers.'*#acme']\nopen_for = '1s'\nramp = '1s'\nprobe_timeout = '1s'
        [breakers.pay]\nramp = '5s'\nprobe_timeout = '5s'
        [breakers.'pay#acme']\nprobe_timeout = '9s'";
    let settings = Settings::from_toml(text).unwrap();
    let keys = |name| {
        let policy = settings.policy(name);
        [policy.open_for(), policy.ramp(), policy.probe_timeout()].map(|it| it.as_secs())
    };
    assert_eq!(keys("pay#acme"), [1, 5, 9]);
    assert_eq!(keys("pay#other"), [2, 5, 5]);
    assert_eq!(keys("pay"), [2, 5, 5]);
}

#[test]
fn a_table_that_would_not_do_what_it_says_is_an_error() {
    for (text, named) in [
        ("[breakers.'']", "an empty name"),
        ("[breakers.default]", "write [default]"),
        ("[breakers.'https://a.test']\n[breakers.'https://A.test/']", "the same origin"),
    ] {
        let error = Settings::from_toml(text).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn settings_made_in_code_take_patterns() {
    let default = CommandSettings::default().max_concurrent(9);
    let [many, one] = [1, 2].map(|it| CommandSettings::default().timeout(secs(it)));
    let settings = Settings::new(default.clone()).unwrap().with("m/b", one.clone()).unwrap();
    assert_eq!([settings.get("m/a"), settings.get("m/b")], [&default, &one]);
    let settings = settings.with("m/*", many.clone()).unwrap();
    assert_eq!(["m", "m/a", "m/b"].map(|name| settings.get(name)), [&default, &many, &one]);
}

#[test]
fn a_file_replaces_only_the_one_that_its_giver_gave_before() {
    let rig = Rig::new();
    let file = |text| Settings::from_toml(text).unwrap();
    rig.fleet.set_settings(file("default.probes = 4"));
    let first =
        Commands::with_settings(&rig.fleet, file("default.timeout = '1s'\ndefault.ramp = '7s'"));
    let second = Commands::with_settings(&rig.fleet, file("default.timeout = '5s'"));
    for (commands, timeout) in [(&first, secs(1)), (&second, secs(5))] {
        let error = rig.clock.run(commands.run(from_fn("db", hang))).unwrap_err();
        assert!(matches!(error.cause(), Cause::TimedOut(it) if *it == timeout), "{error}");
    }
    let policy = || rig.fleet.get("db").unwrap().policy();
    assert_eq!((policy().probes(), policy().ramp()), (4, secs(7)));

    // A program may also reload by making new commands.
    drop(first);
    let _third = Commands::with_settings(&rig.fleet, file("default.open_for = '9s'"));
    assert_eq!(policy(), Policy::builder().probes(4).open_for(secs(9)).build().unwrap());
}
