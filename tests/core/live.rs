//! Live settings, and the other orders that an operator gives by a breaker's name.

use fleetbreak::command::{self, Cause, Commands};
use fleetbreak::store::Swap;
use fleetbreak::{
    Error, EventKind, Force, LiveSettings, Operator, Origin, Policy, Quota, Settings, Snapshot,
    State, Trip, Window,
};
use futures_util::FutureExt;
use serde_json::Value;

use crate::rig::{NAME, Rig, Worker, count, drain};
use crate::support::{ms, secs};
use crate::wire::Fault;

fn keys(text: &str) -> LiveSettings {
    toml::from_str(text).unwrap()
}

fn trips_at(failures: u32) -> LiveSettings {
    count(failures).build().unwrap().into()
}

/// A process that only gives orders, and has the default policy.
fn console(rig: &Rig) -> (Worker, Operator) {
    let worker = rig.worker_on("console", Policy::builder());
    let operator = worker.fleet.operator(NAME).unwrap().by("ana");
    (worker, operator)
}

fn inspect(worker: &Worker) -> Option<Snapshot> {
    worker.run(worker.fleet.inspect(NAME)).unwrap()
}

/// Swaps the record for itself, after `edit`, and with no backup.
fn rewrite_record(rig: &Rig, edit: impl FnOnce(&mut Value)) {
    let record = rig.hub.look(NAME).record;
    let mut body = serde_json::from_str(&record.body).unwrap();
    edit(&mut body);
    let mut swap = Swap::new(record.version, record.epoch, body.to_string(), Some(secs(3600)));
    swap.announce = true;
    assert!(rig.hub.swap(NAME, &swap).won);
    rig.advance(ms(1));
}

#[test]
fn live_keys_reach_running_and_new_workers_with_no_request_and_end_when_unset() {
    let rig = Rig::new(count(2).open_for(secs(30)));
    let (running, (console, operator)) = (rig.worker(), console(&rig));
    running.succeed(1);
    rig.advance(secs(3));
    let (mut events, requests) = (running.fleet.events(), running.requests());

    console.run(operator.set(trips_at(5))).unwrap();
    rig.advance(ms(1));
    assert_eq!(running.breaker.policy(), count(5).open_for(secs(30)).build().unwrap());
    assert_eq!(running.requests(), requests);
    assert_eq!((rig.worker().fail(3), running.fail(9)), (3, 2));
    let is_mismatch = |it: &fleetbreak::Event| matches!(it.kind, EventKind::PolicyMismatch(_));
    assert!(!drain(&mut events).iter().any(is_mismatch) && !running.snapshot().policy_mismatch);

    console.run(operator.unset()).unwrap();
    console.run(operator.reset()).unwrap();
    assert_eq!(running.fail(9), 2);
}

#[test]
fn later_keys_add_to_earlier_ones_and_a_deadline_uncovers_the_value_beneath() {
    let rig = Rig::new(count(2));
    let (worker, (console, operator)) = (rig.worker(), console(&rig));
    worker.succeed(1);
    for settings in [trips_at(5), keys("probes = 3"), trips_at(9).lasting(secs(60))] {
        console.run(operator.set(settings)).unwrap();
    }
    let policy_after = |time| {
        rig.advance(time);
        worker.breaker.policy().to_builder()
    };
    assert_eq!(policy_after(secs(59)), count(9).probes(3));
    assert_eq!(policy_after(secs(1)), count(5).probes(3));
    console.run(operator.unset_keys(["trip"])).unwrap();
    assert_eq!(policy_after(ms(1)), count(2).probes(3));

    worker.breaker.set_policy(count(4).probes(1).build().unwrap());
    assert_eq!(policy_after(ms(1)), count(4).probes(3));
}

