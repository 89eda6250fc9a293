//! What a fleet writes down for operators: incidents, actions, traffic, failures and workers.

use std::time::Duration;

use fleetbreak::command::{self, Commands};
use fleetbreak::store::{Edit, JournalRequest};
use fleetbreak::{
    ActionKind, Error, Fleet, Force, History, Incident, LiveSettings, Policy, PolicyBuilder, State,
    Store, StoreErrorKind, Trip, Window,
};

use crate::rig::{NAME, Rig, Worker, count};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{ms, secs};

const DAY: Duration = secs(24 * 3600);

struct Service {
    rig: Rig,
    workers: Vec<Worker>,
    /// It makes no calls.
    console: Worker,
    failed: u64,
    refused: u64,
}

impl Service {
    fn new(workers: usize, policy: PolicyBuilder) -> Self {
        let rig = Rig::new(policy.clone());
        let worker = |nth| rig.worker_on(&format!("web-{nth}"), policy.clone());
        let workers = (0..workers).map(worker).collect();
        Self {
            console: rig.worker_on("console", policy.clone()),
            rig,
            workers,
            failed: 0,
            refused: 0,
        }
    }

    /// Each worker offers 20 calls a second. `fails` is asked of each that is admitted, with the
    /// number of its worker.
    fn serve(&mut self, seconds: u64, mut fails: impl FnMut(usize) -> bool) {
        for _ in 0..20 * seconds {
            let mut turns: Vec<_> = self.workers.iter().enumerate().collect();
            fastrand::shuffle(&mut turns);
            for (nth, worker) in turns {
                match worker.run(worker.breaker.acquire()) {
                    Err(_) => self.refused += 1,
                    Ok(permit) if fails(nth) => {
                        self.failed += 1;
                        worker.run(permit.failure_as("status 503"));
                    }
                    Ok(permit) => worker.run(permit.success()),
                }
            }
            self.rig.advance(ms(50));
        }
    }

    fn history(&self) -> History {
        self.console.run(self.console.fleet.history(NAME)).unwrap()
    }

    #[track_caller]
    fn only_incident(&self) -> Incident {
        let [incident] = self.history().incidents.try_into().unwrap();
        incident
    }
}

fn length(incident: &Incident) -> Option<Duration> {
    Some(incident.ended?.duration_since(incident.began).unwrap())
}

#[test]
fn an_outage_is_one_incident_with_its_cause_length_and_cost_however_many_probes_it_takes() {
    let mut service = Service::new(3, Policy::builder());
    service.serve(10, |_| false);
    assert_eq!(service.history().incidents, []);
    service.serve(2, |_| true);
    let early = service.only_incident();
    assert_eq!((early.ended, early.is_over), (None, false));
    service.serve(28, |_| true);
    service.serve(6, |_| false);

    let incident = service.only_incident();
    assert_eq!((incident.id, incident.lowest_share), (early.id, 0.0));
    assert!((secs(29)..secs(35)).contains(&length(&incident).unwrap()), "{incident:?}");
    assert!(incident.cause.contains("calls)"), "a trip outranks the throttle: {incident:?}");
    assert_eq!(incident.failure.as_deref(), Some("status 503"));
    assert_eq!((incident.failed, incident.refused), (service.failed, service.refused));
    service.serve(5, |_| false);
    assert!(service.only_incident().is_over);

    service.serve(8, |_| true);
    assert_eq!(service.history().incidents.len(), 2);
}

#[test]
fn a_throttle_is_an_incident_and_ends_when_its_callers_go() {
    let mut service = Service::new(10, Policy::builder().trip(Trip::failure_rate(0.9, 20)));
    service.serve(10, |_| false);
    // The dependency serves 80 of the 200 calls a second, and sheds the rest.
    let (clock, mut served) = (service.rig.clock.clone(), (0, 0));
    service.serve(2, |_| {
        let slice = fleetbreak::Clock::now(&clock).as_millis() / 50;
        served = (slice, if served.0 == slice { served.1 + 1 } else { 1 });
        served.1 > 4
    });
    let incident = service.only_incident();
    assert_eq!((&*incident.cause, incident.ended), ("throttled: overloaded", None));
    assert!((0.1..0.9).contains(&incident.lowest_share), "{incident:?}");

    service.rig.advance(secs(600));
    let incident = service.only_incident();
    assert!(incident.is_over && length(&incident) < Some(secs(4)), "{incident:?}");
    assert_eq!(incident.refused, service.refused);
}

