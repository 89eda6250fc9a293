//! The replica itself: it takes each input to the parts that it concerns.

use std::time::Duration;

use fastrand::Rng;

use super::admission::{Admission, Allowance, Call, Wait};
use super::circuits::{Circuits, admitted};
use super::link::Link;
use super::notice::Notice;
use super::probes::Running;
use super::record::{Objection, Order};
use super::rounds::{Progress, Request, RoundId, Stage};
use super::schedule::Reason;
use super::standing::Standing;
use super::syncer::{Needs, Syncer};
use super::ticket::{End, Generation, Role, Stamp, Ticket};
use super::tuning::Tuning;
use crate::policy::Policy;
use crate::rules::{
    Circuit, Context, Counts, Decision, Ledger, Millis, Outcome, ProbeResult, Rejected, Shed,
    State, Throttling,
};
use crate::store::{Change, Reading, StoreError, StoreErrorKind, Swap};

/// One breaker as one worker knows it. See the [module](super) for how to drive it.
#[derive(Debug)]
pub(crate) struct Replica {
    circuits: Circuits,
    syncer: Syncer,
    tuning: Tuning,
}

/// Inputs from callers.
impl Replica {
    /// `tick_offset` places this worker's ticks, and `seed` is the source of all its randomness.
    pub fn new(worker: u32, policy: Policy, tick_offset: Duration, seed: u64) -> Self {
        Self {
            tuning: Tuning::new(policy.clone()),
            circuits: Circuits::new(worker, policy, Rng::with_seed(seed)),
            syncer: Syncer::new(tick_offset),
        }
    }

    /// A call asks to go ahead.
    pub fn handle_call(&mut self, call: Call, now: Duration) -> Admission {
        self.mark_used(now);
        if !self.syncer.must_wait(call, &self.circuits, now) {
            return Admission::Decided(self.admit(call, None, now));
        }
        // A strict admission travels with the sync that comes before it, which saves a third round
        // trip. If the call is then rejected after all, it is counted as ignored.
        let counts_now = self.policy().is_strict()
            && !call.is_retry
            && self.circuits.shared().view().was_seen()
            && self.circuits.arbiter(self.link(), now).decide(call) == Decision::PASS;
        if counts_now {
            self.circuits.count(&admitted(), now);
        }
        self.syncer.rounds_mut().add_caller();
        let round = self.syncer.request(Reason::Decision, now);
        let counted_in = counts_now.then(|| self.circuits.local().generation());
        Admission::Wait(Wait { round, call, counted_in })
    }

    /// A call is about to go by the limits. If they may have been changed unseen, returns the round
    /// that will tell, which is the one that the call would wait for next in any case.
    pub fn handle_limited_call(&mut self, call: Call, now: Duration) -> Option<RoundId> {
        let view = self.circuits.shared().view();
        if view.is_current() || view.is_fresh(now) || !self.link().is_up() || call.is_nested {
            return None;
        }
        self.mark_used(now);
        Some(self.syncer.request(Reason::Decision, now))
    }

    /// A call that can go elsewhere asks whether it would be rejected. Any doubt is in its favour.
    pub fn handle_offer(&mut self, call: Call, now: Duration) -> Result<(), Rejected> {
        if self.syncer.must_wait(call, &self.circuits, now) {
            return Ok(());
        }
        let is_busy = self.syncer.traffic().is_busy(now);
        self.circuits.offer(call, self.link(), is_busy, now).inspect_err(|_| {
            self.mark_used(now);
            self.syncer.traffic_mut().count_rejection(now);
        })
    }

    /// A slow attempt is to be hedged. Says whether the retry budget has paid for that.
    pub fn handle_hedge(&mut self, now: Duration) -> bool {
        self.mark_used(now);
        self.circuits.spend_on_hedge(self.link(), now)
    }

