//! Prints the tables in docs/performance.md. Arguments choose parts by name; with none, all but the
//! ten-minute `soak` run.

#[path = "../../tests/support/mod.rs"]
mod support;

mod calls;
mod timing;

use support::redis::Redis;

type Part = (&'static str, fn(&Redis));

const PARTS: [Part; 1] = [("calls", |redis| calls::run(&redis.fleet()))];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&&**name)), "the parts are {names:?}");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    for (name, run) in PARTS {
        if chosen.iter().any(|chosen| chosen == name) || (chosen.is_empty() && name != "soak") {
            run(&Redis::local());
        }
    }
}