#[test]
fn orders_are_kept_for_a_week_with_their_author() {
    let service = Service::new(0, Policy::builder());
    let (rig, console) = (&service.rig, &service.console);
    let ana = console.fleet.operator(NAME).unwrap().by("ana");
    console.run(ana.force(Force::open().lasting(secs(600)).reason("vendor upgrade"))).unwrap();
    assert_eq!(service.only_incident().ended, None);
    rig.advance(secs(1_800));
    console.run(console.breaker.force(Force::open())).unwrap();
    rig.advance(secs(100));
    console.run(ana.release()).unwrap();
    console.run(ana.set(LiveSettings::from(count(8).build().unwrap()).lasting(secs(5)))).unwrap();

    rig.advance(6 * DAY);
    assert!(console.run(console.fleet.list()).unwrap().is_empty());
    let [history] = console.run(console.fleet.histories()).unwrap().try_into().unwrap();
    let lengths: Vec<_> = history.incidents.iter().map(length).collect();
    assert_eq!(lengths, [Some(secs(600)), Some(secs(100))]);
    assert_eq!(history.incidents[0].cause, "operator override: vendor upgrade");
    let [first, second, third, fourth] = &history.actions[..] else { panic!("{history:?}") };
    assert_eq!(first.to_string(), "forced open for 10m by ana: vendor upgrade");
    assert!(second.by.ends_with("@console"), "{second}");
    assert_eq!(third.kind, ActionKind::Release);
    assert_eq!(fourth.to_string(), "set trip = { failure_count = 8 } for 5s by ana");

    rig.advance(2 * DAY);
    assert_eq!(console.run(console.fleet.histories()).unwrap(), []);
}

#[test]
fn a_daily_job_that_fails_each_day_is_on_record() {
    let trip = Trip::consecutive_failures(3);
    let policy = Policy::builder().trip(trip).window(Window::sliding(7 * DAY)).open_for(secs(60));
    let service = Service::new(0, policy.clone());
    for _ in 0..5 {
        let job = service.rig.worker_on("cron", policy.clone());
        job.run(job.permit().failure_as("exit 2"));
        job.run(job.fleet.shutdown());
        service.rig.advance(DAY);
    }
    let incident = service.only_incident();
    assert_eq!((incident.failed, incident.ended), (3, None));
    assert_eq!(incident.failure.as_deref(), Some("exit 2"));
    let [failure] = service.console.snapshot().failures.try_into().unwrap();
    assert_eq!((&*failure.label, failure.count), ("exit 2", 5));
}

#[test]
fn exactly_one_process_wins_each_claim() {
    let service = Service::new(3, Policy::builder());
    let claims = |key: &str| {
        let claim = |worker: &Worker| worker.run(worker.fleet.claim(NAME, key)).unwrap();
        service.workers.iter().map(claim).collect::<Vec<_>>()
    };
    assert_eq!([claims("7 began"), claims("7 ended")], [[true, false, false]; 2]);
}

#[test]
fn the_last_hour_of_traffic_is_kept_by_the_minute_with_its_latency() {
    let service = Service::new(1, Policy::builder());
    let (worker, clock) = (&service.workers[0], &service.rig.clock);
    let commands = Commands::new(&worker.fleet);
    let work = async || {
        let now = fleetbreak::Clock::now(clock);
        fleetbreak::Clock::sleep_until(clock, now + ms(20)).await;
        std::io::Result::Ok(())
    };
    for _ in 0..70 * 6 {
        worker.run(commands.run(command::from_fn(NAME, work))).unwrap();
        clock.advance(ms(9_980));
    }
    let minutes = worker.run(worker.fleet.traffic(NAME)).unwrap();
    assert!((55..=60).contains(&minutes.len()), "{}", minutes.len());
    for pair in minutes.windows(2) {
        assert_eq!((pair[0].succeeded, pair[0].start + secs(60)), (6, pair[1].start));
        let median = pair[0].latency.as_ref().unwrap().percentile(50.0);
        assert!((ms(15)..ms(25)).contains(&median), "{median:?}");
    }
}

