//! Everything that a replica cannot do for itself: timers, channels and the store.
//!
//! A fleet has three background tasks, so that none can hold up another:
//!
//! | Task | Runs | Foreign code on it |
//! |---|---|---|
//! | store | Each breaker's rounds, announcements, and operators' requests | The [`Store`](crate::Store) |
//! | ticker | The replicas' timeouts, which keep every gate current and read every timesheet | None |
//! | reporter | Logs and metrics | The subscriber and the recorder |
//!
//! An idle breaker only hears announcements.

mod agenda;
mod client;
mod handle;
mod jobs;
mod latch;
mod listeners;
#[cfg(feature = "metrics")]
mod metrics;
mod monitor;
mod reporter;
mod rounds;
mod roused;
mod upkeep;

pub(super) use agenda::{Driven, Input};
pub(super) use client::{StoreClient, Timeouts};
pub(super) use handle::{Driver, Spawn};
pub(super) use jobs::Jobs;
pub(super) use rounds::yield_now;
