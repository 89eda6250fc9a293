//! Quotas and caps through closures and permits: what a caller, an operator and a process see.

use std::panic::{AssertUnwindSafe, catch_unwind};

use async_trait::async_trait;
use fleetbreak::store::{Batch, Reading, Swap, Swapped};
use fleetbreak::{
    CallError, Cost, EventKind, Fleet, ManualClock, MemoryStore, Policy, PolicyBuilder, Priority,
    Quota, Refusal, Store, StoreError, StoreErrorKind,
};
use futures_util::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use pollster::block_on;

use crate::rig::{NAME, Rig, Worker, alone, drain};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::worker::{BREAKER, Order, Setup, Work, ask_all};
use crate::support::{ms, secs};

fn hourly(limit: u64) -> PolicyBuilder {
    Policy::builder().quota(Quota::new(limit, secs(3600)))
}

/// Each limit, as an operator reads it.
fn limits(worker: &Worker) -> Vec<String> {
    worker.run(worker.fleet.flush());
    worker.snapshot().limits.iter().map(ToString::to_string).collect()
}

/// A store from before there were limits.
struct NoGrants(MemoryStore);

#[async_trait]
impl Store for NoGrants {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        self.0.sync(breaker, batch).await
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        self.0.swap(breaker, swap).await
    }
}

#[test]
fn on_a_store_with_no_grant_a_worker_keeps_to_a_tenth_and_says_so_once() {
    for policy in [hourly(100), Policy::builder().concurrency(100)] {
        let clock = ManualClock::new();
        let store = NoGrants(MemoryStore::with_clock(clock.clone()));
        let fleet = Fleet::builder(store).clock(clock.clone()).build();
        let mut events = fleet.events();
        let breaker = fleet.breaker(NAME, policy.build().unwrap()).unwrap();
        let permits: Vec<_> = (0..30).filter_map(|_| clock.run(breaker.acquire()).ok()).collect();
        assert_eq!(permits.len(), 10);

        clock.advance(secs(10));
        let told: Vec<_> = drain(&mut events).into_iter().map(|event| event.kind).collect();
        let [EventKind::LimitsUnshared(error)] = &told[..] else { panic!("{told:?}") };
        assert_eq!(error.kind(), StoreErrorKind::Unsupported);
        assert!(fleet.health().is_sharing(), "the circuit is still shared");
        assert_eq!(clock.run(breaker.snapshot()).limits, []);
    }
}

#[test]
fn a_blocking_call_pays_its_cost_and_is_refused_when_that_is_not_there() {
    let (rig, worker) = alone(hourly(100));
    let call = |cost: Cost| {
        rig.advance(ms(100));
        worker.breaker.cost(cost).call_blocking(|| Ok::<_, ()>(()))
    };
    let estimate = Cost::estimate(90);
    call(estimate.clone()).unwrap();
    estimate.correct(40);
    estimate.correct(0);
    call(50.into()).unwrap();
    let Err(CallError::Rejected(rejected)) = call(11.into()) else { panic!("it was let through") };
    assert_eq!(rejected.refusal(), Refusal::Quota);
    call(0.into()).unwrap();
    assert_eq!(limits(&worker), ["90 of 100 per 1h"]);
}

#[test]
fn a_blocking_call_waits_for_a_place() {
    let redis = Redis::start();
    let policy = Policy::builder().concurrency(1).queue_for(secs(60)).build().unwrap();
    let fleet = redis.fleet();
    let breaker = fleet.breaker(NAME, policy).unwrap();
    let only_one = parking_lot::Mutex::new(());
    let work = || only_one.try_lock().map(|_held| std::thread::sleep(ms(2))).ok_or("two at once");
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..5).for_each(|_| breaker.call_blocking(work).unwrap()));
        }
    });
    assert_no_store_errors(&fleet);
}

#[test]
fn every_way_out_of_a_call_frees_its_place_for_another_worker() {
    fn broken() -> Result<(), ()> {
        panic!("a bug in the work")
    }
    fn panics<T>(call: impl FnOnce() -> T) {
        assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
    }
    let ways: [fn(&Worker); 8] = [
        |it| it.run(it.permit().success()),
        |it| it.run(it.permit().failure()),
        |it| it.run(it.permit().ignore()),
        |it| drop(it.permit()),
        |it| drop(it.permit().fail_on_drop()),
        |it| it.run(it.run(it.breaker.acquire_retry()).unwrap().success()),
        |it| panics(|| it.run(it.breaker.call(async || broken()))),
        |it| panics(|| it.breaker.call_blocking(broken)),
    ];
    for (nth, way) in ways.into_iter().enumerate() {
        let [leaver, other] = Rig::new(hourly(100).concurrency(1)).workers();
        way(&leaver);
        assert_eq!(other.succeed(1), 1, "way {nth}");
        assert_eq!(limits(&other), ["2 of 100 per 1h", "0 of 1 at once"], "way {nth}");
    }
}

