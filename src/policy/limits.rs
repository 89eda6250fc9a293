//! The keys that bound one call: how long it may take, how often it is tried, how many run at once.

use std::time::Duration;

use super::check;
use super::hedge::{self, Hedge};
use super::keys::keys;

const GROWTH: f64 = 3.0;
/// Each wait is moved by up to this share of itself.
const JITTER: f64 = 0.25;
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);

keys! {
    /// The limits of a call. They are each worker's own, so they are no part of a policy's label.
    #[derive(Copy, Eq)]
    pub(crate) struct Limits {
        /// For each attempt. Each interface has a default of its own, or none.
        timeout: Duration where check::duration;
        /// For all attempts and the waits between them.
        deadline: Duration where check::duration;
        attempts: u32 where check::at_least_one;
        first_wait: Duration;
        max_wait: Duration;
        hedge_after: Hedge where hedge::check;
        /// The size of the bulkhead.
        max_concurrent: usize where check::at_least_one;
    }
}

impl Limits {
    /// The defaults of a command.
    pub const OF_A_COMMAND: Self = Self { timeout: Some(Duration::from_secs(10)), ..Self::UNSET };

    pub const fn with_retry(self, retry: Retry) -> Self {
        Self {
            attempts: Some(retry.attempts),
            first_wait: Some(retry.first_wait),
            max_wait: Some(retry.max_wait),
            hedge_after: Some(retry.hedge),
            ..self
        }
    }

    #[inline]
    pub fn retry(&self) -> Retry {
        let default = Retry::default();
        Retry {
            attempts: self.attempts.unwrap_or(default.attempts),
            first_wait: self.first_wait.unwrap_or(default.first_wait),
            max_wait: self.max_wait.unwrap_or(default.max_wait),
            hedge: self.hedge_after.unwrap_or(default.hedge),
        }
    }

    /// No attempt starts later than this after the first.
    #[inline]
    pub fn deadline(&self) -> Duration {
        self.deadline.unwrap_or(DEFAULT_DEADLINE.max(self.timeout.unwrap_or_default()))
    }

    /// How long an attempt may take if the call has `spent` this long already. `None` if neither a
    /// timeout nor a deadline is set.
    #[inline]
    pub fn time_limit(&self, spent: Duration) -> Option<Duration> {
        let timeout = self.timeout.or(self.deadline)?;
        Some(timeout.min(self.deadline().saturating_sub(spent)))
    }
}

/// How often to try a call that is safe to repeat, and how long to wait in between.
///
/// The default is 3 attempts, about 200 ms and then 600 ms apart: each wait is three times the last,
/// give or take a quarter. Retries stop early when the circuit opens, when the fleet's
/// [retry budget](crate::PolicyBuilder::retry_budget) is spent, or when the wait would pass the
/// call's deadline. The caller then gets the result of the last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first_wait: Duration,
    max_wait: Duration,
    hedge: Hedge,
}

impl Default for Retry {
    #[inline]
    fn default() -> Self {
        Self::attempts(3)
    }
}

impl Retry {
    /// Up to `attempts` in all, the first included.
    pub const fn attempts(attempts: u32) -> Self {
        Self {
            attempts,
            first_wait: Duration::from_millis(200),
            max_wait: Duration::from_secs(10),
            hedge: Hedge::Never,
        }
    }

    /// One attempt.
    pub const fn never() -> Self {
        Self::attempts(1)
    }

    /// The wait before the second attempt. Default: 200 ms.
    pub const fn first_wait(self, first_wait: Duration) -> Self {
        Self { first_wait, ..self }
    }

    /// The cap on any one wait. A reply whose `Retry-After` is longer is returned at once. Default: 10 s.
    pub const fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Starts the next attempt beside one that has run for `delay`, and takes the first to succeed.
    /// Default: no hedging.
    ///
    /// Such a *hedge* is one of the attempts, and spends the retry budget. Only work that is safe to
    /// repeat is hedged, by a [`Group`](crate::Group), a command or the HTTP client. The middleware
    /// and the tower layers never hedge.
    pub const fn hedge_after(self, delay: Duration) -> Self {
        Self { hedge: Hedge::After(delay), ..self }
    }

    /// [Hedges](Self::hedge_after) an attempt that has run for longer than 95% of the fleet's do.
    /// Nothing is hedged until a window has held 20 calls.
    pub const fn hedge_at_p95(self) -> Self {
        Self { hedge: Hedge::AtP95, ..self }
    }

    /// Whether attempt number `made` is the last that is allowed.
    #[inline]
    pub(crate) fn is_last(&self, made: u32) -> bool {
        made >= self.attempts
    }

    /// The wait after attempt number `made`. Jitter never brings it below what was `asked` for.
    pub(crate) fn wait(&self, made: u32, asked: Duration) -> Duration {
        let cap = self.max_wait.as_secs_f64();
        let growth = GROWTH.powf(f64::from(made - 1)).min(f64::MAX);
        let usual = (self.first_wait.as_secs_f64() * growth).min(cap);
        let jitter = fastrand::f64() * JITTER;
        let wait =
            (usual * (1.0 - JITTER + 2.0 * jitter)).max(asked.as_secs_f64() * (1.0 + jitter));
        Duration::try_from_secs_f64(wait).map_or(self.max_wait, |wait| wait.min(self.max_wait))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_attempt_number_or_request_overflows_a_wait() {
        let retry = Retry::default();
        for made in [10, 10_000, u32::MAX] {
            let wait = retry.wait(made, Duration::ZERO);
            assert!((retry.max_wait.mul_f64(1.0 - JITTER)..=retry.max_wait).contains(&wait));
            assert_eq!(retry.wait(made, Duration::MAX), retry.max_wait);
            assert_eq!(retry.first_wait(Duration::ZERO).wait(made, Duration::ZERO), Duration::ZERO);
            assert_eq!(retry.max_wait(Duration::MAX).wait(made, Duration::MAX), Duration::MAX);
        }
    }
}
