//! A reqwest client with a breaker, timeouts and retries that need no settings.

mod builder;
mod connect;
mod destination;
mod endpoint;
mod error;
mod exchange;
mod handle;
mod incoming;
mod json;
mod progress;
mod redirect;
mod request;
mod response;

pub use builder::ClientBuilder;
pub use endpoint::Endpoint;
#[cfg(feature = "middleware")]
pub(super) use error::History;
pub use error::{Error, ErrorKind, Phase};
pub use handle::Client;
pub use request::RequestBuilder;
pub use response::Response;
