//! A cap on calls at once, so that one slow dependency cannot hold all of a process's requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::rules::Priority;

/// A reserve shrinks by a step in this many admissions, and grows by one at each refusal. So about
/// one call in this many is refused while lower ones have places.
const ADMISSIONS_A_STEP: usize = 500;
/// A step is this part of the places, or one place.
const STEPS: usize = 16;
/// A reserve ends once this many calls in a row have been of other priorities.
const LONGEST_ABSENCE: usize = 50;

/// Counts the attempts that are running through one breaker in this process.
///
/// The limit comes with each attempt, so that it can change while others are running.
#[derive(Default)]
pub(crate) struct Bulkhead {
    running: Arc<AtomicUsize>,
    /// For high calls, and for normal ones.
    reserves: [Reserve; 2],
}

/// A place in a bulkhead, which is given up when dropped.
pub(crate) struct Place(Arc<AtomicUsize>);

impl Bulkhead {
    /// A place, unless `limit` are taken, or those that are left are kept for higher calls.
    pub fn enter(&self, limit: usize, priority: Priority) -> Option<Place> {
        let kept: usize = self.reserves[..priority.index()].iter().map(Reserve::places).sum();
        let open = limit.saturating_sub(kept).max(1);
        let one_more = |running| (running < open).then(|| running + 1);
        let is_in = self.running.fetch_update(Relaxed, Relaxed, one_more).is_ok();
        for (index, reserve) in self.reserves.iter().enumerate() {
            reserve.note_call(index == priority.index(), is_in, limit);
        }
        is_in.then(|| Place(Arc::clone(&self.running)))
    }

    /// A place for an attempt that has no limit, which other callers' limits count.
    #[inline]
    pub fn enter_anyway(&self) -> Place {
        self.running.fetch_add(1, Relaxed);
        Place(Arc::clone(&self.running))
    }

    /// Tells it from every other bulkhead that exists at the same time. It stays put in its breaker.
    #[inline]
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The places that lower calls leave free for calls of one priority. A bulkhead has no queue to put
/// in order, so it learns how many those need. Threads may race here, which costs only precision.
#[derive(Default)]
struct Reserve {
    /// Places, times [`ADMISSIONS_A_STEP`].
    size: AtomicUsize,
    absence: AtomicUsize,
}

impl Reserve {
    fn places(&self) -> usize {
        self.size.load(Relaxed).div_ceil(ADMISSIONS_A_STEP)
    }

    /// `is_own` says whether the call has this reserve's priority, and `is_in` whether it got in.
    fn note_call(&self, is_own: bool, is_in: bool, limit: usize) {
        let size = self.size.load(Relaxed);
        if size == 0 && (is_in || !is_own) {
            return;
        }
        let absence = if is_own { 0 } else { self.absence.load(Relaxed) + 1 };
        let (step, places) =
            (limit.div_ceil(STEPS), |n: usize| n.saturating_mul(ADMISSIONS_A_STEP));
        let size = match (is_own, is_in) {
            _ if absence >= LONGEST_ABSENCE => 0,
            (_, true) => size.saturating_sub(step),
            (true, false) => size.saturating_add(places(step)).min(places(limit)),
            (false, false) => size,
        };
        self.absence.store(absence, Relaxed);
        self.size.store(size, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Calls come at random at twice the capacity, and each lasts one unit of time. Gives the part
    /// of each priority's calls that got in.
    fn served(bulkhead: &Bulkhead, limit: usize, priorities: &[Priority]) -> [f64; 3] {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut now, mut running, mut counts) = (0.0, VecDeque::new(), [[0.0; 2]; 3]);
        for _ in 0..100_000 {
            now -= (1.0 - rng.f64()).ln() / (2 * limit) as f64;
            while running.pop_front_if(|(ends, _)| *ends <= now).is_some() {}
            let priority = priorities[rng.usize(..priorities.len())];
            let place = bulkhead.enter(limit, priority);
            counts[priority.index()][usize::from(place.is_some())] += 1.0;
            running.extend(place.map(|place| (now + 1.0, place)));
        }
        counts.map(|[refused, served]| served / (refused + served))
    }

    #[test]
    fn high_calls_get_in_while_lower_ones_are_turned_away_and_no_place_is_kept_afterwards() {
        let bulkhead = Bulkhead::default();
        let [high, normal, low] = served(&bulkhead, 50, &Priority::ALL);
        assert!(high >= 0.99 && normal > low, "{high}, {normal}, {low}");
        let [.., low] = served(&bulkhead, 50, &[Priority::Low]);
        assert!(low >= 0.48, "{low}");
    }
}
