//! What the upstream does, and which calls count against a breaker.

use std::time::Duration;

use super::fleet::{Call, Kind, play};

/// Healthy traffic before any trouble, which fills the windows.
const WARM_UP: f64 = 15.0;
const USUAL_TIME: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// Every call fails for 60 to 70 s. Counts the calls that reach the upstream meanwhile.
    OutageWasted,
    /// The same, but each failure is a timeout of 1 s.
    HangWasted,
    /// The same outage. Counts the calls refused once it is over.
    RefusedAfterOutage,
    /// 20% of calls fail, throughout. Counts the calls refused, as the next two do.
    SteadyFailures,
    /// Every call fails for 200 ms, every 5 s.
    Blips,
    /// 5% of calls fail at once, and the rest take 2 s.
    SlowSuccesses,
    /// One worker makes 60% of the calls, and they fail at once. Counts those refused on the others.
    SickWorker { from_start: bool },
    /// The same, counting the sick worker's calls that are let through.
    SickWorkerWasted,
    /// 30% of attempts fail, and a call makes up to 3. Counts attempts for each call.
    RetryLoad,
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub workers: usize,
    /// For each worker, on average. They arrive at random.
    pub calls_a_second: f64,
}

impl Scenario {
    /// The mean over `seeds` of what the scenario counts: for fleetbreak, and for the baseline.
    pub fn measure(self, load: Load, seeds: u64) -> [f64; 2] {
        let mut means = [0.0; 2];
        for seed in 0..seeds {
            fastrand::seed(seed);
            // Spread evenly, since where an outage ends within an open time decides the result.
            let heals_at = WARM_UP + 60.0 + 10.0 * (seed as f64 + 0.5) / seeds as f64;
            let calls = self.calls(load, heals_at);
            for (mean, kind) in means.iter_mut().zip([Kind::Shared, Kind::Baseline]) {
                let attempts = play(kind, load.workers, &calls, self == Self::RetryLoad);
                *mean += self.count(&calls, &attempts, heals_at) / seeds as f64;
            }
        }
        means
    }

    fn calls(self, load: Load, heals_at: f64) -> Vec<Call> {
        let is_outage =
            matches!(self, Self::OutageWasted | Self::HangWasted | Self::RefusedAfterOutage);
        let end = if is_outage { heals_at + 10.0 } else { 60.0 };
        let gap = || -(1.0 - fastrand::f64()).ln() / (load.calls_a_second * load.workers as f64);
        let times = std::iter::successors(Some(gap()), |time| Some(time + gap()));
        times.take_while(|time| *time < end).map(|time| self.call(load, time, heals_at)).collect()
    }

    fn call(self, load: Load, time: f64, heals_at: f64) -> Call {
        let chance = |share| fastrand::f64() < share;
        let is_down = (WARM_UP..heals_at).contains(&time);
        let usual = USUAL_TIME * (0.5 + fastrand::f64());
        let mut worker = fastrand::usize(..load.workers);
        let (failures, takes) = match self {
            Self::OutageWasted | Self::RefusedAfterOutage => (is_down.into(), usual),
            Self::HangWasted => {
                if is_down {
                    (1, 1.0)
                } else {
                    (0, usual)
                }
            }
            Self::SteadyFailures => (chance(0.2).into(), usual),
            Self::Blips => ((time % 5.0 >= 4.8).into(), usual),
            Self::SlowSuccesses => {
                if chance(0.05) {
                    (1, 0.0)
                } else {
                    (0, 2.0)
                }
            }
            Self::SickWorker { .. } | Self::SickWorkerWasted => {
                worker = if chance(0.6) { 0 } else { fastrand::usize(1..load.workers) };
                let is_sick = is_down || self == Self::SickWorker { from_start: true };
                if worker == 0 && is_sick { (1, 0.0) } else { (0, usual) }
            }
            Self::RetryLoad => ((0..3).take_while(|_| chance(0.3)).count(), usual),
        };
        let [at, takes] = [time, takes].map(Duration::from_secs_f64);
        Call { worker, at, takes, failures }
    }

    fn count(self, calls: &[Call], attempts: &[usize], heals_at: f64) -> f64 {
        let counts = |(call, &attempts): (&Call, &usize)| match self {
            Self::OutageWasted | Self::HangWasted | Self::SickWorkerWasted => {
                attempts.min(call.failures)
            }
            Self::RefusedAfterOutage => (attempts == 0 && call.at.as_secs_f64() >= heals_at).into(),
            Self::SteadyFailures | Self::Blips | Self::SlowSuccesses => (attempts == 0).into(),
            Self::SickWorker { .. } => (attempts == 0 && call.worker != 0).into(),
            Self::RetryLoad => attempts,
        };
        let total = calls.iter().zip(attempts).map(counts).sum::<usize>() as f64;
        if self == Self::RetryLoad { total / calls.len() as f64 } else { total }
    }
}
