//! How much a breaker is being used: not at all, a little, or a lot.
//!
//! A *quiet* breaker can send each count at once, so that calls made one after another trip it
//! exactly. While it is calm its calls only leave entries, which are read at the next tick. A *busy*
//! one counts without any lock and sends batches. An *idle* one has no timer and sends nothing.

use std::time::Duration;

use super::pace::TICK;

/// How long a breaker stays in use after a call.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Calls in a row, with no pause of a tick, that a quiet breaker can take.
const QUIET_CALLS: u32 = 8;
/// A call is counted when it is admitted, and again when it ends.
const COUNTS_A_CALL: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Traffic {
    level: Level,
    /// Until when the breaker is in use. It is kept afterwards, to rank breakers for eviction.
    used_until: Duration,
    last_call: Duration,
    /// Counts that were sent at once, and that pauses have not yet made up for.
    prompt_counts: u32,
    outcomes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Level {
    #[default]
    Idle,
    Quiet,
    /// It lasts for a tick after the last call.
    Busy,
}

impl Traffic {
    pub fn is_idle(&self) -> bool {
        self.level == Level::Idle
    }

    pub fn is_busy(&self, now: Duration) -> bool {
        self.level == Level::Busy && now < self.last_call + TICK
    }

    pub fn used_until(&self) -> Duration {
        self.used_until
    }

    pub fn mark_used(&mut self, now: Duration) {
        self.used_until = now + IDLE_AFTER;
        if self.is_idle() {
            self.level = Level::Quiet;
        }
    }

    pub fn mark_unused(&mut self, now: Duration) {
        self.used_until = now;
    }

    pub fn go_idle(&mut self) {
        self.level = Level::Idle;
    }

    /// Whether the next count would be sent at once, even with no pause before it.
    pub fn has_prompt_counts(&self) -> bool {
        self.prompt_counts < QUIET_CALLS * COUNTS_A_CALL
    }

    /// Notes an admission or an outcome, and says whether it should be sent at once.
    pub fn count(&mut self, now: Duration) -> bool {
        let pause = now.saturating_sub(self.last_call);
        let ticks = (pause.as_millis() / TICK.as_millis()).min(QUIET_CALLS.into()) as u32;
        self.last_call = now;
        self.prompt_counts = self.prompt_counts.saturating_sub(ticks * COUNTS_A_CALL);
        if !self.has_prompt_counts() {
            self.level = Level::Busy;
            return false;
        }
        self.prompt_counts += 1;
        if ticks > 0 {
            self.level = Level::Quiet;
        }
        true
    }

    /// A rejection is never sent at once, but many of them make a breaker busy.
    pub fn count_rejection(&mut self, now: Duration) {
        if self.is_busy(now) {
            self.stay_busy(now);
        } else {
            self.count(now);
        }
    }

    /// Notes calls that the gate has counted.
    pub fn stay_busy(&mut self, now: Duration) {
        self.last_call = now;
    }

    /// Whether the process has had so few outcomes that it may be a job, which exits next.
    pub fn is_new(&self) -> bool {
        self.outcomes < QUIET_CALLS.into()
    }

    pub fn count_outcomes(&mut self, outcomes: u64) {
        self.outcomes = self.outcomes.saturating_add(outcomes);
    }

    /// An empty window needs its first counts promptly, as at a cold start.
    pub fn start_epoch(&mut self) {
        self.prompt_counts = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(traffic: &mut Traffic, counts: usize, now: Duration) -> usize {
        (0..counts).filter(|_| traffic.count(now)).count()
    }

    #[test]
    fn eight_calls_are_sent_at_once_and_the_ninth_makes_it_busy() {
        let mut traffic = Traffic::default();
        assert_eq!(prompt(&mut traffic, 16, TICK), 16);
        assert!(!traffic.is_busy(TICK));
        assert_eq!(prompt(&mut traffic, 100, TICK), 0);
        assert!(traffic.is_busy(TICK) && !traffic.is_busy(2 * TICK));
    }

    #[test]
    fn each_tick_of_a_pause_earns_one_call_back() {
        let mut traffic = Traffic::default();
        prompt(&mut traffic, 100, TICK);
        assert_eq!(prompt(&mut traffic, 100, 4 * TICK), 6);
    }

    #[test]
    fn a_call_each_tick_stays_quiet() {
        let mut traffic = Traffic::default();
        assert!((1..100).all(|nth| prompt(&mut traffic, 2, TICK * nth) == 2));
    }

    #[test]
    fn a_new_epoch_sends_its_first_counts_at_once_although_it_is_busy() {
        let mut traffic = Traffic::default();
        prompt(&mut traffic, 100, TICK);
        traffic.start_epoch();
        assert!(traffic.count(TICK) && traffic.is_busy(TICK));
    }

    #[test]
    fn many_rejections_make_it_busy_and_a_few_after_a_pause_do_not() {
        let mut traffic = Traffic::default();
        (0..20).for_each(|_| traffic.count_rejection(TICK));
        assert!(traffic.is_busy(TICK));
        traffic.count_rejection(5 * TICK);
        assert!(!traffic.is_busy(5 * TICK));
    }
}
