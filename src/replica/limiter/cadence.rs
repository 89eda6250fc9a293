//! When a limiter asks the store, and whether it goes by the answers.

use std::time::Duration;

use crate::replica::link::Link;
use crate::replica::pace::TICK;

/// Asks for waiting calls come no closer than this, after a burst of a few.
const LEAST_SPACING: Duration = Duration::from_millis(8);
const BURST: u32 = 8;
/// In a large fleet each worker adds this to the spacing, so that one breaker has at most 10,000
/// asks a second from up to 1,000 workers.
const SPACING_FOR_EACH_WORKER: Duration = Duration::from_micros(100);
/// Between them, the workers that wait look for room about this often.
const POLL_EVERY: Duration = Duration::from_millis(4);
/// How long a store that is slow or down is left alone, at the least and at the most.
const FIRST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(500);
/// This long after a failure, every worker has tried the store again, and has booked what it spent
/// without it.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Cadence {
    link: Link,
    last_ask: Duration,
    spacing: Duration,
    /// When all the asks for waiting calls will have been made up for.
    budget_full_at: Duration,
    /// Until when calls that the last ask left waiting are not asked for again.
    poll_at: Duration,
    rest: Duration,
    rest_until: Duration,
    settled_at: Duration,
}

impl Cadence {
    pub fn link(&self) -> Link {
        self.link
    }

    /// Whether the store has been back for long enough to be the only limit.
    pub fn is_settled(&self, now: Duration) -> bool {
        self.link.is_up() && now >= self.settled_at
    }

    /// When to ask for a call that waits, or to return a place that another worker waits for.
    pub fn soon(&self) -> Duration {
        self.budget_full_at.saturating_sub(self.spacing * (BURST - 1))
    }

    /// When to ask again for calls that found no room.
    pub fn poll_at(&self) -> Duration {
        self.poll_at
    }

    /// When `period` will have passed since the last ask.
    pub fn after(&self, period: Duration) -> Duration {
        self.last_ask + period
    }

    /// When to try a store that is slow or down.
    pub fn rest_until(&self) -> Duration {
        self.rest_until
    }

    pub fn asked(&mut self, workers: u64, now: Duration) {
        self.last_ask = now;
        self.poll_at = Duration::ZERO;
        let for_workers = SPACING_FOR_EACH_WORKER * workers.try_into().unwrap_or(u32::MAX);
        self.spacing = for_workers.clamp(LEAST_SPACING, TICK);
        self.budget_full_at = self.budget_full_at.max(now) + self.spacing;
    }

    /// The last ask has left calls waiting, in as many workers as `rivals`, and there will be no
    /// room for `least_wait`. `jitter` is a random number from 0 to 1.
    pub fn fell_short(&mut self, rivals: f64, least_wait: Duration, jitter: f64, now: Duration) {
        // Looking again leaves some of the budget, so that a place can be returned at once.
        let usual = POLL_EVERY.mul_f64(rivals.clamp(1.0, 1e6)).max(2 * self.spacing).min(TICK);
        self.poll_at = now + usual.mul_f64(0.5 + jitter / 2.0).max(least_wait.min(TICK));
    }

    /// A call has come that the last ask did not speak for.
    pub fn hurry(&mut self) {
        self.poll_at = Duration::ZERO;
    }

    /// Goes on with the link in this state.
    pub fn set_link(&mut self, link: Link, jitter: f64, now: Duration) {
        self.link = link;
        if link.is_up() {
            self.rest = Duration::ZERO;
        } else {
            self.rest = (2 * self.rest).clamp(FIRST_REST, LONGEST_REST);
            self.rest_until = now + self.rest.mul_f64(0.5 + jitter / 2.0);
            self.settled_at = now + SETTLING;
        }
    }

    pub fn end_idling(&mut self) {
        self.link = self.link.after_idling();
    }

    /// The store answers, but the next ask must come at once.
    pub fn follow_up(&mut self) {
        self.rest_until = Duration::ZERO;
    }
}
