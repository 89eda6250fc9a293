use std::time::Duration;

use super::circuits::Circuits;
use super::link::Link;
use super::tuning::Tuned;
use crate::rules::{Circuit, Context, Counts, Grace, Millis, State, Throttling, Transition};

/// How a breaker stands on this worker at one moment, for those who keep its journal.
pub(crate) struct Standing<'a> {
    pub(super) circuits: &'a Circuits,
    pub(super) link: Link,
    pub(super) now: Duration,
    pub(super) tuned_until: Option<Millis>,
    pub is_in_use: bool,
    pub tuned: Option<&'a Tuned>,
}

impl Standing<'_> {
    /// The time on the worker's clock.
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn context(&self) -> Context<'_> {
        self.circuits.context(self.now)
    }

    /// Whether the store has been read, and so its time is known.
    pub fn has_view(&self) -> bool {
        self.circuits.shared().view().was_seen()
    }

    pub fn is_sharing(&self) -> bool {
        self.has_view() && !self.link.is_cut_off()
    }

    /// The fleet's circuit.
    pub fn circuit(&self) -> &Circuit {
        self.circuits.shared().circuit()
    }

    pub fn throttling(&self) -> Option<Throttling> {
        self.circuits.throttler().status()
    }

    pub fn grace(&self) -> Grace {
        self.circuits.grace()
    }

    pub fn workers(&self) -> u64 {
        self.circuits.shared().roll_call().roll().workers
    }

    /// The state that this worker's calls meet.
    pub fn own_state(&self) -> State {
        self.circuits.arbiter(self.link, self.now).state()
    }

    /// The same, unless it is an override whose end an idle worker would not hear of.
    pub fn known_state(&self) -> Option<State> {
        let hears = self.is_in_use || self.circuits.shared().view().is_current();
        Some(self.own_state()).filter(|_| hears || !self.own_state().is_forced())
    }

    /// The time to the next deadline of an override or of a live setting.
    pub fn next_deadline_in(&self) -> Option<Duration> {
        let now = self.context().now;
        let forced = self.own_state().is_forced().then(|| self.circuit().time_left(now)).flatten();
        let tuned = self.tuned_until.map(|until| Duration::from_millis(until.saturating_sub(now)));
        forced.into_iter().chain(tuned).min()
    }

    /// The trip by which this worker rejects calls although the fleet's circuit is closed.
    pub fn own_trip(&self) -> Option<&Transition> {
        let now = self.context().now;
        let trip = self.circuits.local().circuit().cause(now);
        trip.filter(|_| self.circuit().state(now) == State::Closed)
    }

    /// This worker's calls in the window.
    pub fn own_window(&self) -> Counts {
        self.circuits.local().evidence(self.circuits.policy().window(), self.now).window
    }
}
