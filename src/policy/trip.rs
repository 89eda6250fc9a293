use std::fmt;
use std::time::Duration;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::check::{self, Checked};
use super::error::PolicyError;
use super::keys::{TableOf, keys};

/// When a closed circuit opens: one rule, or several joined by [`or`](Self::or).
///
/// Every rule opens the circuit exactly at its threshold. Count rules are literal: they add up
/// failures from any worker. Rate rules open the shared circuit only when more than one worker's
/// calls agree, if more than one is calling; a worker that fails alone opens its own.
///
/// In a settings file, one table or a list of them:
///
/// ```toml
/// trip = [
///     { failure_rate = 0.5, min_calls = 20 },
///     { failure_count = 100 },
///     { consecutive_failures = 10 },
///     { slow_call_rate = 0.8, slower_than = "2s", min_calls = 20 },
/// ]
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Trip(Vec<Spec>);

impl Trip {
    /// Opens when failures are `rate` of the window's [calls](crate::Counts::calls) or more, once
    /// `min_calls` have finished. `rate` is above 0 and at most 1.
    pub fn failure_rate(rate: f64, min_calls: u32) -> Self {
        Self(vec![Spec { failure_rate: Some(rate), min_calls: Some(min_calls), ..Spec::default() }])
    }

    /// Opens when the window holds `failures` failures, however many calls succeeded.
    pub fn failure_count(failures: u32) -> Self {
        Self(vec![Spec { failure_count: Some(failures), ..Spec::default() }])
    }

    /// Opens when `failures` failures reach the store with no success between them. The streak is
    /// remembered beyond the window.
    pub fn consecutive_failures(failures: u32) -> Self {
        Self(vec![Spec { consecutive_failures: Some(failures), ..Spec::default() }])
    }

    /// Opens when `rate` of the window's calls or more took longer than `slower_than`, once
    /// `min_calls` have finished. A probe that slow fails. It costs each call a clock read or two.
    pub fn slow_call_rate(rate: f64, slower_than: Duration, min_calls: u32) -> Self {
        Self(vec![Spec {
            slow_call_rate: Some(rate),
            slower_than: Some(slower_than),
            min_calls: Some(min_calls),
            ..Spec::default()
        }])
    }

    /// Opens when either `self` or `other` would.
    #[must_use]
    pub fn or(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(super) fn check(_: &'static str, trip: &Self) -> Checked {
        trip.rules().map(drop)
    }

    pub(super) fn rules(&self) -> Result<Vec<Rule>, PolicyError> {
        if !(1..=MAX_RULES).contains(&self.0.len()) {
            return Err(PolicyError::out_of_range(
                "trip",
                format!("must have 1 to {MAX_RULES} rules"),
            ));
        }
        let mut limits = self.0.iter().filter_map(|spec| spec.slower_than);
        if limits.next().is_some_and(|first| limits.any(|other| other != first)) {
            return Err(PolicyError::conflict("slower_than", "must be the same in every rule"));
        }
        self.0.iter().map(Spec::rule).collect()
    }

    pub(super) fn slower_than(&self) -> Option<Duration> {
        self.0.iter().find_map(|spec| spec.slower_than)
    }
}

const MAX_RULES: usize = 8;
pub(crate) const DEFAULT_MIN_CALLS: u32 = 20;

keys! {
    /// A rule as it is written, before it is checked.
    struct Spec {
        failure_rate: f64 where Share::check;
        failure_count: u32 where check::at_least_one;
        consecutive_failures: u32 where check::at_least_one;
        slow_call_rate: f64 where Share::check;
        slower_than: Duration where check::duration;
        min_calls: u32 where check::at_least_one;
    }
}

impl Spec {
    fn rule(&self) -> Result<Rule, PolicyError> {
        self.check()?;
        if self.slow_call_rate.is_some() != self.slower_than.is_some() {
            return Err(PolicyError::conflict("slower_than", "and `slow_call_rate` go together"));
        }
        let min_calls = self.min_calls.unwrap_or(DEFAULT_MIN_CALLS).into();
        let count = |setting, count: u32| match self.min_calls {
            Some(_) => {
                Err(PolicyError::conflict("min_calls", format!("does not go with `{setting}`")))
            }
            None => Ok(count.into()),
        };
        let failure_rate = self.failure_rate.and_then(Share::new);
        let slow_call_rate = self.slow_call_rate.and_then(Share::new);
        match (failure_rate, self.failure_count, self.consecutive_failures, slow_call_rate) {
            (Some(share), None, None, None) => Ok(Rule::FailureRate { share, min_calls }),
            (None, Some(n), None, None) => count("failure_count", n).map(Rule::FailureCount),
            (None, None, Some(n), None) => count("consecutive_failures", n).map(Rule::Consecutive),
            (None, None, None, Some(share)) => Ok(Rule::SlowCallRate { share, min_calls }),
            _ => Err(PolicyError::conflict(
                "trip",
                "needs one of `failure_rate`, `failure_count`, `consecutive_failures` and \
                 `slow_call_rate` in each rule; put several rules in a list",
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Trip {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An untagged enum would hide which key was misspelt.
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Vec<Spec>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`trip` to be a rule such as { failure_count = 5 }, or a list of rules")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                Ok(vec![TableOf::new().visit_map(map)?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(seq))
            }
        }

        let mut specs = deserializer.deserialize_any(OneOrMany)?;
        for spec in specs.iter_mut().filter(|it| it.failure_rate.or(it.slow_call_rate).is_some()) {
            spec.min_calls.get_or_insert(DEFAULT_MIN_CALLS);
        }
        Ok(Self(specs))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    FailureRate { share: Share, min_calls: u64 },
    FailureCount(u64),
    Consecutive(u64),
    SlowCallRate { share: Share, min_calls: u64 },
}

/// A fraction in millionths, so that "exactly at the threshold" is a comparison of integers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share(u32);

impl Share {
    const WHOLE: u32 = 1_000_000;
    pub const NEARLY_ALL: Self = Self(900_000);

    /// `None` unless `rate` is above 0 and at most 1.
    pub(super) fn new(rate: f64) -> Option<Self> {
        // Rounded down, so that 2.0 / 3.0 is met by two of three; the nudge keeps 0.29 whole.
        let millionths = (rate * f64::from(Self::WHOLE) + 1e-6).floor();
        (millionths >= 1.0 && rate <= 1.0).then_some(Self(millionths as u32))
    }

    pub(super) fn check(setting: &'static str, rate: &f64) -> Checked {
        let problem = || format!("must be above 0 and at most 1 (0.5 is 50%), not {rate}");
        Self::new(*rate).map(drop).ok_or_else(|| PolicyError::out_of_range(setting, problem()))
    }

    #[cfg(feature = "dashboard")]
    pub fn rounded_percent(self) -> u32 {
        (self.0 + Self::WHOLE / 200) / (Self::WHOLE / 100)
    }

    /// This share of `whole`, rounded down.
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0) / u128::from(Self::WHOLE)) as u64
    }

    /// The same, rounded up.
    pub fn of_at_least(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0)).div_ceil(Self::WHOLE.into()) as u64
    }

    pub fn is_met(self, part: u64, whole: u64) -> bool {
        part > 0
            && u128::from(part) * u128::from(Self::WHOLE) >= u128::from(whole) * u128::from(self.0)
    }
}
