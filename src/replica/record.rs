//! The body of a breaker's record: how it is read, and how it is replaced.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alert::Alert;
use super::live::{Amendment, Live, Removal};
use super::shadow::Shadow;
use crate::policy::Policy;
use crate::rules::{Bucket, Circuit, Context, LINGER, Lenient, Millis, State, millis};
use crate::store::{Reading, Record, StoreError, StoreErrorKind, Swap};

/// What an operator can do to a breaker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Force { state: State, lasting: Option<Duration>, note: Option<String>, may_shorten: bool },
    Release,
    Reset,
    Set { amendment: Amendment, lasting: Option<Duration> },
    Unset(Removal),
    Delete,
}

/// Why an order cannot be carried out on the record as it is.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    /// It would cut short this override.
    Overridden(String),
    Invalid(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecordBody {
    #[serde(flatten)]
    enforced: Circuit,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shadow: Option<Box<Lenient<Shadow>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alert: Option<Box<Lenient<Alert>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    live: Option<Box<Lenient<Live>>>,
    /// Whether `live` came from elsewhere, since the stored record has lost it.
    #[serde(skip)]
    is_live_restored: bool,
    /// If the breaker has been deleted, until when its record stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deleted_until: Option<Box<Lenient<Millis>>>,
}

impl RecordBody {
    /// The record of `reading`, with any live settings that only their backup still has.
    pub fn read(reading: &Reading) -> Result<Self, StoreError> {
        let mut body = Self::decode(&reading.record)?;
        let backup = reading.backup.as_ref().filter(|backup| backup.serial > body.live_stamp());
        body.restore_live(backup.and_then(Live::from_backup).as_ref());
        Ok(body)
    }

    fn decode(record: &Record) -> Result<Self, StoreError> {
        if record.version == 0 {
            return Ok(Self::default());
        }
        serde_json::from_str(&record.body).map_err(|error| {
            let unreadable = StoreError::new("a breaker's record is unreadable; reset it");
            unreadable.with_kind(StoreErrorKind::Corrupt).with_source(error)
        })
    }

    /// The circuit that workers with this policy follow. An override holds for them all.
    pub fn circuit(&self, policy: &Policy) -> Cow<'_, Circuit> {
        if policy.shadow() {
            Cow::Owned(self.shadow_circuit())
        } else {
            Cow::Borrowed(&self.enforced)
        }
    }

    /// That circuit's buckets.
    pub fn buckets<'a>(&self, reading: &'a Reading, policy: &Policy) -> Cow<'a, [Bucket]> {
        if policy.shadow() {
            Cow::Owned(self.shadow().buckets(reading))
        } else {
            Cow::Borrowed(&reading.buckets)
        }
    }

    /// The epoch of the store's window.
    pub fn epoch(&self) -> u64 {
        self.enforced.epoch()
    }

    pub fn live(&self) -> Option<&Live> {
        self.live.as_deref()?.get()
    }

    /// Takes the live settings that are `known`, if they are newer.
    pub(super) fn restore_live(&mut self, known: Option<&Live>) {
        if let Some(known) = known.filter(|known| known.stamp() > self.live_stamp()) {
            self.live = Some(Box::new(known.clone().into()));
            self.is_live_restored = true;
        }
    }

    /// Whether it has live settings that should be put back in the store.
    pub(super) fn is_live_restored(&self) -> bool {
        self.is_live_restored
    }

    /// Whether the store holds the breaker of `reading`, which this is the record of.
    pub fn exists(&self, reading: &Reading) -> bool {
        match self.deleted_until {
            None => reading.record.version > 0 || !reading.policies.is_empty(),
            Some(_) => reading.policies.iter().any(|it| it.last_used > reading.record.version),
        }
    }

    pub(super) fn alert(&self) -> Option<Alert> {
        self.alert.as_deref()?.get().copied()
    }

    pub(super) fn is_alert_on(&self, now: Millis) -> bool {
        self.alert().is_some_and(|alert| alert.is_on(now))
    }

    pub(super) fn raise_alert(&mut self, cx: Context<'_>) {
        let alert = Alert::raise(self.alert(), cx.policy.window().span(), cx.now);
        self.alert = Some(Box::new(alert.into()));
    }

    /// Replaces the circuit that the worker follows.
    pub fn set_circuit(&mut self, circuit: Circuit, reading: &Reading, cx: Context<'_>) {
        self.deleted_until = None;
        if cx.policy.shadow() {
            // Each circuit notes the end of an override for itself, with its own state.
            self.enforced.advance(cx);
            self.enforced.restore_override(&circuit);
            self.set_shadow_circuit(circuit, reading);
        } else {
            self.enforced = circuit;
        }
    }

    pub fn carry_out(
        &mut self,
        order: &Order,
        reading: &Reading,
        cx: Context<'_>,
    ) -> Result<(), Objection> {
        self.enforced.advance(cx);
        match order {
            Order::Force { state, lasting, note, may_shorten } => {
                if let Some(lasting) = lasting.filter(|_| !may_shorten) {
                    self.check_outlasts_override(lasting, cx.now)?;
                }
                self.enforced.force(cx, *state, *lasting, note.clone());
            }
            Order::Release => self.enforced.release(cx),
            Order::Reset => self.reset(reading, cx),
            Order::Set { amendment, lasting } => {
                let until = lasting.map(|lasting| cx.now.saturating_add(millis(lasting)));
                let amendment = Amendment { at: cx.now, until, ..amendment.clone() };
                self.change_live(|live| live.add(amendment)).map_err(Objection::Invalid)?;
            }
            Order::Unset(removal) => self.change_live(|live| live.remove(removal, cx.now)),
            Order::Delete => self.delete(reading, cx),
        }
        Ok(())
    }

    fn check_outlasts_override(&self, lasting: Duration, now: Millis) -> Result<(), Objection> {
        let (state, left) = (self.enforced.state(now), self.enforced.time_left(now));
        if !state.is_forced() {
            return Ok(());
        }
        let term = match left {
            Some(left) if left <= lasting => return Ok(()),
            Some(left) => format!("for another {}", humantime::format_duration(left)),
            None => "until it is released".into(),
        };
        let note = self.enforced.cause(now).and_then(|order| order.note.as_ref());
        let note = note.map(|note| format!(" ({note})")).unwrap_or_default();
        Err(Objection::Overridden(format!("{state} {term}{note}")))
    }

    fn reset(&mut self, reading: &Reading, cx: Context<'_>) {
        self.enforced.reset(cx);
        if self.shadow.is_some() {
            let mut shadow = self.shadow_circuit();
            shadow.advance(cx);
            shadow.reset(cx);
            self.set_shadow_circuit(shadow, reading);
        }
    }

    /// A worker that misses the announcement would take an empty store for one that has lost data.
    /// So if it may know of anything to put back, a record stays to outrank that, as a release does.
    fn delete(&mut self, reading: &Reading, cx: Context<'_>) {
        let has_past =
            self.enforced.last_serial() > 0 || self.shadow.is_some() || self.live.is_some();
        let stays_for = if has_past { millis(LINGER) } else { 0 };
        self.enforced.release(cx);
        self.reset(reading, cx);
        if self.live.is_some() {
            self.change_live(|live| live.remove(&Removal::All, cx.now));
        }
        self.deleted_until = Some(Box::new(cx.now.saturating_add(stays_for).into()));
    }

    /// The request to store this in place of the record that was `seen`.
    pub fn to_swap(&self, seen: &Record, cx: Context<'_>, announce: bool) -> Swap {
        let body = serde_json::to_string(self).expect("a record is plain data");
        let swap = Swap::new(seen.version, self.epoch(), body, self.keep_for(cx));
        Swap { announce, backup: self.live().map(Live::to_backup), ..swap }
    }

    /// How long the store must keep this. Whatever has no deadline is kept for ever.
    fn keep_for(&self, cx: Context<'_>) -> Option<Duration> {
        let until = |time: Millis| Duration::from_millis(time.saturating_sub(cx.now));
        if let Some(deleted_until) = self.deleted_until.as_deref().and_then(Lenient::get) {
            return Some(until(*deleted_until));
        }
        let for_live = until(self.live().map_or(Some(0), Live::last_end)?) + LINGER;
        Some(self.enforced.keep_for(cx)?.max(self.shadow_circuit().keep_for(cx)?).max(for_live))
    }

    /// The request to put a blank record in place of what the store cannot read.
    pub fn repair() -> Swap {
        Swap { repair: true, ..Swap::new(0, 0, "{}", Some(LINGER)) }
    }

    fn live_stamp(&self) -> u64 {
        self.live().map_or(0, Live::stamp)
    }

    fn change_live<T>(&mut self, change: impl FnOnce(&mut Live) -> T) -> T {
        let mut live = self.live().cloned().unwrap_or_default();
        let result = change(&mut live);
        self.live = Some(Box::new(live.into()));
        result
    }

    fn shadow(&self) -> Cow<'_, Shadow> {
        self.shadow.as_deref().and_then(Lenient::get).map(Cow::Borrowed).unwrap_or_default()
    }

    fn shadow_circuit(&self) -> Circuit {
        let mut circuit = self.shadow().circuit().clone();
        circuit.restore_override(&self.enforced);
        circuit
    }

    fn set_shadow_circuit(&mut self, circuit: Circuit, reading: &Reading) {
        self.shadow = Some(Box::new(self.shadow().with_circuit(circuit, reading).into()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::rules::judge::Finding;
    use crate::rules::{Evidence, ProbeResult, Reason};

    fn decode(body: &Value) -> RecordBody {
        RecordBody::decode(&Record { version: 1, epoch: 0, body: body.to_string() }).unwrap()
    }

    /// Half-open, as a later release might write it.
    fn from_the_future() -> Value {
        let entry = |state, reason, serial| json!({ "state": state, "reason": reason, "at": 1, "serial": serial, "by": 9, "host": "a" });
        json!({
            "at": 1, "phase_stamp": 1, "forced_stamp": 1, "throttle": { "share": 0.25 },
            "phase": {
                "epoch": 0, "incident": 7,
                "open": {
                    "trip": entry("open", "overload", 1), "length": 2, "until": 3, "age": 4,
                    "trial": {
                        "leases": [{ "id": 1, "until": 9_000, "zone": "b" }, { "id": 2, "until": 9_000 }],
                        "passed": 0, "dropped": 0, "slow": 1,
                    },
                },
            },
            "forced": { "order": entry("forced_drain", "forced", 2), "author": "ops" },
            "history": [entry("open", "overload", 1), entry("throttled", "overload", 2), "?"],
            "shadow": "another shape",
        })
    }

    #[test]
    fn a_record_keeps_what_this_release_does_not_understand() {
        let policy = Policy::default();
        let cx = Context { now: 100, policy: &policy, worker: 1 };
        let mut body = decode(&from_the_future());
        let mut circuit = body.circuit(&policy).into_owned();
        circuit.settle(cx, 2, ProbeResult::Void, &Evidence::default());
        body.set_circuit(circuit, &Reading::default(), cx);

        let mut expected = from_the_future();
        expected["phase"]["open"]["trial"]["leases"].as_array_mut().unwrap().pop();
        expected["at"] = json!(100);
        expected["phase_stamp"] = json!(100);
        let written = body.to_swap(&Record::default(), cx, false).body;
        assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), expected);
    }

    #[test]
    fn what_cannot_be_read_in_a_history_is_passed_over() {
        let body = decode(&from_the_future());
        let circuit = body.circuit(&Policy::default());
        let reasons: Vec<_> = circuit.history_after(0).map(|it| it.reason).collect();
        assert_eq!((reasons, circuit.last_serial()), (vec![Reason::Unknown], 2));
        assert_eq!(circuit.state(100), State::HalfOpen);
        assert_eq!(decode(&json!({ "history": 5 })), RecordBody::default());
    }

    #[test]
    fn a_shadow_trip_leaves_the_enforced_circuit_closed_and_an_override_holds_for_both() {
        let enforcing = Policy::default();
        let trying = Policy::builder().shadow(true).build().unwrap();
        let cx = Context { now: 100, policy: &trying, worker: 1 };
        let states =
            |body: &RecordBody| [&enforcing, &trying].map(|it| body.circuit(it).state(100));
        let (mut body, reading) = (RecordBody::default(), Reading::default());

        let mut tripped = Circuit::default();
        tripped.trip(cx, Finding::of(Reason::FailureRate), &Evidence::default());
        body.set_circuit(tripped, &reading, cx);
        assert_eq!(states(&body), [State::Closed, State::Open]);

        let force =
            Order::Force { state: State::ForcedOpen, lasting: None, note: None, may_shorten: true };
        body.carry_out(&force, &reading, cx).unwrap();
        assert_eq!(states(&body), [State::ForcedOpen; 2]);
        body.carry_out(&Order::Release, &reading, cx).unwrap();
        assert_eq!(states(&body), [State::Closed, State::Open]);
        body.carry_out(&Order::Reset, &reading, cx).unwrap();
        assert_eq!(states(&body), [State::Closed; 2]);
    }
}
