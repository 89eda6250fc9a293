use std::collections::BTreeSet;

use super::events::EventKind;
use crate::store::StoreError;

/// How a worker stands with its store. See [`Fleet::health`](crate::Fleet::health).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Whether the store has ever answered this worker.
    pub connected_once: bool,
    /// Why some or all of its breakers are not shared at present.
    pub error: Option<StoreError>,
    /// Requests to the store that have failed or outlasted the store timeout.
    pub store_errors: u64,
    /// Outcomes that may not have reached the store: their batch failed, or they grew too old.
    pub outcomes_dropped: u64,
}

impl Health {
    /// Whether the store has answered, and is not failing now: the value for a readiness check.
    pub fn is_sharing(&self) -> bool {
        self.connected_once && self.error.is_none()
    }
}

/// Keeps [`Health`] up to date, and finds the edges at which to say so.
#[derive(Default)]
pub(super) struct Monitor {
    pub health: Health,
    /// Breakers in use whose last request failed. One dead shard or one bad key is enough.
    pub failing: usize,
    /// Shards that have timed out and not answered since. Nobody waits for them.
    pub silent: BTreeSet<u64>,
}

impl Monitor {
    pub fn answered(&mut self, shard: Option<u64>) -> Option<EventKind> {
        self.health.connected_once = true;
        match shard {
            Some(shard) => drop(self.silent.remove(&shard)),
            None => self.silent.clear(),
        }
        self.health.error.take_if(|_| self.failing == 0).map(|_| EventKind::StoreRegained)
    }

    pub fn failed(&mut self, error: &StoreError) -> Option<EventKind> {
        let was_well = self.health.error.replace(error.clone()).is_none();
        was_well.then(|| EventKind::StoreLost(error.clone()))
    }
}
