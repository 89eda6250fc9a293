use std::time::Duration;

use super::error::{Error, check_text};
use crate::replica::Order;
use crate::rules::State;

const LONGEST_FORCE: Duration = Duration::from_secs(365 * 24 * 3600);

/// An operator's override, for [`Breaker::force`](crate::Breaker::force). It beats every rule, on every worker.
///
/// ```
/// # use std::time::Duration;
/// # use fleetbreak::Force;
/// # async fn maintenance(rates: &fleetbreak::Breaker) -> Result<(), fleetbreak::Error> {
/// rates.force(Force::open().lasting(Duration::from_secs(600)).reason("vendor upgrade")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Force {
    state: State,
    lasting: Option<Duration>,
    reason: Option<String>,
    may_shorten: bool,
}

impl Force {
    /// Rejects every call, until released.
    pub fn open() -> Self {
        Self { state: State::ForcedOpen, lasting: None, reason: None, may_shorten: true }
    }

    /// Lets every call through, until released. They are still counted.
    pub fn closed() -> Self {
        Self { state: State::ForcedClosed, ..Self::open() }
    }

    /// Ends by itself after `duration`: 1 ms to 365 days.
    pub fn lasting(self, duration: Duration) -> Self {
        Self { lasting: Some(duration), ..self }
    }

    /// Tells other operators why: one line of up to 256 bytes.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()).filter(|reason| !reason.is_empty()), ..self }
    }

    /// Fails with [`Error::Overridden`] if this would end sooner than an override that is in force,
    /// and so erase the rest of that one.
    pub fn unless_shorter(self) -> Self {
        Self { may_shorten: false, ..self }
    }

    /// The order, if the deadline and the reason are within bounds.
    pub(super) fn into_order(self) -> Result<Order, Error> {
        let Self { state, lasting, reason, may_shorten } = self;
        check_terms("an override", lasting, reason.as_deref())?;
        Ok(Order::Force { state, lasting, note: reason, may_shorten })
    }
}

/// Checks the deadline and the reason of an order, which is `what`.
pub(super) fn check_terms(
    what: &str,
    lasting: Option<Duration>,
    reason: Option<&str>,
) -> Result<(), Error> {
    let allowed = Duration::from_millis(1)..=LONGEST_FORCE;
    if let Some(lasting) = lasting.filter(|lasting| !allowed.contains(lasting)) {
        return Err(Error::Invalid(format!("{what} lasts 1ms to 365d, not {lasting:?}")));
    }
    reason.map_or(Ok(()), |reason| check_text(&format!("{what}'s reason"), reason))
}
