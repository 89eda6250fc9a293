//! The breaker and its stores: on a manual clock, against real Redis, and across processes.

#[path = "../support/mod.rs"]
mod support;

mod books;
mod calls;
mod deadlines;
mod footprint;
mod grants;
mod hostile;
mod journal;
mod limits;
mod live;
mod monitoring;
mod overrides;
mod policy;
mod probes;
mod processes;
mod protection;
mod rig;
mod rules;
mod shadow;
mod sharing;
mod store_loss;
mod stores;
mod throttle;
mod upgrade;
#[allow(dead_code, reason = "the simulation uses the rest")]
mod wire;
