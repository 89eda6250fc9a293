//! The breakers in use, by when each next needs the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::roused::Roused;
use crate::clock::{Clock, before};
use crate::replica::{Request, TICK};
use crate::store::{Change, Reading, StoreError};

/// How long after its last timeout the ticker still looks for idle breakers that have been called.
const WATCH_FOR: Duration = Duration::from_secs(10);

/// A breaker, as the background tasks see it.
pub(in crate::fleet) trait Driven: Send + Sync + 'static {
    fn name(&self) -> &Arc<str>;

    fn handle(&self, input: Input);

    /// The next request for the store. After `None`, the breaker asks for a new job when it has one.
    fn next_request(&self) -> Option<Request>;
}

pub(in crate::fleet) enum Input<'a> {
    Timeout,
    /// The store has announced a change, perhaps with the new record.
    Announcement(Option<&'a Change>),
    /// Whether every announcement is being heard.
    Subscription(bool),
    Reply(&'a Reading),
    Error(StoreError),
    /// The store is taking longer than a caller would wait.
    Silence,
}

pub(super) struct Agenda<B> {
    entries: Mutex<Entries<B>>,
    roused: Roused<B>,
    /// Tells the ticker of a deadline earlier than the one that it waits for.
    has_earlier: Notify,
}

struct Entries<B> {
    /// It owns them, so that a breaker which the program has dropped still sends its last counts.
    by_id: BTreeMap<u64, (Arc<B>, Duration)>,
    by_deadline: BTreeSet<(Duration, u64)>,
}

impl<B: Driven> Agenda<B> {
    pub fn new() -> Self {
        let entries = Entries { by_id: BTreeMap::new(), by_deadline: BTreeSet::new() };
        Self { entries: entries.into(), roused: Roused::new(), has_earlier: Notify::new() }
    }

    /// Sets when `breaker`, whose number is `id`, gets its next timeout.
    pub fn set(&self, id: u64, breaker: Arc<B>, deadline: Duration) {
        let mut entries = self.entries.lock();
        if let Some((_, old)) = entries.by_id.insert(id, (breaker, deadline)) {
            entries.by_deadline.remove(&(old, id));
        }
        let is_earliest = entries.next_deadline().is_none_or(|next| deadline < next);
        entries.by_deadline.insert((deadline, id));
        drop(entries);
        if is_earliest {
            self.has_earlier.notify_one();
        }
    }

    pub fn remove(&self, id: u64) {
        let mut entries = self.entries.lock();
        if let Some((_, deadline)) = entries.by_id.remove(&id) {
            entries.by_deadline.remove(&(deadline, id));
        }
    }

    /// Gives an idle `breaker` a timeout within a tick, and says whether it will.
    pub fn rouse(&self, breaker: Arc<B>) -> bool {
        self.roused.add(breaker, || self.has_earlier.notify_one())
    }

    /// Gives them that timeout now.
    pub fn sweep(&self) {
        self.roused.sweep(|breaker| breaker.handle(Input::Timeout));
    }

    /// The ticker is ending.
    pub fn close(&self) {
        self.roused.close();
    }

    pub fn all(&self) -> Vec<Arc<B>> {
        self.sweep();
        self.entries.lock().by_id.values().map(|(breaker, _)| Arc::clone(breaker)).collect()
    }

    /// The ticker: gives each breaker its timeouts, for ever.
    pub async fn tick(&self, clock: &dyn Clock) {
        let mut watch_until = Duration::ZERO;
        loop {
            self.sweep();
            let now = clock.now();
            while let Some(breaker) = self.pop_due(now) {
                breaker.handle(Input::Timeout);
                watch_until = now + WATCH_FOR;
            }
            let sweep =
                if self.roused.watch(now < watch_until) { now + TICK } else { Duration::MAX };
            let next = self.entries.lock().next_deadline().map_or(sweep, |next| next.min(sweep));
            before(clock, next, self.has_earlier.notified()).await;
        }
    }

    fn pop_due(&self, now: Duration) -> Option<Arc<B>> {
        let mut entries = self.entries.lock();
        entries.next_deadline().filter(|next| *next <= now)?;
        let (_, id) = entries.by_deadline.pop_first()?;
        entries.by_id.get(&id).map(|(breaker, _)| Arc::clone(breaker))
    }
}

impl<B> Entries<B> {
    fn next_deadline(&self) -> Option<Duration> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }
}
