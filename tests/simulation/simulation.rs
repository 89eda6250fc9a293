//! Whole fleets of real breakers, in virtual time.

#[path = "../core/rig.rs"]
#[allow(dead_code, reason = "the core's tests use the rest")]
mod rig;
#[path = "../support/time.rs"]
mod support;
#[path = "../core/wire.rs"]
#[allow(dead_code, reason = "the core's tests use the rest")]
mod wire;

mod faults;
mod incidents;
mod limits;
mod own_rules;
mod pace;
mod quiet;
mod slow_store;
