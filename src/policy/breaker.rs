//! The keys that decide when a circuit opens and closes.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::check::{self, Checked, DAY};
use super::error::PolicyError;
use super::keys::keys;
use super::quota::Quota;
use super::trip::{DEFAULT_MIN_CALLS, Rule, Share, Trip};
use super::value::{one_of, plain_values};
use super::window::Window;

/// Each lease is an entry in the record that every sync reads.
const MAX_PROBES: u32 = 100;
const DEFAULT_QUEUE_FOR: Duration = Duration::from_secs(1);

/// Makes of each `name: Type = default` a key, a method of the builder and a getter of the policy.
/// The `optional` keys have no default, and their methods are written out.
macro_rules! policy_keys {
    (
        optional { $($optional:tt)* }
        $($(#[$doc:meta])* $key:ident: $type:ty = $default:expr $(, where $check:expr)?;)*
    ) => {
        keys! {
            /// Builds a [`Policy`]. Nothing is checked until [`build`](Self::build).
            #[must_use]
            pub struct PolicyBuilder { $($key: $type $(where $check)?;)* $($optional)* }
        }

        impl PolicyBuilder {
            $($(#[$doc])*
            pub fn $key(self, $key: $type) -> Self {
                Self { $key: Some($key), ..self }
            })*

            fn with_defaults(&self) -> Self {
                self.over(&Self { $($key: Some($default),)* ..Self::UNSET })
            }
        }

        impl Policy {
            $(#[doc = concat!("See [`PolicyBuilder::", stringify!($key), "`].")]
            #[inline]
            pub fn $key(&self) -> $type {
                self.0.keys.$key.clone().unwrap_or_else(|| $default)
            })*
        }
    };
}

// Release 0.1.0 refuses a label with a key that it does not know.
policy_keys! {
    optional {
        quota: Arc<[Quota]> where Quota::check_all;
        concurrency: u32 where check::at_least_one;
    }

    /// Replaces the trip rules. Default: `Trip::failure_rate(0.5, 20)`.
    trip: Trip = Trip::failure_rate(0.5, DEFAULT_MIN_CALLS), where Trip::check;

    /// The calls that the rules read. Default: sliding, 10 s.
    window: Window = Window::sliding(Duration::from_secs(10)), where Window::check;

    /// How long the circuit stays open before each round of probes. Unless it is set, the wait is
    /// a fifth of the incident's age, from 100 ms to 2 s; under a count rule, or without the
    /// [throttle](Self::throttle), it is 2 s.
    open_for: Duration = Duration::from_secs(2), where check::duration;

    /// How far the open time may grow, as a fifth of the incident's age. Where `open_for` is fixed,
    /// a trip soon after closing belongs to the same incident. At or below `open_for`, it never
    /// grows. Unless it is set: `open_for` if that is set, and else 2 s.
    max_open_for: Duration = Duration::from_secs(2), where check::duration;

    /// Trial calls at once, in the whole fleet: 1 to 100. Default: 1.
    probes: u32 = 1, where check_probes;

    /// Probes that must succeed for the circuit to close. Unless it is set: 2, or one that took
    /// 2 s or more.
    successes_to_close: u32 = 2, where check::at_least_one;

    /// A probe that runs for longer counts as failed. The call is not cancelled. Unless it is set,
    /// a probe's result counts however late it comes, and one that is overdue only gives up its
    /// slot: after 60 s or, where the open time adapts, after 2 s; or three usual latencies.
    probe_timeout: Duration = Duration::from_secs(60), where check::duration;

    /// How long busy workers take to go from a tenth of their traffic to all of it after the
    /// circuit closes. Zero turns it off. Unless it is set, the throttle climbs as fast as the
    /// dependency allows; without the throttle, it is 2 s.
    ramp: Duration = Duration::from_secs(2), where check_up_to_a_day;

    /// Whether a failure-rate rule also opens on a total outage, without waiting for old successes
    /// to leave the window: 8 failures or more in a row, over 3.5 s (a second without the
    /// throttle), that cover nearly all the calls admitted meanwhile. Default: on.
    outage_rule: bool = true;

    /// Retries that the fleet may make, as a share of the window's first attempts. Ten in a window
    /// are always allowed, so that a quiet service can retry. 1 lifts the limit. Default: 0.1.
    retry_budget: f64 = 0.1, where Share::check;

    /// Default: [`Consistency::Cached`].
    consistency: Consistency = Consistency::Cached;

    /// Counts, judges and reports as usual, but lets through the calls that the rules would
    /// reject. A circuit that an operator has forced open still rejects. Default: off.
    shadow: bool = false;

    /// Whether the fleet admits only what a struggling dependency can serve. Without it a closed
    /// circuit admits every call. Default: on.
    throttle: bool = true;

    /// How long a call may wait its turn for a [quota](Self::quota) or for a place under
    /// [`concurrency`](Self::concurrency). Default: 1 s.
    queue_for: Duration = DEFAULT_QUEUE_FOR, where check_up_to_a_day;
}

fn check_probes(setting: &'static str, probes: &u32) -> Checked {
    if (1..=MAX_PROBES).contains(probes) {
        return Ok(());
    }
    Err(PolicyError::out_of_range(setting, format!("must be from 1 to {MAX_PROBES}, not {probes}")))
}

fn check_up_to_a_day(setting: &'static str, time: &Duration) -> Checked {
    check::duration_in(Duration::ZERO..=DAY, setting, time)
}

impl PolicyBuilder {
    /// Adds a quota that the whole fleet keeps to. A breaker may have up to four. Default: none.
    pub fn quota(self, quota: Quota) -> Self {
        let earlier = self.quota.iter().flat_map(|quotas| quotas.iter().copied());
        Self { quota: Some(earlier.chain([quota]).collect()), ..self }
    }

    /// The most calls that may run at once, in the whole fleet. Default: no limit.
    pub fn concurrency(self, concurrency: u32) -> Self {
        Self { concurrency: Some(concurrency), ..self }
    }

    /// What release 0.1.0 has for the keys that now adapt.
    fn released_defaults() -> Self {
        Self::UNSET
            .open_for(Duration::from_secs(2))
            .max_open_for(Duration::from_secs(30))
            .successes_to_close(2)
            .probe_timeout(Duration::from_secs(60))
            .ramp(Duration::from_secs(2))
    }

    /// Every key, but for those that adapt unless they are set, and those that release 0.1.0 lacks
    /// while they have their defaults.
    fn written(&self) -> Self {
        let Self { open_for, max_open_for, successes_to_close, probe_timeout, ramp, .. } = *self;
        let throttle = self.throttle.filter(|is_on| !is_on);
        let quota = self.quota.clone().filter(|quotas| !quotas.is_empty());
        let queue_for = self.queue_for.filter(|time| *time != DEFAULT_QUEUE_FOR);
        let all = Self { throttle, quota, queue_for, ..self.with_defaults() };
        Self { open_for, max_open_for, successes_to_close, probe_timeout, ramp, ..all }
    }

    /// The keys as release 0.1.0 writes them, since it takes any other text for another policy.
    fn labelled(&self) -> Self {
        self.written().over(&Self::released_defaults())
    }

    /// The reverse. A key that was set to its old default is taken for one that was not set.
    fn unlabelled(self) -> Self {
        fn unless<T: PartialEq>(value: Option<T>, old: Option<T>) -> Option<T> {
            value.filter(|value| Some(value) != old.as_ref())
        }
        let old = Self::released_defaults();
        Self {
            open_for: unless(self.open_for, old.open_for),
            max_open_for: unless(self.max_open_for, old.max_open_for),
            successes_to_close: unless(self.successes_to_close, old.successes_to_close),
            probe_timeout: unless(self.probe_timeout, old.probe_timeout),
            ramp: unless(self.ramp, old.ramp),
            ..self
        }
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// Names the first setting that is out of range. Durations go from 1 ms to 365 days.
    pub fn build(self) -> Result<Policy, PolicyError> {
        self.check()?;
        let all = self.written();
        let text = |keys: &Self| -> Arc<str> {
            serde_json::to_string(keys).expect("the settings are plain data").into()
        };
        let (json, label) = (text(&all), text(&self.labelled()));
        let rules = all.trip.as_ref().map(Trip::rules).transpose()?.unwrap_or_default();
        let slower_than = all.trip.as_ref().and_then(Trip::slower_than);
        let retry_share = all.retry_budget.filter(|budget| *budget < 1.0).and_then(Share::new);
        Ok(Policy(Arc::new(Built { keys: self, rules, slower_than, retry_share, json, label })))
    }
}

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
///     window = "1m"
///     open_for = "30s"
/// "#)?;
/// assert_eq!(policy, from_file);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Two policies are equal if they behave alike. So a key that is set to its default makes no
/// difference, unless it is one that adapts while it is not set, such as `open_for`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "PolicyBuilder")]
pub struct Policy(Arc<Built>);

struct Built {
    /// The keys that were set. The other fields are worked out from these and the defaults.
    keys: PolicyBuilder,
    rules: Vec<Rule>,
    slower_than: Option<Duration>,
    retry_share: Option<Share>,
    /// What it serializes to, by which it is compared.
    json: Arc<str>,
    label: Arc<str>,
}

impl Policy {
    /// Starts from the default policy: throttle, and open when half of at least 20 calls in 10 s
    /// fail even so.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::UNSET
    }

    /// Starts from this policy.
    pub fn to_builder(&self) -> PolicyBuilder {
        self.0.keys.clone()
    }

    /// See [`PolicyBuilder::quota`].
    pub fn quotas(&self) -> &[Quota] {
        self.0.keys.quota.as_deref().unwrap_or_default()
    }

    /// See [`PolicyBuilder::concurrency`].
    pub fn concurrency(&self) -> Option<u32> {
        self.0.keys.concurrency
    }

    /// This policy, with `base` for the keys that it does not set.
    #[must_use]
    pub fn over(&self, base: &Self) -> Self {
        if self.0.keys == PolicyBuilder::UNSET {
            return base.clone();
        }
        self.0.keys.over(&base.0.keys).build().expect("no check spans two keys")
    }

    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        *self == *DEFAULT
    }

    /// Whether it has a quota or a cap on concurrency.
    pub(crate) fn has_limits(&self) -> bool {
        !self.quotas().is_empty() || self.concurrency().is_some()
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.0.rules
    }

    /// The shares at which the rate rules trip.
    pub(crate) fn rates(&self) -> impl Iterator<Item = Share> {
        self.rules().iter().filter_map(|rule| match *rule {
            Rule::FailureRate { share, .. } | Rule::SlowCallRate { share, .. } => Some(share),
            Rule::FailureCount(_) | Rule::Consecutive(_) => None,
        })
    }

    pub(crate) fn has_count_rule(&self) -> bool {
        self.rates().count() < self.rules().len()
    }

    /// Whether counts may wait while all is well. A count rule is exact, and a worker in shadow mode
    /// may not alert the others.
    pub(crate) fn lets_counts_wait(&self) -> bool {
        !(self.has_count_rule() || self.is_strict() || self.shadow())
    }

    /// The shortest open time, unless that adapts to the traffic.
    pub(crate) fn fixed_open_for(&self) -> Option<Duration> {
        let adapts = self.throttle() && !self.has_count_rule();
        self.0.keys.open_for.or((!adapts).then(|| self.open_for()))
    }

    /// An open time that is set grows only if a longer one is set too.
    pub(crate) fn longest_open_time(&self) -> Duration {
        self.0.keys.max_open_for.or(self.0.keys.open_for).unwrap_or(self.max_open_for())
    }

    /// The ramp, unless the throttle's climb takes its place.
    pub(crate) fn fixed_ramp(&self) -> Option<Duration> {
        self.0.keys.ramp.or((!self.throttle()).then(|| self.ramp()))
    }

    pub(crate) fn fixed_probe_timeout(&self) -> Option<Duration> {
        self.0.keys.probe_timeout
    }

    pub(crate) fn fixed_successes_to_close(&self) -> Option<u32> {
        self.0.keys.successes_to_close
    }

    /// The retry budget, unless it is lifted.
    pub(crate) fn retry_share(&self) -> Option<Share> {
        self.0.retry_share
    }

    pub(crate) fn slower_than(&self) -> Option<Duration> {
        self.0.slower_than
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.consistency() == Consistency::Strict
    }

    /// The policy as JSON: how the store, and so other workers and operators, know it.
    pub(crate) fn label(&self) -> &Arc<str> {
        &self.0.label
    }

    /// This policy under the label of `other`.
    pub(crate) fn known_as(&self, other: &Self) -> Self {
        let mut policy = self.to_builder().build().expect("it has been built before");
        if let Some(built) = Arc::get_mut(&mut policy.0) {
            built.label = Arc::clone(other.label());
        }
        policy
    }

    pub(crate) fn from_label(label: &str) -> Option<Self> {
        serde_json::from_str::<PolicyBuilder>(label).ok()?.unlabelled().build().ok()
    }
}

static DEFAULT: LazyLock<Policy> =
    LazyLock::new(|| Policy::builder().build().expect("the defaults are valid"));

impl Default for Policy {
    fn default() -> Self {
        DEFAULT.clone()
    }
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.json == other.0.json
    }
}

impl Eq for Policy {}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({})", self.0.json)
    }
}

/// Every key that has a fixed value, also if that is its default.
impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.keys.written().serialize(to)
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consistency {
    /// Calls are decided from a view that is told of a change within milliseconds, or that is at
    /// most a second old if the store has no announcements. A healthy call makes no round trip.
    #[default]
    Cached,
    /// Each call syncs before it starts and delivers its outcome before it returns; concurrent
    /// callers share round trips. It suits processes that are frozen between calls.
    Strict,
}

impl<'de> Deserialize<'de> for Consistency {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let position = one_of(&["cached", "strict"], &String::deserialize(from)?)?;
        Ok([Self::Cached, Self::Strict][position])
    }
}

plain_values!(Trip, Window, Consistency);
