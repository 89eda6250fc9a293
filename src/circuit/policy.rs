use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};

use super::trip::{DEFAULT_MIN_CALLS, Rule, Share};
use super::{Trip, Window};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=DAY.saturating_mul(365);
const WINDOWS: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY.saturating_mul(7);
const WINDOW_STEP: Duration = Duration::from_millis(10);
/// Each lease is an entry in the record that every sync reads.
const MAX_PROBES: u32 = 100;

/// A breaker's settings, checked. Cheap to clone.
///
/// ```
/// use std::time::Duration;
/// use fleetbreak::{Policy, Trip, Window};
///
/// let policy = Policy::builder()
///     .trip(Trip::failure_count(5))
///     .window(Window::sliding(Duration::from_secs(60)))
///     .open_for(Duration::from_secs(30))
///     .build()?;
///
/// // The same from a file. Each key is a method of the builder, and each is optional.
/// let from_file: Policy = toml::from_str(r#"
///     trip = { failure_count = 5 }
///     window = { sliding = "1m" }
///     open_for = "30s"
/// "#)?;
/// assert_eq!(policy, from_file);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "PolicyBuilder", into = "PolicyBuilder")]
pub struct Policy(Arc<Checked>);

struct Checked {
    settings: PolicyBuilder,
    rules: Vec<Rule>,
    retry_budget: Option<Share>,
    label: Arc<str>,
}

impl Policy {
    /// Starts from the default policy: open for 2 s when half of at least 20 calls in 10 s fail.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// Starts from this policy.
    pub fn to_builder(&self) -> PolicyBuilder {
        self.0.settings.clone()
    }

    pub(crate) fn settings(&self) -> &PolicyBuilder {
        &self.0.settings
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.0.rules
    }

    pub(crate) fn retry_budget(&self) -> Option<Share> {
        self.0.retry_budget
    }

    pub(crate) fn slower_than(&self) -> Option<Duration> {
        self.0.settings.trip.slower_than()
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.0.settings.consistency == Consistency::Strict
    }

    /// The policy as JSON: how the store, and so other workers and operators, know it.
    pub(crate) fn label(&self) -> &Arc<str> {
        &self.0.label
    }

    pub(crate) fn from_label(label: &str) -> Option<Self> {
        serde_json::from_str(label).ok()
    }
}

impl Default for Policy {
    fn default() -> Self {
        static DEFAULT: LazyLock<Policy> =
            LazyLock::new(|| Policy::builder().build().expect("the defaults are valid"));
        DEFAULT.clone()
    }
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.label == other.0.label
    }
}

impl Eq for Policy {}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({})", self.0.label)
    }
}

impl TryFrom<PolicyBuilder> for Policy {
    type Error = PolicyError;

    fn try_from(builder: PolicyBuilder) -> Result<Self, PolicyError> {
        builder.build()
    }
}

impl From<Policy> for PolicyBuilder {
    fn from(policy: Policy) -> Self {
        policy.to_builder()
    }
}

/// How fresh a worker's view of the shared circuit must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consistency {
    /// Calls are decided from a view that is at most a second old, and is told of a change within
    /// milliseconds. A busy breaker makes no round trip for a call.
    #[default]
    Cached,
    /// Each call syncs before it starts and delivers its outcome before it returns; concurrent
    /// callers share round trips. It suits processes that are frozen between calls.
    Strict,
}

/// Builds a [`Policy`]. Nothing is checked until [`build`](Self::build).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct PolicyBuilder {
    pub(crate) trip: Trip,
    pub(crate) window: Window,
    #[serde(with = "humantime_serde")]
    pub(crate) open_for: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) max_open_for: Duration,
    pub(crate) probes: u32,
    pub(crate) successes_to_close: u32,
    #[serde(with = "humantime_serde")]
    pub(crate) probe_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) ramp: Duration,
    pub(crate) outage_rule: bool,
    pub(crate) retry_budget: f64,
    pub(crate) consistency: Consistency,
    pub(crate) shadow: bool,
}

impl Default for PolicyBuilder {
    fn default() -> Self {
        Self {
            trip: Trip::failure_rate(0.5, DEFAULT_MIN_CALLS),
            window: Window::sliding(Duration::from_secs(10)),
            open_for: Duration::from_secs(2),
            max_open_for: Duration::from_secs(30),
            probes: 1,
            successes_to_close: 2,
            probe_timeout: Duration::from_secs(60),
            ramp: Duration::from_secs(2),
            outage_rule: true,
            retry_budget: 0.1,
            consistency: Consistency::Cached,
            shadow: false,
        }
    }
}

