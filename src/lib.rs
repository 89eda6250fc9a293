//! A circuit breaker that a whole fleet shares through Redis, with no round trip on a healthy call.
//!
//! | To | Use |
//! |---|---|
//! | Guard any call | [`Fleet`], [`Breaker`] and [`Policy`] |
//! | Add a timeout, retries and a fallback to async work | [`command`] |
//! | Fail over among replicas or providers | [`Group`] |
//! | Call HTTP or gRPC services | `http` |
//! | Guard a tower service | `tower` |
//! | Tune all of these from one file | [`Settings`] |
//! | See and steer the fleet | [`Breaker::snapshot`], [`Fleet::events`], [`Fleet::history`], [`Operator`], `observe` |
//! | Keep the shared state somewhere else | [`store`] |
//!
#![cfg_attr(feature = "redis", doc = include_str!("../docs/getting-started.md"))]
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod call;
mod clock;
pub mod command;
mod fleet;
#[cfg(any(feature = "http", feature = "tower"))]
pub mod http;
#[cfg(feature = "dashboard")]
pub mod observe;
mod policy;
mod replica;
mod rules;
pub mod store;
#[cfg(feature = "tower")]
pub mod tower;

pub use call::{Group, Repeat};
pub use clock::{Clock, ManualClock};
pub use fleet::{
    Action, ActionKind, Breaker, CallError, Cost, Delivery, Error, Event, EventKind, Events,
    FailureCount, Fleet, FleetBuilder, Force, Health, History, Incident, Latency, LimitUse,
    LiveChange, LiveSettings, Minute, Operator, Origin, Permit, Setting, ShadowReport, Snapshot,
    Worker, Workers,
};
pub use policy::{
    Consistency, Policy, PolicyBuilder, PolicyError, PolicyErrorKind, Quota, Retry, Settings,
    SettingsError, SettingsErrorKind, Trip, Window, parse_duration,
};
pub use rules::{
    Counts, Outcome, Priority, Reason, Refusal, Rejected, State, ThrottleCause, Throttling,
    Transition,
};
#[cfg(feature = "redis")]
pub use store::redis::RedisStore;
pub use store::{MemoryStore, Store, StoreError, StoreErrorKind};

/// The manual's code is compiled and run with the doctests.
#[cfg(all(doctest, feature = "cli", feature = "middleware", feature = "tower"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/commands.md")]
    struct Commands;
    #[doc = include_str!("../docs/failover.md")]
    struct Failover;
    #[doc = include_str!("../docs/http.md")]
    struct Http;
    #[doc = include_str!("../docs/limits.md")]
    struct Limits;
    #[doc = include_str!("../docs/monitoring.md")]
    struct Monitoring;
    #[doc = include_str!("../docs/operating.md")]
    struct Operating;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/redis.md")]
    struct Redis;
    #[doc = include_str!("../docs/settings.md")]
    struct Settings;
}
