//! A circuit breaker that a whole fleet shares through Redis, with no round trip on a healthy call.

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod circuit;
mod clock;
pub mod command;
mod fleet;
#[cfg(any(feature = "http", feature = "tower"))]
pub mod http;
#[cfg(feature = "dashboard")]
pub mod observe;
pub mod store;

pub use circuit::{
    Consistency, Counts, Policy, PolicyBuilder, PolicyError, Reason, Refusal, Rejected, State,
    Transition, Trip, Window,
};
pub use clock::{Clock, ManualClock};
pub use fleet::{
    Breaker, CallError, Delivery, Error, Event, EventKind, Events, Fleet, FleetBuilder, Force,
    Health, Latency, Outcome, Permit, Snapshot,
};
#[cfg(feature = "redis")]
pub use store::redis::RedisStore;
pub use store::{MemoryStore, Store, StoreError};
