//! How the calls divide among the priorities, so that the throttle can turn away the lowest first.

use crate::rules::{Bucket, Counts, Load, Mix};

/// The mix is taken over the latest buckets that hold this many calls.
const ENOUGH_CALLS: f64 = 500.0;

#[derive(Debug, Default)]
pub(super) struct Priorities {
    /// Calls that were high and low, and all calls.
    marked: [f64; 2],
    all: f64,
}

impl Priorities {
    pub fn mix(&self) -> Mix {
        Mix::new(self.marked, self.all)
    }

    /// Starts again from the fleet's counts.
    pub fn read(&mut self, buckets: &[Bucket], is_shadow: bool) {
        *self = Self::default();
        for bucket in buckets.iter().rev() {
            self.add_marks(&bucket.counts);
            self.all += Load::read(&bucket.counts, is_shadow).offered;
            if self.all >= ENOUGH_CALLS {
                break;
            }
        }
    }

    /// Adds the calls that `counts` say were high and low.
    pub fn add_marks(&mut self, counts: &Counts) {
        for (marked, counter) in self.marked.iter_mut().zip(Mix::COUNTERS) {
            *marked += counts.get(counter) as f64;
        }
    }

    /// Without the store: adds this worker's own `calls`, and lets older ones fade.
    pub fn add_own(&mut self, calls: f64) {
        self.all += calls;
        let kept = (ENOUGH_CALLS / self.all.max(1.0)).min(1.0);
        self.all *= kept;
        self.marked = self.marked.map(|marked| marked * kept);
    }
}
