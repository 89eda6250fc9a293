//! Redis as it is in production: each deployment and each fault, with real servers and processes.
//!
//! Bounds on time are generous, so that a busy machine passes. Run with `--nocapture` to see the
//! times themselves.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod cluster;
mod connections;
mod data_loss;
mod diagnosis;
mod outages;
mod rig;
mod sentinel;
mod suite;
mod urls;
