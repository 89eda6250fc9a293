//! Looking through an error for what lies beneath it.

use std::error::Error;
use std::{fmt, io};

use crate::rules::Rejected;

/// Any error. An `anyhow::Error`, a string and every [`std::error::Error`] convert to it.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// `error`, and then each error that caused it.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    })
}

/// The first `E` in the chain.
pub(crate) fn find<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    chain(error).find_map(|error| error.downcast_ref())
}

impl Rejected {
    /// The rejection that `error` is or was caused by, if any. It serves the errors of commands, the
    /// HTTP client, the middleware and the layers alike, however they have been wrapped since.
    ///
    /// A rejection is known by its type. An upstream's error that has the same text is not one.
    pub fn find_in(error: &(dyn Error + 'static)) -> Option<Self> {
        find(error).copied().or_else(|| Self::printed_by(chain(error).last()?))
    }
}

/// For the `Display` of our own errors: [announces](Rejected::announce) a rejection among the
/// sources of `error`, so that it is found through a wrapper that hides those, as `CallError` does.
pub(crate) fn announcing(error: &dyn Error, print: impl FnOnce() -> fmt::Result) -> fmt::Result {
    match error.source().and_then(Rejected::find_in) {
        Some(rejected) => rejected.announce(print),
        None => print(),
    }
}

/// For the `Display` of our own errors: who has turned a call away. The rejection itself says why.
#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) fn headline(rejected: Rejected) -> &'static str {
    match rejected.refusal() {
        crate::rules::Refusal::BulkheadFull => "the bulkhead rejected the call",
        refusal if refusal.is_limit() => "a limit of the fleet rejected the call",
        _ => "the circuit breaker rejected the call",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Refusal;

    #[test]
    fn a_rejection_is_found_in_a_boxed_anyhow_error_but_not_in_one_that_quotes_it() {
        let found = |error: anyhow::Error| Rejected::find_in(&*BoxError::from(error));
        for wait in [0, 1, 999, 1001, 1990, 20_000, 86_400_001] {
            let rejected = Rejected::new(Refusal::Probing, wait);
            assert_eq!(found(rejected.into()), Some(rejected));
            assert_eq!(found(anyhow::anyhow!("the upstream said: {rejected}")), None);
            assert_eq!(found(anyhow::anyhow!("{rejected}")), None);
        }
    }
}
