//! Outbound HTTP behind the fleet's breakers.
//!
//! A [`Guard`] says which breaker a request belongs to and what each result means. Three
//! things apply one:
//!
//! | | Feature | Timeouts | Retries |
//! |---|---|---|---|
//! | `Client`, on reqwest | `http` | its own | 3 attempts |
//! | `BreakerMiddleware`, for reqwest-middleware | `middleware` | your client's, or the settings' | if asked |
//! | `tower::HttpLayer`, for tower, hyper and tonic | `tower` | your stack's, or the settings' | if asked |
//!
//! `tower::BreakerLayer` guards a tower service of any other kind.
//!
//! The types of other crates that appear in this API are re-exported here.

pub(crate) mod body;
#[cfg(feature = "http")]
mod client;
pub(crate) mod ending;
mod extensions;
pub(crate) mod grpc;
mod guard;
pub(crate) mod judge;
#[cfg(feature = "middleware")]
mod middleware;
mod naming;
mod prefix;
pub(crate) mod repeat;
mod stall;
mod table;
pub(crate) mod trace;
mod treatment;

pub use ::http::{HeaderMap, Method, StatusCode};
pub use bytes::Bytes;
#[cfg(feature = "http")]
pub use client::{
    Client, ClientBuilder, Endpoint, Error, ErrorKind, Phase, RequestBuilder, Response,
};
pub use extensions::{Deadline, Feedback, Streaming};
pub use guard::Guard;
pub use http_body;
#[cfg(feature = "middleware")]
pub use middleware::BreakerMiddleware;
pub use naming::{Scope, Target};
#[cfg(feature = "http")]
pub use reqwest;
#[cfg(feature = "middleware")]
pub use reqwest_middleware;
pub use treatment::{Case, Treatment};

pub use crate::call::BoxError;
pub use crate::policy::Retry;
#[cfg(feature = "tower")]
pub use crate::tower;
