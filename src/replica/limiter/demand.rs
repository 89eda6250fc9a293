//! What this worker's calls ask of one quota, whether or not they get it.

use std::time::Duration;

use super::limit::Limit;
use crate::rules::Priority;
use crate::store::grant::Term;

/// The fleet's demand is taken over this part of a quota's window, so that it is known before a
/// window that began empty is full.
pub(super) const PARTS: u64 = 4;
/// The time over which this worker's own rate is smoothed, in seconds.
const SMOOTHING: f64 = 1.0;

#[derive(Debug, Default)]
pub(super) struct Demand {
    /// For each priority, what the fleet has yet to hear of.
    unsent: [u64; Priority::ALL.len()],
    /// For each priority, a level that falls at the quota's own rate.
    levels: [f64; Priority::ALL.len()],
    /// Fading sums of the amounts, and of the calls.
    amount: f64,
    calls: f64,
    /// The same since the last ask.
    fresh_amount: u64,
    fresh_calls: u64,
    updated: Duration,
}

impl Demand {
    /// Demand stays on the books for a window, so that a priority whose calls are rare is known.
    pub fn term(limit: Limit) -> Term {
        let step = (limit.span() / 20).max(1);
        Term::new(limit.span() - step / 2, step)
    }

    /// The time at which only the demand of the last part of the window before `now` still counts.
    pub fn only_recent(limit: Limit, now: Duration) -> Duration {
        now + Duration::from_millis(limit.span() - limit.span() / PARTS)
    }

    /// Notes `calls` that ask for `amount` in all, and says whether the fleet will count them. It
    /// counts no more from one worker than the whole quota, or one that asks again in a loop would
    /// be owed nearly all of it.
    pub fn add(
        &mut self,
        priority: Priority,
        calls: u64,
        amount: u64,
        limit: Limit,
        now: Duration,
    ) -> bool {
        self.fade(limit, now);
        self.amount += amount as f64;
        self.calls += calls as f64;
        self.fresh_amount = self.fresh_amount.saturating_add(amount);
        self.fresh_calls = self.fresh_calls.saturating_add(calls);

        let (level, unsent) =
            (&mut self.levels[priority.index()], &mut self.unsent[priority.index()]);
        let is_counted = *level <= limit.size() as f64 / PARTS as f64;
        if is_counted {
            *level += amount as f64;
            *unsent = unsent.saturating_add(amount);
        }
        is_counted
    }

    fn fade(&mut self, limit: Limit, now: Duration) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.updated, now)).as_secs_f64();
        let kept = (-passed / SMOOTHING).exp();
        self.amount *= kept;
        self.calls *= kept;
        let drained = limit.size() as f64 * 1_000.0 * passed / limit.span() as f64;
        self.levels = self.levels.map(|level| (level - drained).max(0.0));
    }

    pub fn has_news(&self) -> bool {
        self.fresh_calls > 0
    }

    /// What a call has lately asked for.
    pub fn usual_amount(&self) -> u64 {
        (self.amount / self.calls.max(f64::MIN_POSITIVE)).round() as u64
    }

    /// How much to hold for the calls of the next period. One call is no sign of more.
    pub fn forecast(&mut self, limit: Limit, now: Duration) -> u64 {
        self.fade(limit, now);
        let burst = if self.fresh_calls > 1 { self.fresh_amount.saturating_mul(2) } else { 0 };
        if self.calls <= 1.0 {
            return burst;
        }
        let expected = self.calls * limit.period().as_secs_f64() / SMOOTHING;
        let calls = (2.0 * expected + 3.0 * expected.sqrt()).ceil();
        burst.max((calls * self.amount / self.calls).round() as u64)
    }

    /// Takes what the fleet has yet to hear of.
    pub fn send(&mut self) -> impl Iterator<Item = (Priority, u64)> + use<> {
        self.fresh_amount = 0;
        self.fresh_calls = 0;
        Priority::ALL.into_iter().zip(std::mem::take(&mut self.unsent))
    }
}
