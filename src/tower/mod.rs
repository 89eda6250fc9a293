//! The breaker as a tower layer: [`HttpLayer`] for HTTP and gRPC, and [`BreakerLayer`] for any other
//! service.
//!
//! # Readiness
//!
//! An open circuit must reject at once, even if the service beneath will never be ready. So these
//! services are always ready, and a call that is admitted waits in its future until the inner service
//! is. That takes an inner service that is `Clone` (`tower::buffer` makes one), but no request that
//! is. Put load shedding and limits on the queue outside this layer.
//!
//! While the inner service is ready and a busy breaker is closed, a call clones no service. If
//! the breaker has a static name, it also allocates nothing, but for one box for a gRPC reply. A call
//! that is turned away gives back whatever the inner service's `poll_ready` had reserved for it.

mod admit;
mod any;
mod error;
mod future;
mod retry;
mod web;

pub use any::{BreakerFuture, BreakerLayer, BreakerService, Classify, ErrorsFail};
pub use error::{LayerError, LayerErrorKind};
pub use future::HttpFuture;
pub use retry::{RetryLayer, RetryService};
pub use tower_layer::Layer;
pub use tower_service::Service;
pub use web::{HttpLayer, HttpService};

pub use crate::http::body::ResponseBody;
