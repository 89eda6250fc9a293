use super::{Counts, Millis, Roll};
use crate::policy::Window;

const BUCKETS: Millis = 10;

pub(crate) fn bucket_width(span: Millis) -> Millis {
    (span / BUCKETS).max(1)
}

/// The start of the bucket that holds `time`, in a window of length `span`.
pub(crate) fn bucket_start(time: Millis, span: Millis) -> Millis {
    time - time % bucket_width(span)
}

/// The counts that arrived in one slice of time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// When the slice began, in milliseconds on the store's clock.
    pub start: u64,
    /// What arrived in it.
    pub counts: Counts,
}

impl Bucket {
    /// The slice that began at `start` and holds `counts`.
    pub fn new(start: u64, counts: Counts) -> Self {
        Self { start, counts }
    }
}

/// What has happened since the first failed or dropped call after the last success.
///
/// Unlike the buckets it does not age. With no such call it is `Run::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// When its first failed or dropped call arrived, in milliseconds on the store's clock.
    pub since: u64,
    /// When its latest one did.
    pub last: u64,
    /// Everything counted since it began.
    pub counts: Counts,
}

impl Run {
    /// The streak that holds `counts`, whose failures arrived from `since` to `last`.
    pub fn new(since: u64, last: u64, counts: Counts) -> Self {
        Self { since, last, counts }
    }

    /// Takes in `counts`, of which `tail` is the part that came after their last success.
    pub(crate) fn add(&mut self, now: Millis, counts: &Counts, tail: &Counts) {
        if counts.succeeded > 0 {
            *self = Self::default();
        }
        let running = self.counts.failed > 0 || self.counts.dropped > 0;
        let extended = tail.failed > 0 || tail.dropped > 0;
        if extended {
            self.since = if running { self.since.min(now) } else { now };
            self.last = now;
        }
        if running || extended {
            self.counts.merge(tail);
        }
    }
}

/// Counts in time buckets, oldest first, and the run beside them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    pub buckets: Vec<Bucket>,
    pub run: Run,
}

impl Ledger {
    /// Adds `counts` at `now` and ages the buckets for windows of length `spans`, shortest first.
    ///
    /// Each bucket moves to the grid of the shortest window that still covers it, and goes when
    /// none does. Every window so has the precision it needs, at ten buckets each.
    pub fn add(&mut self, now: Millis, spans: &[Millis], counts: &Counts) {
        let home = |time: Millis| {
            let homes = spans.iter().map(|&span| (bucket_start(time.min(now), span), span));
            homes.into_iter().find(|(start, span)| now - start < *span).map(|(start, _)| start)
        };
        if self.buckets.iter().any(|bucket| home(bucket.start) != Some(bucket.start)) {
            for bucket in std::mem::take(&mut self.buckets) {
                self.put(home(bucket.start), &bucket.counts);
            }
        }
        self.put(home(now), counts);
    }

    fn put(&mut self, start: Option<Millis>, counts: &Counts) {
        let Some(start) = start.filter(|_| !counts.is_empty()) else { return };
        match self.buckets.binary_search_by_key(&start, |bucket| bucket.start) {
            Ok(found) => self.buckets[found].counts.merge(counts),
            Err(gap) => {
                self.buckets.reserve_exact(1);
                self.buckets.insert(gap, Bucket { start, counts: counts.clone() });
            }
        }
    }

    pub fn evidence(&self, window: Window, now: Millis) -> Evidence {
        Evidence::new(&self.buckets, &self.run, window, now)
    }
}

/// All that the trip rules read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    pub window: Counts,
    pub run: Run,
    /// When the window's oldest bucket began, and when it was read.
    pub from: Millis,
    pub to: Millis,
    /// The calls that were admitted with those that are ending now. They may have left the window.
    pub cohort: u64,
    pub roll: Roll,
}

impl Evidence {
    pub fn new(buckets: &[Bucket], run: &Run, window: Window, now: Millis) -> Self {
        let (mut sum, mut from) = (Counts::default(), now);
        for bucket in buckets.iter().filter(|bucket| bucket.start >= window.start(now)) {
            from = from.min(bucket.start);
            sum.merge_calls(&bucket.counts);
            // An excuse comes after its failures, and must not cover later ones when they age out.
            sum.excused = sum.excused.min(sum.failed);
        }
        Self { window: sum, run: run.clone(), from, to: now, ..Self::default() }
    }

    /// Calls that ended in the window but were admitted before it.
    pub fn late(&self) -> u64 {
        let Counts { admitted, ignored, dropped, .. } = self.window;
        let ended = self.window.finished().saturating_add(ignored).saturating_add(dropped);
        ended.saturating_sub(admitted)
    }

    /// The cohort, given what it was at the last look.
    pub fn cohort_after(&self, earlier: u64) -> u64 {
        let remembered = if self.late() > 0 || self.window.is_empty() { earlier } else { 0 };
        self.window.admitted.max(remembered)
    }

    /// The mean time in which `calls` calls were offered.
    pub fn time_to_offer(&self, calls: u64) -> Millis {
        let offered = self.window.admitted.saturating_add(self.window.turned_away());
        let time = self.to.saturating_sub(self.from).saturating_mul(calls);
        time.checked_div(offered).unwrap_or(Millis::MAX)
    }

    /// Takes in `counts`, of which `tail` is the part that came after their last success.
    pub fn add(&mut self, now: Millis, counts: &Counts, tail: &Counts) {
        self.to = now;
        self.window.merge_calls(counts);
        self.run.add(now, counts, tail);
    }

    /// Everyone else's part, given this worker's.
    pub fn without(&self, mine: &Self) -> Self {
        let run = Run { counts: self.run.counts.without(&mine.run.counts), ..self.run };
        Self { window: self.window.without(&mine.window), run, ..*self }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_excuse_ends_with_the_failures_that_it_was_for() {
        let (mut ledger, window) = (Ledger::default(), Window::sliding(Duration::from_secs(10)));
        for (time, counter) in [(0, "failed"), (1_000, "excused"), (2_000, "failed")] {
            ledger.add(time, &[window.span()], &[(counter, 30)].into_iter().collect());
        }
        assert_eq!([9_999, 10_000].map(|now| ledger.evidence(window, now).window.excused), [30, 0]);
    }
}
