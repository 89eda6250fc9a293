//! Times calls with as few readings of the clock, and as cheap ones, as will do.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::word::store_if_changed;
use crate::clock::Clock;
use crate::replica::{Stamp, TICK};

/// A slow-call rule may miss a call that is over its limit by less than one part in this many.
const SLACK_PARTS: u32 = 100;
/// How late any reading may be. A call's start and end are as late, so its length is about right.
const MOST_SLACK: Duration = TICK.checked_div(4).unwrap();

#[derive(Default)]
pub(super) struct Stopwatch {
    /// A busy breaker's next tick, which is no earlier than the time now.
    next_tick: AtomicU64,
    slower_than_micros: AtomicU64,
    slack_micros: AtomicU64,
}

impl Stopwatch {
    /// `slower_than` is the limit of a slow-call rule. If `is_exact`, no reading may be late.
    pub fn set(&self, slower_than: Option<Duration>, is_exact: bool) {
        let limit = slower_than.map_or(u64::MAX, |limit| limit.as_micros() as u64);
        let slack = slower_than.map_or(MOST_SLACK, |limit| MOST_SLACK.min(limit / SLACK_PARTS));
        store_if_changed(&self.slower_than_micros, limit);
        store_if_changed(&self.slack_micros, if is_exact { 0 } else { slack.as_micros() as u64 });
    }

    pub fn set_next_tick(&self, next_tick: Stamp) {
        store_if_changed(&self.next_tick, next_tick.to_bits());
    }

    #[inline]
    pub fn next_tick(&self) -> Stamp {
        Stamp::from_bits(self.next_tick.load(Relaxed))
    }

    /// The time now, or later by no more than the slack.
    #[inline]
    pub fn read(&self, clock: &dyn Clock) -> Stamp {
        Stamp::from_micros(clock.micros_or_later(self.slack_micros.load(Relaxed)))
    }

    #[inline]
    pub fn is_over_limit(&self, started: Stamp, ended: Stamp) -> bool {
        started.micros_until(ended) > self.slower_than_micros.load(Relaxed)
    }

    /// Whether a busy breaker's call that ends now is slow.
    #[inline]
    pub fn is_slow(&self, started: Stamp, clock: &dyn Clock) -> bool {
        // The next tick has yet to come, so most calls are plainly fast with no look at the clock.
        // That is wrong only if the ticker is late by half the limit.
        started.micros_until(self.next_tick()) > self.slower_than_micros.load(Relaxed) / 2
            && self.is_over_limit(started, self.read(clock))
            && self.is_over_limit(started, Stamp::of(clock.now()))
    }
}
