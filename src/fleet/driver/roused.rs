//! Idle breakers that have been called, and wait for the ticker to notice.
//!
//! Waking a thread costs a caller microseconds. So for a while after any use the ticker looks here
//! once a tick, and a caller only adds its breaker to a list.

use std::sync::Arc;

use parking_lot::Mutex;

pub(super) struct Roused<B> {
    list: Mutex<List<B>>,
    /// Held for a whole sweep, so that once one ends every earlier breaker has been visited. It
    /// trades places with the list, which then seldom has to grow.
    sweeping: Mutex<Vec<Arc<B>>>,
}

struct List<B> {
    /// It owns them, so that a breaker which the program has dropped still sends its last counts.
    breakers: Vec<Arc<B>>,
    /// Whether the ticker will sweep without being woken.
    is_watched: bool,
    is_closed: bool,
}

impl<B> Roused<B> {
    pub fn new() -> Self {
        let list = List { breakers: Vec::new(), is_watched: false, is_closed: false };
        Self { list: list.into(), sweeping: Mutex::default() }
    }

    /// Adds `breaker`, and says whether it will be visited.
    pub fn add(&self, breaker: Arc<B>, wake_ticker: impl FnOnce()) -> bool {
        let mut list = self.list.lock();
        if list.is_closed {
            return false;
        }
        list.breakers.push(breaker);
        if !std::mem::replace(&mut list.is_watched, true) {
            wake_ticker();
        }
        true
    }

    /// Visits every breaker that has been added.
    pub fn sweep(&self, visit: impl FnMut(Arc<B>)) {
        let mut breakers = self.sweeping.lock();
        std::mem::swap(&mut *breakers, &mut self.list.lock().breakers);
        breakers.drain(..).for_each(visit);
    }

    /// Says whether the ticker is to sweep again within a tick: if it `wants_to`, or has to.
    pub fn watch(&self, wants_to: bool) -> bool {
        let mut list = self.list.lock();
        list.is_watched = wants_to || !list.breakers.is_empty();
        list.is_watched
    }

    /// Refuses any more, since the ticker is ending.
    pub fn close(&self) {
        self.list.lock().is_closed = true;
    }
}
