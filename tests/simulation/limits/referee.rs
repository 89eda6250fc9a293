//! What a vendor would see of a fleet's calls, and what their callers did.

use std::time::Duration;

use fleetbreak::{Priority, Refusal};

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub worker: usize,
    pub priority: Priority,
    pub cost: u64,
    pub asked_at: Duration,
    /// When it began, or was turned away.
    pub decided_at: Duration,
    /// When it ended, or why it did not run.
    pub end: Result<Duration, Refusal>,
    pub has_timed_out: bool,
}

impl Call {
    pub fn was_served(&self) -> bool {
        self.end.is_ok() && !self.has_timed_out
    }

    pub fn waited(&self) -> Duration {
        self.decided_at - self.asked_at
    }
}

/// In the order in which they were decided.
#[derive(Clone, Debug, Default)]
pub struct Calls(pub Vec<Call>);

impl Calls {
    pub fn only(&self, is_wanted: impl Fn(&Call) -> bool) -> Self {
        Self(self.0.iter().copied().filter(is_wanted).collect())
    }

    pub fn after(&self, time: Duration) -> Self {
        self.only(|call| call.asked_at >= time)
    }

    pub fn served(&self) -> Self {
        self.only(Call::was_served)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn cost(&self) -> u64 {
        self.0.iter().map(|call| call.cost).sum()
    }

    /// The part of them for which `holds` does.
    pub fn part(&self, holds: impl Fn(&Call) -> bool) -> f64 {
        assert!(!self.0.is_empty(), "there were no such calls");
        self.only(holds).len() as f64 / self.len() as f64
    }

    pub fn part_served(&self) -> f64 {
        self.part(Call::was_served)
    }

    /// The most that was spent in any stretch of `window`, where a call spends its `amount`.
    pub fn fullest_window(&self, window: Duration, amount: fn(&Call) -> u64) -> u64 {
        let served = self.served().0;
        let (mut oldest, mut spent, mut most) = (0, 0, 0);
        for call in &served {
            spent += amount(call);
            while served[oldest].decided_at + window <= call.decided_at {
                spent -= amount(&served[oldest]);
                oldest += 1;
            }
            most = most.max(spent);
        }
        most
    }

    pub fn most_at_once(&self) -> u64 {
        let spans = self.0.iter().filter_map(|it| Some([(it.decided_at, 1), (it.end.ok()?, -1)]));
        let mut changes: Vec<(Duration, i64)> = spans.flatten().collect();
        changes.sort_unstable();
        let running = changes.iter().scan(0, |running, (_, change)| {
            *running += change;
            Some(*running)
        });
        running.max().unwrap_or(0) as u64
    }

    /// The mean number that were running from `start` to `end`.
    pub fn mean_at_once(&self, start: Duration, end: Duration) -> f64 {
        let within =
            |it: &Call| Some(it.end.ok()?.min(end).saturating_sub(it.decided_at.max(start)));
        self.0.iter().filter_map(within).sum::<Duration>().div_duration_f64(end - start)
    }

    /// How many a limiter would serve that was asked about each at once, and knew of all the others.
    pub fn ideal(&self, limit: usize, window: Duration) -> usize {
        let mut asked: Vec<_> = self.0.iter().map(|call| call.asked_at).collect();
        asked.sort_unstable();
        let mut served = Vec::new();
        for at in asked {
            if served.len() < limit || served[served.len() - limit] + window <= at {
                served.push(at);
            }
        }
        served.len()
    }

    /// The least part of its calls that any worker with 20 or more had served, against the fleet's.
    pub fn worst_share(&self) -> f64 {
        let workers = self.0.iter().map(|call| call.worker + 1).max().unwrap_or(0);
        let each = (0..workers).map(|worker| self.only(|call| call.worker == worker));
        let parts = each.filter(|calls| calls.len() >= 20).map(|calls| calls.part_served());
        parts.fold(1.0, f64::min) / self.part_served()
    }
}
