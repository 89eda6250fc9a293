//! One process's part in the fleet: the handles, the gate, and the driver of each replica.
//!
//! ```text
//! call ──> Breaker ──> Gate: one atomic load, and this thread's counters
//!                        │ anything unusual                  ▲ an allowance
//!                        ▼                                   │
//!                      BreakerInner::step ──> Replica, behind a lock
//!                        │ requests, timeouts, events        ▲ replies, ticks, hints
//!                        ▼                                   │
//!                      Driver ──> Store, logs and metrics
//! ```

mod admission;
mod anchor;
mod breaker;
mod builder;
mod bulkhead;
mod driver;
mod error;
mod events;
mod extras;
mod files;
mod force;
mod gate;
mod grants;
mod handle;
mod health;
mod hold;
mod identity;
mod inner;
mod journal;
mod latency;
mod listing;
mod live;
mod loser;
mod operate;
mod operator;
mod origin;
mod permit;
mod recent;
mod registry;
mod scope;
pub(crate) mod serialize;
mod settings;
mod snapshot;
mod stack;
mod store_wait;
mod terms;
mod ticket_guard;

pub(crate) use admission::Approach;
pub use breaker::Breaker;
pub use builder::FleetBuilder;
pub(crate) use bulkhead::{Bulkhead, Place};
pub use error::{CallError, Error};
pub use events::{Event, EventKind, Events};
pub(crate) use extras::Note;
pub(crate) use files::FileOwner;
pub use force::Force;
pub(crate) use grants::Grant;
pub use grants::LimitUse;
pub use handle::Fleet;
pub use health::Health;
pub use journal::{
    Action, ActionKind, FailureCount, History, Incident, Minute, ShadowReport, Worker, Workers,
};
pub use latency::Latency;
pub use live::{LiveChange, LiveSettings};
pub(crate) use loser::Loser;
pub use operator::Operator;
pub use origin::{Origin, Setting};
#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) use permit::Sequel;
pub use permit::{Delivery, Permit};
pub use snapshot::Snapshot;
pub(crate) use stack::{CallStack, Mark};
pub use terms::Cost;
pub(crate) use terms::Terms;
