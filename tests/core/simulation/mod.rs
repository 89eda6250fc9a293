//! Whole fleets of real breakers and syncers, in virtual time, under random faults.
//!
//! A seed decides everything: the policy, the workers, their traffic, the upstream's moods, and
//! what goes wrong. The [`referee`] checks the promises as each thing happens.
//!
//! `FLEETBREAK_SEEDS=0..100000` runs other seeds than the usual; `17..18` runs one, and tells
//! its story.

mod referee;
mod world;

use std::fmt;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::LazyLock;
use std::time::Duration;

use referee::Coverage;

fn seeds() -> Range<u64> {
    let range = std::env::var("FLEETBREAK_SEEDS").unwrap_or("0..300".into());
    let (first, end) = range.split_once("..").expect("FLEETBREAK_SEEDS is like 0..100000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold_under_random_faults() {
    let threads = std::thread::available_parallelism().unwrap().get();
    let run_share = |share| {
        let run = |seed| catch_unwind(|| world::run(seed)).map_err(|_| seed);
        seeds().skip(share).step_by(threads).map(run).collect::<Vec<_>>()
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|it| scope.spawn(move || run_share(it))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let failed: Vec<_> = runs.iter().filter_map(|run| run.err()).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; FLEETBREAK_SEEDS=17..18 runs seed 17");

    // A simulation in which nothing happens would pass too.
    let total = runs.into_iter().flatten().fold(Coverage::default(), Coverage::plus);
    println!("seeds {:?}: {total:?}", seeds());
    let least = total.probes.min(total.epochs).min(total.forced_rejections).min(total.crashes);
    assert!(least >= seeds().count() as u64 / 10, "{total:?}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..4 {
        assert_eq!(world::run(seed), world::run(seed));
    }
}

/// Prints a line of the story, when only one seed is run.
fn tell(now: Duration, what: fmt::Arguments<'_>) {
    static IS_TOLD: LazyLock<bool> = LazyLock::new(|| seeds().count() == 1);
    if *IS_TOLD {
        println!("{now:>10.3?}  {what}");
    }
}
