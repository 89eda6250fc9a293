//! A breaker in one process with Hystrix's default settings: open for 5 s when half of at least 20
//! calls in the last 10 s have failed, then one probe.

use std::collections::VecDeque;
use std::time::Duration;

const WINDOW_SECONDS: u64 = 10;
const MIN_CALLS: usize = 20;
const OPEN_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Baseline {
    /// The second in which each call ended, and whether it failed.
    outcomes: VecDeque<(u64, bool)>,
    failures: usize,
    open_until: Option<Duration>,
    is_probing: bool,
}

impl Baseline {
    /// If the call may go ahead, whether it is the probe.
    pub fn admit(&mut self, now: Duration) -> Option<bool> {
        match self.open_until {
            None => Some(false),
            Some(until) if now < until || self.is_probing => None,
            Some(_) => {
                self.is_probing = true;
                Some(true)
            }
        }
    }

    pub fn record(&mut self, is_probe: bool, failed: bool, now: Duration) {
        if is_probe {
            *self = Self { open_until: failed.then_some(now + OPEN_FOR), ..Self::default() };
            return;
        }
        self.outcomes.push_back((now.as_secs(), failed));
        self.failures += usize::from(failed);
        let is_old = |(second, _): &mut (u64, bool)| *second + WINDOW_SECONDS <= now.as_secs();
        while let Some((_, failed)) = self.outcomes.pop_front_if(is_old) {
            self.failures -= usize::from(failed);
        }
        if self.outcomes.len() >= MIN_CALLS && 2 * self.failures >= self.outcomes.len() {
            self.open_until.get_or_insert(now + OPEN_FOR);
        }
    }
}
