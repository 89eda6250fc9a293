//! Any async work, such as a query or a queue write, with a timeout, retries, a bulkhead and a
//! fallback around its breaker.
//!
//! The order is fixed, from the outside in: cache, fallback, retry, bulkhead, breaker, timeout.
//!
//! ```
//! use fleetbreak::Fleet;
//! use fleetbreak::command::{self, Commands};
//!
//! # async fn read_price(sku: &str) -> std::io::Result<u32> { Ok(1290) }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), command::CommandError> {
//! let commands = Commands::new(&Fleet::in_memory());
//!
//! let price = command::from_fn("prices", || read_price("tea"))
//!     .idempotent()
//!     .fallback(|_cause| async { Ok(1500) });
//! assert_eq!(commands.run(price).await?, 1290);
//! # Ok(()) }
//! ```
//!
//! Implement [`Command`] for work that has a name in your program, and load [`Settings`] from a
//! file to tune it without a release.

mod attempts;
mod cache;
mod catalog;
mod closure;
mod definition;
mod error;
mod log;
mod recorder;
mod runner;
mod scope;

pub use cache::CacheKey;
pub use closure::{FnCommand, Once, from_fn, from_fn_once};
pub use definition::Command;
pub use error::{Cause, CommandError};
pub use log::{CommandEvent, LogEntry, RequestLog};
pub use runner::Commands;
pub use scope::RequestScope;

pub use crate::call::BoxError;
pub use crate::policy::{CommandSettings, Retry, Settings, SettingsError};
