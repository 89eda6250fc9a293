//! Looking through an error for what lies beneath it.

use std::error::Error;
use std::io;

use crate::Rejected;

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
        find(error).copied()
    }
}
