//! Cancelling the attempt that has lost a race.
//!
//! Work is cancelled by dropping it, and a permit that is dropped after a long wait is a failure. The
//! loser's permit lies somewhere inside its future, and so do those of the calls that it was making.
//! They learn why they are dropped as they do in a panic: from their thread.

use std::cell::Cell;

use crate::replica::End;
use crate::rules::Outcome;

thread_local! {
    /// Set while this thread drops a loser.
    static CANCELLING: Cell<Option<Loser>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub(crate) enum Loser {
    /// The attempt that began first.
    Overtaken,
    /// The one that began later, whose loss says nothing.
    Hedge,
}

impl Loser {
    pub fn cancel(self, work: impl Sized) {
        let _restore = Restore(CANCELLING.replace(Some(self)));
        drop(work);
    }

    /// How a call ends that is dropped by the running code.
    pub(super) fn end_of_dropped_call() -> End {
        match CANCELLING.get() {
            None => End::Dropped,
            Some(Self::Overtaken) => End::Overtaken,
            Some(Self::Hedge) => End::Reported(Outcome::Ignored),
        }
    }
}

/// Puts the earlier state back, also in a panic.
struct Restore(Option<Loser>);

impl Drop for Restore {
    fn drop(&mut self) {
        CANCELLING.set(self.0);
    }
}
