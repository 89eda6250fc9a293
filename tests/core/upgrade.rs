//! A worker built from 0.1.0 and one built from this checkout share a breaker, as in a rolling
//! deploy. Each test runs twice, with the two releases in each other's places.

use std::process::Command;

use fleetbreak::{Policy, State, Trip};
use serde_json::{Value, json};

use crate::support::redis::Redis;
use crate::support::worker::{Order, Reply, Setup, Work, Worker};
use crate::support::{eventually, ms, secs};

/// Set by scripts/test-upgrade to the program that it has built.
const PROGRAM_VARIABLE: &str = "FLEETBREAK_TEST_RELEASED_WORKER";

fn released(redis: &Redis, policy: &Value) -> Worker {
    let program =
        std::env::var_os(PROGRAM_VARIABLE).expect("run this through scripts/test-upgrade");
    Setup::new(&redis.url, policy).spawn_as(&mut Command::new(program))
}

fn current(redis: &Redis, policy: &Value) -> Worker {
    Setup::new(&redis.url, policy).spawn()
}

/// Nothing ages out or reopens within a test, unless the test says so.
fn trips_at(failures: u32) -> Value {
    json!({
        "trip": { "failure_count": failures },
        "window": { "sliding": "10m" },
        "open_for": "10m",
    })
}

/// Runs `test` with 0.1.0 first and then with it second. Both workers have `policy`.
fn both_ways(policy: &Value, test: impl Fn(&mut Worker, &mut Worker)) {
    for first in ["0.1.0", "this checkout"] {
        println!("the first worker is from {first}");
        let redis = Redis::start();
        let mut workers = [released(&redis, policy), current(&redis, policy)];
        if first != "0.1.0" {
            workers.reverse();
        }
        let [first, second] = &mut workers;
        test(first, second);
        for worker in &mut workers {
            let last = worker.ask(Order::Look);
            let complaints = (last.store_errors, last.outcomes_dropped, last.policy_mismatches);
            assert_eq!(complaints, (0, 0, 0), "{last:?}");
        }
    }
}

/// Makes `calls` calls, waits until the store has them, and returns how many ran.
fn call(worker: &mut Worker, work: Work, calls: u64) -> u64 {
    let ran = worker.ask(Order::Call(work, calls)).ran;
    worker.ask(Order::Look);
    ran
}

/// Both see `state`, for the same cause, which is returned.
#[track_caller]
fn assert_both_see(state: State, first: &mut Worker, second: &mut Worker) -> String {
    let look = |worker: &mut Worker| {
        let Reply { state, seen, .. } = worker.ask(Order::Look);
        (state.unwrap(), seen.unwrap().cause.unwrap_or_default())
    };
    let (seen, cause) = look(first);
    assert_eq!(seen, state);
    assert_eq!(look(second), (state, cause.clone()));
    cause
}

/// Waits until the worker's own calls, which never look, are let through or are rejected.
fn wait_until_calls(worker: &mut Worker, pass: bool) {
    eventually("the worker obeys", || (worker.ask(Order::Call(Work::Succeed, 1)).ran == 1) == pass);
}

#[test]
#[ignore = "scripts/test-upgrade builds 0.1.0 and runs this"]
fn each_sees_the_others_counts_and_the_default_policies_match() {
    let only_a_longer_window = json!({ "window": { "sliding": "10m" } });
    both_ways(&only_a_longer_window, |first, second| {
        assert_eq!(call(first, Work::Succeed, 300) + call(first, Work::Fail, 2), 302);
        assert_eq!(call(second, Work::Succeed, 40) + call(second, Work::Fail, 3), 43);
        for worker in [first, second] {
            let seen = worker.ask(Order::Look).seen.unwrap();
            assert_eq!((seen.succeeded, seen.failed), (340, 5));
        }
    });
    both_ways(&json!({}), |first, second| {
        assert_eq!(call(first, Work::Succeed, 1) + call(second, Work::Succeed, 1), 2);
    });
}

