//! The workers that use a breaker.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::section::Section;
use crate::fleet::serialize;
use crate::replica::Standing;
use crate::rules::{State, system_time};
use crate::store::{Edit, JournalReply};

/// In a larger fleet, only workers in trouble are listed.
pub(super) const MAX_LISTED: u64 = 24;

/// The workers that use a breaker. See [`Fleet::workers`](crate::Fleet::workers).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Workers {
    /// Those in trouble first, and then by host. In a fleet of over 24, only those in trouble.
    pub listed: Vec<Worker>,
    /// How many more called in the window.
    pub others: u64,
}

/// One process, as it last described itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Worker {
    /// The name of its [host](crate::FleetBuilder::host).
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// Its release of this library.
    pub version: String,
    /// When it wrote this, by the store's clock.
    #[serde(serialize_with = "serialize::timestamp")]
    pub seen: SystemTime,
    /// Its own calls in the window then or, if it fails alone, those that opened its circuit.
    pub calls: u64,
    /// How many of them failed.
    pub failures: u64,
    /// The state that its calls met.
    pub state: State,
    /// What was wrong with it and not with the fleet, such as `fails alone`.
    pub trouble: Option<String>,
}

/// What a worker says of itself.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Description {
    host: String,
    pid: u32,
    version: String,
    calls: u64,
    failures: u64,
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<String>,
}

impl Description {
    pub fn new(host: &str, standing: &Standing<'_>) -> Self {
        let (window, trip) = (standing.own_window(), standing.own_trip());
        // The window of a worker that rejects its calls is soon empty.
        let (calls, failures) =
            trip.map_or((window.calls(), window.failed), |trip| (trip.calls, trip.faults));
        let misfit = standing.tuned.and_then(|tuned| tuned.misfit.as_ref());
        let misfit = misfit.map(|why| format!("ignores live settings: {why:.120}"));
        Self {
            host: host.into(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            calls,
            failures,
            state: standing.own_state(),
            trouble: trip.map(|_| "fails alone".into()).or(misfit),
        }
    }

    /// Whether the description of a worker with this `standing` would tell of trouble.
    pub fn has_trouble(standing: &Standing<'_>) -> bool {
        standing.own_trip().is_some() || standing.tuned.is_some_and(|tuned| tuned.misfit.is_some())
    }

    pub fn to_edit(&self, worker: u32, keep_for: Duration) -> Edit {
        Section::WORKERS.put(format!("{worker:x}"), self, keep_for)
    }
}

impl Workers {
    /// Those in `reply`, in a fleet that has `active` workers.
    pub(in crate::fleet) fn all_in(reply: &JournalReply, active: u64) -> Self {
        let listed = Section::WORKERS.values(reply).map(|(description, entry)| {
            let Description { host, pid, version, calls, failures, state, trouble } = description;
            let seen = system_time(entry.edited);
            Worker { host, pid, version, seen, calls, failures, state, trouble }
        });
        let mut listed: Vec<_> = listed.collect();
        listed.retain(|worker| active <= MAX_LISTED || worker.trouble.is_some());
        listed.sort_by_cached_key(|it| (it.trouble.is_none(), it.host.clone(), it.pid));
        Self { others: active.saturating_sub(listed.len() as u64), listed }
    }
}
