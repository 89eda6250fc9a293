use std::cell::Cell;
use std::fmt::{self, Write};
use std::time::Duration;

use super::time::Millis;

thread_local! {
    /// The rejection that this thread is printing.
    static ANNOUNCED: Cell<Option<Rejected>> = const { Cell::new(None) };
}

/// A call was turned away without being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rejected(
    /// The wait, above a byte for the refusal. In one word it travels in a register, and so does
    /// every `Result` of a permit.
    u64,
);

const WAIT_SHIFT: u32 = 8;

impl Rejected {
    /// Nothing tells when a place will be free, so its wait is a polite interval.
    pub(crate) const BULKHEAD_FULL: Self = Self::new(Refusal::BulkheadFull, 100);

    #[inline]
    pub(crate) const fn new(refusal: Refusal, wait: Millis) -> Self {
        Self(wait.saturating_mul(1 << WAIT_SHIFT) & !0xff | refusal as u64)
    }

    #[inline]
    pub(crate) fn wait(&self) -> Millis {
        self.0 >> WAIT_SHIFT
    }

    /// Why.
    #[inline]
    pub fn refusal(&self) -> Refusal {
        Refusal::ALL[usize::from(self.0 as u8)]
    }

    /// When it is worth asking again, counted from the rejection.
    ///
    /// A busy breaker reads no clock to reject a call, so there it can be up to 100 ms too long.
    /// Where no end is known, as for a circuit forced open until released, it is a polite interval.
    pub fn retry_after(&self) -> Duration {
        Duration::from_millis(self.wait())
    }

    /// Runs `print`, whose text stands for this rejection. See [`Self::printed_by`].
    pub(crate) fn announce(self, print: impl FnOnce() -> fmt::Result) -> fmt::Result {
        let _restore = Restore(ANNOUNCED.replace(Some(self)));
        print()
    }

    /// The rejection that `error` stands for, if a wrapper hides its type.
    ///
    /// A boxed `anyhow::Error` and `#[error(transparent)]` cannot be downcast to what they wrap, but
    /// they do pass `Display` on to it. So this prints `error` and throws the text away, to see
    /// whether a rejection writes all of it. An error with more to say is not only a rejection.
    pub(crate) fn printed_by(error: &dyn fmt::Display) -> Option<Self> {
        let _restore = Restore(ANNOUNCED.take());
        let mut author = Author::Nobody;
        write!(author, "{error}").ok()?;
        match author {
            Author::Rejection(rejected) => Some(rejected),
            Author::Nobody | Author::Other => None,
        }
    }
}

/// Puts an earlier announcement back, also in a panic.
struct Restore(Option<Rejected>);

impl Drop for Restore {
    fn drop(&mut self) {
        ANNOUNCED.set(self.0);
    }
}

/// Who has written the text so far.
#[derive(Clone, Copy)]
enum Author {
    Nobody,
    Rejection(Rejected),
    Other,
}

impl Write for Author {
    fn write_str(&mut self, _: &str) -> fmt::Result {
        match (*self, ANNOUNCED.get()) {
            (_, None) => *self = Self::Other,
            (Self::Nobody, Some(rejected)) => *self = Self::Rejection(rejected),
            _ => {}
        }
        Ok(())
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.announce(|| match self.refusal() {
            refusal @ Refusal::TooCostly => refusal.fmt(f),
            refusal => write!(f, "{refusal}; try again in {:?}", self.retry_after()),
        })
    }
}

impl std::error::Error for Rejected {}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("refusal", &self.refusal())
            .field("retry_after", &self.retry_after())
            .finish()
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
    /// The circuit has just closed, and a [ramp](crate::PolicyBuilder::ramp) is not over yet.
    Ramp,
    /// It was a retry, and the fleet has spent its retry budget.
    RetryBudget,
    /// As many calls as `max_concurrent` allows are running in this process.
    BulkheadFull,
    /// The dependency cannot serve all calls, so the fleet admits only a share of them.
    Throttled,
    /// The fleet has spent a [quota](crate::PolicyBuilder::quota), or keeps what is left for calls
    /// of a higher priority.
    Quota,
    /// As many calls as [`concurrency`](crate::PolicyBuilder::concurrency) allows are running in
    /// the fleet.
    Concurrency,
    /// The call costs more than the whole of a quota, so waiting will not help.
    TooCostly,
}

impl Refusal {
    /// In the order of their declaration.
    const ALL: [Self; 10] = [
        Self::Open,
        Self::Probing,
        Self::Forced,
        Self::Ramp,
        Self::RetryBudget,
        Self::BulkheadFull,
        Self::Throttled,
        Self::Quota,
        Self::Concurrency,
        Self::TooCostly,
    ];

    /// Whether it is a limit on calls, which says nothing about the dependency's health.
    pub(crate) fn is_limit(self) -> bool {
        matches!(self, Self::BulkheadFull | Self::Quota | Self::Concurrency | Self::TooCostly)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "the circuit is open",
            Self::Probing => "the circuit is half-open and waiting for a probe",
            Self::Forced => "the circuit is forced open",
            Self::Ramp => "the circuit has just closed and traffic is ramping up",
            Self::RetryBudget => "the retry budget is spent",
            Self::BulkheadFull => "the bulkhead is full",
            Self::Throttled => "the dependency is struggling and calls are throttled",
            Self::Quota => "the fleet's quota is spent",
            Self::Concurrency => "the fleet is running as many calls as it may",
            Self::TooCostly => "the call costs more than the whole quota",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_reads_back_and_an_endless_wait_stays_long() {
        for refusal in Refusal::ALL {
            for (wait, kept) in [(0, 0), (1_999, 1_999), (Millis::MAX, Millis::MAX >> WAIT_SHIFT)] {
                let rejected = Rejected::new(refusal, wait);
                assert_eq!((rejected.refusal(), rejected.wait()), (refusal, kept));
            }
        }
    }
}
