use crate::Rejected;
use crate::command::BoxError;

/// Why a service behind an [`HttpLayer`](super::HttpLayer) gave no response.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LayerError {
    /// The breaker turned the call away. A gRPC call gets an `Unavailable` response in place of this.
    #[error("the circuit breaker rejected the call")]
    Rejected(#[source] Rejected),
    /// The request has no origin to name a breaker by, the name is not valid, or the fleet holds too
    /// many breakers. Nothing was sent.
    #[error("the request has no breaker")]
    NoBreaker(#[source] crate::Error),
    /// The inner service's own error.
    #[error("the request failed")]
    Failed(#[source] BoxError),
}
