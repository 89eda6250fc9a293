//! What an operator does, and sees.

use std::time::Duration;

use fleetbreak::{Error, Force, Policy, Reason, Refusal, State};

use crate::rig::{NAME, Rig, alone, count, half_open};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{ms, secs};
use crate::wire::Fault;

#[test]
fn forced_open_holds_on_every_worker_until_released() {
    let rig = Rig::new(count(5));
    let [operator, busy] = rig.workers();
    busy.succeed(100);
    operator.run(operator.breaker.force(Force::open().reason("vendor upgrade"))).unwrap();
    assert_eq!(busy.refusal(), Some(Refusal::Forced));

    rig.advance(secs(30 * 86_400));
    assert_eq!(rig.worker().refusal(), Some(Refusal::Forced));
    operator.run(operator.breaker.reset()).unwrap();
    let snapshot = busy.snapshot();
    assert_eq!((snapshot.state, snapshot.forced_for), (State::ForcedOpen, None));
    assert_eq!(snapshot.cause.unwrap().note.as_deref(), Some("vendor upgrade"));

    operator.run(operator.breaker.release()).unwrap();
    assert_eq!(busy.refusal(), None);
}

#[test]
fn an_override_ends_at_its_deadline() {
    let (rig, worker) = alone(count(5));
    worker.run(worker.breaker.force(Force::open().lasting(secs(7_200)))).unwrap();
    rig.advance(secs(7_199));
    assert_eq!(worker.run(worker.breaker.acquire()).unwrap_err().retry_after(), secs(1));
    assert_eq!(worker.snapshot().forced_for, Some(secs(1)));
    rig.advance(secs(1));
    assert_eq!(worker.refusal(), None);
    assert_eq!(worker.snapshot().transitions.pop().unwrap().reason, Reason::Expired);
}

#[test]
fn forced_closed_beats_every_rule_and_still_counts() {
    let (_rig, worker) = alone(count(1));
    worker.fail(1);
    worker.run(worker.breaker.force(Force::closed())).unwrap();
    assert_eq!(worker.fail(100), 100);
    assert_eq!(worker.snapshot().counts.failed, 101);
    worker.set_fault(Fault::Refuses);
    assert_eq!(worker.fail(100), 100);

    worker.set_fault(Fault::None);
    worker.run(worker.breaker.release()).unwrap();
    assert_eq!(worker.refusal(), Some(Refusal::Open));
}

#[test]
fn a_reset_closes_it_and_empties_the_window_for_everyone() {
    let rig = Rig::new(count(3));
    let [operator, worker] = rig.workers();
    worker.fail(3);
    operator.run(operator.breaker.reset()).unwrap();
    assert_eq!(worker.fail(10), 3);
}

#[test]
fn an_order_that_the_store_does_not_get_is_an_error() {
    let (_rig, worker) = alone(count(5));
    for fault in [Fault::Refuses, Fault::Drops] {
        worker.set_fault(fault);
        assert!(matches!(worker.run(worker.breaker.force(Force::open())), Err(Error::Store(_))));
    }
}

#[test]
fn an_override_out_of_bounds_is_refused() {
    let (_rig, worker) = alone(count(5));
    let open = Force::open;
    let reasons = [open().reason("x".repeat(257)), open().reason("two\nlines")];
    for force in
        [Duration::ZERO, Duration::MAX].map(|it| open().lasting(it)).into_iter().chain(reasons)
    {
        assert!(matches!(worker.run(worker.breaker.force(force)), Err(Error::Invalid(_))));
    }
    assert_eq!(worker.state(), State::Closed);
}

#[test]
fn creating_a_breaker_or_looking_at_one_changes_nothing() {
    let (rig, _tripper) = half_open(Policy::builder());
    let before = rig.hub.look(NAME);
    let onlooker = rig.worker_with(count(1));
    assert_eq!(onlooker.state(), State::HalfOpen);
    let listed = onlooker.run(onlooker.fleet.list()).unwrap();
    assert_eq!((&*listed[0].name, &listed[0].policy), (NAME, &Policy::default()));

    let unused = onlooker.fleet.breaker("unused", Policy::default()).unwrap();
    assert_eq!(onlooker.run(unused.snapshot()).state, State::Closed);
    assert!(onlooker.run(onlooker.fleet.inspect("unused")).unwrap().is_none());
    assert_eq!(rig.hub.look(NAME), before);
}

#[test]
fn a_look_under_a_stricter_policy_does_not_trip_it() {
    let (rig, worker) = alone(count(5));
    worker.fail(4);
    assert_eq!(rig.worker_with(count(1)).state(), State::Closed);
    rig.advance(ms(500));
    assert_eq!(worker.state(), State::Closed);
}

#[test]
fn a_snapshot_has_the_fleets_figures() {
    let rig = Rig::new(count(4));
    let [a, b, onlooker] = rig.workers();
    a.succeed(2);
    rig.advance(secs(3));
    assert_eq!((a.fail(1), b.fail(5)), (1, 3));
    rig.advance(ms(500));

    let snapshot = onlooker.snapshot();
    assert_eq!(snapshot.cause.unwrap().to_string(), "failure count (4 of 6 calls)");
    assert_eq!((snapshot.next_probe_in, snapshot.workers), (Some(ms(1_500)), 2));
    assert_eq!((snapshot.counts.rejected, snapshot.consecutive_failures), (2, 4));
    let admitted: Vec<_> = snapshot.timeline.iter().map(|slice| slice.admitted).collect();
    assert_eq!(admitted, [0, 0, 0, 0, 0, 0, 2, 0, 0, 4]);
}

#[tokio::test]
async fn every_key_in_redis_expires_except_a_forced_state() {
    let redis = Redis::start();
    let fleet = redis.fleet();
    let lifetimes = || {
        let keys: Vec<String> = redis.query(&["KEYS", "fleetbreak:1:test/breaker/*"]);
        keys.iter().map(|key| redis.query(&["TTL", key])).collect::<Vec<i64>>()
    };
    let breaker = fleet.breaker(NAME, count(1).open_for(secs(36_000)).build().unwrap()).unwrap();
    breaker.acquire().await.unwrap().success().await;
    assert!(matches!(lifetimes()[..], [3_500..=3_612]), "{:?}", lifetimes());

    breaker.acquire().await.unwrap().failure().await;
    breaker.force(Force::open()).await.unwrap();
    assert!(breaker.acquire().await.is_err());
    fleet.flush().await;
    assert_eq!(lifetimes(), [-1]);

    breaker.release().await.unwrap();
    assert!(breaker.acquire().await.is_err());
    fleet.flush().await;
    assert!(matches!(lifetimes()[..], [36_000..=40_000]), "the open time is covered");
    crate::support::eventually("every key has an expiry", || {
        let keys: Vec<String> = redis.query(&["KEYS", "*"]);
        keys.len() == 4 && keys.iter().all(|key| redis.query::<i64>(&["TTL", key]) > 0)
    });
    assert_no_store_errors(&fleet);
}
