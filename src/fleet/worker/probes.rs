//! The probes that this worker is running, under the fleet's leases or its own circuit's.

use std::time::Duration;

use super::{End, Worker, micros};
use crate::circuit::{Circuit, Counts, LEASE, Turn, Verdict};
use crate::fleet::Outcome;
use crate::fleet::ticket::{Generation, Ticket};

pub(super) struct Probe {
    lease: u64,
    /// If the lease is the fleet's, the generation that it was taken in.
    shared: Option<Generation>,
    stage: Stage,
    /// When it entered that stage.
    since: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// In a swap whose result is not known.
    Bid,
    Running,
    /// Kept until the store has the verdict.
    Ended(Verdict),
}

impl Worker {
    fn new_lease(&mut self) -> u64 {
        let serial = self.pace.next_call() as u32;
        self.lease_of(serial)
    }

    /// A lease's id in the fleet, from the lower half of it that a ticket carries.
    pub(super) fn lease_of(&self, serial: u32) -> u64 {
        u64::from(self.id) << 32 | u64::from(serial)
    }

    pub(super) fn start_own_probe(&mut self, now: Duration) -> Ticket {
        let lease = self.new_lease();
        self.change_own(now, |circuit, turn| {
            circuit.lease(turn, false, lease);
        });
        self.probes.push(Probe { lease, shared: None, stage: Stage::Running, since: now });
        Ticket::probe(lease as u32)
    }

    /// Takes a probe's verdict, and says whether the store should hear of it.
    pub(super) fn end_probe(&mut self, lease: u64, end: End, now: Duration) -> bool {
        let is_running = |probe: &Probe| probe.lease == lease && probe.stage == Stage::Running;
        let Some(found) = self.probes.iter().position(is_running) else { return false };
        let Probe { shared, since, .. } = self.probes.swap_remove(found);
        let is_slow = self.is_slow(micros(now.saturating_sub(since)));
        let verdict = match end {
            End::Reported(Outcome::Success) if !is_slow => Verdict::Passed,
            End::Reported(Outcome::Success | Outcome::Failure) => Verdict::Failed,
            End::Reported(Outcome::Ignored) | End::Unused => Verdict::Void,
            End::Dropped => Verdict::Dropped,
        };
        self.touch(now);
        let window = self.own.evidence(&self.policy, now).window;
        self.change_own(now, |circuit, turn| circuit.settle(turn, lease, verdict, &window));
        // The fleet hears nothing of a sick worker's own probes, nor of one that outlived a close.
        let is_for_fleet = shared == Some(self.generation);
        if is_for_fleet {
            self.outbox.add(&end.counts(is_slow), now);
            self.probes.push(Probe { lease, shared, stage: Stage::Ended(verdict), since: now });
            if verdict != Verdict::Void {
                self.pace.bids.give_back();
            }
            self.sync_now();
        }
        is_for_fleet
    }

    /// Fails the probes that have run too long, and keeps the own circuit's leases alive.
    pub(super) fn tend_probes(&mut self, now: Duration) {
        let age = |probe: &Probe| now.saturating_sub(probe.since);
        // By then the lease has lapsed, and the slot is free without us.
        let has_lapsed = |probe: &Probe| age(probe) > Duration::from_millis(LEASE);
        self.probes.retain(|probe| !(matches!(probe.stage, Stage::Ended(_)) && has_lapsed(probe)));

        let timeout = self.policy.settings().probe_timeout;
        let running = self.probes.iter().filter(|probe| probe.stage == Stage::Running);
        for (lease, is_late) in running.map(|it| (it.lease, age(it) >= timeout)).collect::<Vec<_>>()
        {
            if is_late {
                self.end_probe(lease, End::Reported(Outcome::Failure), now);
            } else if self.own.circuit.holds(lease) {
                self.change_own(now, |circuit, turn| circuit.renew(turn, lease));
            }
        }
    }

    pub(super) fn holds_shared_lease(&self) -> bool {
        self.probes.iter().any(|probe| probe.shared.is_some())
    }

    /// Learns from the shared circuit which bids won, and which verdicts have arrived. Returns the
    /// tickets to hand to at most `callers` callers.
    pub(super) fn review_probes(&mut self, callers: usize, now: Duration) -> Vec<Ticket> {
        let circuit = &self.view.circuit;
        self.probes.retain(|probe| probe.stage == Stage::Running || circuit.holds(probe.lease));
        let mut won = Vec::new();
        for probe in self.probes.iter_mut().filter(|probe| probe.stage == Stage::Bid) {
            (probe.stage, probe.since) = (Stage::Ended(Verdict::Void), now);
            if won.len() < callers {
                probe.stage = Stage::Running;
                won.push(Ticket::probe(probe.lease as u32));
            }
        }
        self.outbox.add(&Counts::with(|counts| counts.admitted = won.len() as u64), now);
        won
    }

    /// Writes this worker's verdicts and renewals into `next`.
    pub(super) fn apply_probes(&self, next: &mut Circuit, turn: Turn<'_>) {
        for probe in self.probes.iter().filter(|probe| probe.shared.is_some()) {
            match probe.stage {
                Stage::Ended(verdict) => {
                    next.settle(turn, probe.lease, verdict, &self.view.all.window)
                }
                Stage::Running | Stage::Bid => next.renew(turn, probe.lease),
            }
        }
    }

    /// Writes into `next` a lease for each waiting caller, while there are slots.
    pub(super) fn bid(&mut self, next: &mut Circuit, turn: Turn<'_>, now: Duration) {
        for _ in 0..self.served.admissions.len() {
            let lease = self.new_lease();
            if !next.lease(turn, self.view.others_wait(), lease) {
                break;
            }
            let shared = Some(self.generation);
            self.probes.push(Probe { lease, shared, stage: Stage::Bid, since: now });
        }
    }

    /// The swap may have won all the same, so its leases are freed when the store is back.
    pub(super) fn void_bids(&mut self, now: Duration) {
        for probe in self.probes.iter_mut().filter(|probe| probe.stage == Stage::Bid) {
            (probe.stage, probe.since) = (Stage::Ended(Verdict::Void), now);
        }
    }
}
