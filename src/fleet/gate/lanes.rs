//! The counters of a busy breaker: one set for each thread, so that calls share no cache line.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::slot::Slot;
use crate::fleet::anchor::ThreadAnchor;
use crate::rules::Counts;

/// Enough for 4,095 threads at once. Any more take the breaker's lock.
const CHUNKS: usize = 12;

type Chunk<B> = Box<[CachePadded<Lane<B>>]>;

/// `B` is the breaker, which each lane's anchor leads to.
pub(super) struct Lanes<B>([OnceLock<Chunk<B>>; CHUNKS]);

pub(super) struct Lane<B> {
    pub admitted: Counter,
    pub succeeded: Counter,
    pub failed: Counter,
    pub ignored: Counter,
    pub slow: Counter,
    pub rejected: Counter,
    pub skipped: Counter,
    pub anchor: OnceLock<ThreadAnchor<B>>,
}

impl<B> Default for Lane<B> {
    fn default() -> Self {
        let (admitted, succeeded, failed, ignored, slow, rejected, skipped, anchor) =
            Default::default();
        Self { admitted, succeeded, failed, ignored, slow, rejected, skipped, anchor }
    }
}

/// Only its own thread writes it, and it never goes back, so it needs no locked instruction.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn increment(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl<B> Lanes<B> {
    pub fn new() -> Self {
        Self(Default::default())
    }

    /// This thread's lane, if it has one yet.
    #[inline]
    pub fn existing(&self) -> Option<&Lane<B>> {
        let Slot { chunk, index } = Slot::current();
        self.0.get(chunk as usize)?.get()?.get(index as usize).map(|lane| &**lane)
    }

    /// This thread's lane, if it can have one.
    #[inline]
    pub fn mine(&self) -> Option<&Lane<B>> {
        self.existing().or_else(|| self.allocate())
    }

    #[cold]
    fn allocate(&self) -> Option<&Lane<B>> {
        let chunk = Slot::assigned().chunk;
        self.0
            .get(chunk as usize)?
            .get_or_init(|| (0..1 << chunk).map(|_| Default::default()).collect());
        self.existing()
    }

    /// Everything ever counted, on every thread.
    pub fn totals(&self) -> Counts {
        let mut totals = Counts::default();
        let lanes = || self.0.iter().filter_map(OnceLock::get).flatten();
        for lane in lanes() {
            totals.succeeded += lane.succeeded.get();
            totals.failed += lane.failed.get();
            totals.ignored += lane.ignored.get();
            totals.slow += lane.slow.get();
            totals.rejected += lane.rejected.get();
            totals.skipped += lane.skipped.get();
        }
        // A call may end on another thread, and its end must not be seen without its admission.
        totals.admitted = lanes().map(|lane| lane.admitted.get()).sum();
        totals
    }
}
