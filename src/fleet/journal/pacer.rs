//! When a worker may write to a journal, so that journals add little to the store's load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// A breaker earns one write with this many replies from the store.
const REPLIES_FOR_EACH_WRITE: u32 = 25;
/// A breaker in use waits this long for more to say, after its first use and after each write.
const SPACING: Duration = Duration::from_secs(1);
/// Every worker sees an incident begin and end. They spread those writes over this time for each.
const TIME_FOR_EACH_WORKER: Duration = Duration::from_millis(10);
/// A worker may make this many writes that it has not earned, and then one in each period.
const SPARE_WRITES: u32 = 32;
const SPARE_PERIOD: Duration = Duration::from_secs(60);

/// How soon what a worker holds should be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Once the breaker has earned a write.
    Routine,
    /// Now, if the worker has a spare write.
    News,
    /// An incident has begun or ended.
    Edge,
}

/// The writes that a worker may make beyond those that its breakers earn.
#[derive(Debug, Default)]
pub(in crate::fleet) struct SpareWrites {
    /// When it will have all its spare writes again.
    full_at: Mutex<Duration>,
    is_revoked: AtomicBool,
}

impl SpareWrites {
    /// The store keeps no journals.
    pub(super) fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    fn take(&self, now: Duration) -> bool {
        let mut full_at = self.full_at.lock();
        let after = now.max(*full_at) + SPARE_PERIOD;
        let has_room = after <= now + SPARE_WRITES * SPARE_PERIOD;
        if has_room {
            *full_at = after;
        }
        has_room
    }
}

#[derive(Debug)]
pub(super) struct Pacer {
    replies: u32,
    /// The last write or, before any, the first use.
    last: Duration,
    edge_due: Option<Duration>,
}

impl Pacer {
    pub fn new(now: Duration) -> Self {
        Self { replies: 0, last: now, edge_due: None }
    }

    pub fn count_reply(&mut self) {
        self.replies = self.replies.saturating_add(1);
    }

    /// An incident has begun or ended, for this `worker` among so many `workers`.
    pub fn note_edge(&mut self, worker: u32, workers: u64, now: Duration) {
        let turn = u64::from(worker) % workers.max(1);
        self.edge_due.get_or_insert(now + TIME_FOR_EACH_WORKER * turn as u32);
    }

    pub fn has_edge(&self) -> bool {
        self.edge_due.is_some()
    }

    /// If a write may be made now, notes it, and returns the time since the one before. `is_last`
    /// says that no other chance may come.
    pub fn try_write(
        &mut self,
        urgency: Urgency,
        is_last: bool,
        spare: &SpareWrites,
        now: Duration,
    ) -> Option<Duration> {
        let waited = now.saturating_sub(self.last);
        let is_due = || match urgency {
            _ if self.replies >= REPLIES_FOR_EACH_WRITE => true,
            Urgency::Routine => false,
            Urgency::News => spare.take(now),
            Urgency::Edge => is_last || self.edge_due.is_some_and(|due| due <= now),
        };
        ((is_last || waited >= SPACING) && is_due()).then(|| {
            *self = Self::new(now);
            waited
        })
    }
}
