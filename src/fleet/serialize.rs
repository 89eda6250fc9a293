//! The forms in which snapshots and events are serialized, where a type's own would not do.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::extras::Note;
use crate::rules::{Counts, Reason, State, Transition};

/// RFC 3339, or `null` for a time that has no such form.
pub(crate) struct Timestamp(pub SystemTime);

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = String::new();
        let written = write!(text, "{}", humantime::format_rfc3339_millis(self.0));
        written.ok().map(|()| text).serialize(serializer)
    }
}

/// The counters that have a field, and those that commands and HTTP calls add.
#[derive(Serialize)]
pub(crate) struct AllCounts<'a> {
    #[serde(flatten)]
    calls: &'a Counts,
    #[serde(flatten)]
    notes: BTreeMap<&'static str, u64>,
}

impl<'a> AllCounts<'a> {
    pub fn of(calls: &'a Counts) -> Self {
        let notes = Note::ALL.map(Note::counter).map(|name| (name, calls.get(name)));
        Self { calls, notes: notes.into() }
    }
}

/// A transition for its readers. Its own serde form is the one that the store holds.
#[derive(Serialize)]
pub(crate) struct Change<'a> {
    at: Timestamp,
    state: State,
    reason: Reason,
    calls: u64,
    faults: u64,
    note: Option<&'a str>,
    why: String,
}

impl<'a> Change<'a> {
    pub fn of(it: &'a Transition) -> Self {
        let Transition { state, reason, calls, faults, .. } = *it;
        let (at, note) = (Timestamp(it.at()), it.note.as_deref());
        Self { at, state, reason, calls, faults, note, why: it.to_string() }
    }
}

pub(super) fn transition<S: Serializer>(it: &Transition, to: S) -> Result<S::Ok, S::Error> {
    Change::of(it).serialize(to)
}

pub(super) fn cause<S: Serializer>(it: &Option<Transition>, to: S) -> Result<S::Ok, S::Error> {
    it.as_ref().map(Change::of).serialize(to)
}

pub(super) fn transitions<S: Serializer>(all: &[Transition], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(Change::of))
}

pub(super) fn timestamp<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    Timestamp(*time).serialize(to)
}

pub(super) fn optional_timestamp<S: Serializer>(
    time: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(Timestamp).serialize(to)
}

pub(super) fn all_counts<S: Serializer>(counts: &Counts, to: S) -> Result<S::Ok, S::Error> {
    AllCounts::of(counts).serialize(to)
}

/// As a setting is written, such as `"1s 500ms"`.
pub(super) fn duration<S: Serializer>(length: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    length.map(|length| humantime::format_duration(length).to_string()).serialize(to)
}
