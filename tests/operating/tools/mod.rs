//! An operator's tools, as a test holds them, and breakers to point them at.

pub mod browser;
pub mod cli;
pub mod web;

use fleetbreak::store::Batch;
use fleetbreak::{Breaker, Fleet, Policy, Store, Trip, Window};
use futures_util::future::try_join_all;

use crate::support::redis::Redis;
use crate::support::secs;

pub const TOKEN: &str = "correct-horse-battery";
/// Markup, a quote of each kind, and a character that reverses the rest of a line.
pub const HOSTILE: &str = "<img src=x onerror=\"document.title='owned'\"></script>&amp;\u{202e}gpj";

/// Opens at the second failure, and neither forgets nor probes while a test runs.
pub fn lasting() -> Policy {
    let policy = Policy::builder().trip(Trip::failure_count(2)).open_for(secs(600));
    policy.window(Window::sliding(secs(600))).build().unwrap()
}

/// A breaker whose calls are in the store: first the successes, then the failures.
pub fn used(fleet: &Fleet, name: &str, successes: usize, failures: usize) -> Breaker {
    let breaker = fleet.breaker(name, lasting()).unwrap();
    for result in [vec![Ok(()); successes], vec![Err(()); failures]].concat() {
        assert!(!breaker.call_blocking(|| result).is_err_and(|error| error.is_rejected()));
    }
    pollster::block_on(fleet.flush());
    breaker
}

/// Adds counts to each of `names` the way a worker does, and waits until they are listed.
pub fn add_counts(redis: &Redis, names: &[String], counts: &[(&str, u64)]) {
    let batch = Batch {
        counts: counts.iter().copied().collect(),
        policy: serde_json::to_string(&lasting()).unwrap().into(),
        window: secs(600),
        keep_for: secs(600),
        ..Batch::default()
    };
    let store = redis.store();
    web::block_on(try_join_all(names.iter().map(|name| store.sync(name, Some(&batch))))).unwrap();
    crate::support::eventually("they are listed", || {
        let listed = web::block_on(store.list()).unwrap();
        names.iter().all(|name| listed.contains(name))
    });
}

/// Waits until the index, which is written after the breakers, has `count` of them.
pub fn wait_until_listed(fleet: &Fleet, count: usize) {
    let is_listed = || pollster::block_on(fleet.list()).unwrap().len() == count;
    crate::support::eventually("the breakers are listed", is_listed);
}

pub fn thousand_names() -> Vec<String> {
    (0..1000).map(|nth| format!("host-{nth}.example.com")).collect()
}
