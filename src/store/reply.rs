//! What a store sends back.

use std::sync::Arc;
use std::time::Duration;

use crate::rules::{Bucket, Run};

/// The reply to a [`Swap`](crate::store::Swap).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swapped {
    /// Whether this swap replaced the record.
    pub won: bool,
    /// The breaker afterwards, either way.
    pub reading: Reading,
}

impl Swapped {
    /// The reply to a swap that `won` or lost, and left the breaker as `reading`.
    pub fn new(won: bool, reading: Reading) -> Self {
        Self { won, reading }
    }
}

/// All that a store holds for one breaker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The store's time, in milliseconds since the Unix epoch.
    pub now: u64,
    /// The record. It is `Record::default()` until the first swap.
    pub record: Record,
    /// The [backup](crate::store::Swap::backup) that a swap last left, or an earlier one.
    pub backup: Option<Memo>,
    /// The buckets that hold any counts, oldest first.
    pub buckets: Vec<Bucket>,
    /// The streak of failures.
    pub run: Run,
    /// The policies that workers have used lately, in any order.
    pub policies: Vec<PolicyUse>,
    /// The memo that a [`Batch`](crate::store::Batch) last left.
    pub memo: Option<Memo>,
}

impl Reading {
    /// What a store holds for a breaker when its clock says `now`.
    pub fn new(
        now: u64,
        record: Record,
        buckets: Vec<Bucket>,
        run: Run,
        policies: Vec<PolicyUse>,
    ) -> Self {
        Self { now, record, buckets, run, policies, ..Self::default() }
    }
}

/// The throttle's state. It changes ten times a second in an incident, so it travels with the counts
/// and leaves the record to rarer changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memo {
    /// How many memos have been stored.
    pub serial: u64,
    /// Text that the store does not read.
    pub body: String,
}

impl Memo {
    /// The memo with this `serial` and `body`.
    pub fn new(serial: u64, body: impl Into<String>) -> Self {
        Self { serial, body: body.into() }
    }
}

/// A breaker's state, as workers agreed on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The store's time at the last swap, or one more than the version before if that is greater.
    /// So versions do not repeat, even after data loss.
    pub version: u64,
    /// Which window this is. Closing a circuit starts a new one.
    pub epoch: u64,
    /// Text that the store does not read.
    pub body: String,
}

impl Record {
    /// The record that a swap with this `epoch` and `body` left at `version`.
    pub fn new(version: u64, epoch: u64, body: impl Into<String>) -> Self {
        Self { version, epoch, body: body.into() }
    }
}

/// A policy that some worker runs a breaker with.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct PolicyUse {
    /// When a batch last carried it, in milliseconds on the store's clock.
    pub last_used: u64,
    /// That batch's [`policy`](crate::store::Batch::policy).
    pub policy: Arc<str>,
    /// That batch's [`window`](crate::store::Batch::window).
    pub window: Duration,
}

impl PolicyUse {
    /// Notes that a batch carried `policy` and `window` at the time `last_used`.
    pub fn new(last_used: u64, policy: impl Into<Arc<str>>, window: Duration) -> Self {
        Self { last_used, policy: policy.into(), window }
    }
}
