//! The fleet's counts as this worker last saw them, and its own part in them.
//!
//! The store knows no identities. A worker tells its part from everyone else's by remembering what
//! it has sent.

use super::outbox::Tally;
use crate::policy::Window;
use crate::rules::{Bucket, Evidence, Ledger, Roll, Run};
use crate::store::Reading;

/// Others' rejections that show that they have calls to offer as probes.
const OTHERS_WAIT: u64 = 3;

#[derive(Debug, Default)]
pub(super) struct SharedWindow {
    all: Evidence,
    mine: Evidence,
    /// What this worker has sent, in the store's buckets.
    sent: Ledger,
}

impl SharedWindow {
    pub fn all(&self) -> &Evidence {
        &self.all
    }

    pub fn mine(&self) -> &Evidence {
        &self.mine
    }

    pub fn others(&self) -> Evidence {
        self.all.without(&self.mine)
    }

    pub fn others_wait(&self) -> bool {
        self.all.window.turned_away().saturating_sub(self.mine.window.turned_away()) >= OTHERS_WAIT
    }

    /// Notes that `batch` is in the counts of `reading`.
    pub fn add_sent(&mut self, batch: &Tally, reading: &Reading, window: Window) {
        self.sent.add(reading.now, &[window.span()], &batch.counts);
        if batch.counts.succeeded > 0 {
            self.sent.run = Run::default();
        }
        self.follow_streak(&reading.run);
        if reading.run != Run::default() {
            self.sent.run.counts.merge(&batch.tail);
        }
    }

    /// Takes in `buckets`, which are those of `reading` as this worker's circuit sees them.
    pub fn read(&mut self, buckets: &[Bucket], reading: &Reading, window: Window, roll: Roll) {
        self.follow_streak(&reading.run);
        let all = Evidence::new(buckets, &reading.run, window, reading.now);
        self.all = Evidence { cohort: all.cohort_after(self.all.cohort), roll, ..all };
        self.mine = self.sent.evidence(window, reading.now);
        if !self.mine.window.without(&self.all.window).is_empty() {
            // The store has lost counts. Which of the rest are ours is not known, but to take them
            // for others' could keep a worker that is alone from ever tripping.
            self.sent.buckets = buckets.to_vec();
            self.mine.window = self.all.window.clone();
        }
    }

    /// This worker's part of a streak ends with the streak, whoever ends it.
    fn follow_streak(&mut self, streak: &Run) {
        if self.sent.run.since != streak.since || *streak == Run::default() {
            self.sent.run = Run { since: streak.since, ..Run::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;
    use crate::rules::Counts;

    /// The others' failures, after this worker has sent `sent` and the store shows `stored`.
    fn others(sent: u64, stored: u64) -> u64 {
        let failures = |count| Counts::with(|counts| counts.failed = count);
        let window = Policy::default().window();
        let buckets = vec![Bucket::new(0, failures(stored))];
        let reading = Reading { buckets, ..Reading::default() };
        let mut shared = SharedWindow::default();
        shared.add_sent(&Tally { counts: failures(sent), tail: failures(sent) }, &reading, window);
        shared.read(&reading.buckets, &reading, window, Roll::default());
        assert_eq!(shared.all().window.failed, stored);
        shared.others().window.failed
    }

    #[test]
    fn what_it_did_not_send_is_the_others() {
        assert_eq!(others(3, 10), 7);
    }

    #[test]
    fn after_the_store_has_lost_counts_the_rest_are_taken_for_its_own() {
        assert_eq!(others(3, 2), 0);
    }
}
