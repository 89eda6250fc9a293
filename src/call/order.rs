//! The order in which a call asks the members of a group.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most members that a group can have.
pub(super) const MAX_MEMBERS: usize = u64::BITS as usize;

pub(crate) enum Order {
    AsListed,
    /// It holds the number of the next call.
    Spread(AtomicUsize),
}

impl Order {
    /// Each worker starts elsewhere, so that jobs which make one call are spread too.
    pub(super) fn spread() -> Self {
        Self::Spread(fastrand::usize(..MAX_MEMBERS * MAX_MEMBERS).into())
    }

    /// One call's order for this many `members`, as their places in the list.
    pub(super) fn next_call(&self, members: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..members).collect();
        if let Self::Spread(calls) = self {
            order.swap(0, calls.fetch_add(1, Relaxed) % members);
            // Otherwise the neighbour of a dead member would get all of its calls.
            fastrand::shuffle(&mut order[1..]);
        }
        order
    }
}
