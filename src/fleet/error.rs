use std::fmt;

use crate::rules::Rejected;
use crate::store::StoreError;

/// Why a guarded call gave no value.
///
/// It is a [`std::error::Error`] for any `E` that can be printed, so `?` works when the work fails
/// with an `anyhow::Error` or a boxed error, which are not `Error`s themselves. The price is that
/// it cannot offer `E`'s sources as its own; [`flatten`](Self::flatten) keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError<E> {
    /// The breaker turned the call away, and the work did not run.
    Rejected(Rejected),
    /// The work ran and returned this error.
    Failed(E),
}

impl<E> CallError<E> {
    /// Whether the call was turned away.
    pub fn is_rejected(&self) -> bool {
        matches!(self, Self::Rejected(_))
    }

    /// The work's own error as it was, or the rejection converted to that type.
    ///
    /// ```
    /// # async fn rate(breaker: &fleetbreak::Breaker) -> anyhow::Result<f64> {
    /// # async fn fetch_rate() -> anyhow::Result<f64> { Ok(0.86) }
    /// let rate = breaker.call(fetch_rate).await.map_err(fleetbreak::CallError::flatten)?;
    /// # Ok(rate) }
    /// ```
    pub fn flatten(self) -> E
    where
        E: From<Rejected>,
    {
        match self {
            Self::Rejected(rejected) => rejected.into(),
            Self::Failed(error) => error,
        }
    }
}

impl<E> From<Rejected> for CallError<E> {
    #[inline]
    fn from(rejected: Rejected) -> Self {
        Self::Rejected(rejected)
    }
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.announce(|| match rejected.refusal() {
                refusal if refusal.is_limit() => rejected.refusal().fmt(f),
                _ => f.write_str("the circuit breaker rejected the call"),
            }),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for CallError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Rejected(rejected) => Some(rejected),
            Self::Failed(_) => None,
        }
    }
}

/// Why a breaker could not be made, or an operator's request carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a reason or a deadline is out of bounds.
    #[error("{0}")]
    Invalid(String),
    /// This fleet already has a breaker of that name, with another policy.
    #[error("breaker {0:?} already has another policy; change it with `Breaker::set_policy`")]
    PolicyConflict(String),
    /// This fleet has as many breakers as it may, and the program holds on to all of them.
    #[error("all {0} breakers are in use; raise `FleetBuilder::max_breakers`")]
    TooManyBreakers(usize),
    /// The order would [cut short](crate::Force::unless_shorter) the override that this describes.
    #[error("the breaker is already {0}")]
    Overridden(String),
    /// The store failed. An operator's request may or may not have taken effect.
    #[error(transparent)]
    Store(#[from] StoreError),
}

const MAX_TEXT: usize = 256;

/// Checks text that ends up in keys, logs and terminals.
pub(super) fn check_text(what: &str, text: &str) -> Result<(), Error> {
    if !(1..=MAX_TEXT).contains(&text.len()) {
        let length = text.len();
        return Err(Error::Invalid(format!("{what} must be 1 to {MAX_TEXT} bytes, not {length}")));
    }
    match text.chars().find(|c| c.is_control()) {
        Some(c) => Err(Error::Invalid(format!("{what} must not hold the control character {c:?}"))),
        None => Ok(()),
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Error> {
    check_text("a breaker's name", name)
}
