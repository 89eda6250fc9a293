//! Prints the figures in docs/performance.md. Arguments choose parts by name; with none, all but the
//! ten-minute `soak` run. It needs Linux, `redis-server`, and 20,000 file descriptors.
//!
//! To try a part quickly, `FLEETBREAK_BENCH_SHRINK=10` gives it a tenth of the workers.

#[path = "../../tests/support/mod.rs"]
mod support;

mod calls;
mod crowd;
mod customer;
mod distance;
mod http;
mod layers;
mod limits;
mod meter;
mod minimal;
mod mixed;
mod outages;
mod quota;
mod reach;
mod replay;
mod scale;
mod script;
mod simulated;
mod soak;
mod spread;
mod store;
mod timing;
mod waits;

use std::env;
use std::process::Command;

use support::redis::Redis;

type Part = (&'static str, fn(&Redis));

const PARTS: [Part; 18] = [
    ("calls", calls::run),
    ("quiet", calls::quiet),
    ("quota", quota::run),
    ("limits", limits::run),
    ("layers", layers::run),
    ("http", http::run),
    ("strict", store::strict),
    ("load", store::load),
    ("reach", reach::run),
    ("outages", outages::run),
    ("workers", scale::workers),
    ("spread", spread::run),
    ("waits", waits::run),
    ("script", script::run),
    ("crowd", crowd::run),
    ("mixed", mixed::run),
    ("breakers", scale::breakers),
    ("soak", soak::run),
];

/// Each part runs in a process of its own, so that its memory and threads are its own.
const PART_VARIABLE: &str = "FLEETBREAK_BENCH_PART";

fn main() {
    if let Ok(url) = env::var(reach::LISTENER_VARIABLE) {
        return reach::listen(&url);
    }
    if let Ok(job) = env::var(customer::JOB_VARIABLE) {
        return customer::serve(&job);
    }
    if let Ok(part) = env::var(PART_VARIABLE) {
        let (_, run) = PARTS.into_iter().find(|(name, _)| *name == part).unwrap();
        return run(&Redis::local());
    }
    let names = PARTS.map(|(name, _)| name);
    let mut chosen: Vec<_> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    assert!(chosen.iter().all(|name| names.contains(&&**name)), "the parts are {names:?}");
    if chosen.is_empty() {
        chosen.extend(names.into_iter().filter(|name| *name != "soak").map(String::from));
    }
    for part in chosen {
        let status = Command::new(env::current_exe().unwrap()).env(PART_VARIABLE, part).status();
        assert!(status.unwrap().success());
    }
}
