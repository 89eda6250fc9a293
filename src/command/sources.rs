//! Looking through an error for what lies beneath it.

use std::error::Error;
use std::io;

use crate::{Refusal, Rejected};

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
    pub fn find_in(error: &(dyn Error + 'static)) -> Option<Self> {
        find(error).copied().or_else(|| Self::from_message(&chain(error).last()?.to_string()))
    }

    /// A boxed `anyhow::Error` hides the type of its outermost error, and keeps only its message.
    fn from_message(message: &str) -> Option<Self> {
        use Refusal::{Forced, Open, Probing, Ramp, RetryBudget};

        let (_, wait) = message.split_once("; try again in ")?;
        let wait = humantime::parse_duration(wait).ok()?.as_millis().try_into().ok()?;
        let all = [Open, Probing, Forced, Ramp, RetryBudget].map(|why| Self::new(why, wait));
        all.into_iter().find(|rejected| rejected.to_string() == message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::BoxError;

    #[test]
    fn a_rejection_is_found_in_a_boxed_anyhow_error_but_not_in_one_that_quotes_it() {
        let found = |error: anyhow::Error| Rejected::find_in(&*BoxError::from(error));
        for wait in [0, 1, 999, 1001, 1990, 20_000, 86_400_001] {
            let rejected = Rejected::new(Refusal::Probing, wait);
            assert_eq!(found(rejected.into()), Some(rejected));
            assert_eq!(found(anyhow::anyhow!("the upstream said: {rejected}")), None);
        }
    }
}
