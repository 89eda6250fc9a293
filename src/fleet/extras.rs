//! Counters that no trip rule reads. They travel with the rest, mostly for operators.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::latency::{self, Latency};
use crate::rules::{Bucket, Counts, Mix};

/// Something that happened around a guarded call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    TimedOut,
    BulkheadFull,
    FallbackSucceeded,
    FallbackFailed,
    CacheHit,
    /// The dependency said that it gets too many calls, as with a 429.
    Overloaded,
    /// A quota turned the call away.
    OverQuota,
    /// The fleet's cap on concurrency did.
    OverConcurrency,
    /// The call has had to wait for a quota or a place.
    Queued,
    HighPriority,
    LowPriority,
}

impl Note {
    pub const ALL: [Self; 11] = [
        Self::TimedOut,
        Self::BulkheadFull,
        Self::FallbackSucceeded,
        Self::FallbackFailed,
        Self::CacheHit,
        Self::Overloaded,
        Self::OverQuota,
        Self::OverConcurrency,
        Self::Queued,
        Self::HighPriority,
        Self::LowPriority,
    ];

    /// Its name among a window's [`Counts`].
    pub const fn counter(self) -> &'static str {
        match self {
            Self::TimedOut => "timed_out",
            Self::BulkheadFull => "bulkhead_full",
            Self::FallbackSucceeded => "fallback_succeeded",
            Self::FallbackFailed => "fallback_failed",
            Self::CacheHit => "cache_hit",
            Self::Overloaded => "overloaded",
            Self::OverQuota => "over_quota",
            Self::OverConcurrency => "over_concurrency",
            Self::Queued => "queued",
            Self::HighPriority => Mix::COUNTERS[0],
            Self::LowPriority => Mix::COUNTERS[1],
        }
    }
}

const NOTES: usize = Note::ALL.len();

#[derive(Default)]
pub(super) struct Extras {
    /// The notes and then the latency bins, allocated when first used.
    counters: OnceLock<Box<[AtomicU32]>>,
    /// The fleet's p95 in microseconds. It is worked out only once a call has asked for it.
    p95: AtomicU64,
}

const P95_UNWANTED: u64 = 0;
const P95_UNKNOWN: u64 = 1;

impl Extras {
    /// The fleet's p95, as of the last reading that had enough calls.
    pub fn p95(&self) -> Option<Duration> {
        let micros = self.p95.load(Relaxed);
        if micros == P95_UNWANTED {
            self.p95.fetch_max(P95_UNKNOWN, Relaxed);
        }
        (micros > P95_UNKNOWN).then(|| Duration::from_micros(micros))
    }

    /// Takes in the fleet's counts.
    pub fn read(&self, buckets: &[Bucket]) {
        if self.p95.load(Relaxed) == P95_UNWANTED {
            return;
        }
        let counts = buckets.iter().flat_map(|bucket| bucket.counts.iter()).collect();
        if let Some(p95) = Latency::from_counts(&counts).and_then(|it| it.p95_bound()) {
            self.p95.store(p95.as_micros() as u64, Relaxed);
        }
    }

    pub fn note(&self, note: Note) {
        self.bump(note as usize);
    }

    #[inline]
    pub fn time(&self, duration: Duration) {
        self.bump(NOTES + latency::bin(duration));
    }

    #[inline]
    fn bump(&self, counter: usize) {
        let zeros = || (0..NOTES + latency::BINS).map(|_| AtomicU32::new(0)).collect();
        self.counters.get_or_init(zeros)[counter].fetch_add(1, Relaxed);
    }

    /// Takes what has been counted since the last time.
    pub fn drain(&self) -> Counts {
        let mut counts = Counts::default();
        let counters = self.counters.get().into_iter().flatten().enumerate();
        for (index, counter) in counters.filter(|(_, counter)| counter.load(Relaxed) > 0) {
            let count = counter.swap(0, Relaxed).into();
            match Note::ALL.get(index) {
                Some(note) => counts.add(note.counter(), count),
                None => counts.add(&latency::counter_name(index - NOTES), count),
            }
        }
        counts
    }
}
