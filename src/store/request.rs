//! What a worker sends to its store.

use std::sync::Arc;
use std::time::Duration;

use super::reply::Memo;
use crate::rules::Counts;

/// The most policies that a store remembers for one breaker.
pub const MAX_POLICIES: usize = 4;

/// What one worker has counted for one breaker since its last sync.
///
/// A store takes it in by these steps:
///
/// 1. Notes that `policy` was used now. Forgets each other policy that has been unused for its own
///    window, and the least recently used beyond [`MAX_POLICIES`].
/// 2. Ages the buckets. A window's buckets are a tenth of its length wide, and start at multiples
///    of that. Each bucket merges into the one that holds its start (or the present, if that is
///    earlier) in the shortest remembered window that still covers that one. If none does, it goes.
/// 3. Unless the record has been swapped and its epoch is not `epoch`, adds `counts` to the
///    present bucket, and updates the [streak](crate::store::Run): a success ends it, a failed or
///    dropped call in `tail` starts or extends it, and `tail` is added to one that is going.
/// 4. If there is a `memo`, and its serial is that of the stored one (or 0, with none), stores it
///    with the next serial. A store may skip this step: each worker then throttles by itself, on
///    the fleet's counts.
/// 5. Keeps the breaker for at least `keep_for` from now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The epoch in which the calls were admitted.
    pub epoch: u64,
    /// The counts.
    pub counts: Counts,
    /// The part of them that came after the last success among them.
    pub tail: Counts,
    /// The worker's policy, as text that the store does not read.
    pub policy: Arc<str>,
    /// The length of that policy's window.
    pub window: Duration,
    /// How long to keep the breaker if nothing more arrives.
    pub keep_for: Duration,
    /// A memo to store in place of the one that has its serial.
    pub memo: Option<Memo>,
}

impl Batch {
    /// A batch with these fields, in the order in which they are declared, and no memo.
    pub fn new(
        epoch: u64,
        counts: Counts,
        tail: Counts,
        policy: impl Into<Arc<str>>,
        window: Duration,
        keep_for: Duration,
    ) -> Self {
        Self { epoch, counts, tail, policy: policy.into(), window, keep_for, memo: None }
    }
}

/// A request to replace a breaker's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swap {
    /// The version that the caller saw. If the record has another, nothing changes.
    pub expected: u64,
    /// The new record's epoch. If it is not the old one's, the buckets and the streak are emptied.
    pub epoch: u64,
    /// The new record's body.
    pub body: String,
    /// How long to keep the breaker from now, in place of any earlier expiry. `None` is for ever.
    pub keep_for: Option<Duration>,
    /// Whether to tell those who [`listen`](crate::Store::listen).
    pub announce: bool,
    /// Whether to mend a breaker that the store finds [corrupt](crate::StoreErrorKind::Corrupt).
    /// The store then discards what it cannot read, and swaps whatever `expected` says. On a
    /// breaker that it can read, this changes nothing.
    pub repair: bool,
    /// A copy of the live settings in `body`, which workers on release 0.1.0 would erase there. A
    /// swap that wins keeps it beside the record, unless one with a higher serial is there. A store
    /// that no such worker shares may ignore it.
    pub backup: Option<Memo>,
}

impl Swap {
    /// A swap that neither announces nor repairs.
    pub fn new(
        expected: u64,
        epoch: u64,
        body: impl Into<String>,
        keep_for: Option<Duration>,
    ) -> Self {
        Self { expected, epoch, body: body.into(), keep_for, ..Self::default() }
    }
}
