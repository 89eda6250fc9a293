//! A healthy breaker's calls, decided and counted with no allocation or I/O.
//!
//! The replica's [`Allowance`](crate::replica::Allowance) is packed into one atomic word. On a busy
//! breaker each thread counts in a lane of its own, with no lock. On a quiet one, calls write in a
//! timesheet. Anything that this cannot decide goes to the replica.

mod calls;
mod lanes;
mod slot;
mod stopwatch;
mod timesheet;
mod word;

pub(super) use calls::{Gate, Gated};