impl PolicyBuilder {
    /// Replaces the trip rules. Default: `Trip::failure_rate(0.5, 20)`.
    pub fn trip(self, trip: Trip) -> Self {
        Self { trip, ..self }
    }

    /// The calls that the rules read. Default: sliding, 10 s.
    pub fn window(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// How long the circuit stays open before each round of probes. Default: 2 s.
    pub fn open_for(self, open_for: Duration) -> Self {
        Self { open_for, ..self }
    }

    /// How far the open time may grow. It about doubles each time the circuit trips again soon
    /// after closing; a failed probe does not lengthen it. At or below `open_for`, it never grows.
    /// Default: 30 s.
    pub fn max_open_for(self, max_open_for: Duration) -> Self {
        Self { max_open_for, ..self }
    }

    /// Trial calls at once, in the whole fleet: 1 to 100. Default: 1.
    pub fn probes(self, probes: u32) -> Self {
        Self { probes, ..self }
    }

    /// Probes that must succeed for the circuit to close. Default: 2.
    pub fn successes_to_close(self, successes_to_close: u32) -> Self {
        Self { successes_to_close, ..self }
    }

    /// A probe that runs for longer counts as failed. The call is not cancelled. Default: 60 s.
    pub fn probe_timeout(self, probe_timeout: Duration) -> Self {
        Self { probe_timeout, ..self }
    }

    /// How long busy workers take to go from no traffic to all of it after the circuit closes. A
    /// quiet breaker's calls are never shed. Zero turns it off. Default: 2 s.
    pub fn ramp(self, ramp: Duration) -> Self {
        Self { ramp, ..self }
    }

    /// Whether a failure-rate rule also opens on a total outage, without waiting for old successes
    /// to leave the window: 8 failures or more in a row, over a second, that cover nearly all the
    /// calls admitted meanwhile. Default: on.
    pub fn outage_rule(self, outage_rule: bool) -> Self {
        Self { outage_rule, ..self }
    }

    /// Retries that the fleet may make, as a share of the window's first attempts. Ten in a window
    /// are always allowed, so that a quiet service can retry. 1 lifts the limit. Default: 0.1.
    pub fn retry_budget(self, retry_budget: f64) -> Self {
        Self { retry_budget, ..self }
    }

    /// Default: [`Consistency::Cached`].
    pub fn consistency(self, consistency: Consistency) -> Self {
        Self { consistency, ..self }
    }

    /// Counts, judges and reports as usual, but lets through the calls that the rules would
    /// reject. A circuit that an operator has forced open still rejects. Default: off.
    pub fn shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// Names the first setting that is out of range. Durations go from 1 ms to 365 days.
    pub fn build(self) -> Result<Policy, PolicyError> {
        let rules = self.trip.rules()?;
        check_range("window", self.window.length(), WINDOWS)?;
        if !self.window.length().as_nanos().is_multiple_of(WINDOW_STEP.as_nanos()) {
            return Err(PolicyError::new("window", "must be a multiple of 10ms"));
        }
        check_duration("open_for", self.open_for)?;
        check_duration("max_open_for", self.max_open_for)?;
        check_duration("probe_timeout", self.probe_timeout)?;
        check_range("ramp", self.ramp, Duration::ZERO..=DAY)?;
        check_count("successes_to_close", self.successes_to_close)?;
        if !(1..=MAX_PROBES).contains(&self.probes) {
            let problem = format!("must be from 1 to {MAX_PROBES}, not {}", self.probes);
            return Err(PolicyError::new("probes", problem));
        }
        let share = Share::new("retry_budget", self.retry_budget)?;
        let retry_budget = (self.retry_budget < 1.0).then_some(share);
        let label = serde_json::to_string(&self).expect("the settings are plain data").into();
        Ok(Policy(Arc::new(Checked { settings: self, rules, retry_budget, label })))
    }
}

/// A setting that is out of range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` {problem}")]
pub struct PolicyError {
    setting: &'static str,
    problem: String,
}

impl PolicyError {
    pub(crate) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// The name of the setting.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

pub(super) fn check_count(setting: &'static str, count: u32) -> Result<u64, PolicyError> {
    match count {
        0 => Err(PolicyError::new(setting, "must be at least 1")),
        _ => Ok(count.into()),
    }
}

pub(super) fn check_duration(setting: &'static str, value: Duration) -> Result<(), PolicyError> {
    check_range(setting, value, DURATIONS)
}

fn check_range(
    setting: &'static str,
    value: Duration,
    range: RangeInclusive<Duration>,
) -> Result<(), PolicyError> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, days) = (format_duration(*range.start()), range.end().as_secs() / DAY.as_secs());
    Err(PolicyError::new(setting, format!("must be from {least} to {days}d, not {value:?}")))
}
