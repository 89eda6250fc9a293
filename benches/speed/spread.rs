//! How long a trip takes to reach many workers, which are fleets in this one process.
//!
//! They share the machine's cores with each other and with Redis. Busy ones sync ten times a second
//! under their count rule, and news waits its turn behind that. Idle ones show the trip's own cost.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fleetbreak::{Breaker, EventKind, Fleet};
use pollster::block_on;

use crate::meter::{Rates, keep_busy};
use crate::scale::rows;
use crate::support::redis::Redis;
use crate::support::{ms, secs};
use crate::timing::{median, table};

const TRIPS: usize = 5;
/// Long enough for a close to reach every worker, and for each to go idle.
const REST: Duration = secs(2);

pub fn run(redis: &Redis) {
    table(
        "From a failure that trips it until every worker rejects",
        &["Workers", "Idle, median", "Worst", "Busy, median", "Worst", "CPU that busy ones take"],
    );
    rows(redis, |fleets, breakers| {
        keep_busy(breakers, secs(3));
        let load = Rates::during(redis, || keep_busy(breakers, secs(2)));
        let busy = summary(breakers, || among_busy(breakers));
        let idle = summary(breakers, || among_idle(fleets, breakers));
        format!("{idle} | {busy} | {:.0}%", load.redis_cpu + load.syncer_cpu)
    });
}

fn summary(breakers: &[Breaker], trip: impl Fn() -> Duration) -> String {
    let trip_and_reset = |_| {
        let took = trip();
        block_on(breakers[0].reset()).unwrap();
        sleep(REST);
        took.as_secs_f64() * 1e3
    };
    let times: Vec<_> = (0..TRIPS).map(trip_and_reset).collect();
    let worst = times.iter().copied().fold(0.0, f64::max);
    format!("{:.1} ms | {worst:.1} ms", median(times))
}

fn among_busy(breakers: &[Breaker]) -> Duration {
    keep_busy(breakers, secs(2));
    let started = Instant::now();
    breakers[0].acquire_blocking().unwrap().failure();
    let mut unaware: Vec<_> = breakers.iter().collect();
    while !unaware.is_empty() {
        sleep(ms(1));
        unaware.retain(|it| it.acquire_blocking().map(|permit| permit.success()).is_ok());
    }
    started.elapsed()
}

/// To call a worker would end its idleness. Its event comes only once it would reject.
fn among_idle(fleets: &[Fleet], breakers: &[Breaker]) -> Duration {
    let listeners: Vec<_> = fleets.iter().map(Fleet::events).collect();
    let started = Instant::now();
    breakers[0].acquire_blocking().unwrap().failure();
    for mut events in listeners {
        while !matches!(block_on(events.next()).unwrap().kind, EventKind::Transition(_)) {}
    }
    let took = started.elapsed();
    assert!(breakers.iter().all(|breaker| breaker.acquire_blocking().is_err()));
    took
}
