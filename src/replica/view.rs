//! The shared circuit as this worker last saw it.

use std::collections::VecDeque;
use std::time::Duration;

use super::record::RecordBody;
use crate::policy::Policy;
use crate::rules::{Circuit, LINGER, Millis, Transition, millis};
use crate::store::{Change, Reading, StoreError};

/// How long after a round began its view is trusted, even with no announcements to go by.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How long after its last use a worker still puts back what the store has lost. Any longer, and it
/// might bring back an override that was released while it was not listening.
const RESTORE_WINDOW: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Default)]
pub(super) struct View {
    /// The record as the store last gave it, and its version, which saves parsing it again.
    stored: RecordBody,
    version: Option<u64>,
    /// The circuit in it, with anything newer that the store has lost.
    circuit: Circuit,
    /// The store's time at a moment on the worker's clock.
    seen: Option<(Millis, Duration)>,
    fresh_until: Duration,
    /// Whether the fleet hears every announcement.
    is_subscribed: bool,
    /// Whether every change since the view was confirmed has been heard, and acted on.
    is_current: bool,
    restores_until: Duration,
    unreported: VecDeque<Transition>,
}

impl View {
    pub fn circuit(&self) -> &Circuit {
        &self.circuit
    }

    pub fn stored(&self) -> &RecordBody {
        &self.stored
    }

    /// The store's time now, never ahead of the truth while its clock runs steadily.
    pub fn store_time(&self, now: Duration) -> Millis {
        let (time, at) = self.seen.unwrap_or_default();
        time.saturating_add(millis(now.saturating_sub(at)))
    }

    pub fn was_seen(&self) -> bool {
        self.seen.is_some()
    }

    pub fn is_fresh(&self, now: Duration) -> bool {
        now < self.fresh_until
    }

    /// Whether the record can be trusted however old it is, since any change would be announced.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// Whether `change` is later than all that has been read. Otherwise it is old news.
    pub fn is_behind(&self, change: &Change) -> bool {
        let is_later = |version| change.record.version > version;
        self.version.is_some_and(is_later) || self.seen.is_some_and(|(time, _)| change.now > time)
    }

    /// Whether the store lacks something that this worker knows, and could put back.
    pub fn is_ahead_of_store(&self, policy: &Policy) -> bool {
        self.circuit != *self.stored.circuit(policy) || self.stored.is_live_restored()
    }

    pub fn set_subscribed(&mut self, is_subscribed: bool) {
        self.is_subscribed = is_subscribed;
        self.is_current &= is_subscribed;
    }

    pub fn is_half_stale(&self, now: Duration) -> bool {
        !self.is_fresh(now + FRESH_FOR / 2)
    }

    /// A round that began at `started` has left nothing to do.
    pub fn confirm(&mut self, started: Duration) {
        self.fresh_until = started + FRESH_FOR;
        self.is_current = self.is_subscribed;
    }

    pub fn invalidate(&mut self) {
        self.fresh_until = Duration::ZERO;
        self.is_current = false;
    }

    /// A worker in use keeps restoring through an outage, for as long as a release would have
    /// stayed on record.
    pub fn mark_used(&mut self, now: Duration) {
        if let Some((_, seen_at)) = self.seen.filter(|_| now < self.restores_until) {
            self.restores_until = (now + RESTORE_WINDOW).min(seen_at + LINGER);
        }
    }

    /// Takes in the record of `reading`.
    ///
    /// A reply that an announcement has overtaken looks like a loss. What is newer is kept all the
    /// same, and the swap that would put it back loses, which brings the present record.
    pub fn read(
        &mut self,
        reading: &Reading,
        policy: &Policy,
        now: Duration,
    ) -> Result<(), StoreError> {
        let was_listening = now < self.restores_until;
        if self.version != Some(reading.record.version) || !was_listening {
            let known = std::mem::replace(&mut self.stored, RecordBody::read(reading)?);
            self.version = Some(reading.record.version);
            let mut circuit = self.stored.circuit(policy).into_owned();
            // To a worker that has only just begun to listen, the history is not news.
            if was_listening {
                circuit.restore(&self.circuit);
                self.stored.restore_live(known.live());
            }
            if was_listening || self.is_current {
                self.unreported.extend(circuit.history_after(self.circuit.last_serial()).cloned());
            }
            self.circuit = circuit;
        }
        self.seen = Some((reading.now, now));
        self.restores_until = now + RESTORE_WINDOW;
        Ok(())
    }

    /// Turns to the circuit that `policy` follows, since shadow mode has begun or ended.
    pub fn follow(&mut self, policy: &Policy) {
        let mut circuit = self.stored.circuit(policy).into_owned();
        circuit.restore_override(&self.circuit);
        self.circuit = circuit;
        self.invalidate();
    }

    pub fn poll_transition(&mut self) -> Option<Transition> {
        self.unreported.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::record::Order;
    use crate::rules::{Context, State};
    use crate::store::Record;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn forced_open() -> Reading {
        let (policy, mut reading) = (Policy::default(), Reading::default());
        let cx = Context { now: 5_000, policy: &policy, worker: 1 };
        let mut body = RecordBody::default();
        let order =
            Order::Force { state: State::ForcedOpen, lasting: None, note: None, may_shorten: true };
        body.carry_out(&order, &reading, cx).unwrap();
        reading.record =
            Record { version: 1, epoch: 0, body: body.to_swap(&reading.record, cx, true).body };
        Reading { now: 5_000, ..reading }
    }

    fn view_of(readings: &[(Reading, Duration)]) -> View {
        let mut view = View::default();
        for (reading, now) in readings {
            view.read(reading, &Policy::default(), *now).unwrap();
        }
        view
    }

    #[test]
    fn what_the_store_has_lost_is_remembered_for_five_minutes() {
        for (later, state) in [(299, State::ForcedOpen), (300, State::Closed)] {
            let view = view_of(&[(forced_open(), secs(0)), (Reading::default(), secs(later))]);
            assert_eq!(view.circuit().state(5_000), state);
        }
    }

    #[test]
    fn only_what_happened_while_it_listened_is_reported() {
        assert_eq!(view_of(&[(forced_open(), secs(0))]).poll_transition(), None);
        let mut view = view_of(&[
            (Reading::default(), secs(0)),
            (forced_open(), secs(1)),
            (forced_open(), secs(2)),
        ]);
        assert!(view.poll_transition().is_some() && view.poll_transition().is_none());
    }

    #[test]
    fn the_stores_time_runs_on_from_the_last_reading() {
        assert_eq!(view_of(&[(forced_open(), secs(100))]).store_time(secs(102)), 7_000);
    }

    #[test]
    fn freshness_counts_from_the_start_of_the_round() {
        let mut view = view_of(&[(forced_open(), secs(10))]);
        assert!(!view.is_fresh(secs(10)));
        view.confirm(Duration::from_millis(9_500));
        assert!(view.is_fresh(secs(10)) && !view.is_fresh(Duration::from_millis(10_500)));
    }
}