#[test]
fn a_call_that_the_circuit_rejects_spends_nothing() {
    let (_rig, worker) = alone(hourly(100).concurrency(1));
    worker.run(worker.breaker.back_off(secs(60)));
    assert_eq!(worker.succeed(5), 0);
    assert_eq!(limits(&worker), ["0 of 100 per 1h", "0 of 1 at once"]);
}

#[test]
fn a_caller_who_leaves_as_its_turn_comes_hands_that_on() {
    let (rig, worker) = alone(hourly(100).concurrency(1));
    let running = worker.permit();
    let costly = worker.breaker.cost(50);
    let mut waiting = Box::pin(costly.acquire());
    assert!(waiting.as_mut().now_or_never().is_none());
    rig.advance(ms(50));
    drop(running.success());
    drop(waiting);
    assert_eq!(limits(&worker), ["1 of 100 per 1h", "0 of 1 at once"]);
    assert!(worker.run(worker.breaker.cost(99).acquire()).is_ok());
}

#[test]
fn a_full_queue_turns_a_call_away_at_once_unless_it_can_push_out_a_lower_one() {
    let (_rig, worker) = alone(Policy::builder().concurrency(1).queue_for(secs(60)));
    let _running = worker.permit();
    let mut queue: Vec<_> = (0..10_000).map(|_| Box::pin(worker.breaker.acquire())).collect();
    assert!(queue.iter_mut().all(|call| call.now_or_never().is_none()));
    let one_more = worker.breaker.acquire().now_or_never().unwrap().unwrap_err();
    assert!(one_more.refusal() == Refusal::Concurrency && !one_more.retry_after().is_zero());

    let high = worker.breaker.with(Priority::High);
    let mut high = Box::pin(high.acquire());
    assert!(high.as_mut().now_or_never().is_none());
    assert!(queue.pop().unwrap().now_or_never().unwrap().is_err());
}

#[test]
fn snapshots_and_metrics_show_the_limits_and_what_they_have_turned_away() {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        let rig = Rig::new(hourly(10).concurrency(1));
        let [worker, operator] = rig.workers();
        let _running = worker.permit();
        assert_eq!(worker.refusal(), Some(Refusal::Concurrency));
        for _ in 0..2 {
            worker.run(worker.breaker.cost(10).acquire()).unwrap_err();
        }
        assert_eq!(limits(&worker), ["1 of 10 per 1h", "1 of 1 at once"]);

        let listed = operator.run(operator.fleet.list()).unwrap().remove(0);
        assert_eq!(listed.limits, worker.snapshot().limits);
        let json = serde_json::json!(listed);
        assert_eq!([&json["counts"]["over_quota"], &json["counts"]["over_concurrency"]], [2, 1]);
        assert_eq!([&json["limits"][0]["limit"], &json["limits"][0]["used"]], [10, 1]);
    });
    let page = recorder.handle().render();
    assert!(page.contains("fleetbreak_over_quota_total{breaker=\"rates\"} 2\n"), "{page}");
    assert!(page.contains("fleetbreak_over_concurrency_total{breaker=\"rates\"} 1\n"), "{page}");
}

#[test]
fn a_process_that_shuts_down_or_drops_its_fleet_has_given_its_place_back() {
    let redis = Redis::start();
    // With no queue, a place that had to lapse first would be missed.
    let policy = hourly(4).concurrency(1).queue_for(ms(0)).build().unwrap();
    for _ in 0..2 {
        let mut process = Setup::new(&redis.url, &policy).spawn();
        assert_eq!(process.ask(Order::Call(Work::Succeed, 1)).ran, 1);
        assert_eq!(process.last(Order::Shutdown).store_errors, 0);

        let fleet = redis.fleet();
        let breaker = fleet.breaker(BREAKER, policy.clone()).unwrap();
        breaker.call_blocking(|| Ok::<_, ()>(())).unwrap();
    }
    let limits = block_on(redis.fleet().inspect(BREAKER)).unwrap().unwrap().limits;
    assert_eq!(limits.iter().map(|it| it.used).collect::<Vec<_>>(), [4, 0]);
}

#[test]
fn processes_that_exit_with_no_shutdown_still_share_one_quota() {
    let redis = Redis::start();
    let setup = Setup::new(&redis.url, &hourly(3).queue_for(ms(0)).build().unwrap());
    let mut together = setup.spawn_many(2);
    assert!(ask_all(&mut together, Order::Call(Work::Succeed, 1)).iter().all(|it| it.ran == 1));
    drop(together);
    let ran = [(); 2].map(|()| setup.spawn().last(Order::Call(Work::Succeed, 1)).ran);
    assert_eq!(ran, [1, 0]);
}
