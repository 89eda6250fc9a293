//! One limit of a policy, and the terms on which its pool is kept.

use std::sync::Arc;
use std::time::Duration;

use super::charge::Charge;
use crate::policy::{Policy, Quota};
use crate::rules::{Millis, Refusal, millis};
use crate::store::grant::Term;

/// How long the store keeps a grant for a worker that it no longer hears from.
pub(super) const LEASE: Millis = 3_000;
const LEASE_STEP: Millis = 500;
/// A quota's entries lapse at this many times in its period.
const STEPS: Millis = 100;
const FINE_STEP: Millis = 10;
/// How often a worker in use asks, unless its quotas are long or short.
const USUAL_PERIOD: Duration = Duration::from_millis(100);
/// Short enough for what a worker holds to reach one that waits for a second.
const LONGEST_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Quota(Quota),
    Concurrency(u32),
}

impl Limit {
    pub fn all_in(policy: &Policy) -> impl Iterator<Item = Self> {
        let quotas = policy.quotas().iter().copied().map(Self::Quota);
        quotas.chain(policy.concurrency().map(Self::Concurrency))
    }

    /// The name of its pool. It leaves out the size, so that changing that forgets no spending.
    pub fn pool(self) -> Arc<str> {
        match self {
            Self::Quota(it) if it.counts_calls() => format!("calls:{}", millis(it.per())).into(),
            Self::Quota(it) => format!("cost:{}", millis(it.per())).into(),
            Self::Concurrency(_) => "places".into(),
        }
    }

    pub fn size(self) -> u64 {
        match self {
            Self::Quota(quota) => quota.limit(),
            Self::Concurrency(places) => places.into(),
        }
    }

    /// The part of `charge` that it counts.
    pub(super) fn part_of(self, charge: Charge) -> u64 {
        match self {
            Self::Quota(quota) if quota.counts_calls() => charge.calls,
            Self::Quota(_) => charge.cost,
            Self::Concurrency(_) => charge.places,
        }
    }

    pub(super) fn refusal(self) -> Refusal {
        if self.is_quota() { Refusal::Quota } else { Refusal::Concurrency }
    }

    pub(super) fn is_quota(self) -> bool {
        matches!(self, Self::Quota(_))
    }

    /// The length of a quota's window. A place has none: it counts only while it is held.
    pub(super) fn span(self) -> Millis {
        match self {
            Self::Quota(quota) => millis(quota.per()),
            Self::Concurrency(_) => 0,
        }
    }

    /// How long spending counts. That is a little over the window, since one call may take longer
    /// to reach the vendor than a later one does.
    pub(super) fn spending(self) -> Term {
        let margin = (self.span() / 50).clamp(20, 500);
        let step = (self.span() / STEPS).max(1);
        // A small quota has few entries however precise they are.
        Term::new(
            self.span() + margin,
            if self.size() <= STEPS { step.min(FINE_STEP) } else { step },
        )
    }

    /// How long a grant counts: as if it were spent at the end of its lease.
    pub(super) fn holding(self) -> Term {
        let Term { lasts, step, .. } = self.spending();
        Term::new(LEASE + lasts, step.max(LEASE_STEP))
    }

    /// The most that a worker holds for calls to come, which a sudden exit would waste: what the
    /// whole limit allows in three periods, and at least a hundredth of it.
    pub(super) fn most_held_ahead(self) -> u64 {
        let periods = (self.span() / millis(self.period()).max(1)).clamp(3, 300);
        (3 * self.size()).div_ceil(periods)
    }

    /// How long a worker may sit on what it holds and what it has spent before it tells the store.
    pub(super) fn period(self) -> Duration {
        match self {
            Self::Quota(quota) => (quota.per() / 10).min(LONGEST_PERIOD),
            Self::Concurrency(_) => USUAL_PERIOD,
        }
    }
}