    /// A caller has waited, and must now have its answer.
    pub fn handle_waited(&mut self, wait: Wait, now: Duration) -> Result<Ticket, Rejected> {
        self.syncer.rounds_mut().remove_caller();
        let decided = match self.circuits.claim_probe(now) {
            Some(probe) => Ok(probe),
            None => self.admit(wait.call, wait.counted_in, now),
        };
        if decided.is_err() && self.circuits.arbiter(self.link(), now).state() == State::HalfOpen {
            self.syncer.bid_wasted(now);
        }
        if !decided.is_ok_and(|ticket| ticket.generation() == wait.counted_in) {
            self.take_back_admission(wait.counted_in, now);
        }
        decided
    }

    /// A caller has left while it waited.
    pub fn handle_wait_dropped(&mut self, wait: Wait, now: Duration) {
        self.syncer.rounds_mut().remove_caller();
        self.take_back_admission(wait.counted_in, now);
        if self.circuits.probes_mut().release_unclaimed(self.syncer.rounds().callers(), now) {
            self.syncer.bid_wasted(now);
            self.syncer.expect_change(now);
        }
    }

    /// A call has ended. If its caller should wait for the store to know, returns the round.
    pub fn handle_end(&mut self, ticket: Ticket, end: End, now: Duration) -> Option<RoundId> {
        let must_wait = match ticket.role() {
            Role::Probe { serial } => {
                let probe = self.circuits.probes().running().find(|it| it.serial() == serial);
                // One that has been forgotten was long overdue.
                let took = probe.map_or(Duration::MAX, |probe| now.saturating_sub(probe.since));
                let counts = self.circuits.end_attempt(end, took, now);
                probe.is_some_and(|probe| self.end_probe(probe, &counts, now))
            }
            Role::Counted { generation, started } => {
                let counts = self.circuits.end_attempt(end, started.age(now), now);
                self.end_call(generation, &counts, now)
            }
            Role::Retry { generation, started } => {
                let counts = self.circuits.end_attempt(end, started.age(now), now);
                self.end_retry(generation, counts.succeeded, now)
            }
            Role::Pending { generation, is_retry: true, .. } => {
                self.end_retry(generation, end.counts(false).succeeded, now)
            }
            Role::Pending { generation, is_slow, .. } => {
                self.end_call(generation, &end.counts(is_slow), now)
            }
            Role::Uncounted => false,
        };
        must_wait.then(|| self.syncer.rounds().next())
    }

    /// An attempt has been answered with a stream. That may flow for hours, which is no queue, so
    /// the throttle takes the attempt as served. Returns the ticket for the rest of the call.
    #[cfg(any(feature = "http", feature = "tower"))]
    pub fn handle_answer(&mut self, ticket: Ticket, now: Duration) -> Ticket {
        let (Role::Counted { started, .. } | Role::Retry { started, .. }) = ticket.role() else {
            return ticket;
        };
        let served = End::Reported(Outcome::Success);
        ticket.answered(self.circuits.end_attempt(served, started.age(now), now).slow > 0)
    }

    /// The dependency has asked for a pause. If the fleet has yet to hear, returns the round.
    pub fn handle_pause(&mut self, pause: Duration, now: Duration) -> Option<RoundId> {
        self.mark_used(now);
        self.circuits.back_off(pause, self.link(), now).then(|| self.syncer.expect_change(now))
    }

    /// The gate has counted these calls by itself, between `since` and `now`.
    pub fn handle_counts(&mut self, counts: &Counts, since: Duration, now: Duration) {
        if counts.is_empty() {
            return;
        }
        self.circuits.count_attempts(counts, now);
        let span = self.policy().window().span();
        let outbox = self.circuits.shared_mut().outbox_mut();
        if !outbox.accepts(counts, since, span, now) {
            return;
        }
        self.mark_used(now);
        self.syncer.traffic_mut().stay_busy(now);
        self.syncer.traffic_mut().count_outcomes(counts.finished() + counts.ignored);
        self.circuits.count(counts, now);
        if !self.link().is_up() {
            self.circuits.judge_locally(now);
        }
    }