#[test]
fn failures_are_counted_by_label_and_labels_are_few_short_and_plain() {
    let service = Service::new(2, count(1_000));
    let [first, second] = &service.workers[..] else { unreachable!() };
    let fail_as = |worker: &Worker, label: &str| worker.run(worker.permit().failure_as(label));
    for worker in [first, second, first] {
        fail_as(worker, "deadlock");
    }
    let query = command::from_fn(NAME, async || Err::<(), _>(std::io::Error::other("row 7")));
    let query = query.label_failures(|_| Some("deadlock"));
    second.run(Commands::new(&second.fleet).run(query)).unwrap_err();
    first.run(first.breaker.call(async || Err::<(), _>("password=hunter2"))).unwrap_err();
    for _ in 0..2 {
        fail_as(second, &format!("\x1b[2J{}", "é".repeat(100)));
    }
    let failures = || {
        service.rig.advance(secs(2));
        let failures = service.console.snapshot().failures;
        failures.into_iter().map(|it| (it.label, it.count)).collect::<Vec<_>>()
    };
    let cut = format!(" [2J{}", "é".repeat(22));
    assert_eq!(failures(), [("deadlock".into(), 4), (cut, 2), ("error".into(), 1)]);

    (0..100).for_each(|nth| fail_as(first, &format!("order {nth}")));
    let many = failures();
    assert_eq!((many.len(), &many[0]), (8, &("error".into(), 93)));
    service.rig.advance(secs(90));
    fail_as(first, "disk full");
    assert_eq!(failures()[..2], [("disk full".into(), 1), ("error".into(), 93)]);
    service.rig.advance(secs(600));
    assert_eq!(failures(), []);
}

#[test]
fn one_sick_worker_of_three_shows_with_its_host_until_it_is_well() {
    let mut service = Service::new(3, Policy::builder());
    service.serve(5, |_| false);
    service.serve(15, |worker| worker == 1);
    let (console, fleet) = (&service.console, &service.console.fleet);
    let [listed] = console.run(fleet.list()).unwrap().try_into().unwrap();
    let [sick] = listed.troubled_workers.try_into().unwrap();
    assert_eq!((listed.state, &*sick.host), (State::Closed, "web-1"));
    assert_eq!(sick.trouble.as_deref(), Some("fails alone"));
    assert!(sick.state != State::Closed && sick.failures > 0, "{sick:?}");
    assert_eq!((sick.pid, &*sick.version), (std::process::id(), env!("CARGO_PKG_VERSION")));

    let workers = console.run(fleet.workers(NAME)).unwrap();
    let hosts: Vec<_> = workers.listed.iter().map(|it| &*it.host).collect();
    assert_eq!((hosts, workers.others), (vec!["web-1", "web-0", "web-2"], 0));
    assert!(workers.listed[1].calls > 0 && workers.listed[1].failures == 0);

    service.serve(5, |_| false);
    assert_eq!(service.console.snapshot().troubled_workers, []);
}

#[test]
fn a_large_fleet_lists_its_troubled_workers_and_counts_the_rest() {
    let mut service = Service::new(40, Policy::builder());
    service.serve(1, |_| false);
    service.serve(5, |worker| worker == 7);
    let workers = service.console.run(service.console.fleet.workers(NAME)).unwrap();
    let hosts: Vec<_> = workers.listed.iter().map(|it| &*it.host).collect();
    assert_eq!((hosts, workers.others), (vec!["web-7"], 39));
}

