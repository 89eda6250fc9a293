//! Outbound HTTP behind the fleet's breakers.
//!
//! A [`Guard`] says which breaker a request belongs to and which responses are failures. Three
//! things apply one:
//!
//! | | Feature | Timeouts | Retries |
//! |---|---|---|---|
//! | `Client`, on reqwest | `http` | its own | 3 attempts |
//! | `BreakerMiddleware`, for reqwest-middleware | `middleware` | your client's | if asked |
//! | `tower::HttpLayer`, for tower, hyper and tonic | `tower` | your stack's | if asked |
//!
//! `tower::BreakerLayer` guards a tower service of any other kind.

mod body;
#[cfg(feature = "http")]
mod client;
mod detect;
mod grpc;
mod guard;
#[cfg(feature = "middleware")]
mod middleware;
mod naming;
mod repeat;
#[cfg(feature = "tower")]
pub mod tower;

#[cfg(feature = "http")]
pub use client::{Client, ClientBuilder, Error, ErrorKind, Phase, RequestBuilder, Response};
pub use detect::Streaming;
pub use guard::Guard;
#[cfg(feature = "middleware")]
pub use middleware::BreakerMiddleware;
pub use naming::{Scope, Target};
/// The release of reqwest that the client is built on.
#[cfg(feature = "http")]
pub use reqwest;

pub use crate::command::Retry;
