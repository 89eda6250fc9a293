//! The breaker and its stores: on a manual clock, against real Redis, and across processes.

#[path = "../support/mod.rs"]
mod support;

mod processes;
mod stores;
