//! Names, and how many of them.

use fleetbreak::{Error, Fleet, ManualClock, MemoryStore, Policy, RedisStore, State};

use crate::rig::count;
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::secs;

#[test]
fn odd_names_are_independent_breakers_on_both_stores() {
    let redis = Redis::start();
    let longest = "x".repeat(256);
    let names =
        ["a", "A", "a ", "a:b", "a/b", "{a}", "}", "*", "index", "東京", "<b>'\"", &longest];
    for fleet in [redis.fleet(), Fleet::with_clock(ManualClock::new())] {
        for name in names {
            let breaker =
                fleet.breaker(name, count(1).open_for(secs(600)).build().unwrap()).unwrap();
            breaker.acquire_blocking().expect(name).failure().wait();
            let snapshot = pollster::block_on(fleet.inspect(name)).unwrap().unwrap();
            assert_eq!((&*snapshot.name, snapshot.state), (name, State::Open));
        }
        assert_no_store_errors(&fleet);
    }
}

#[test]
fn a_name_out_of_bounds_is_refused_with_the_cause() {
    let fleet = Fleet::with_clock(ManualClock::new());
    let huge = "x".repeat(10_000);
    for (name, cause) in
        [("", "not 0"), (&huge, "not 10000"), ("a\n", "'\\n'"), ("\x1b[2J", "control")]
    {
        let error = fleet.breaker(name, Policy::default()).unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 100, "{error}");
    }
}

#[test]
fn namespaces_do_not_share() {
    let redis = Redis::start();
    for namespace in ["staging", "production", "production:eu"] {
        let store = RedisStore::from_url(&redis.url, namespace).unwrap();
        let fleet = Fleet::builder(store).store_timeout(secs(30)).build();
        let breaker =
            fleet.breaker("rates", count(1).open_for(secs(600)).build().unwrap()).unwrap();
        breaker.acquire_blocking().expect(namespace).failure().wait();
        assert_no_store_errors(&fleet);
    }
    for namespace in ["", "a/b", "{a}", "a*", &"x".repeat(65)] {
        assert!(RedisStore::from_url(&redis.url, namespace).is_err(), "{namespace}");
    }
}

#[test]
fn one_name_is_one_breaker_with_one_policy() {
    let fleet = Fleet::with_clock(ManualClock::new());
    let get = |failures| fleet.breaker("rates", count(failures).build().unwrap());
    get(1).unwrap().acquire_blocking().unwrap().failure().wait();
    assert!(get(1).unwrap().acquire_blocking().is_err());
    assert_eq!(get(2).unwrap_err(), Error::PolicyConflict("rates".into()));
}

#[test]
fn breakers_that_are_all_held_are_refused_past_the_limit() {
    let clock = ManualClock::new();
    let fleet = Fleet::builder(MemoryStore::new()).clock(clock).max_breakers(3).build();
    let get = |name| fleet.breaker(name, Policy::default());
    let mut held = vec![get("a"), get("b"), get("c")];
    assert_eq!(get("d").unwrap_err(), Error::TooManyBreakers(3));
    held.pop();
    assert!(get("d").is_ok() && fleet.get("a").is_some() && fleet.get("c").is_none());
}
