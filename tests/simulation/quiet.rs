//! A quiet breaker's calls only leave a note. Nothing that they tell may be lost or bent by that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fleetbreak::{Breaker, Clock, Fleet, ManualClock, MemoryStore, Policy, Trip};
use futures_util::future::BoxFuture;

use crate::rig::{NAME, Rig, Worker, alone};
use crate::support::{ms, secs};

/// A worker that is past its first outcomes, and has been idle for `time`.
fn idle_for(rig: &Rig, time: Duration) -> Worker {
    let worker = rig.worker();
    worker.succeed(8);
    rig.advance(time);
    worker
}

fn succeed(breaker: &Breaker, calls: usize) {
    (0..calls).for_each(|_| breaker.call_blocking(|| Ok::<_, ()>(())).unwrap());
}

/// The successes that the store has.
fn stored_successes(rig: &Rig) -> u64 {
    rig.worker().snapshot().counts.succeeded
}

#[test]
fn an_idle_breakers_call_is_sent_within_a_tick_although_its_handles_are_dropped() {
    // The ticker still looks for calls after the first pause, and must be woken after the second.
    for (pause, in_window) in [(secs(3), 9), (secs(3_600), 1)] {
        let rig = Rig::new(Policy::builder());
        idle_for(&rig, pause).succeed(1);
        rig.advance(ms(100));
        assert_eq!(stored_successes(&rig), in_window);
    }
}

#[test]
fn a_flush_or_a_shutdown_sends_a_call_that_the_ticker_has_yet_to_notice() {
    let rig = Rig::new(Policy::builder());
    let workers = [(); 2].map(|()| idle_for(&rig, Duration::ZERO));
    rig.advance(secs(3));
    let [flushed, shut_down] = &workers;
    flushed.succeed(1);
    flushed.run(flushed.fleet.flush());
    assert_eq!(stored_successes(&rig), 17);
    shut_down.succeed(1);
    shut_down.run(shut_down.fleet.shutdown());
    assert_eq!(stored_successes(&rig), 18);
}

#[test]
fn a_breaker_that_has_just_been_called_can_be_forgotten_and_its_call_is_counted() {
    let clock = ManualClock::new();
    let store = MemoryStore::with_clock(clock.clone());
    let fleet = Fleet::builder(store).clock(clock.clone()).max_breakers(1).build();
    let make = |name| fleet.breaker(name, Policy::default());
    succeed(&make(NAME).unwrap(), 8);
    clock.advance(secs(3));
    succeed(&make(NAME).unwrap(), 1);
    assert!(make("other").is_ok());
    clock.advance(ms(100));
    assert_eq!(clock.run(fleet.inspect(NAME)).unwrap().unwrap().counts.succeeded, 9);
}

#[test]
fn calls_are_timed_as_they_were_wherever_they_fall_between_ticks() {
    // These periods keep step with the ticks, so looking only then would see every call or none.
    for period in [ms(500), secs(3)] {
        let rig = Rig::new(Policy::builder());
        let worker = idle_for(&rig, secs(60));
        for _ in 0..3 {
            let permit = worker.permit();
            rig.advance(ms(30));
            worker.run(permit.success());
            rig.advance(period - ms(30));
        }
        worker.run(worker.fleet.flush());
        assert_eq!(worker.snapshot().counts.get("busy_ms"), 90);
    }
}

#[test]
fn a_dropped_call_is_judged_by_its_own_age_however_long_the_breaker_was_idle() {
    for (waited, failed) in [(ms(100), 0), (ms(150), 1)] {
        let (rig, worker) = alone(Policy::builder());
        for _ in 0..30 {
            let permit = worker.permit();
            rig.advance(ms(30));
            worker.run(permit.success());
            rig.advance(ms(470));
        }
        rig.advance(secs(60));
        let permit = worker.permit();
        rig.advance(waited);
        drop(permit);
        worker.run(worker.fleet.flush());
        assert_eq!(worker.snapshot().counts.failed, failed, "after {waited:?}");
    }
}

#[test]
fn slow_calls_are_told_from_the_rest_at_any_traffic() {
    for calls_beside in [0, 100] {
        let rig = Rig::new(Policy::builder().trip(Trip::slow_call_rate(0.9, secs(1), 20)));
        let worker = idle_for(&rig, secs(60));
        for (took, slow) in [(ms(1_000), 0), (ms(1_001), 1)] {
            worker.succeed(calls_beside);
            let permit = worker.permit();
            rig.advance(took - ms(10));
            worker.succeed(calls_beside);
            rig.advance(ms(10));
            worker.run(permit.success());
            worker.run(worker.fleet.flush());
            assert_eq!(worker.snapshot().counts.slow, slow, "{took:?} beside {calls_beside}");
        }
    }
}

/// Counts the times that a fleet's tasks go to sleep.
#[derive(Clone, Default)]
struct Counting(ManualClock, Arc<AtomicU64>);

impl Clock for Counting {
    fn now(&self) -> Duration {
        self.0.now()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.1.fetch_add(1, Relaxed);
        self.0.sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }
}

#[test]
fn a_call_wakes_no_task_and_a_fleet_that_has_long_been_idle_never_wakes() {
    let counting = Counting::default();
    let Counting(clock, sleeps) = counting.clone();
    let fleet = Fleet::builder(MemoryStore::with_clock(clock.clone())).clock(counting).build();
    let breaker = fleet.breaker(NAME, Policy::default()).unwrap();
    let sleeps_in = |time| {
        sleeps.store(0, Relaxed);
        clock.advance(time);
        sleeps.load(Relaxed)
    };
    succeed(&breaker, 8);
    clock.advance(secs(3));
    succeed(&breaker, 1);
    assert_eq!(sleeps_in(Duration::ZERO), 0);
    assert!(sleeps_in(secs(12)) > 0);
    assert_eq!(sleeps_in(secs(3_600)), 0);
}