#[test]
fn a_live_timeout_bounds_commands() {
    let rig = Rig::new(Policy::builder());
    let (worker, (console, operator)) = (rig.worker(), console(&rig));
    worker.succeed(1);
    let commands = Commands::new(&worker.fleet);
    let time_limit = || {
        rig.advance(ms(1));
        let hang = command::from_fn(NAME, std::future::pending::<std::io::Result<()>>);
        match worker.run(commands.run(hang)).unwrap_err().cause() {
            Cause::TimedOut(limit) => *limit,
            other => panic!("{other:?}"),
        }
    };
    console.run(operator.set(keys(r#"timeout = "50ms""#))).unwrap();
    assert_eq!(time_limit(), ms(50));
    console.run(operator.unset()).unwrap();
    assert_eq!(time_limit(), secs(10));

    console.run(operator.set(keys(r#"timeout = "50ms""#).lasting(secs(60)))).unwrap();
    assert_eq!(time_limit(), ms(50));
    rig.advance(secs(60));
    assert_eq!(time_limit(), secs(10), "the deadline passed while the worker was idle");
}

#[test]
fn live_limits_bind_an_idle_worker_until_their_deadline() {
    for limit in [r#"quota = { limit = 1, per = "1h" }"#, "concurrency = 1"] {
        let rig = Rig::new(Policy::builder());
        let (worker, (console, operator)) = (rig.worker(), console(&rig));
        worker.succeed(1);
        rig.advance(secs(10));
        console.run(operator.set(keys(limit).lasting(secs(60)))).unwrap();
        rig.advance(ms(1));
        let _running = worker.permit();
        assert_eq!(worker.succeed(1), 0, "{limit}");
        rig.advance(secs(60));
        assert_eq!(worker.succeed(3), 3, "{limit}");
    }
}

#[test]
fn a_new_workers_first_call_goes_by_a_live_quota_and_a_deletion_refunds_nothing() {
    let rig = Rig::new(Policy::builder().quota(Quota::new(2, secs(3600))));
    let (console, operator) = console(&rig);
    let job = |_: &usize| {
        let worker = rig.worker();
        let ran = worker.succeed(1);
        worker.run(worker.fleet.shutdown());
        ran == 1
    };
    let jobs_that_run = || (0..5).filter(job).count();
    assert_eq!(jobs_that_run(), 2);
    console.run(operator.set(keys(r#"quota = { limit = 5, per = "1h" }"#))).unwrap();
    assert_eq!(jobs_that_run(), 3);
    console.run(operator.delete()).unwrap();
    assert_eq!(jobs_that_run(), 0);
}

#[test]
fn a_reply_that_an_announcement_has_overtaken_brings_no_setting_back() {
    let rig = Rig::new(count(2));
    let (worker, (console, operator)) = (rig.worker(), console(&rig));
    console.run(operator.set(trips_at(5))).unwrap();
    worker.succeed(1);
    rig.advance(ms(500));
    worker.wire.line().delay = ms(20);
    let requests = worker.requests();
    let mut flush = Box::pin(worker.fleet.flush());
    assert!(flush.as_mut().now_or_never().is_none());
    rig.advance(ms(25));
    assert_eq!(worker.requests(), requests + 1, "its reply is on the way back");
    console.run(operator.unset()).unwrap();
    for _ in 0..100 {
        rig.advance(ms(1));
        assert_eq!(worker.breaker.policy().to_builder(), count(2));
    }
    worker.run(flush);
    assert_eq!(inspect(&console).unwrap().live, []);
}

#[test]
fn live_keys_and_their_removal_outlast_a_store_that_loses_them() {
    let rig = Rig::new(count(2));
    let (worker, (console, operator)) = (rig.worker(), console(&rig));
    let a_new_workers_policy = || {
        rig.advance(secs(2));
        worker.succeed(1);
        let newcomer = rig.worker();
        newcomer.succeed(1);
        newcomer.breaker.policy().to_builder()
    };
    worker.succeed(1);
    console.run(operator.set(trips_at(5))).unwrap();
    rig.advance(ms(1));
    rig.hub.restart_empty();
    rig.hub.set_replication(true);
    assert_eq!(a_new_workers_policy(), count(5));

    rig.hub.set_replication(false);
    console.run(operator.unset()).unwrap();
    rig.advance(ms(1));
    rig.hub.fail_over();
    assert!(rig.hub.look(NAME).record.body.contains("failure_count"));
    assert_eq!(a_new_workers_policy(), count(2));
}

#[test]
fn live_keys_with_no_deadline_outlast_a_swap_that_erases_them_and_any_silence() {
    let rig = Rig::new(count(2));
    let (console, operator) = console(&rig);
    console.run(operator.set(trips_at(5))).unwrap();
    drop((console, operator));
    rig.advance(secs(5));
    rewrite_record(&rig, |body| drop(body.as_object_mut().unwrap().remove("live").unwrap()));
    assert_eq!(rig.worker().fail(4), 4);

    rig.advance(secs(30 * 24 * 3600));
    assert_eq!(rig.worker().fail(9), 5);
}

#[test]
fn a_live_window_keeps_its_counts_when_a_worker_with_a_shorter_one_starts() {
    let rig = Rig::new(count(3));
    let (console, operator) = console(&rig);
    console.run(operator.set(keys(r#"window = "1h""#))).unwrap();
    let job = || {
        rig.advance(secs(600));
        let worker = rig.worker_on("cron", count(3));
        let ran = worker.fail(1);
        worker.run(worker.fleet.shutdown());
        ran
    };
    assert_eq!([job(), job(), job()], [1; 3]);
    let snapshot = inspect(&console).unwrap();
    assert_eq!((snapshot.state, snapshot.policy_mismatch), (State::Open, false));
    assert_eq!(snapshot.base_policy.window(), Window::sliding(secs(10)));
}

#[test]
fn bad_settings_are_refused_before_they_are_stored() {
    let rig = Rig::new(count(2));
    let (console, operator) = console(&rig);
    for (text, word) in [("probes = 0", "`probes`"), ("prbes = 1", "`prbes`")] {
        let error = toml::from_str::<LiveSettings>(text).unwrap_err();
        assert!(error.to_string().contains(word), "{error}");
    }
    let statuses = format!("failure_statuses = {:?}", Vec::from_iter(100..600));
    for (settings, words) in [
        (keys(""), "no key"),
        (trips_at(5).lasting(ms(0)), "lasts 1ms to 365d"),
        (trips_at(5).reason("a\nb"), "control character"),
        (keys(r#"timeout = "1s""#).in_shadow(), "`timeout` cannot be tried"),
        (keys(&statuses), "1500 bytes"),
    ] {
        let error = console.run(operator.set(settings)).unwrap_err();
        assert!(matches!(&error, Error::Invalid(why) if why.contains(words)), "{error}");
    }
    assert!(console.run(operator.unset_keys(["prbes"])).is_err());
    assert!(console.run(operator.clone().by("\x1b[2J").reset()).is_err());
    assert!(inspect(&console).is_none());
}

#[test]
fn a_worker_that_cannot_use_some_settings_says_so_and_goes_by_the_rest() {
    let rig = Rig::new(count(2));
    let (worker, (console, operator)) = (rig.worker_on("web-1", count(2)), console(&rig));
    worker.succeed(1);
    console.run(operator.set(trips_at(5))).unwrap();
    console.run(operator.set(keys("probes = 3"))).unwrap();
    let mut events = worker.fleet.events();
    rewrite_record(&rig, |body| {
        body["live"]["amendments"][1]["keys"]["from_release_9"] = true.into();
        body["live"]["stamp"] = (body["live"]["stamp"].as_u64().unwrap() + 1).into();
    });
    assert_eq!(worker.fail(9), 5);
    let why = "unknown field `from_release_9`";
    let events = drain(&mut events);
    let complaints = events.iter().filter(|it| it.kind == EventKind::SettingsIgnored(why.into()));
    assert_eq!(complaints.count(), 1, "{events:?}");

    rig.advance(secs(2));
    let troubled = inspect(&console).unwrap().troubled_workers;
    assert_eq!(troubled[0].host, "web-1");
    assert!(troubled[0].trouble.as_ref().unwrap().ends_with(why));
}

#[test]
fn a_snapshot_says_where_each_value_comes_from_and_gives_the_other_policies() {
    let rig = Rig::new(count(2));
    let (console, operator) = console(&rig);
    let other = rig.worker_with(count(2).probes(7));
    other.succeed(1);
    rig.advance(ms(1));
    let worker = rig.worker_on("web-1", count(2).probes(2));
    let file: Settings = toml::from_str("default = { probes = 4, timeout = '3s' }").unwrap();
    worker.fleet.set_settings(file);
    worker.succeed(1);
    console.run(operator.set(keys(r#"open_for = "9s""#).reason("slow start"))).unwrap();
    rig.advance(secs(2));

    for snapshot in [inspect(&console).unwrap(), worker.snapshot()] {
        let setting = |key: &str| {
            let setting = snapshot.settings.iter().find(|it| it.key == key).unwrap();
            (&*setting.value, setting.origin)
        };
        assert_eq!(setting("retry_budget"), ("0.1", Origin::Default));
        assert_eq!(setting("trip"), ("{ failure_count = 2 }", Origin::Code));
        assert_eq!(
            ["probes", "timeout"].map(setting),
            [("4", Origin::File), ("\"3s\"", Origin::File)]
        );
        assert_eq!(setting("open_for"), ("\"9s\"", Origin::Live));
        let [live] = &snapshot.live[..] else { panic!("{snapshot:?}") };
        assert_eq!((&*live.by, live.reason.as_deref()), ("ana", Some("slow start")));
        let theirs = count(2).probes(7).open_for(secs(9)).build().unwrap();
        assert_eq!(snapshot.other_policies, [theirs]);
    }
}

#[test]
fn a_shadow_policy_refuses_nothing_and_reports_what_it_would_have() {
    let rig = Rig::new(Policy::builder());
    let workers = ["a", "b"].map(|host| rig.worker_on(host, Policy::builder()));
    let (console, operator) = console(&rig);
    let strict = Policy::builder().trip(Trip::failure_count(3)).open_for(secs(10)).build().unwrap();
    console.run(operator.set(LiveSettings::from(strict).in_shadow())).unwrap();

    // Each worker makes ten calls a second for a minute, and fails twice in the 20th second.
    let mut ran = 0;
    for step in 0..600 {
        for worker in &workers {
            ran += if step == 200 || step == 205 { worker.fail(1) } else { worker.succeed(1) };
        }
        rig.advance(ms(100));
    }
    for worker in &workers {
        worker.run(worker.fleet.flush());
    }
    let snapshot = inspect(&console).unwrap();
    let report = snapshot.shadow.unwrap();
    assert_eq!((ran, report.calls, snapshot.policy), (1_200, 1_200, Policy::default()));
    assert!((195..=205).contains(&report.refused), "{report:?}");
    assert_eq!(report.refused_successes, report.refused);

    console.run(operator.unset_shadow()).unwrap();
    assert_eq!(inspect(&console).unwrap().shadow, None);
}

#[test]
fn an_override_that_would_cut_another_short_can_be_refused() {
    let rig = Rig::new(count(2));
    let (console, operator) = console(&rig);
    let open_for = |time| console.run(operator.force(Force::open().lasting(time).unless_shorter()));
    assert_eq!((open_for(secs(60)), open_for(secs(90))), (Ok(()), Ok(())));
    assert_eq!(open_for(secs(2)), Err(Error::Overridden("forced open for another 1m 30s".into())));

    console.run(operator.force(Force::closed().reason("sale").unless_shorter())).unwrap();
    let error = open_for(secs(2)).unwrap_err().to_string();
    assert_eq!(error, "the breaker is already forced closed until it is released (sale)");
    assert_eq!(inspect(&console).unwrap().state, State::ForcedClosed);
    console.run(operator.force(Force::open().lasting(secs(2)))).unwrap();
}

#[test]
fn a_deleted_breaker_is_gone_and_a_worker_that_missed_it_puts_nothing_back() {
    let rig = Rig::new(count(2));
    let (deaf, (console, operator)) = (rig.worker(), console(&rig));
    deaf.set_fault(Fault::LosesHints);
    deaf.succeed(1);
    rig.advance(secs(2));
    console.run(operator.delete()).unwrap();
    assert_eq!(rig.hub.look(NAME).record.version, 0, "nothing stays of a plain breaker");

    console.run(operator.force(Force::open())).unwrap();
    console.run(operator.set(trips_at(5))).unwrap();
    assert_eq!(deaf.succeed(1), 0);
    rig.advance(secs(2));
    console.run(operator.delete()).unwrap();
    assert!(console.run(console.fleet.list()).unwrap().is_empty());
    assert!(console.run(console.fleet.histories()).unwrap().is_empty());

    rig.advance(secs(2));
    assert_eq!(deaf.succeed(1), 1);
    let snapshot = inspect(&console).unwrap();
    assert_eq!((snapshot.state, snapshot.live), (State::Closed, vec![]));
}

#[test]
fn a_worker_that_is_cut_off_for_long_does_not_bring_back_a_deleted_override() {
    for is_released_first in [false, true] {
        let rig = Rig::new(count(2));
        let (worker, (console, operator)) = (rig.worker(), console(&rig));
        console.run(operator.force(Force::open())).unwrap();
        assert_eq!(worker.succeed(1), 0);
        worker.set_fault(Fault::Refuses);
        if is_released_first {
            console.run(operator.release()).unwrap();
        }
        console.run(operator.delete()).unwrap();
        for _ in 0..10 {
            rig.advance(secs(60));
            assert_eq!(worker.succeed(1), 0);
        }
        worker.set_fault(Fault::None);
        for _ in 0..5 {
            rig.advance(secs(1));
            worker.succeed(1);
        }
        assert_eq!(inspect(&console).unwrap().state, State::Closed, "{is_released_first}");
    }
}
