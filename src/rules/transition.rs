use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Millis, system_time};

/// What a circuit does with a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Lets it through and counts it.
    #[default]
    Closed,
    /// Rejects it.
    Open,
    /// Lets it through if a probe is due, and rejects it otherwise.
    HalfOpen,
    /// Rejects it, because an operator said so.
    ForcedOpen,
    /// Lets it through whatever the counts, because an operator said so.
    ForcedClosed,
}

impl State {
    /// Every state, with its label in the workers' metrics and in the fleet's.
    #[cfg(any(feature = "metrics", feature = "dashboard"))]
    pub(crate) const LABELS: [(Self, &str); 5] = [
        (Self::Closed, "closed"),
        (Self::Open, "open"),
        (Self::HalfOpen, "half_open"),
        (Self::ForcedOpen, "forced_open"),
        (Self::ForcedClosed, "forced_closed"),
    ];

    /// Whether an operator's override holds the circuit in this state.
    pub(crate) fn is_forced(self) -> bool {
        matches!(self, Self::ForcedOpen | Self::ForcedClosed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
            Self::ForcedOpen => "forced open",
            Self::ForcedClosed => "forced closed",
        })
    }
}

/// Why a circuit changed its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// [`Trip::failure_rate`](crate::Trip::failure_rate) was met.
    FailureRate,
    /// [`Trip::failure_count`](crate::Trip::failure_count) was met.
    FailureCount,
    /// [`Trip::consecutive_failures`](crate::Trip::consecutive_failures) was met.
    ConsecutiveFailures,
    /// [`Trip::slow_call_rate`](crate::Trip::slow_call_rate) was met.
    SlowCallRate,
    /// The [outage rule](crate::PolicyBuilder::outage_rule) was met.
    Outage,
    /// A worker on release 0.1.0 found that callers gave up on nearly every call.
    Hang,
    /// The dependency asked for a pause: see [`Breaker::back_off`](crate::Breaker::back_off).
    RetryAfter,
    /// The first probe after the open time began.
    Probing,
    /// A probe failed or ran past the probe timeout.
    ProbeFailed,
    /// Three probes in a row were dropped.
    ProbesDropped,
    /// Enough probes succeeded, or a pause that the dependency asked for has ended.
    Recovered,
    /// An operator forced the state.
    Forced,
    /// An operator released a forced state.
    Released,
    /// A forced state reached its deadline.
    Expired,
    /// An operator reset the circuit.
    Reset,
    /// A reason that only a later release knows.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::FailureRate => "failure rate",
            Self::FailureCount => "failure count",
            Self::ConsecutiveFailures => "consecutive failures",
            Self::SlowCallRate => "slow-call rate",
            Self::Outage => "total outage",
            Self::Hang => "calls hang",
            Self::RetryAfter => "asked to back off",
            Self::Probing => "probing",
            Self::ProbeFailed => "probe failed",
            Self::ProbesDropped => "probes dropped",
            Self::Recovered => "recovered",
            Self::Forced => "operator override",
            Self::Released => "override released",
            Self::Expired => "override expired",
            Self::Reset => "reset",
            Self::Unknown => "unknown reason",
        })
    }
}

/// One change of a circuit's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transition {
    /// The state that it entered.
    pub state: State,
    /// Why.
    pub reason: Reason,
    /// For a trip, the calls that the rule read. Otherwise 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub calls: u64,
    /// How many of them were at fault: failed, slow or dropped, as the reason says.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub faults: u64,
    /// For an override, what the operator wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub(crate) at: Millis,
    /// Orders transitions even when the store's clock steps back.
    pub(crate) serial: u64,
    /// The worker that made it.
    pub(crate) by: u32,
}

impl Transition {
    /// When it happened, by the store's clock.
    pub fn at(&self) -> SystemTime {
        system_time(self.at)
    }
}

/// The reason with its counts or note, such as `failure rate (12 of 20 calls)`.
impl fmt::Display for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.reason)?;
        if self.calls > 0 {
            write!(f, " ({} of {} calls)", self.faults, self.calls)?;
        }
        self.note.iter().try_for_each(|note| write!(f, ": {note}"))
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