#[test]
fn journals_add_under_a_tenth_to_the_requests_and_nothing_once_idle() {
    let mut service = Service::new(3, Policy::builder());
    let requests = |service: &Service| {
        let lines = service.workers.iter().map(|worker| worker.wire.line());
        lines.fold((0, 0), |(a, b), line| (a + line.requests, b + line.journal_requests.unwrap()))
    };
    let mut calls = 0;
    for (seconds, one_failure_in) in [(120, 50), (20, 1), (20, 1_000)] {
        let before = requests(&service);
        service.serve(seconds, |_| {
            calls += 1;
            calls % one_failure_in == 0
        });
        let after = requests(&service);
        assert!(10 * (after.1 - before.1) < after.0 - before.0, "{before:?} then {after:?}");
    }
    service.rig.advance(secs(5));
    let idle = requests(&service);
    service.console.run(service.console.breaker.force(Force::open())).unwrap();
    service.rig.advance(secs(3_600));
    assert_eq!(requests(&service), idle);
}

#[test]
fn a_store_with_no_journals_shares_and_takes_orders_all_the_same() {
    let rig = Rig::new(count(2));
    let worker = rig.worker();
    assert_eq!(worker.fail(5), 2);
    rig.advance(secs(5));
    worker.run(worker.breaker.reset()).unwrap();
    assert_eq!((worker.state(), worker.fleet.health().store_errors), (State::Closed, 0));
    let error = worker.run(worker.fleet.history(NAME)).unwrap_err();
    assert!(matches!(error, Error::Store(it) if it.kind() == StoreErrorKind::Unsupported));
}

/// Each section is filled far past its room, with entries as small as any that the fleet writes, so
/// that Redis's own overhead counts for as much as it can.
#[tokio::test]
async fn a_breaker_with_a_full_journal_takes_under_64_kb_of_redis() {
    let redis = Redis::start();
    let (store, fleet) = (redis.store(), redis.fleet());
    let operator = fleet.operator(NAME).unwrap();
    for nth in 0..60 {
        let worker = Fleet::builder(store.clone()).store_timeout(secs(10)).build();
        let breaker = worker.breaker(NAME, count(1_000 + nth % 4).build().unwrap()).unwrap();
        breaker.acquire().await.unwrap().failure_as(&format!("status {nth}")).await;
        worker.shutdown().await;
        let settings = LiveSettings::from(count(1_000).build().unwrap()).reason("r".repeat(256));
        operator.set(settings.lasting(secs(600 - u64::from(nth % 3)))).await.unwrap();
        operator.force(Force::open()).await.unwrap();
        operator.release().await.unwrap();
        fleet.claim(NAME, &format!("{nth} began")).await.unwrap();
    }
    // A test cannot wait for a week of incidents or an hour of minutes.
    for (section, room) in [("incident", 13_000), ("minute", 21_000)] {
        let entry = |nth: u64| {
            let mut edit = Edit::new(section, room, (1_800_000_000_000 + nth).to_string(), DAY);
            edit.text = Some("x".repeat(100));
            edit
        };
        store
            .journal(NAME, &JournalRequest::new((0..200).map(entry).collect(), vec![]))
            .await
            .unwrap();
    }
    let keys: Vec<String> = redis.query(&["KEYS", &format!("*/{NAME}")]);
    let size = |key: &String| redis.query::<u64>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
    let bytes: u64 = keys.iter().map(size).sum();
    println!("the breaker and its journal take {bytes} bytes");
    assert!(keys.len() == 2 && (40_000..64_000).contains(&bytes), "{bytes} bytes in {keys:?}");
    assert_no_store_errors(&fleet);
}

#[tokio::test]
async fn a_garbled_journal_in_redis_hurts_no_breaker_and_mends_itself() {
    let redis = Redis::start();
    let (fleet, key) = (redis.fleet(), format!("fleetbreak:1:test/journal/{NAME}"));
    let operator = fleet.operator(NAME).unwrap();
    let wrong_type = ["SET", &key, "x"];
    let garbled = ["HSET", &key, "action", "a\n\nb", "action:a", "9 x|", "latest:incident", "|"];
    for (nth, damage) in [&wrong_type[..], &garbled].into_iter().enumerate() {
        redis.query::<()>(damage);
        operator.force(Force::open()).await.unwrap();
        let history = fleet.history(NAME).await.unwrap();
        assert_eq!((history.actions.len(), history.incidents.is_empty()), (1, false), "{nth}");
    }
    assert_no_store_errors(&fleet);
}