    /// A call began `at` this time or, with an `outcome`, ended. There has been no input since.
    pub fn handle_entry(&mut self, outcome: Option<Outcome>, at: Duration) {
        if let Some(outcome) = outcome {
            let ticket = Ticket::counted(self.generation()).stamped(Stamp::of(at));
            self.handle_end(ticket, End::Reported(outcome), at);
        } else {
            let admitted = admitted();
            self.mark_used(at);
            self.circuits.count(&admitted, at);
            self.circuits.count_attempts(&admitted, at);
            self.syncer.count_admission(&self.circuits, at);
        }
    }

    /// These counts are of things that happened around calls. No trip rule reads them.
    pub fn handle_notes(&mut self, notes: &Counts, now: Duration) {
        if !notes.is_empty() {
            self.mark_used(now);
            self.circuits.count_notes(notes, now);
        }
    }

    /// The code or the file has another policy.
    pub fn handle_policy(&mut self, policy: Policy, now: Duration) {
        self.tuning.set_base(policy);
        self.follow_settings(now);
    }

    /// The program wants all that is unsent to go now. If anything may be, returns the round.
    pub fn handle_flush(&mut self, now: Duration) -> Option<RoundId> {
        self.is_active().then(|| self.syncer.request(Reason::Flush, now))
    }

    /// The fleet is forgetting this breaker. Its last counts go only to a store that is up, so
    /// that forgotten breakers cannot pile up behind one that is not.
    pub fn handle_eviction(&mut self, now: Duration) {
        self.syncer.traffic_mut().mark_unused(now);
        if !self.link().is_up() {
            self.circuits.shared_mut().outbox_mut().discard();
            self.go_idle();
        } else if self.syncer.next_sync(&self.circuits, now).is_some() {
            self.syncer.request(Reason::Flush, now);
        } else {
            self.handle_timeout(now);
        }
    }

    /// The worker has left the fleet.
    pub fn handle_stop(&mut self, now: Duration) {
        if self.link() != Link::Stopped {
            self.syncer.stop();
            self.follow_link(now);
        }
    }
}

/// Inputs from the store and the clock.
impl Replica {
    /// The answer to the last request.
    pub fn handle_reply(&mut self, reading: &Reading, now: Duration) {
        let Some(stage) = self.syncer.rounds().stage().cloned() else { return };
        if stage == Stage::Sync {
            self.circuits.batch_arrived(reading);
        }
        match (self.read_record(reading, now), stage) {
            (_, Stage::Read(error)) | (Err(error), _) => return self.end_round(Err(error), now),
            (Ok(()), Stage::Sync | Stage::Swap(_)) => {}
        }
        // Won or lost, a swap's reply says so: a lease is known by its id, a transition by its worker.
        if let Some(swap) = self.circuits.propose(reading, self.syncer.rounds().callers(), now) {
            if self.syncer.rounds_mut().swap(swap) {
                return;
            }
            self.syncer.request(Reason::Unfinished, now);
        }
        self.end_round(Ok(()), now);
    }

    /// The last request has failed.
    pub fn handle_error(&mut self, error: StoreError, now: Duration) {
        self.circuits.shared_mut().outbox_mut().lost();
        let error = match self.syncer.rounds().stage() {
            Some(Stage::Read(first)) => first.clone(),
            _ => error,
        };
        let may_be_readable =
            !matches!(error.kind(), StoreErrorKind::TimedOut | StoreErrorKind::Corrupt);
        if !(may_be_readable && self.syncer.rounds_mut().read_after(&error)) {
            self.end_round(Err(error), now);
        }
    }

    /// The store has kept a caller or a request waiting for too long.
    pub fn handle_silence(&mut self, now: Duration) {
        self.syncer.mark_silent();
        if self.is_active() {
            self.follow_link(now);
        }
    }

    /// This breaker may have changed in the store.
    pub fn handle_hint(&mut self, now: Duration) {
        if self.is_active() {
            self.syncer.request(Reason::Hint, now);
        } else {
            self.circuits.shared_mut().view_mut().invalidate();
        }
    }

