use std::fmt;
use std::time::Duration;

/// A call was turned away without being run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{refusal}; try again in {retry_after:?}")]
pub struct Rejected {
    refusal: Refusal,
    retry_after: Duration,
}

impl Rejected {
    #[inline]
    pub(crate) const fn new(refusal: Refusal, retry_after: Duration) -> Self {
        Self { refusal, retry_after }
    }

    /// Why.
    pub fn refusal(&self) -> Refusal {
        self.refusal
    }

    /// When it is worth asking again, counted from the rejection.
    ///
    /// A busy breaker reads no clock to reject a call, so there it can be up to 100 ms too long.
    /// Where no end is known, as for a circuit forced open until released, it is a polite interval.
    pub fn retry_after(&self) -> Duration {
        self.retry_after
    }
}

/// Why a call was [`Rejected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// The circuit is open.
    Open,
    /// The circuit is half-open, and another call is the probe.
    Probing,
    /// An operator has forced the circuit open.
    Forced,
    /// The circuit has just closed, and traffic is still ramping up.
    Ramp,
    /// It was a retry, and the fleet has spent its retry budget.
    RetryBudget,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "the circuit is open",
            Self::Probing => "the circuit is half-open and waiting for a probe",
            Self::Forced => "the circuit is forced open",
            Self::Ramp => "the circuit has just closed and traffic is ramping up",
            Self::RetryBudget => "the retry budget is spent",
        })
    }
}
