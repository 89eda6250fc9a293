//! One tree of settings, for breakers, commands, HTTP and the command line.
//!
//! Every key is optional, and is declared once: in `breaker.rs` if it belongs to a [`Policy`], in
//! `limits.rs` if it bounds a call, and in `http.rs` if it concerns HTTP. A [`Layer`] holds the keys
//! that one source has set. Layers are laid over one another key by key, and a later one wins:
//!
//! ```text
//! defaults < code < the file's [default] < its patterns < its exact name < live < a single request
//! ```

mod breaker;
mod check;
mod duration;
mod error;
mod file;
mod hedge;
mod http;
mod keys;
mod layer;
mod limits;
mod name;
mod quota;
mod settings;
#[cfg(feature = "toml")]
mod syntax;
mod tables;
mod trip;
mod value;
mod window;
mod written;

pub use breaker::{Consistency, Policy, PolicyBuilder};
pub use duration::parse_duration;
pub use error::{PolicyError, PolicyErrorKind, SettingsError, SettingsErrorKind};
pub(crate) use hedge::Hedge;
#[cfg(feature = "http")]
pub(crate) use http::ClientKeys;
#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) use http::HttpKeys;
pub use layer::CommandSettings;
pub(crate) use layer::Layer;
pub(crate) use limits::Limits;
pub use limits::Retry;
pub use quota::Quota;
pub use settings::Settings;
#[cfg(feature = "dashboard")]
pub(crate) use tables::matches;
pub use trip::Trip;
pub(crate) use trip::{Rule, Share};
pub use window::Window;
pub(crate) use written::WrittenKeys;
