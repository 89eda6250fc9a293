//! Memory: none allocated on a busy call, and a bounded amount kept.

use allocation_counter::measure;
use fleetbreak::{Fleet, ManualClock, MemoryStore, Policy, Trip, Window};
use futures_util::FutureExt;

use crate::rig::{Rig, alone, count};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{ms, secs};
use crate::wire::Fault;

#[test]
fn a_busy_breakers_success_or_rejection_allocates_nothing_and_asks_no_store() {
    let timed = Policy::builder().trip(Trip::slow_call_rate(0.5, secs(1), 20));
    for (policy, failures) in [(count(1), 0), (timed, 0), (count(1), 1)] {
        let (_rig, worker) = alone(policy);
        worker.fail(failures);
        worker.succeed(100);
        // A thread's first permit makes the count that its later ones share.
        drop(worker.breaker.acquire_blocking().map(|permit| permit.success()));
        let (breaker, requests) = (&worker.breaker, worker.requests());
        let memory = measure(|| {
            let closure = breaker.call(async || Ok::<_, ()>(())).now_or_never().unwrap();
            let blocking = breaker.call_blocking(|| Ok::<_, ()>(()));
            let permit = breaker.acquire().now_or_never().unwrap().map(|permit| permit.success());
            let permit = permit.map(|delivery| delivery.now_or_never().unwrap());
            assert_eq!([closure.is_ok(), blocking.is_ok(), permit.is_ok()], [failures == 0; 3]);
        });
        assert_eq!((memory.count_total, worker.requests()), (0, requests));
    }
}

#[test]
fn a_quiet_breakers_success_allocates_nothing_whether_or_not_it_was_idle() {
    for pause in [ms(250), secs(2)] {
        let (rig, worker) = alone(Policy::builder());
        let call_after_pause = |_| {
            rig.advance(pause);
            measure(|| worker.breaker.call_blocking(|| Ok::<_, ()>(())).unwrap()).count_total
        };
        let allocations: Vec<_> = (0..20).map(call_after_pause).collect();
        assert_eq!(allocations[10..], [0; 10], "{allocations:?}");
    }
}

#[test]
fn a_hundred_thousand_names_stay_bounded_and_the_open_one_still_rejects() {
    let clock = ManualClock::new();
    let store = MemoryStore::with_clock(clock.clone());
    let fleet = Fleet::builder(store).clock(clock).max_breakers(1_000).build();
    let policy = count(1).build().unwrap();
    let acquire = |name: &str| fleet.breaker(name, policy.clone()).unwrap().acquire_blocking();
    acquire("open").unwrap().failure().wait();

    let use_names = |names: std::ops::Range<u32>| {
        measure(|| names.for_each(|nth| acquire(&nth.to_string()).unwrap().success().wait()))
    };
    let (filling, full) = (use_names(0..50_000), use_names(50_000..100_000));
    assert!(full.bytes_current < filling.bytes_current / 4, "{filling:?} then {full:?}");
    assert!(acquire("open").is_err());
}

#[test]
fn new_names_stay_bounded_when_the_store_is_frozen_or_the_fleet_shut_down() {
    for is_shut_down in [false, true] {
        let rig = Rig::new(Policy::builder());
        let wire = rig.hub.wire();
        wire.line().fault = Fault::Drops;
        let fleet =
            Fleet::builder(wire.clone()).clock(rig.clock.clone()).max_breakers(1_000).build();
        if is_shut_down {
            rig.clock.run(fleet.shutdown());
        }
        let use_name = |nth: u32| {
            let breaker = fleet.breaker(nth.to_string(), Policy::default()).unwrap();
            rig.clock.run(breaker.call(async || Ok::<_, ()>(()))).unwrap();
        };
        let memory = measure(|| (0..100_000).for_each(use_name));
        assert!(memory.bytes_max < 20_000_000, "{memory:?}");

        rig.advance(secs(5));
        wire.line().fault = Fault::None;
        rig.advance(secs(5));
        assert_eq!(fleet.health().is_sharing(), !is_shut_down, "no evicted breaker holds it down");
    }
}

#[test]
fn a_breaker_in_redis_stays_small_whatever_the_traffic() {
    let redis = Redis::start();
    let fleet = redis.fleet();
    let policy = Policy::builder().window(Window::sliding(ms(500))).build().unwrap();
    let breaker = fleet.breaker("rates", policy).unwrap();
    let started = std::time::Instant::now();
    let mut largest = 0;
    for round in (0..).take_while(|round| *round < 100 || started.elapsed() < secs(1)) {
        for nth in 0..1_000 {
            let result = if nth == round % 1_000 { Err(()) } else { Ok(()) };
            assert_eq!(breaker.call_blocking(|| result).is_ok(), result.is_ok());
        }
        let key = "fleetbreak:1:test/breaker/rates";
        largest = largest.max(redis.query::<u64>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]));
    }
    println!("the largest size was {largest} bytes");
    assert!(largest < 4_000, "{largest} bytes");
    assert_no_store_errors(&fleet);
}

#[test]
fn a_busy_breaker_is_kept_while_any_thread_holds_it_and_is_not_found_once_forgotten() {
    let clock = ManualClock::new();
    let store = MemoryStore::with_clock(clock.clone());
    let fleet = Fleet::builder(store).clock(clock.clone()).max_breakers(1).build();
    let make = |name| fleet.breaker(name, Policy::default());
    let acquire = || clock.run(make("busy").unwrap().acquire()).unwrap();
    let keep_busy = || (0..100).for_each(|_| clock.run(acquire().success()));

    keep_busy();
    let on_another_thread = || {
        keep_busy();
        acquire()
    };
    let permit = std::thread::scope(|scope| scope.spawn(on_another_thread).join().unwrap());
    assert!(make("other").is_err());
    clock.run(permit.success());

    keep_busy();
    assert!(Fleet::with_clock(clock.clone()).get("busy").is_none(), "it is one fleet's alone");
    assert!(make("other").is_ok());
    assert!(fleet.get("busy").is_none());
}
