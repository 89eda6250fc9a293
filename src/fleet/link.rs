//! What a fleet's handles and its syncer share: the store, the clock and the store's health.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

use super::core::Core;
use super::events::{Event, EventKind};
use super::health::Monitor;
use super::worker::TICK;
use crate::clock::{Clock, before};
use crate::store::{Store, StoreError};

pub(super) struct Link {
    pub store: Box<dyn Store>,
    pub clock: Arc<dyn Clock>,
    pub store_timeout: Duration,
    pub connect_timeout: Duration,
    /// Marks this worker's transitions as its own.
    pub worker: u32,
    /// Where this worker's ticks fall. Its breakers sync together; other workers', at other times.
    pub tick_offset: Duration,
    pub stopped: AtomicBool,
    pub monitor: Mutex<Monitor>,
    /// Asks the syncer to check a store that no breaker may be using.
    pub recheck: Notify,
    /// Tell it to start watching the store, and to try again now.
    pub in_use: Notify,
    pub regained: Notify,
    /// The breakers that the syncer is running.
    pub active: Mutex<BTreeMap<Arc<str>, Weak<Core>>>,
    pub events: broadcast::Sender<Event>,
}

impl Link {
    /// How long a caller may wait for the store.
    pub fn patience(&self) -> Duration {
        if self.monitor.lock().health.connected_once {
            self.store_timeout
        } else {
            self.connect_timeout.max(self.store_timeout)
        }
    }

    /// How long the syncer waits before it abandons a request. A late reply is still a reply: it
    /// tells us that the batch arrived.
    pub fn request_limit(&self) -> Duration {
        self.connect_timeout + self.store_timeout
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub fn is_silent(&self, breaker: &str) -> bool {
        let shard = self.store.shard(breaker);
        self.monitor.lock().silent.contains(&shard)
    }

    pub fn note_silence(&self, breaker: &str) {
        let shard = self.store.shard(breaker);
        self.monitor.lock().silent.insert(shard);
    }

    /// Notes a reply about `breaker` or, with `None`, about the whole store.
    pub fn note_answer(&self, breaker: Option<&str>) {
        let shard = breaker.map(|breaker| self.store.shard(breaker));
        let edge = self.monitor.lock().answered(shard);
        if edge.is_some() {
            self.regained.notify_waiters();
        }
        self.emit_edge(edge);
    }

    pub fn note_failure(&self, error: &StoreError) {
        let edge = self.monitor.lock().failed(error);
        self.emit_edge(edge);
        self.recheck.notify_one();
    }

    fn emit_edge(&self, edge: Option<EventKind>) {
        #[cfg(feature = "metrics")]
        {
            let is_sharing = self.monitor.lock().health.is_sharing();
            super::metrics::store_up(is_sharing);
        }
        edge.map(Event::of_worker).into_iter().for_each(|event| self.emit(event));
    }

    /// Call it with no lock held: a log subscriber may do anything.
    pub fn emit(&self, event: Event) {
        // A subscriber that panics must not take the syncer with it.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| event.log()));
        #[cfg(feature = "metrics")]
        super::metrics::event(&event);
        // It fails only when nobody is listening.
        let _ = self.events.send(event);
    }

    pub fn active_breakers(&self) -> Vec<Arc<Core>> {
        self.active.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Takes `core` off the active list, unless an evicted breaker's successor has its place.
    pub fn forget(&self, core: &Core) {
        let mut active = self.active.lock();
        if active.get(&core.name).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), core)) {
            active.remove(&core.name);
        }
    }

    /// Makes one request of the store, within the limit. While it is out, `meanwhile` is called at
    /// each tick with whether callers' patience has run out.
    pub async fn request<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
        mut meanwhile: impl FnMut(bool),
    ) -> Result<T, StoreError> {
        let mut request = pin!(AssertUnwindSafe(request).catch_unwind());
        let (patience, limit) = (self.patience(), self.request_limit());
        // Counted in steps rather than read from the clock, so that the time for which this
        // process was frozen is not held against the store.
        let mut waited = Duration::ZERO;
        #[cfg(feature = "metrics")]
        let started = self.clock.now();
        let reply = loop {
            let next = if waited < patience { patience } else { limit };
            let step = TICK.min(next - waited);
            if let Some(reply) = before(&*self.clock, self.clock.now() + step, &mut request).await {
                break reply.unwrap_or_else(|_| Err(StoreError::new("the store panicked")));
            }
            waited += step;
            meanwhile(waited >= patience);
            if waited >= limit {
                break Err(StoreError::new(format_args!("the store did not answer in {limit:?}")));
            }
        };
        let is_error = reply.is_err() || waited >= patience;
        self.monitor.lock().health.store_errors += u64::from(is_error);
        #[cfg(feature = "metrics")]
        super::metrics::store_request(self.clock.now().saturating_sub(started), is_error);
        reply
    }

    /// Asks the store whether it will do, and notes the answer.
    pub async fn check(&self) -> Result<(), StoreError> {
        let checked = self.request(self.store.check(), |_| {}).await;
        match &checked {
            Ok(()) => self.note_answer(None),
            Err(error) => self.note_failure(error),
        }
        checked
    }
}