    /// The store has announced a new record, which saves a sync.
    pub fn handle_change(&mut self, change: &Change, now: Duration) {
        let view = self.circuits.shared().view();
        if !view.is_current() || !self.link().is_up() {
            return self.handle_hint(now);
        }
        if !view.is_behind(change) {
            return;
        }
        let reading =
            Reading { now: change.now, record: change.record.clone(), ..Reading::default() };
        if self.read_record(&reading, now).is_err()
            || self.circuits.shared().view().is_ahead_of_store(self.policy())
        {
            self.handle_hint(now);
        }
        self.circuits.follow_announcement(change.now);
    }

    /// The fleet has begun to hear every announcement, or may have missed one.
    pub fn handle_subscription(&mut self, is_live: bool, now: Duration) {
        self.circuits.shared_mut().view_mut().set_subscribed(is_live);
        // Anything may have changed while nobody listened.
        if is_live
            && (self.circuits.shared().view().was_seen() || self.syncer.rounds().is_in_flight())
        {
            self.handle_hint(now);
        }
    }

    /// Time has passed.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.follow_settings(now);
        while let Some(probe) = self.circuits.timed_out_probe(now) {
            self.end_probe(probe, &Counts::with(|counts| counts.failed = 1), now);
        }
        if self.circuits.advance(now) {
            self.syncer.request(Reason::Decision, now);
        }
        if self.syncer.can_go_idle(&self.circuits, now) {
            self.go_idle();
        }
    }

    /// An operator's `order` has read the breaker. Returns the swap that carries it out.
    pub fn handle_order(
        &mut self,
        order: &Order,
        reading: &Reading,
        now: Duration,
    ) -> Result<Swap, Objection> {
        // If the record is unreadable, what this worker remembers stands in for it.
        let _ = self.read_record(reading, now);
        let cx = Context { now: reading.now, ..self.circuits.context(now) };
        let shared = self.circuits.shared();
        let mut body = shared.body_with(shared.circuit().clone(), reading, cx);
        body.carry_out(order, reading, cx)?;
        Ok(body.to_swap(&reading.record, cx, true))
    }

    /// The store has carried out an order from this worker.
    pub fn handle_order_done(&mut self, reading: &Reading, now: Duration) {
        if self.read_record(reading, now).is_ok() {
            self.follow_link(now);
            self.handle_hint(now);
        }
    }
}

/// Outputs.
impl Replica {
    pub fn poll_needs(&self, now: Duration) -> Needs {
        self.syncer.needs(&self.circuits, now)
    }

    /// The next request. There is no other until this one has had its reply or its error.
    pub fn poll_request(&mut self, now: Duration) -> Option<Request> {
        if self.poll_needs(now).is_sync_due {
            self.syncer.start_round(self.circuits.take_batch(now), now);
        }
        self.syncer.rounds_mut().take_request()
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        let notice = self.circuits.poll_notice().or_else(|| self.syncer.poll_notice());
        notice.or_else(|| self.tuning.poll_change().map(Notice::Tuned))
    }

    /// All that has been counted since the last time, for metrics.
    pub fn poll_counts(&mut self) -> Counts {
        self.circuits.shared_mut().outbox_mut().take_unreported()
    }

    /// What callers may do by themselves. It holds until the next timeout.
    pub fn poll_allowance(&self, now: Duration) -> Allowance {
        let is_known = !self.link().is_up() || self.syncer.trusts_view(&self.circuits, now);
        let is_busy = self.is_active() && self.syncer.traffic().is_busy(now);
        // An idle breaker has no tick by which to notice that a setting has ended.
        let may_lapse = !self.is_active() && self.tuning.deadline().is_some();
        if !is_known || may_lapse || !(is_busy || self.syncer.is_calm(&self.circuits, now)) {
            return Allowance::Ask;
        }
        // Callers who give up soon can be told from impatient ones only by the clock.
        let is_exact = self.circuits.attempts().drops() > 0;
        let mix = self.circuits.throttler().mix();
        let next_tick = Stamp::of(self.syncer.tick_after(now));
        let mut allowance =
            self.circuits.arbiter(self.link(), now).allowance(mix, next_tick, is_exact);
        // Whatever is to be sent at once has to come through the replica.
        match &mut allowance {
            Allowance::Pass { harmless_failures, .. }
                if is_busy && !self.syncer.traffic().has_prompt_counts() =>
            {
                let unhurried = self.syncer.unhurried_failures(&self.circuits, now);
                *harmless_failures = unhurried.min(*harmless_failures);
                allowance
            }
            &mut Allowance::Pass { generation, shed: Shed::NONE, slower_than, .. } if !is_busy => {
                Allowance::Timesheet {
                    generation,
                    slower_than,
                    is_exact,
                    is_idle: !self.is_active(),
                }
            }
            Allowance::Reject(_) if is_busy => allowance,
            _ => Allowance::Ask,
        }
    }

