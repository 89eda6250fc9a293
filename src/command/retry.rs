//! When to try again, for commands and HTTP calls alike.

use std::time::Duration;

use super::settings::{SettingsError, check_duration};
use crate::{Breaker, Clock};

const GROWTH: f64 = 3.0;
/// Each wait is moved by up to this share of itself.
const JITTER: f64 = 0.25;
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);

/// How often to try a call that is safe to repeat, and how long to wait in between.
///
/// The default is 3 attempts, about 200 ms and then 600 ms apart: each wait is three times the last,
/// give or take a quarter. Retries stop early when the circuit opens, when the fleet's
/// [retry budget](crate::PolicyBuilder::retry_budget) is spent, or when the wait would pass the
/// call's deadline. The caller then gets the result of the last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(super) attempts: u32,
    pub(super) first_wait: Duration,
    pub(super) max_wait: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self::attempts(3)
    }
}

impl Retry {
    /// Up to `attempts` in all, the first included.
    pub const fn attempts(attempts: u32) -> Self {
        Self { attempts, first_wait: Duration::from_millis(200), max_wait: Duration::from_secs(10) }
    }

    /// One attempt.
    pub const fn never() -> Self {
        Self::attempts(1)
    }

    /// The wait before the second attempt. Default: 200 ms.
    pub const fn first_wait(self, first_wait: Duration) -> Self {
        Self { first_wait, ..self }
    }

    /// The cap on any one wait, also one that `Retry-After` asks for. Default: 10 s.
    pub const fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// The wait after attempt number `made`. Jitter never brings it below what was `asked` for.
    fn wait(&self, made: u32, asked: Duration) -> Duration {
        let cap = self.max_wait.as_secs_f64();
        let growth = GROWTH.powf(f64::from(made - 1)).min(f64::MAX);
        let usual = (self.first_wait.as_secs_f64() * growth).min(cap);
        let jitter = fastrand::f64() * JITTER;
        let wait =
            (usual * (1.0 - JITTER + 2.0 * jitter)).max(asked.as_secs_f64() * (1.0 + jitter));
        Duration::try_from_secs_f64(wait).map_or(self.max_wait, |wait| wait.min(self.max_wait))
    }
}

/// How long a call may take, and how often it may be tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// For each attempt.
    pub timeout: Duration,
    /// For all attempts and the waits between them.
    pub deadline: Option<Duration>,
    pub retry: Retry,
}

impl Limits {
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { timeout, deadline: None, retry: Retry::default() }
    }

    /// For a step in someone else's stack, which leaves timeouts to that stack.
    #[cfg(any(feature = "middleware", feature = "tower"))]
    pub fn only_retry(retry: Retry) -> Self {
        Self { timeout: Duration::MAX, deadline: Some(DEFAULT_DEADLINE), retry }
    }

    pub fn check(&self) -> Result<(), SettingsError> {
        check_duration("timeout", self.timeout)?;
        self.deadline.map_or(Ok(()), |deadline| check_duration("deadline", deadline))?;
        match self.retry.attempts {
            0 => Err(SettingsError::new("`attempts` must be at least 1")),
            _ => Ok(()),
        }
    }
}

/// One call's way through its attempts.
pub(crate) struct Attempts<'a> {
    breaker: &'a Breaker,
    clock: &'a dyn Clock,
    limits: Limits,
    ends_at: Duration,
    number: u32,
}

impl<'a> Attempts<'a> {
    pub fn start(breaker: &'a Breaker, clock: &'a dyn Clock, limits: Limits) -> Self {
        let deadline = limits.deadline.unwrap_or(DEFAULT_DEADLINE.max(limits.timeout));
        Self { breaker, clock, limits, ends_at: clock.now().saturating_add(deadline), number: 1 }
    }

    /// How long an attempt that starts at `now` may take.
    pub fn allowance(&self, now: Duration) -> Duration {
        self.limits.timeout.min(self.ends_at.saturating_sub(now))
    }

    pub fn is_last(&self) -> bool {
        self.number >= self.limits.retry.attempts
    }

    /// Waits for the next attempt, at least as long as was `asked`. False if there will be none.
    pub async fn pause(&mut self, asked: Duration) -> bool {
        if self.is_last() || self.breaker.would_reject_retry() {
            return false;
        }
        let next_at = self.clock.now().saturating_add(self.limits.retry.wait(self.number, asked));
        if next_at >= self.ends_at {
            return false;
        }
        self.clock.sleep_until(next_at).await;
        self.number += 1;
        true
    }

    /// Pauses, and asks the breaker for the next attempt.
    #[cfg(any(feature = "http", feature = "tower"))]
    pub async fn again(&mut self, asked: Duration) -> Option<crate::Permit> {
        if self.pause(asked).await { self.breaker.acquire_retry().await.ok() } else { None }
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
