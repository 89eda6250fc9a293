//! The load that this worker puts on the dependency, and how its latest attempts have gone.
//!
//! The trip rules count calls. This counts *attempts*, retries and probes among them, whatever
//! epoch they began in.

use std::time::Duration;

use super::pace::TICK;
use crate::rules::{Counts, Load};

/// Attempts in a row that must go badly before the worker doubts itself.
const SUSPECT_AFTER: u64 = 4;
/// Failures in a row that a healthy worker seldom has.
const ODD_STREAK: u64 = 3;
/// The chance under which a row of failures is not put down to luck.
const UNLIKELY: f64 = 0.1;
/// An attempt is overdue after this many usual latencies, and no sooner than the time below.
const OVERDUE_LATENCIES: u32 = 3;
const SOONEST_OVERDUE: Duration = Duration::from_millis(100);
/// An idle worker reports its calls in flight late. It reports no more than this much of the past,
/// or than makes an attempt overdue, since it would all be taken for the present.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Attempts {
    in_flight: u64,
    /// A moving mean of how many were in flight whenever the load was taken.
    usual_in_flight: f64,
    /// When they were last added to `load`.
    counted_to: Duration,
    /// What has been counted since it was last taken.
    load: Load,
    taken_at: Duration,
    drought: Drought,
    /// Calls dropped since the last success, but for those that count as failed.
    drops: u64,
}

/// The attempts since one was last served.
#[derive(Debug, Default)]
struct Drought {
    /// When the first of them began.
    since: Duration,
    begun: u64,
    failed: u64,
}

impl Attempts {
    /// Adds attempts that began, were rejected or ended. `latency` is the usual one, if it is known.
    pub fn add(&mut self, counts: &Counts, latency: Option<Duration>, now: Duration) {
        self.catch_up(latency, now);
        let answered = counts.succeeded + counts.ignored;
        let ended = answered + counts.dropped + counts.failed;
        self.in_flight = (self.in_flight + counts.admitted).saturating_sub(ended);
        // A breaker that starts in a hang must not take its callers' timeouts for the usual latency.
        let served = answered + if latency.is_some() { counts.dropped } else { 0 };
        self.load += Load {
            offered: (counts.admitted + counts.turned_away()) as f64,
            admitted: counts.admitted as f64,
            served: served as f64,
            failed: counts.failed as f64,
            ..Load::default()
        };
        self.drops = if counts.succeeded > 0 { 0 } else { self.drops + counts.dropped };
        if served > 0 {
            return self.end_drought();
        }
        if self.drought.begun == 0 {
            self.drought.since = now;
        }
        self.drought.begun += counts.admitted;
        self.drought.failed += counts.failed;
    }

    /// All that has been counted since the last time. Its `seconds` are left to the reader.
    pub fn take_load(&mut self, latency: Option<Duration>, now: Duration) -> Load {
        self.catch_up(latency, now);
        self.taken_at = now;
        self.usual_in_flight += (self.in_flight as f64 - self.usual_in_flight) / 4.0;
        std::mem::take(&mut self.load)
    }

    pub fn end_drought(&mut self) {
        self.drought = Drought::default();
    }

    /// Whether the latest attempt is overdue, or more have failed in a row than is usual among this
    /// worker's calls in the `window`.
    pub fn is_ailing(&self, window: &Counts, latency: Option<Duration>, now: Duration) -> bool {
        let row = self.drought.failed;
        let [failed, finished] =
            [window.failed, window.finished()].map(|it| it.saturating_sub(row));
        let chance = (failed as f64 / finished.max(1) as f64).powf(row as f64);
        chance < UNLIKELY || (self.drought.begun > 0 && self.has_waited(1.0, latency, now))
    }

    /// Whether so many have that the fault may be this worker's own. It comes after ailing, so that
    /// in an outage the others have said by then that they ail too.
    pub fn is_suspect(&self, latency: Option<Duration>, now: Duration) -> bool {
        self.drought.failed >= SUSPECT_AFTER
            || (self.drought.begun >= SUSPECT_AFTER && self.has_waited(1.5, latency, now))
    }

    /// Whether the attempts since the load was last taken are unlike a healthy worker's: many have
    /// failed, they are overdue, or they are piling up.
    pub fn looks_odd(&self, latency: Option<Duration>, now: Duration) -> bool {
        let Load { admitted, failed, .. } = self.load;
        let is_failing = self.drought.failed >= ODD_STREAK
            || (failed >= 2.0 && failed >= self.load.ended() / 4.0);
        let is_overdue =
            self.drought.begun.min(self.in_flight) >= 2 && self.has_waited(1.0, latency, now);
        let is_piling_up = latency.is_some_and(|latency| {
            let passed = now.saturating_sub(self.taken_at).max(TICK);
            let lately = admitted * latency.div_duration_f64(passed);
            let expected = lately.max(self.usual_in_flight);
            self.in_flight as f64 > 1.5 * expected + 2.0 * expected.sqrt() + 3.0
        });
        is_failing || is_overdue || is_piling_up
    }

    pub fn drops(&self) -> u64 {
        self.drops
    }

    fn has_waited(&self, times: f64, latency: Option<Duration>, now: Duration) -> bool {
        let waited = now.saturating_sub(self.drought.since);
        latency.is_some_and(|latency| waited > overdue_after(latency).mul_f64(times))
    }

    fn catch_up(&mut self, latency: Option<Duration>, now: Duration) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.counted_to, now));
        let longest = latency.map_or(passed, |it| overdue_after(it).max(LONGEST_CATCH_UP));
        self.load.busy += self.in_flight as f64 * passed.min(longest).as_secs_f64();
    }
}

pub(super) fn overdue_after(latency: Duration) -> Duration {
    (latency * OVERDUE_LATENCIES).max(SOONEST_OVERDUE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATENCY: Option<Duration> = Some(Duration::from_millis(100));

    fn add(attempts: &mut Attempts, counter: &str, count: u64, at_ms: u64) {
        let counts = [(counter, count)].into_iter().collect();
        attempts.add(&counts, LATENCY, Duration::from_millis(at_ms));
    }

    #[test]
    fn calls_in_flight_times_time_give_the_latency() {
        let mut attempts = Attempts::default();
        add(&mut attempts, "admitted", 2, 1_000);
        add(&mut attempts, "succeeded", 1, 1_250);
        add(&mut attempts, "failed", 1, 1_750);
        assert_eq!(attempts.take_load(LATENCY, Duration::from_secs(9)).latency(), 0.5);
    }

    #[test]
    fn a_worker_whose_calls_hang_ails_and_then_suspects_itself_until_one_is_served() {
        let mut attempts = Attempts::default();
        add(&mut attempts, "admitted", 4, 1_000);
        let look = |attempts: &Attempts, at_ms| {
            let now = Duration::from_millis(at_ms);
            (
                attempts.is_ailing(&Counts::default(), LATENCY, now),
                attempts.is_suspect(LATENCY, now),
            )
        };
        let looks = [1_300, 1_400, 1_500].map(|at| look(&attempts, at));
        assert_eq!(looks, [(false, false), (true, false), (true, true)]);
        add(&mut attempts, "succeeded", 1, 1_500);
        assert_eq!(look(&attempts, 9_000), (false, false));
    }
}
