use std::fmt;
use std::sync::Arc;

/// A store could not be set up, reached or understood.
///
/// It never reaches the caller of a guarded call. See [`Fleet::health`](crate::Fleet::health).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Arc<str>);

impl StoreError {
    /// An error that says `cause`, which is logged and so must hold no secret.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}
