//! A cap on calls at once, so that one slow dependency cannot hold all of a process's requests.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The limit comes with each call, so that it can change while calls are running.
#[derive(Default)]
pub(super) struct Bulkhead {
    running: AtomicUsize,
}

/// A place in the bulkhead, which is given up when dropped.
pub(super) struct Place<'a>(&'a Bulkhead);

impl Bulkhead {
    pub fn enter(&self, limit: usize) -> Option<Place<'_>> {
        let one_more = |running| (running < limit).then(|| running + 1);
        self.running.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Place(self))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Relaxed);
    }
}
