//! What every interface does around a call, written once.
//!
//! ```text
//! run ──> Route: the breaker, or a member of a group that will have the call
//!  ▲         │
//!  │      Admission: a place in the bulkhead, then the breaker's permit
//!  │         │
//!  │      Attempt: the work, under its time limit. If it is slow, a hedge races it
//!  │         │ the adapter reads the result
//!  └ again Judgement ──> the breaker
//! ```
//!
//! Closures on a group, commands, the HTTP client, the middleware and the retrying layer each
//! implement [`Work`] and hand it to [`run`]. The other tower layers cannot repeat a request, so they
//! poll one [`Attempt`].

mod admission;
mod alarm;
mod attempt;
mod closure;
pub(crate) mod deadline;
mod fallback;
mod group;
mod hedge;
mod judgement;
mod nesting;
mod order;
mod retry;
mod route;
pub(crate) mod sources;
mod work;

#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) use admission::Admission;
#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) use alarm::{Alarm, Moment};
pub(crate) use attempt::{Attempt, TimedOut};
pub use closure::Repeat;
pub(crate) use fallback::count_fallback;
pub use group::Group;
#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) use judgement::Breakage;
pub(crate) use judgement::{Judgement, Label};
pub(crate) use order::Order;
pub(crate) use retry::run;
pub(crate) use route::{Route, Target};
pub use sources::BoxError;
pub(crate) use work::Work;