    /// How far waiting callers have come. Wake them whenever it changes.
    pub fn progress(&self) -> Progress {
        self.syncer.progress()
    }

    pub fn policy(&self) -> &Policy {
        self.circuits.policy()
    }

    /// The policy beneath the live settings.
    pub fn own_policy(&self) -> &Policy {
        self.tuning.base()
    }

    pub fn standing(&self, now: Duration) -> Standing<'_> {
        let (link, is_in_use, tuned) = (self.link(), self.is_active(), self.tuning.tuned());
        let tuned_until = self.tuning.deadline();
        Standing { circuits: &self.circuits, link, now, is_in_use, tuned, tuned_until }
    }

    /// The state that this worker's calls meet, and whether it is the local circuit's.
    pub fn state(&self, now: Duration) -> (State, bool) {
        let arbiter = self.circuits.arbiter(self.link(), now);
        (arbiter.state(), arbiter.is_local())
    }

    /// What the throttle is doing to this worker's calls.
    pub fn throttling(&self, now: Duration) -> Option<Throttling> {
        self.circuits.throttler().status().filter(|_| self.state(now).0 == State::Closed)
    }

    /// What a retry would be turned away with now, if anything. It counts and spends nothing.
    pub fn retry_refusal(&self, call: Call, now: Duration) -> Option<Rejected> {
        match self.circuits.arbiter(self.link(), now).decide(call) {
            Decision::Pass { .. } => self.circuits.retry_budget(self.link(), now).err(),
            Decision::Probe => None,
            Decision::Reject(rejected) => Some(rejected),
        }
    }

    /// What this worker would go by if the store were lost now: a circuit, the store's time, and
    /// counts on the worker's clock.
    pub fn local_knowledge(&self, now: Duration) -> (Circuit, Millis, Ledger) {
        let local = self.circuits.local();
        let mut circuit = local.circuit().clone();
        circuit.restore(self.circuits.shared().circuit());
        (circuit, self.circuits.context(now).now, local.ledger().clone())
    }

    /// Ranks breakers for eviction. One that is not closed protects its callers if the store fails.
    pub fn worth(&self) -> (bool, Duration) {
        let circuits = [self.circuits.shared().circuit(), self.circuits.local().circuit()];
        (circuits.iter().any(|it| it.state(0) != State::Closed), self.syncer.traffic().used_until())
    }

    /// Whether the breaker is in use, and so needs timeouts.
    pub fn is_active(&self) -> bool {
        self.syncer.is_active()
    }

    pub fn generation(&self) -> Generation {
        self.circuits.local().generation()
    }
}

impl Replica {
    fn link(&self) -> Link {
        self.syncer.link()
    }

    fn mark_used(&mut self, now: Duration) {
        self.syncer.traffic_mut().mark_used(now);
        self.circuits.shared_mut().view_mut().mark_used(now);
    }

    fn go_idle(&mut self) {
        if !(self.link().is_up() && self.circuits.shared().view().is_current()) {
            self.circuits.shared_mut().view_mut().invalidate();
        }
        self.syncer.go_idle();
    }

