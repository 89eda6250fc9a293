//! A policy that is tried beside the enforced one.
//!
//! Each worker runs a circuit for it by itself, on the fleet's counts that it reads anyway. While
//! that circuit is not closed, the worker's calls are those that it would have refused, and their
//! outcomes stand in for its probes.

use fastrand::Rng;
use serde::Serialize;

use super::section::{Section, WEEK};
use crate::policy::Policy;
use crate::rules::{
    Bucket, Circuit, Context, Counts, Evidence, Grace, Ledger, Millis, ProbeResult, State, judge,
};
use crate::store::{Edit, JournalReply, Reading};

/// What a [shadow policy](crate::LiveSettings::in_shadow) would have done since it was set.
///
/// It is an estimate: the dependency has had all these calls, and might have done better with fewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ShadowReport {
    /// The calls that the enforced policy has admitted.
    pub calls: u64,
    /// How many of them the shadow policy would have refused.
    pub refused: u64,
    /// How many of those succeeded.
    pub refused_successes: u64,
}

impl ShadowReport {
    /// Of the policy that was set at this time.
    pub(in crate::fleet) fn find_in(reply: &JournalReply, set_at: Millis) -> Self {
        let entry = Section::SHADOW.entries(reply).find(|it| it.key == set_at.to_string());
        let Counts { admitted, rejected, succeeded, .. } =
            entry.map(|it| it.counts.clone()).unwrap_or_default();
        Self { calls: admitted, refused: rejected, refused_successes: succeeded.min(rejected) }
    }
}

#[derive(Debug)]
pub(super) struct Trial {
    set: (Policy, Millis),
    circuit: Circuit,
    /// The fleet's counts since that circuit last closed, in the tried policy's own window.
    ledger: Ledger,
    /// The newest bucket that has been taken in, and its epoch.
    newest: (u64, Bucket),
    evidence: Evidence,
    rng: Rng,
    unwritten: Counts,
}

impl Trial {
    /// `set` is the policy, and when it was set.
    pub fn new(set: (Policy, Millis), worker: u32) -> Self {
        let (circuit, ledger, newest, evidence, unwritten) = Default::default();
        let rng = Rng::with_seed(worker.into());
        Self { set, circuit, ledger, newest, evidence, rng, unwritten }
    }

    pub fn is_of(&self, set: &(Policy, Millis)) -> bool {
        self.set == *set
    }

    pub fn has_refusals(&self) -> bool {
        self.unwritten.rejected > 0
    }

    /// Takes in the fleet's new counts, and trips if the policy says so.
    pub fn read(&mut self, reading: &Reading, grace: Grace) {
        let cx = Context { now: reading.now, policy: &self.set.0, worker: 0 };
        let spans = [cx.policy.window().span()];
        if self.newest.0 != reading.record.epoch {
            self.newest = (reading.record.epoch, Bucket::default());
        }
        for bucket in &reading.buckets {
            let newest = &mut self.newest.1;
            if bucket.start >= newest.start {
                let seen =
                    if bucket.start == newest.start { &newest.counts } else { &Counts::default() };
                self.ledger.add(bucket.start, &spans, &bucket.counts.without(seen));
                newest.clone_from(bucket);
            }
        }
        self.evidence =
            Evidence::new(&self.ledger.buckets, &reading.run, cx.policy.window(), cx.now);
        self.circuit.advance(cx);
        if let Some(finding) = judge::alone(cx.policy, &self.evidence, grace) {
            self.circuit.trip(cx, finding, &self.evidence);
        }
    }

    /// Takes in this worker's latest calls.
    pub fn count(&mut self, counts: &Counts, now: Millis) {
        let cx = Context { now, policy: &self.set.0, worker: 0 };
        self.unwritten.admitted += counts.admitted;
        if self.circuit.state(now) == State::Closed {
            return;
        }
        let mut refused = Counts::with(|it| it.merge_calls(counts));
        let lease = self.rng.u64(..);
        while refused.finished() > 0 && self.circuit.lease(cx, false, lease) {
            let has_passed = self.rng.u64(..refused.finished()) < refused.succeeded;
            *(if has_passed { &mut refused.succeeded } else { &mut refused.failed }) -= 1;
            let result = if has_passed { ProbeResult::Passed } else { ProbeResult::Failed };
            self.circuit.settle(cx, lease, result, &self.evidence);
        }
        if self.circuit.state(now) == State::Closed {
            self.ledger = Ledger::default();
        } else {
            self.unwritten.rejected += refused.finished();
            self.unwritten.succeeded += refused.succeeded;
        }
    }

    pub fn take_edit(&mut self) -> Edit {
        Edit {
            counts: std::mem::take(&mut self.unwritten),
            ..Section::SHADOW.edit(self.set.1, WEEK)
        }
    }
}
