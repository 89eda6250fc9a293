use std::sync::Arc;

use serde::Serialize;
use tokio::sync::broadcast::{self, error::RecvError, error::TryRecvError};

use super::serialize;
use crate::policy::Policy;
use crate::rules::{Throttling, Transition};
use crate::store::StoreError;

/// Unread events that a listener may fall behind by.
pub(super) const BACKLOG: usize = 256;

/// Something that an operator may want to know. See [`Fleet::events`](crate::Fleet::events).
///
/// It serializes as `breaker`, `kind` (such as `"store_lost"`), `detail` and `caused_here`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The breaker, unless the event concerns the whole worker.
    pub breaker: Option<Arc<str>>,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// Whether this worker caused it. Every worker that uses a breaker hears of its transitions,
    /// and this is true on one of them at most. It is true on none if the command line made the
    /// change, so to send one alert for the fleet, use [`Fleet::claim`](crate::Fleet::claim).
    pub caused_here: bool,
}

/// What an [`Event`] reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The fleet's circuit changed its state, by a rule or by an operator's order.
    Transition(#[serde(serialize_with = "serialize::transition")] Transition),
    /// This worker's own circuit did, while the store is lost or because it fails alone.
    OwnTransition(#[serde(serialize_with = "serialize::transition")] Transition),
    /// The throttle has begun to turn calls away or has another cause for it, or, with `None`, has
    /// ended. The share moves all the time in between: a [snapshot](crate::Snapshot) has it.
    Throttle(Option<Throttling>),
    /// The store has failed. Until it is back, this worker's own circuits protect it.
    StoreLost(StoreError),
    /// The store answers again.
    StoreRegained,
    /// The store holds something for this breaker that cannot be read. Until an operator
    /// [resets](crate::Breaker::reset) it, this worker's own circuit decides. Other breakers are
    /// not affected.
    Unreadable(StoreError),
    /// The store fails this breaker's quotas and cap for a reason other than an outage, as when it
    /// has no [`grant`](crate::Store::grant). Until that ends, this worker keeps to its own share.
    LimitsUnshared(StoreError),
    /// Another worker runs this breaker with another policy: this one, if this release can read it.
    PolicyMismatch(Option<Policy>),
    /// This worker cannot use some of the breaker's [live settings](crate::LiveSettings), for this
    /// reason. It goes on without them.
    SettingsIgnored(String),
    /// The listener fell behind, and missed this many events.
    Missed(u64),
}

impl Event {
    pub(super) fn of_worker(kind: EventKind) -> Self {
        Self { breaker: None, kind, caused_here: true }
    }
}

/// A listener's queue of [`Event`]s.
///
/// It holds 256. A listener that falls further behind holds nobody up: it loses the oldest, and
/// gets [`EventKind::Missed`] in their place.
#[derive(Debug)]
pub struct Events(broadcast::Receiver<Event>);

impl Events {
    pub(super) fn new(receiver: broadcast::Receiver<Event>) -> Self {
        Self(receiver)
    }

    /// Waits for the next event. `None` once the fleet and all its breakers are gone.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(missed)) => Some(Event::of_worker(EventKind::Missed(missed))),
            Err(RecvError::Closed) => None,
        }
    }

    /// The next event, if one is waiting.
    pub fn try_next(&mut self) -> Option<Event> {
        match self.0.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Lagged(missed)) => Some(Event::of_worker(EventKind::Missed(missed))),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        }
    }
}
