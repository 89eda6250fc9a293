use std::collections::BTreeMap;

use serde::Serialize;

/// How many calls went each way.
///
/// The set of counters is open, so that workers on different releases can share a window. A store
/// treats them alike, through [`iter`](Self::iter) and [`add`](Self::add).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// Calls let through, whether or not they have ended. Retries are not among them.
    pub admitted: u64,
    /// Calls that succeeded.
    pub succeeded: u64,
    /// Calls that failed.
    pub failed: u64,
    /// Successes and failures that took longer than a slow-call rule allows.
    pub slow: u64,
    /// Calls abandoned before they had a result.
    pub dropped: u64,
    /// Calls whose result says nothing about the dependency.
    pub ignored: u64,
    /// Calls turned away. In shadow mode, calls that would have been.
    pub rejected: u64,
    /// Second and later attempts that were let through.
    pub retried: u64,
    /// Failures that rate rules leave out: a sick worker's, and those that a retry has made good.
    #[serde(skip)]
    pub(crate) excused: u64,
    /// Calls that would have been rejected, and were offered to another member of a group.
    #[serde(skip)]
    pub(crate) skipped: u64,
    /// Boxed, since most sets have none and a breaker holds dozens of sets.
    #[serde(skip)]
    #[expect(clippy::box_collection)]
    others: Option<Box<BTreeMap<Box<str>, u64>>>,
}

impl Counts {
    /// Successes and failures together.
    pub fn finished(&self) -> u64 {
        self.succeeded.saturating_add(self.failed)
    }

    /// What rates are taken over: the larger of calls finished and calls admitted, less those
    /// ignored or dropped.
    ///
    /// Failures are often fast and successes slow, so finished calls alone overstate the rate.
    pub fn calls(&self) -> u64 {
        let neutral = self.ignored.saturating_add(self.dropped);
        self.finished().max(self.admitted.saturating_sub(neutral))
    }

    /// Failures over [`calls`](Self::calls), from 0 to 1. With no calls it is 0.
    pub fn failure_rate(&self) -> f64 {
        self.failed as f64 / self.calls().max(1) as f64
    }

    /// Whether every counter is zero.
    pub fn is_empty(&self) -> bool {
        self.values() == [0; NAMES.len()] && self.others.is_none()
    }

    /// Each counter that is not zero, by name. Names are ASCII letters, digits and `_`.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        NAMES.into_iter().zip(self.values()).chain(self.others()).filter(|(_, count)| *count > 0)
    }

    /// The counter called `name`.
    pub fn get(&self, name: &str) -> u64 {
        self.iter().find(|(other, _)| *other == name).map_or(0, |(_, count)| count)
    }

    /// Adds `count` to the counter called `name`.
    pub fn add(&mut self, name: &str, count: u64) {
        if count == 0 {
            return;
        }
        let known = NAMES.into_iter().zip(self.values_mut()).find(|(other, _)| *other == name);
        let counter = match known {
            Some((_, counter)) => counter,
            None => self.others.get_or_insert_default().entry(name.into()).or_default(),
        };
        *counter = counter.saturating_add(count);
    }

    /// Adds every counter of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.merge_calls(other);
        for (name, count) in other.others() {
            self.add(name, count);
        }
    }

    fn others(&self) -> impl Iterator<Item = (&str, u64)> {
        self.others.iter().flat_map(|others| others.iter()).map(|(name, count)| (&**name, *count))
    }

    /// Calls that were offered and not let through, whether or not they could go elsewhere.
    pub(crate) fn turned_away(&self) -> u64 {
        self.rejected.saturating_add(self.skipped)
    }

    /// Adds only the counters that have a field, which are all that the rules read.
    pub(crate) fn merge_calls(&mut self, other: &Self) {
        for (counter, count) in self.values_mut().into_iter().zip(other.values()) {
            *counter = counter.saturating_add(count);
        }
    }

    /// What is left of the counters that have a field once `part` is taken out.
    pub(crate) fn without(&self, part: &Self) -> Self {
        let mut rest = Self::default();
        let pairs = self.values().into_iter().zip(part.values());
        for (counter, (whole, part)) in rest.values_mut().into_iter().zip(pairs) {
            *counter = whole.saturating_sub(part);
        }
        rest
    }

    /// The part of these counts, which all happened together, that bears on a streak of failures.
    pub(crate) fn tail(&self) -> Self {
        if self.succeeded > 0 {
            return Self::default();
        }
        let Self { admitted, ignored, failed, dropped, .. } = *self;
        Self { admitted, ignored, failed, dropped, ..Self::default() }
    }

    /// Counts built by setting fields, for which the private field rules out a literal.
    pub(crate) fn with(set: impl FnOnce(&mut Self)) -> Self {
        let mut counts = Self::default();
        set(&mut counts);
        counts
    }
}

macro_rules! counters {
    ($($field:ident),*) => {
        const NAMES: [&str; 10] = [$(stringify!($field)),*];

        impl Counts {
            fn values(&self) -> [u64; NAMES.len()] {
                [$(self.$field),*]
            }

            fn values_mut(&mut self) -> [&mut u64; NAMES.len()] {
                [$(&mut self.$field),*]
            }
        }
    };
}

counters!(admitted, succeeded, failed, slow, dropped, ignored, rejected, retried, excused, skipped);

impl<'a> FromIterator<(&'a str, u64)> for Counts {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(counters: I) -> Self {
        Self::with(|counts| counters.into_iter().for_each(|(name, count)| counts.add(name, count)))
    }
}