#[test]
#[ignore = "scripts/test-upgrade builds 0.1.0 and runs this"]
fn their_failures_add_up_to_one_trip_that_stops_both() {
    both_ways(&trips_at(5), |first, second| {
        assert_eq!(call(first, Work::Fail, 2) + call(second, Work::Fail, 2), 4);
        assert_both_see(State::Closed, first, second);
        second.ask(Order::Load(Work::Succeed, ms(1)));

        assert_eq!(call(first, Work::Fail, 9), 1);
        eventually("the other stops", || second.ask(Order::Tell).rejected > 0);
        assert_both_see(State::Open, first, second);
    });
}

#[test]
#[ignore = "scripts/test-upgrade builds 0.1.0 and runs this"]
fn they_share_one_probe_slot_and_their_probes_add_up_to_a_close() {
    let mut policy = trips_at(1);
    policy["open_for"] = json!("200ms");
    let take_probe = |worker: &mut Worker| {
        eventually("it has the probe", || worker.ask(Order::Acquire).ran == 1);
    };
    both_ways(&policy, |first, second| {
        assert_eq!(call(first, Work::Fail, 1), 1);
        take_probe(second);
        second.ask(Order::Report(false));

        take_probe(first);
        assert_both_see(State::HalfOpen, first, second);
        assert_eq!(call(second, Work::Succeed, 20), 0);
        first.ask(Order::Report(true));
        assert_both_see(State::HalfOpen, first, second);

        take_probe(second);
        second.ask(Order::Report(true));
        assert_both_see(State::Closed, first, second);
        wait_until_calls(first, true);
    });
}

#[test]
#[ignore = "scripts/test-upgrade builds 0.1.0 and runs this"]
fn each_obeys_and_can_lift_the_others_overrides() {
    both_ways(&trips_at(1), |first, second| {
        for lasting in [None, Some(secs(600))] {
            wait_until_calls(second, true);
            first.ask(Order::ForceOpen(lasting));
            wait_until_calls(second, false);
            assert!(assert_both_see(State::ForcedOpen, first, second).contains("drill"));
            second.ask(Order::Release);
            wait_until_calls(first, true);
        }

        assert_eq!(call(first, Work::Fail, 1), 1);
        wait_until_calls(second, false);
        first.ask(Order::ForceClosed);
        wait_until_calls(second, true);
        assert_eq!(call(second, Work::Fail, 5), 5);
        assert_both_see(State::ForcedClosed, first, second);

        second.ask(Order::Release);
        assert_both_see(State::Open, first, second);
        second.ask(Order::Reset);
        wait_until_calls(first, true);
        assert_both_see(State::Closed, first, second);
    });
}

#[test]
#[ignore = "scripts/test-upgrade builds 0.1.0 and runs this"]
fn each_is_told_when_their_policies_do_differ() {
    let redis = Redis::start();
    let mut workers = [released(&redis, &trips_at(5)), current(&redis, &trips_at(6))];
    for worker in &mut workers {
        worker.ask(Order::Load(Work::Succeed, ms(5)));
    }
    for worker in &mut workers {
        eventually("it is told", || worker.ask(Order::Tell).policy_mismatches > 0);
    }
}

#[test]
#[ignore = "scripts/test-upgrade builds 0.1.0 and runs this"]
fn live_settings_outlast_the_swaps_of_a_worker_that_does_not_know_them() {
    let (redis, policy) = (Redis::start(), trips_at(2));
    let mut old = released(&redis, &policy);
    let name = Setup::new(&redis.url, &policy).breaker;
    let looser = Policy::builder().trip(Trip::failure_count(5)).build().unwrap();
    pollster::block_on(redis.fleet().operator(&name).unwrap().set(looser.into())).unwrap();

    assert_eq!(call(&mut old, Work::Fail, 9), 2);
    old.ask(Order::Reset);
    let key = format!("fleetbreak:1:test/breaker/{name}");
    assert!(!redis.query::<String>(&["HGET", &key, "record"]).contains("amendments"));

    let mut new = current(&redis, &policy);
    assert_eq!(call(&mut new, Work::Fail, 9), 5);
    assert_eq!(redis.query::<i64>(&["TTL", &key]), -1);
    for worker in [&mut old, &mut new] {
        let last = worker.ask(Order::Look);
        assert_eq!((last.store_errors, last.policy_mismatches), (0, 0), "{last:?}");
    }
}
