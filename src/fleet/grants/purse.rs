//! Quota that callers spend with one atomic instruction.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::replica::limiter::Charge;

const COST_BITS: u32 = 42;
const MAX_COST: u64 = (1 << COST_BITS) - 1;
const ONE_CALL: u64 = 1 << COST_BITS;

/// A number of calls above a cost, in one word, so that a call takes both or neither.
#[derive(Default)]
pub(super) struct Purse(AtomicU64);

impl Purse {
    /// Takes one call of this `cost`, and says whether there was enough.
    #[inline]
    pub fn spend(&self, cost: u64) -> bool {
        let spend =
            |word| (word >= ONE_CALL && word & MAX_COST >= cost).then(|| word - ONE_CALL - cost);
        self.0.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }

    /// Puts as much of `charge` into an empty purse as fits, and returns that.
    pub fn fill(&self, charge: Charge) -> Charge {
        let word = charge.calls.min(u64::MAX >> COST_BITS) << COST_BITS | charge.cost.min(MAX_COST);
        self.0.store(word, Relaxed);
        unpack(word)
    }

    /// Takes out all that is left.
    pub fn empty(&self) -> Charge {
        unpack(self.0.swap(0, Relaxed))
    }
}

fn unpack(word: u64) -> Charge {
    Charge { calls: word >> COST_BITS, cost: word & MAX_COST, places: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_takes_its_count_and_its_cost_or_neither() {
        let purse = Purse::default();
        purse.fill(Charge { calls: 2, cost: 10, places: 0 });
        let spent = [11, u64::MAX, 7, 4, 1, 0].map(|cost| purse.spend(cost));
        assert_eq!(spent, [false, false, true, false, true, false]);
        assert_eq!(purse.empty(), Charge { calls: 0, cost: 2, places: 0 });
    }
}
