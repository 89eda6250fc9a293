//! An operator's tools, as a test holds them, and breakers to point them at.

pub mod browser;
pub mod cli;
#[allow(dead_code)]
#[path = "../../deployments/rig/tls.rs"]
pub mod tls;
pub mod web;

use std::sync::Arc;

use fleetbreak::store::Batch;
use fleetbreak::{Breaker, Fleet, Policy, Store, Trip, Window};
use futures_util::future::try_join_all;

use crate::support::redis::Redis;
use crate::support::server::Server;
use crate::support::{PATIENCE, ms, secs};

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

/// Three workers that call `rates` until this is dropped. Every call of the one on `host` fails.
pub struct SickFleet {
    _running: Arc<()>,
}

impl SickFleet {
    pub fn start(redis: &Redis, host: &str) -> Self {
        let running = Arc::new(());
        for (host, is_sick) in [("web-1", false), ("web-2", false), (host, true)] {
            let fleet = Fleet::builder(redis.store()).store_timeout(PATIENCE).host(host).build();
            let running = Arc::downgrade(&running);
            std::thread::spawn(move || {
                // Once it is out, it stays out.
                let policy = Policy::builder().open_for(secs(600)).throttle(false).build().unwrap();
                let rates = fleet.breaker("rates", policy).unwrap();
                // The healthy ones are heard of first.
                let has_company = || pollster::block_on(rates.snapshot()).workers >= 2;
                while is_sick && !has_company() && running.strong_count() > 0 {
                    std::thread::sleep(ms(20));
                }
                while running.strong_count() > 0 {
                    match rates.acquire_blocking() {
                        Ok(permit) if is_sick => permit.failure_as("connect timeout").wait(),
                        Ok(permit) => permit.success().wait(),
                        Err(_) => {}
                    }
                    std::thread::sleep(ms(10));
                }
            });
        }
        Self { _running: running }
    }
}

/// Adds counts to each of `names` the way a worker does, and waits until they are listed.
pub fn add_counts(redis: &Redis, names: &[String], counts: &[(&str, u64)]) {
    let counts = counts.iter().copied().collect();
    let policy = serde_json::to_string(&lasting()).unwrap();
    let batch = Batch::new(0, counts, Default::default(), policy, secs(600), secs(600));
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

/// A cluster of one node that serves the slots below `end`, and works without the others.
pub fn cluster_up_to(end: u16) -> Server {
    let node =
        Server::start(&["--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"]);
    let slots: Vec<_> = (0..end).map(|slot| slot.to_string()).collect();
    let add_slots = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str));
    node.query::<()>(&add_slots.collect::<Vec<_>>());
    crate::support::eventually("the cluster is up", || {
        node.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok")
    });
    node
}