    /// Goes by the policy that the live settings make now.
    fn follow_settings(&mut self, now: Duration) {
        let view = self.circuits.shared().view();
        if let Some(policy) = self.tuning.follow(view.stored().live(), view.store_time(now))
            && (policy != *self.policy() || policy.label() != self.policy().label())
        {
            self.circuits.set_policy(policy);
            self.follow_link(now);
        }
    }

    /// Has this worker decide and throttle by itself, as far as the link calls for that.
    fn follow_link(&mut self, now: Duration) {
        if !self.link().is_up() {
            self.circuits.decide_locally(now);
        }
        if self.link().is_cut_off() {
            self.circuits.throttle_locally(now);
        }
    }

    fn admit(
        &mut self,
        call: Call,
        counted_in: Option<Generation>,
        now: Duration,
    ) -> Result<Ticket, Rejected> {
        let is_busy = self.syncer.traffic().is_busy(now);
        let decided = self.circuits.admit(call, counted_in, self.link(), is_busy, now);
        match decided.map(Ticket::generation) {
            Err(_) => self.syncer.traffic_mut().count_rejection(now),
            Ok(generation @ Some(_)) if generation != counted_in => {
                self.syncer.count_admission(&self.circuits, now);
            }
            Ok(_) => {}
        }
        decided
    }

    /// A call that was counted as admitted while it waited will not run after all.
    fn take_back_admission(&mut self, counted_in: Option<Generation>, now: Duration) {
        if let Some(generation) = counted_in {
            self.handle_end(Ticket::pending(generation), End::Reported(Outcome::Ignored), now);
        }
    }

    /// Counts the end of a call, and says whether its caller should wait for the store to have it.
    fn end_call(&mut self, admitted_in: Generation, counts: &Counts, now: Duration) -> bool {
        if admitted_in != self.generation() {
            return false;
        }
        self.mark_used(now);
        self.circuits.count(counts, now);
        if !self.link().is_up() {
            self.circuits.judge_locally(now);
        }
        self.syncer.count_end(counts, &self.circuits, now)
    }

    /// The same for a retry. Its call's failure has been counted, so a success makes that good.
    fn end_retry(&mut self, admitted_in: Generation, succeeded: u64, now: Duration) -> bool {
        let mut counts = Counts::with(|counts| counts.succeeded = succeeded);
        counts.excused = succeeded;
        succeeded > 0
            && self.circuits.has_failure_to_excuse(now)
            && self.end_call(admitted_in, &counts, now)
    }

    /// Ends a probe that is still running, and says whether the fleet is to hear of it.
    fn end_probe(&mut self, probe: Running, counts: &Counts, now: Duration) -> bool {
        self.mark_used(now);
        let Some(result) = self.circuits.end_probe(probe, counts, now) else { return false };
        if result == ProbeResult::Void {
            // Probes that decide nothing could otherwise come as fast as calls do.
            self.syncer.bid_wasted(now);
        }
        // A busy worker's other callers are better off rejected at once than kept waiting.
        if !self.syncer.traffic().is_busy(now) {
            self.syncer.rounds_mut().expect_change();
        }
        self.syncer.request(Reason::Decision, now);
        true
    }

    fn read_record(&mut self, reading: &Reading, now: Duration) -> Result<(), StoreError> {
        if self.circuits.read_record(reading, now)? {
            self.syncer.start_epoch();
            // The local circuit has been emptied, and may be deciding calls until the round ends.
            self.follow_link(now);
        }
        self.follow_settings(now);
        Ok(())
    }

    fn end_round(&mut self, result: Result<(), StoreError>, now: Duration) {
        let has_succeeded = result.is_ok();
        let Some(round) = self.syncer.end_round(result, self.circuits.jitter(), now) else {
            return;
        };
        self.circuits.probes_mut().void_bids(now);
        if has_succeeded {
            self.circuits.shared_mut().view_mut().confirm(round.started);
        }
        self.follow_link(now);
        if self.link().is_up() && self.circuits.rejoin(now) {
            self.syncer.request(Reason::Decision, now);
        }
        if self.syncer.traffic().is_idle() {
            // It was evicted while the round was out.
            self.go_idle();
        }
    }
}
