//! Ten minutes of all that could leak: new names without end, trips, probes and recoveries, threads
//! that come and go, a listener that never reads, and connections that are cut.

use std::time::Instant;

use fleetbreak::{Fleet, Policy, Trip};

use crate::meter::{info, resident};
use crate::support::redis::Redis;
use crate::support::{ms, secs};
use crate::timing::table;

pub fn run(redis: &Redis) {
    let fleet = Fleet::builder(redis.store()).max_breakers(1_000).build();
    let _never_read = fleet.events();
    let policy = Policy::builder().trip(Trip::failure_count(20)).max_open_for(secs(2));
    let policy = policy.build().unwrap();
    let breaker = |name: String| fleet.breaker(name, policy.clone()).unwrap();
    let steady: Vec<_> = (0..50).map(|nth| breaker(format!("steady-{nth}"))).collect();

    table("Soak", &["Minute", "Calls", "Names used", "Worker memory", "Connections"]);
    let (started, mut calls, mut names) = (Instant::now(), 0, 0);
    for minute in 1..=10 {
        while started.elapsed() < secs(60 * minute) {
            let second = started.elapsed().as_secs();
            let burst = || {
                for (nth, breaker) in (0..).zip(&steady).cycle().take(5_000) {
                    let is_down = (second + nth) % 20 < 3;
                    let _ = breaker.call_blocking(|| if is_down { Err(()) } else { Ok(()) });
                }
            };
            std::thread::scope(|scope| drop(scope.spawn(burst)));
            breaker(format!("passing-{names}")).call_blocking(|| Ok::<_, ()>(())).unwrap();
            (calls, names) = (calls + 5_001_u64, names + 1);
            if names % 1_000 == 0 {
                for kind in ["normal", "pubsub"] {
                    redis.query::<()>(&["CLIENT", "KILL", "TYPE", kind]);
                }
            }
            std::thread::sleep(ms(10));
        }
        let connections = info(redis, "connected_clients") - 1.0;
        println!("| {minute} | {calls} | {names} | {:.1} MB | {connections} |", resident() / 1e3);
    }
}
