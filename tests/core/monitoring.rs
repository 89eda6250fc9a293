//! Events, logs and metrics. On a manual clock they all happen on the test's own thread.

use std::collections::VecDeque;
use std::sync::Arc;

use fleetbreak::{
    EventKind, Events, Fleet, Force, Permit, Policy, PolicyBuilder, Reason, Refusal, State,
    ThrottleCause, Throttling, Window,
};
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use serde_json::json;
use tracing::subscriber::with_default;

use crate::rig::{NAME, Rig, Worker, alone, count, drain};
use crate::support::{ms, secs};
use crate::wire::Fault;

#[test]
fn every_worker_hears_each_transition_and_one_of_them_caused_it() {
    let rig = Rig::new(count(2).successes_to_close(1));
    let [actor, other] = rig.workers();
    let mut events = [&actor, &other].map(|worker| worker.fleet.events());
    other.succeed(1);
    actor.fail(2);
    rig.advance(secs(2));
    actor.succeed(1);
    other.succeed(1);
    actor.run(actor.breaker.force(Force::open())).unwrap();
    actor.run(actor.breaker.release()).unwrap();

    let expected = [
        (State::Open, Reason::FailureCount),
        (State::HalfOpen, Reason::Probing),
        (State::Closed, Reason::Recovered),
        (State::ForcedOpen, Reason::Forced),
        (State::Closed, Reason::Released),
    ];
    for (events, is_actor) in events.iter_mut().zip([true, false]) {
        let heard = drain(events).into_iter().map(|event| match event.kind {
            EventKind::Transition(it) if event.caused_here == is_actor => (it.state, it.reason),
            _ => panic!("{event:?}"),
        });
        assert_eq!(heard.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn events_and_snapshots_serialize() {
    let (rig, worker) = alone(count(1));
    let mut events = worker.fleet.events();
    worker.fail(1);
    rig.advance(ms(500));
    let snapshot = json!(worker.snapshot());
    assert_eq!(snapshot["at"], "2027-01-16T00:00:00.500Z");
    assert_eq!([&snapshot["state"], &snapshot["next_probe_in"]], ["open", "1s 500ms"]);
    assert_eq!([&snapshot["counts"]["failed"], &snapshot["counts"]["timed_out"]], [1, 0]);
    assert_eq!(snapshot.get("latency_ms"), Some(&json!(null)));
    let trip = json!({
        "at": "2027-01-16T00:00:00.000Z", "state": "open", "reason": "failure_count",
        "calls": 1, "faults": 1, "note": null, "why": "failure count (1 of 1 calls)",
    });
    assert_eq!([&snapshot["cause"], &snapshot["transitions"][0]], [&trip, &trip]);

    worker.set_fault(Fault::Refuses);
    worker.fail(1);
    rig.advance(ms(200));
    let events = json!(drain(&mut events));
    assert_eq!([&events[0]["breaker"], &events[0]["kind"]], ["rates", "transition"]);
    assert_eq!(events[0]["detail"], trip);
    let detail = json!({ "kind": "other", "message": "connection refused" });
    let lost =
        json!({ "breaker": null, "kind": "store_lost", "detail": detail, "caused_here": true });
    assert_eq!(events[1], lost);
}

#[test]
fn a_workers_own_past_policies_are_no_mismatch_in_its_snapshot() {
    let (rig, worker) = alone(count(5));
    worker.succeed(1);
    worker.breaker.set_policy(count(6).build().unwrap());
    worker.succeed(1);
    worker.fleet.set_settings(toml::from_str("default.probes = 2").unwrap());
    worker.succeed(1);
    assert!(!worker.snapshot().policy_mismatch);

    rig.worker_with(count(7)).succeed(1);
    assert!(worker.snapshot().policy_mismatch);
}

#[test]
fn a_breaker_that_was_forgotten_does_not_repeat_its_alert() {
    let rig = Rig::new(count(1));
    let fleet = Fleet::builder(rig.hub.wire()).clock(rig.clock.clone()).max_breakers(1).build();
    let (mut events, policy) = (fleet.events(), count(1).build().unwrap());
    for _ in 0..3 {
        let permit = fleet.breaker("a", policy.clone()).unwrap().acquire_blocking();
        permit.into_iter().for_each(|permit| permit.failure().wait());
        fleet.breaker("b", policy.clone()).unwrap();
    }
    assert_eq!(drain(&mut events).len(), 1);
}

#[test]
fn a_listener_that_never_reads_holds_nobody_up_and_is_told_what_it_missed() {
    let (_rig, worker) = alone(count(1));
    let mut events = worker.fleet.events();
    for _ in 0..300 {
        worker.run(worker.breaker.reset()).unwrap();
    }
    let heard = drain(&mut events);
    assert_eq!((heard.len(), &heard[0].kind), (257, &EventKind::Missed(44)));
}

/// A log subscriber that hands each line to `on_line`.
fn logger(on_line: impl Fn(String) + Send + Sync + 'static) -> impl tracing::Subscriber {
    struct Lines(Arc<dyn Fn(String) + Send + Sync>);
    impl std::io::Write for Lines {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            (self.0)(String::from_utf8_lossy(line).trim().into());
            Ok(line.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    // With one subscriber, `tracing` would let another test's thread switch a log line off.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing_subscriber::fmt().with_writer(std::io::sink).finish().into());
    let on_line: Arc<dyn Fn(String) + Send + Sync> = Arc::new(on_line);
    let format = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
    format.with_writer(move || Lines(Arc::clone(&on_line))).finish()
}

#[test]
fn the_log_says_why_once() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&lines);
    with_default(logger(move |line| log.lock().push(line)), || {
        let (rig, worker) = alone(count(2).open_for(secs(600)));
        worker.fail(2);
        worker.set_fault(Fault::Refuses);
        for _ in 0..100 {
            worker.fail(1);
            rig.advance(ms(100));
        }
    });
    let expected = [
        "WARN circuit open: failure count (2 of 2 calls) breaker=\"rates\" shared=true caused_here=true",
        "WARN store lost: this worker's breakers are not shared error=connection refused",
    ];
    assert_eq!(*lines.lock(), expected);
}

#[test]
fn an_order_is_logged_with_its_author_where_it_is_given() {
    let (rig, worker) = alone(count(1));
    let lines = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&lines);
    with_default(logger(move |line| log.lock().push(line)), || {
        let operator = worker.fleet.operator("unused").unwrap().by("ana");
        worker.run(operator.force(Force::open().reason("upgrade"))).unwrap();
        worker.run(operator.release()).unwrap();
        rig.advance(ms(1));
    });
    lines.lock().retain(|line| line.contains("ana"));
    let expected = ["forced open by ana: upgrade", "released by ana"];
    assert_eq!(*lines.lock(), expected.map(|it| format!("WARN {it} breaker=\"unused\"")));
}

#[test]
fn a_log_subscriber_may_use_the_breaker_or_panic() {
    let (rig, worker) = alone(count(1));
    let (fleet, breaker) = (worker.fleet.clone(), worker.breaker.clone());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let nosy = logger(move |_| {
        log.lock().push((fleet.health().is_sharing(), breaker.policy()));
        panic!("in the subscriber");
    });
    with_default(nosy, || assert_eq!(worker.fail(5), 1));
    assert_eq!(*seen.lock(), [(true, worker.breaker.policy())]);
    rig.advance(secs(2));
    assert_eq!((worker.succeed(2), rig.worker().state()), (2, State::Closed));
}

#[test]
fn metrics_follow_the_calls_and_labels_are_bounded() {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        let (rig, worker) = alone(count(3));
        worker.succeed(1_000);
        worker.run(worker.run(worker.breaker.acquire_retry()).unwrap().success());
        worker.fail(10);
        for nth in 0..1_100 {
            let breaker = worker.fleet.breaker(nth.to_string(), Policy::default()).unwrap();
            breaker.acquire_blocking().unwrap().success().wait();
        }
        worker.set_fault(Fault::Refuses);
        rig.advance(ms(200));
    });
    let page = recorder.handle().render();
    for line in [
        r#"fleetbreak_calls_total{breaker="rates",outcome="success"} 1000"#,
        r#"fleetbreak_calls_total{breaker="rates",outcome="failure"} 3"#,
        r#"fleetbreak_rejections_total{breaker="rates"} 7"#,
        r#"fleetbreak_retries_total{breaker="rates"} 1"#,
        r#"fleetbreak_state{breaker="rates",state="open"} 1"#,
        r#"fleetbreak_state{breaker="rates",state="closed"} 0"#,
        r#"fleetbreak_transitions_total{breaker="rates",state="open"} 1"#,
        "fleetbreak_store_up 0",
    ] {
        assert!(page.lines().any(|other| other == line), "no {line}");
    }
    for name in ["store_request_duration_seconds_count", "store_errors_total", "(other)"] {
        assert!(page.contains(name), "no {name}");
    }
    let is_of_successes =
        |line: &&str| line.starts_with("fleetbreak_calls") && line.contains("succ");
    assert!(page.lines().filter(is_of_successes).count() <= 1_001);
}

