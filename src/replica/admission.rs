//! What a caller asks of the replica, and what it and the gate are told.

use std::time::Duration;

use super::rounds::RoundId;
use super::ticket::{Generation, Stamp, Ticket};
use crate::rules::{Mix, Outcome, Priority, Rejected, Shed};

/// A call that asks to go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Call {
    /// It repeats a call that has failed.
    pub is_retry: bool,
    /// It is made inside a [scoped](Ticket::scoped_if) call of the same breaker.
    pub is_nested: bool,
    pub priority: Priority,
}

#[derive(Debug)]
pub(crate) enum Admission {
    Decided(Result<Ticket, Rejected>),
    Wait(Wait),
}

/// A caller that is waiting for a round before it is admitted. It must be handed back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub round: RoundId,
    pub(super) call: Call,
    /// Where the call has been counted as admitted already, if it has.
    pub(super) counted_in: Option<Generation>,
}

/// What callers may do without asking the replica, until it is next polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Allowance {
    /// Nothing: each must ask.
    Ask,
    /// The breaker is quiet and calm. A call that goes well need only leave an [`Entry`] as it
    /// begins and as it ends.
    Timesheet {
        generation: Generation,
        slower_than: Option<Duration>,
        /// Whether its times must be precise.
        is_exact: bool,
        /// Whether it has asked for no timeout, so that the first entry has to bring one about.
        is_idle: bool,
    },
    Pass {
        generation: Generation,
        shed: Shed,
        mix: Mix,
        /// What to take for a call's start, since it is no earlier than the truth.
        next_tick: Stamp,
        /// Whether each call must read the precise time instead.
        is_exact: bool,
        /// The limit of a slow-call rule. With one, each call reads the clock for its start.
        slower_than: Option<Duration>,
        /// Failures that can trip nothing, and so need not be judged one by one.
        harmless_failures: u64,
    },
    Reject(Rejected),
}

/// The start or the end of a call that the replica was not asked about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub at: Stamp,
    /// `None` for a start.
    pub outcome: Option<Outcome>,
}
