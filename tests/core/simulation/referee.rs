//! Watches a simulated fleet from outside, and panics when a promise is broken.

use std::collections::BTreeMap;
use std::time::Duration;

use fleetbreak::store::Reading;
use fleetbreak::{Counts, Outcome, Refusal, Rejected};
use serde_json::Value;

use super::tell;
use crate::support::{ms, secs};

/// What happened in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub calls: u64,
    pub probes: u64,
    pub epochs: u64,
    pub forced_rejections: u64,
    pub crashes: u64,
}

impl Coverage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            probes: self.probes + other.probes,
            epochs: self.epochs + other.epochs,
            forced_rejections: self.forced_rejections + other.forced_rejections,
            crashes: self.crashes + other.crashes,
        }
    }
}

#[derive(Default)]
pub struct Referee {
    pub probes_allowed: usize,
    pub is_strict: bool,
    /// Nothing has gone wrong with the store or the network so far.
    pub is_calm: bool,
    /// From when every call must be let through.
    pub recovered_at: Duration,
    /// From the store's answer to a force until the next release is sent: how long it lasts, which
    /// tells it from earlier ones.
    pub force: Option<Duration>,
    pub coverage: Coverage,
    /// Set by checks that run inside a store request, where the fleet would catch a panic.
    broken: Option<String>,
    workers: Vec<Seen>,
    /// When each epoch began, and the failures since of calls admitted from then on.
    epochs: BTreeMap<u64, (Duration, u64)>,
    version: u64,
    lease_ends: Vec<u64>,
    /// Since when the shared circuit has been open or half-open.
    tripped_at: Option<Duration>,
}

#[derive(Clone, Default)]
struct Seen {
    made: Counts,
    knows_force: bool,
}

impl Referee {
    pub fn add_worker(&mut self) -> usize {
        self.workers.push(Seen::default());
        self.workers.len() - 1
    }

    /// The store has just carried out a request.
    pub fn stored(&mut self, reading: &Reading, now: Duration) {
        let record = &reading.record;
        if std::mem::replace(&mut self.version, record.version) != record.version {
            let body: Value = serde_json::from_str(&record.body).unwrap_or_default();
            tell(now, format_args!("stored at {}: {}", reading.now, record.body));
            let open = &body["phase"]["open"];
            let leases = open["trial"]["leases"].as_array().into_iter().flatten();
            self.lease_ends = leases.map(|lease| lease["until"].as_u64().unwrap()).collect();
            let is_tripped = open.is_object() && body["forced"].is_null();
            self.tripped_at = is_tripped.then(|| self.tripped_at.unwrap_or(now));
        }
        let leases = self.lease_ends.iter().filter(|until| reading.now < **until).count();
        if leases > self.probes_allowed {
            self.broken = Some(format!("{leases} leases at {now:?}"));
        }

        if record.epoch > 0 {
            let (_, failures) = *self.epochs.entry(record.epoch).or_insert((now, 0));
            self.coverage.epochs = self.epochs.len() as u64;
            let counted: u64 = reading.buckets.iter().map(|bucket| bucket.counts.failed).sum();
            if counted > failures {
                self.broken = Some(format!("{counted} failures in an epoch that had {failures}"));
            }
        }
    }

    /// Promise 7.
    pub fn waited(&self, waited: Duration, had_connected: bool) {
        let limit = if had_connected { ms(100) } else { secs(1) };
        assert!(waited <= limit, "a caller waited {waited:?}");
    }

    pub fn rejected(&mut self, worker: usize, why: Rejected, now: Duration) {
        assert!(now < self.recovered_at, "worker {worker} still rejects at {now:?}: {why}");
        if why.refusal() == Refusal::Forced {
            self.coverage.forced_rejections += 1;
            self.workers[worker].knows_force |=
                self.force.is_some_and(|force| force.abs_diff(why.retry_after()) < secs(3_600));
        }
    }

    pub fn releasing(&mut self) {
        self.force = None;
        self.workers.iter_mut().for_each(|worker| worker.knows_force = false);
    }

    pub fn admitted(&mut self, worker: usize, is_probe: bool, asked_at: Duration, now: Duration) {
        self.coverage.calls += 1;
        self.coverage.probes += u64::from(is_probe);
        assert!(!self.workers[worker].knows_force, "worker {worker} forgot a force at {now:?}");
        assert!(!is_probe || now < self.recovered_at, "still probing at {now:?}");
        if let Some(tripped_at) = self.tripped_at.filter(|_| self.is_calm && !is_probe) {
            // Promise 3. A burst of changes can make a hint wait for the next tick.
            let allowed = if self.is_strict { ms(0) } else { ms(120) };
            assert!(asked_at <= tripped_at + allowed, "open at {tripped_at:?}, passed at {now:?}");
        }
    }

    /// Call it before the outcome is reported, or the permit dropped.
    pub fn ending(&mut self, worker: usize, outcome: Option<Outcome>, began: Duration) {
        let seen = &mut self.workers[worker];
        seen.made.succeeded += u64::from(outcome == Some(Outcome::Success));
        seen.made.failed += u64::from(outcome == Some(Outcome::Failure));
        if outcome == Some(Outcome::Failure) {
            let epochs = self.epochs.values_mut().filter(|(since, _)| *since <= began);
            epochs.for_each(|(_, failures)| *failures += 1);
        }
    }

    /// Promise 6: never doubled and, if nothing at all went wrong, never missed.
    pub fn sent(&self, worker: usize, sent: &Counts, is_final: bool) {
        let made = &self.workers[worker].made;
        assert!(sent.succeeded <= made.succeeded && sent.failed <= made.failed, "{sent:?}");
        if is_final && self.is_calm && self.epochs.is_empty() && self.coverage.probes == 0 {
            assert_eq!(sent.finished(), made.finished(), "an outcome was missed");
        }
    }

    /// Promise 2: calls come at up to 200 a second, but requests do not. At worst a worker spends
    /// every budget at once: 10 a second each for ticks, failures, early syncs and hints, and 10
    /// bids for a probe at three requests each.
    pub fn requested(&self, requests: u64, lifetime: Duration) {
        let allowed = 60.0 + 70.0 * lifetime.as_secs_f64();
        assert!(self.is_strict || requests as f64 <= allowed, "{requests} in {lifetime:?}");
    }

    pub fn check(&self) {
        assert_eq!(self.broken, None);
    }
}
