//! Hands what has happened to the program's log subscriber and metrics recorder.
//!
//! Those may block or panic, so they run on a task of their own, behind a bounded backlog.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

#[cfg(feature = "metrics")]
use super::metrics::{Figures, Publisher};
use crate::fleet::events::{BACKLOG, Event, EventKind, Events};
use crate::rules::{Counts, Reason, State, Throttling};

/// Events that the log may fall behind by: enough for every breaker of a large worker to trip.
const LOG_BACKLOG: usize = 16_384;

pub(in crate::fleet) struct Reporter {
    listeners: broadcast::Sender<Event>,
    backlog: Mutex<Backlog>,
    /// Only the reporter's own task takes it.
    #[cfg(feature = "metrics")]
    publisher: Mutex<Publisher>,
    has_work: Notify,
    caught_up: Notify,
}

#[derive(Default)]
struct Backlog {
    lines: VecDeque<Line>,
    /// Lines that found no room.
    missed: u64,
    #[cfg(feature = "metrics")]
    figures: Figures,
}

enum Line {
    Event(Event),
    /// An order that this process has given: the breaker, and what was done by whom.
    Order(Arc<str>, String),
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
impl Reporter {
    /// `fleet` is the name that labels its metrics.
    pub(super) fn new(fleet: Option<Arc<str>>) -> Self {
        Self {
            listeners: broadcast::Sender::new(BACKLOG),
            backlog: Mutex::default(),
            #[cfg(feature = "metrics")]
            publisher: Publisher::named(fleet).into(),
            has_work: Notify::new(),
            caught_up: Notify::new(),
        }
    }

    pub fn subscribe(&self) -> Events {
        Events::new(self.listeners.subscribe())
    }

    pub fn event(&self, event: Event) {
        // It fails only when nobody is listening.
        let _ = self.listeners.send(event.clone());
        #[cfg(feature = "metrics")]
        self.backlog.lock().figures.add_event(&event);
        self.add_line(Line::Event(event));
    }

    /// This process has given `breaker` an order. Listeners hear only of what that changes.
    pub fn order(&self, breaker: &Arc<str>, action: String) {
        self.add_line(Line::Order(Arc::clone(breaker), action));
    }

    fn add_line(&self, line: Line) {
        let mut backlog = self.backlog.lock();
        if backlog.lines.len() < LOG_BACKLOG {
            backlog.lines.push_back(line);
        } else {
            backlog.missed += 1;
        }
        self.has_work.notify_one();
    }

    /// A breaker's state if it is known, and what it has counted since the last time.
    pub fn breaker(
        &self,
        name: &Arc<str>,
        state: Option<State>,
        throttling: Option<Throttling>,
        counts: &Counts,
    ) {
        #[cfg(feature = "metrics")]
        self.add_figures(|figures| figures.add_breaker(name, state, throttling, counts));
    }

    pub(super) fn store_changed(&self, is_up: bool) {
        #[cfg(feature = "metrics")]
        self.add_figures(|figures| figures.set_store_up(is_up));
    }

    pub(super) fn outcomes_dropped(&self, outcomes: u64) {
        #[cfg(feature = "metrics")]
        self.add_figures(|figures| figures.add_dropped(outcomes));
    }

    /// A request that went well waits for the next report, which saves waking a thread for each.
    pub(super) fn store_request(&self, took: Duration, is_error: bool) {
        #[cfg(feature = "metrics")]
        if self.backlog.lock().figures.add_request(took, is_error) {
            self.has_work.notify_one();
        }
    }

    #[cfg(feature = "metrics")]
    fn add_figures(&self, add: impl FnOnce(&mut Figures)) {
        add(&mut self.backlog.lock().figures);
        self.has_work.notify_one();
    }

    /// Completes once all that is in the backlog now has been handed over.
    pub async fn flush(&self) {
        // The first report may have begun before this call.
        for _ in 0..2 {
            let caught_up = self.caught_up.notified();
            self.has_work.notify_one();
            caught_up.await;
        }
    }

    /// Reports for ever.
    pub(super) async fn run(&self) {
        loop {
            self.has_work.notified().await;
            self.report();
            self.caught_up.notify_waiters();
        }
    }

    pub(super) fn report(&self) {
        let backlog = std::mem::take(&mut *self.backlog.lock());
        let missed = Line::Event(Event::of_worker(EventKind::Missed(backlog.missed)));
        // A subscriber or a recorder that panics must not end the task.
        for line in backlog.lines.iter().chain((backlog.missed > 0).then_some(&missed)) {
            let _ = catch_unwind(AssertUnwindSafe(|| match line {
                Line::Event(event) => log(event),
                Line::Order(breaker, action) => tracing::warn!(breaker = &**breaker, "{action}"),
            }));
        }
        #[cfg(feature = "metrics")]
        let _ = catch_unwind(AssertUnwindSafe(|| self.publisher.lock().publish(&backlog.figures)));
    }
}

fn log(event: &Event) {
    let (breaker, caused_here) = (event.breaker.as_deref(), event.caused_here);
    match &event.kind {
        EventKind::Transition(change) | EventKind::OwnTransition(change) => {
            let shared = matches!(event.kind, EventKind::Transition(_));
            let state = change.state;
            macro_rules! log {
                ($level:ident) => {
                    tracing::$level!(breaker, shared, caused_here, "circuit {state}: {change}")
                };
            }
            match change.reason {
                // A long outage repeats these every open time.
                Reason::Probing | Reason::ProbeFailed | Reason::ProbesDropped => log!(debug),
                _ if caused_here && state != State::Closed => log!(warn),
                _ => log!(info),
            }
        }
        EventKind::Throttle(Some(throttling)) if caused_here => {
            tracing::warn!(breaker, caused_here, "throttle {throttling}");
        }
        EventKind::Throttle(Some(throttling)) => {
            tracing::info!(breaker, caused_here, "throttle {throttling}");
        }
        EventKind::Throttle(None) => tracing::info!(breaker, caused_here, "throttle lifted"),
        EventKind::StoreLost(error) => {
            tracing::warn!(%error, "store lost: this worker's breakers are not shared");
        }
        EventKind::StoreRegained => tracing::info!("store regained: breakers are shared"),
        EventKind::Unreadable(error) => {
            tracing::warn!(breaker, %error, "this breaker is not shared")
        }
        EventKind::LimitsUnshared(error) => {
            tracing::warn!(breaker, %error, "limits are not shared: this worker keeps to its share");
        }
        EventKind::PolicyMismatch(theirs) => {
            tracing::warn!(breaker, ?theirs, "another worker has another policy");
        }
        EventKind::SettingsIgnored(why) => {
            tracing::warn!(breaker, why, "this worker ignores some live settings");
        }
        EventKind::Missed(events) => tracing::warn!(events, "the log fell behind"),
    }
}