/// Runs `test` with a thread and a recorder of its own, and a way to read one series from that.
fn with_metrics(test: impl FnOnce(&dyn Fn(&str) -> Option<f64>) + Send) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let read = |series: &str| {
        let page = recorder.handle().render();
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    };
    let run = || metrics::with_local_recorder(&recorder, || test(&read));
    std::thread::scope(|scope| drop(scope.spawn(run)));
}

#[test]
fn every_counter_starts_at_zero() {
    with_metrics(|read| {
        let (rig, worker) = alone(count(3));
        worker.succeed(1);
        rig.advance(ms(200));
        for series in [
            r#"fleetbreak_transitions_total{breaker="rates",state="closed"}"#,
            r#"fleetbreak_calls_total{breaker="rates",outcome="failure"}"#,
            r#"fleetbreak_rejections_total{breaker="rates"}"#,
            "fleetbreak_outcomes_dropped_total",
            "fleetbreak_store_errors_total",
        ] {
            assert_eq!(read(series), Some(0.0), "{series}");
        }
    });
}

#[test]
fn an_idle_worker_stops_reporting_an_override_that_has_ended() {
    for (has_deadline, has_bare_hints) in [(false, false), (false, true), (true, false)] {
        with_metrics(|read| {
            let forced = || read(r#"fleetbreak_state{breaker="rates",state="forced_open"}"#);
            let (rig, idle) = alone(count(3));
            idle.succeed(1);
            let (operator, force) = (rig.worker(), Force::open());
            let force = if has_deadline { force.lasting(secs(60)) } else { force };
            operator.run(operator.breaker.force(force)).unwrap();
            rig.advance(secs(30));
            assert_eq!(forced(), Some(1.0));

            idle.wire.line().has_bare_hints = has_bare_hints;
            let requests = idle.requests();
            if !has_deadline {
                operator.run(operator.breaker.release()).unwrap();
            }
            rig.advance(secs(31));
            assert_eq!((forced(), idle.requests()), (Some(0.0), requests));
        });
    }
}

#[test]
fn fleets_in_one_process_are_labelled_apart() {
    with_metrics(|read| {
        let ((first_rig, first), (second_rig, second)) = (alone(count(1)), alone(count(1)));
        let named = Fleet::builder(first_rig.hub.wire()).clock(first_rig.clock.clone()).name("eu");
        let named = named.build().breaker("rates", count(1).build().unwrap()).unwrap();
        first.fail(1);
        second.succeed(1);
        assert!(first.run(named.acquire()).is_err());
        first_rig.advance(ms(200));
        second_rig.advance(ms(200));
        let open =
            |fleet| read(&format!(r#"fleetbreak_state{{breaker="rates",{fleet}state="open"}}"#));
        assert_eq!(["", r#"fleet="2","#, r#"fleet="eu","#].map(open), [1.0, 0.0, 1.0].map(Some));
        assert_eq!(read(r#"fleetbreak_store_up{fleet="2"}"#), Some(1.0));
    });
}

/// Two workers that offer 1,000 calls a second to a dependency that queues what it cannot serve.
struct Brownout {
    rig: Rig,
    workers: [Worker; 2],
    queue: VecDeque<Permit>,
}

impl Brownout {
    /// The dependency has been serving 400 calls a second for long enough that the throttle is steady.
    fn begin(policy: PolicyBuilder) -> Self {
        let mut it = Self::healthy(policy);
        it.serve(400, 10);
        it
    }

    fn healthy(policy: PolicyBuilder) -> Self {
        let rig = Rig::new(policy);
        let mut it = Self { workers: rig.workers(), rig, queue: VecDeque::new() };
        it.serve(2_000, 3);
        it
    }

    /// Runs for `seconds` at this `capacity`, and returns the share of calls that were admitted.
    fn serve(&mut self, capacity: usize, seconds: usize) -> f64 {
        let mut admitted = 0;
        for _ in 0..100 * seconds {
            for worker in self.workers.iter().cycle().take(10) {
                match worker.run(worker.breaker.acquire()) {
                    Ok(permit) => {
                        self.queue.push_back(permit);
                        admitted += 1;
                    }
                    Err(rejected) => assert_eq!(rejected.refusal(), Refusal::Throttled),
                }
            }
            self.rig.advance(ms(10));
            self.finish(capacity / 100);
        }
        f64::from(admitted) / (1_000 * seconds) as f64
    }

    fn finish(&mut self, calls: usize) {
        for permit in self.queue.drain(..calls.min(self.queue.len())) {
            self.workers[0].run(permit.success());
        }
    }

    fn lose_callers(&mut self) {
        self.finish(usize::MAX);
        self.rig.advance(secs(3));
    }

    /// What a worker, and an operator by name and in a list, are told.
    fn views(&self) -> [Option<Throttling>; 3] {
        let operator = self.rig.worker();
        let inspected = operator.run(operator.fleet.inspect(NAME)).unwrap().unwrap();
        let listed = operator.run(operator.fleet.list()).unwrap().remove(0);
        [self.workers[0].snapshot(), inspected, listed].map(|it| it.throttling)
    }
}

#[track_caller]
fn assert_keeps_to_capacity(throttling: Option<Throttling>) {
    let throttling = throttling.expect("it is throttled");
    assert_eq!(throttling.cause(), ThrottleCause::Overloaded);
    assert!((0.35..0.45).contains(&throttling.share()), "{throttling}");
}

/// The cause in each event, and whether this worker caused it.
fn throttle_events(events: &mut Events) -> Vec<(Option<ThrottleCause>, bool)> {
    let heard = drain(events).into_iter().filter_map(|event| match event.kind {
        EventKind::Throttle(it) => Some((it.map(|it| it.cause()), event.caused_here)),
        _ => None,
    });
    heard.collect()
}

#[test]
fn a_snapshot_gives_the_share_that_callers_get_and_why() {
    let mut fleet = Brownout::healthy(Policy::builder());
    assert_eq!(fleet.views(), [None; 3]);
    fleet.serve(400, 10);
    assert!((0.35..0.45).contains(&fleet.serve(400, 1)));
    fleet.views().into_iter().for_each(assert_keeps_to_capacity);

    let snapshot = fleet.workers[0].snapshot();
    let expected = json!({ "share": snapshot.throttling.unwrap().share(), "cause": "overloaded" });
    assert_eq!((snapshot.state, &json!(snapshot)["throttling"]), (State::Closed, &expected));

    fleet.serve(2_000, 5);
    assert_eq!(fleet.views(), [None; 3]);
}

#[test]
fn without_the_store_a_snapshot_gives_this_workers_own_share() {
    let mut fleet = Brownout::healthy(Policy::builder());
    fleet.workers.iter().for_each(|worker| worker.set_fault(Fault::Refuses));
    fleet.serve(2_000, 2);
    fleet.serve(400, 10);
    let snapshot = fleet.workers[0].snapshot();
    assert!(snapshot.error.is_some() && snapshot.throttling.unwrap().share() < 0.8, "{snapshot:?}");

    fleet.lose_callers();
    assert_eq!(fleet.workers[0].snapshot().throttling, None);
}

#[test]
fn a_breaker_that_nobody_calls_any_more_shows_no_share() {
    for window in [secs(1), secs(10), secs(3_600)] {
        let mut fleet = Brownout::begin(Policy::builder().window(Window::sliding(window)));
        fleet.views().into_iter().for_each(assert_keeps_to_capacity);
        fleet.lose_callers();
        assert_eq!(fleet.views(), [None; 3], "{window:?}");
        fleet.rig.advance(secs(600));
        assert_eq!(fleet.views(), [None; 3], "{window:?}");
        assert_eq!(fleet.workers[1].succeed(20), 20, "{window:?}");
    }
}

#[test]
fn a_reset_lifts_the_throttle_until_the_trouble_is_plain_again() {
    let mut fleet = Brownout::begin(Policy::builder());
    let operator = fleet.rig.worker();
    operator.run(operator.breaker.reset()).unwrap();
    assert_eq!(fleet.views(), [None; 3]);
    assert_eq!(fleet.workers.each_ref().map(|worker| worker.succeed(100)), [100; 2]);
    fleet.serve(400, 10);
    fleet.views().into_iter().for_each(assert_keeps_to_capacity);
}

#[test]
fn forcing_the_circuit_closed_lifts_the_throttle_for_as_long_as_it_lasts() {
    let mut fleet = Brownout::begin(Policy::builder());
    let operator = fleet.rig.worker();
    operator.run(operator.breaker.force(Force::closed())).unwrap();
    assert_eq!(fleet.views(), [None; 3]);
    assert_eq!(fleet.serve(400, 2), 1.0);
    operator.run(operator.breaker.release()).unwrap();
    fleet.serve(400, 30);
    fleet.views().into_iter().for_each(assert_keeps_to_capacity);
}

#[test]
fn every_worker_hears_each_change_of_the_throttle_once_and_one_of_them_caused_it() {
    let mut fleet = Brownout::healthy(Policy::builder());
    let mut events = fleet.workers.each_ref().map(|worker| worker.fleet.events());
    fleet.serve(400, 20);
    fleet.serve(2_000, 5);
    fleet.serve(400, 20);
    let operator = fleet.rig.worker();
    operator.run(operator.breaker.force(Force::closed())).unwrap();
    fleet.serve(400, 1);

    let [one, other] = events.each_mut().map(throttle_events);
    let incident = [Some(ThrottleCause::Testing), Some(ThrottleCause::Overloaded), None];
    for heard in [&one, &other] {
        assert_eq!(heard.iter().map(|it| it.0).collect::<Vec<_>>(), incident.repeat(2));
    }
    assert!(one.iter().zip(&other).all(|(one, other)| one.1 != other.1), "{one:?} {other:?}");
}

#[test]
fn a_throttle_whose_callers_went_is_heard_to_end_when_they_return() {
    let mut fleet = Brownout::begin(Policy::builder());
    let mut events = fleet.workers.each_ref().map(|worker| worker.fleet.events());
    fleet.lose_callers();
    assert_eq!(fleet.serve(2_000, 1), 1.0);
    let mut heard = events.each_mut().map(throttle_events);
    heard.sort_by_key(|heard| heard.first().map(|it| it.1));
    assert_eq!(heard, [[(None, false)], [(None, true)]]);
}

#[test]
fn the_throttles_events_serialize_and_only_their_author_warns() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&lines);
    let events = with_default(logger(move |line| log.lock().push(line)), || {
        let mut fleet = Brownout::healthy(Policy::builder());
        let mut events = fleet.workers[0].fleet.events();
        fleet.serve(400, 10);
        fleet.serve(2_000, 5);
        json!(drain(&mut events))
    });
    assert_eq!([&events[1]["kind"], &events[1]["detail"]["cause"]], ["throttle", "overloaded"]);
    assert!(events[1]["detail"]["share"].as_f64().unwrap() < 0.5, "{events}");
    assert_eq!([&events[2]["kind"], &events[2]["detail"]], [&json!("throttle"), &json!(null)]);

    let lines = lines.lock();
    let count = |start: &str, text: &str| {
        lines.iter().filter(|line| line.starts_with(start) && line.contains(text)).count()
    };
    let counts =
        ["WARN throttle admitting", "INFO throttle admitting"].map(|it| count(it, "%: overloaded"));
    assert_eq!((counts, count("INFO throttle lifted", "rates")), ([1, 1], 2), "{lines:#?}");
}

#[test]
fn metrics_give_the_share_and_its_cause_until_the_callers_have_gone() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let gauge = |series: &str| {
        let page = recorder.handle().render();
        let value = page.lines().find_map(|line| line.strip_prefix(series)).expect(series);
        value.trim().parse::<f64>().unwrap()
    };
    let share = || gauge(r#"fleetbreak_admitted_share{breaker="rates"}"#);
    let causes = || {
        ["stalled", "recovering", "testing", "overloaded"].map(|cause| {
            gauge(&format!(r#"fleetbreak_throttle{{breaker="rates",cause="{cause}"}}"#))
        })
    };
    metrics::with_local_recorder(&recorder, || {
        let mut fleet = Brownout::healthy(Policy::builder());
        assert_eq!((share(), causes()), (1.0, [0.0; 4]));
        fleet.serve(400, 10);
        assert!((0.35..0.45).contains(&share()), "{}", share());
        assert_eq!(causes(), [0.0, 0.0, 0.0, 1.0]);
        let of_first = gauge(r#"fleetbreak_rejections_total{breaker="rates"}"#);
        let of_second = gauge(r#"fleetbreak_rejections_total{breaker="rates",fleet="2"}"#);
        assert!(of_first + of_second > 5_000.0);
        fleet.lose_callers();
        assert_eq!((share(), causes()), (1.0, [0.0; 4]));
    });
}
