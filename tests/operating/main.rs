//! The command line as a real process, and the dashboard in a real browser, against a real Redis.

#[path = "../support/mod.rs"]
mod support;
mod tools;

mod alerting;
mod checking;
mod guards;
mod history;
mod incident;
mod jobs;
mod limiting;
mod looking;
mod many;
mod page;
mod running;
mod signals;
mod steering;
mod streams;
mod throttling;
mod tuning;
mod webhook;
