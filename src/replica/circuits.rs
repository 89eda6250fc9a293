//! The half of a replica that knows about calls and states. It keeps the shared circuit, the local
//! one and this worker's probes in step, and knows nothing of when the store is asked.

use std::time::Duration;

use fastrand::Rng;

use super::admission::Call;
use super::arbiter::Arbiter;
use super::attempts::Attempts;
use super::dropped;
use super::link::Link;
use super::local::LocalCircuit;
use super::notice::Notice;
use super::probe_result;
use super::probes::{Probes, Running};
use super::shared::SharedCircuit;
use super::throttler::Throttler;
use super::ticket::{End, Generation, Stamp, Ticket};
use super::worker::Worker;
use crate::policy::Policy;
use crate::rules::{
    Circuit, Context, Counts, Decision, Grace, Millis, Outcome, ProbeResult, Refusal, Rejected,
    Shed, State, judge,
};
use crate::store::{Batch, Reading, StoreError, Swap};

#[derive(Debug)]
pub(super) struct Circuits {
    worker: Worker,
    rng: Rng,
    shared: SharedCircuit,
    local: LocalCircuit,
    probes: Probes,
    throttler: Throttler,
    attempts: Attempts,
    /// Numbers the calls decided here, so that they are shed evenly. Each worker starts elsewhere.
    calls: u64,
    /// For the retry budget. It is drawn once a round, so that asking again does not help.
    luck: f64,
}

impl Circuits {
    pub fn new(worker: u32, policy: Policy, mut rng: Rng) -> Self {
        let (shared, local, throttler, attempts, luck) = Default::default();
        let (probes, calls) = (Probes::new(worker), rng.u64(..));
        let worker = Worker { id: worker, policy };
        Self { worker, rng, shared, local, probes, throttler, attempts, calls, luck }
    }

    pub fn policy(&self) -> &Policy {
        &self.worker.policy
    }

    pub fn shared(&self) -> &SharedCircuit {
        &self.shared
    }

    pub fn shared_mut(&mut self) -> &mut SharedCircuit {
        &mut self.shared
    }

    pub fn local(&self) -> &LocalCircuit {
        &self.local
    }

    pub fn probes(&self) -> &Probes {
        &self.probes
    }

    pub fn probes_mut(&mut self) -> &mut Probes {
        &mut self.probes
    }

    pub fn throttler(&self) -> &Throttler {
        &self.throttler
    }

    pub fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    pub fn context(&self, now: Duration) -> Context<'_> {
        self.worker.at(self.store_time(now))
    }

    pub fn arbiter(&self, link: Link, now: Duration) -> Arbiter<'_> {
        let throttled = self.throttler.shed(&self.worker.policy);
        Arbiter::new(&self.shared, &self.local, link, throttled, self.context(now), now)
    }

    /// Whether a call can be decided with no word from the store.
    pub fn knows_enough(&self, now: Duration) -> bool {
        let view = self.shared.view();
        if !view.is_current() {
            return view.is_fresh(now);
        }
        // The throttle's changes are not announced, so in trouble its share must be recent.
        let is_in_trouble =
            self.throttler.status().is_some() || view.stored().is_alert_on(self.store_time(now));
        let spacing = self.shared.pace_in_trouble().spacing().unwrap_or_default();
        !is_in_trouble || view.is_fresh(now.saturating_sub(spacing))
    }

    /// Whether nothing that this worker holds or knows could change a decision.
    pub fn is_calm(&self, now: Duration) -> bool {
        let store_time = self.store_time(now);
        self.worker.policy.lets_counts_wait()
            && self.shared.is_calm(store_time)
            && self.local.circuit().state(store_time) == State::Closed
            && !self.attempts.looks_odd(self.throttler.latency(), now)
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.shared.set_policy(&self.worker.policy, &policy);
        if policy.shadow() != self.worker.policy.shadow() {
            // What one mode has decided must not carry over to the other.
            self.local.stand_down();
            self.probes.clear();
        }
        self.worker.policy = policy;
    }

    /// Adds counts that all happened together.
    pub fn count(&mut self, counts: &Counts, now: Duration) {
        self.shared.outbox_mut().add(counts, now);
        self.local.count(counts, self.worker.policy.window(), now);
    }

    pub fn count_notes(&mut self, notes: &Counts, now: Duration) {
        self.shared.outbox_mut().add(notes, now);
        self.throttler.add_notes(notes);
    }

    /// Adds attempts that began, were rejected or ended, for the throttle.
    pub fn count_attempts(&mut self, counts: &Counts, now: Duration) {
        self.attempts.add(counts, self.throttler.latency(), now);
    }

    /// Decides `call` from what is known now, and counts it. A ramp sheds only a busy worker's
    /// calls. `counted_in` is where the call has been counted as admitted already, if it has.
    pub fn admit(
        &mut self,
        call: Call,
        counted_in: Option<Generation>,
        link: Link,
        is_busy: bool,
        now: Duration,
    ) -> Result<Ticket, Rejected> {
        self.calls = self.calls.wrapping_add(1);
        let arbiter = self.arbiter(link, now);
        let (is_local, state) = (arbiter.is_local(), arbiter.state());
        let generation = self.local.generation();
        let sheds = |shed| self.sheds(shed, call, self.calls, is_busy);
        let decided = match arbiter.decide(call) {
            Decision::Pass { shed } if sheds(shed) => Err(Decision::ask_again(shed.refusal())),
            Decision::Pass { shed } if call.is_retry => {
                arbiter.retry_budget(self.luck)?;
                self.count(&Counts::with(|counts| counts.retried = 1), now);
                Ok(Ticket::retry(generation).stamped(Stamp::of(now)).scoped_if(shed.is_some()))
            }
            // It is inside the probe, whose result stands for both.
            Decision::Pass { .. } if state == State::HalfOpen => return Ok(Ticket::UNCOUNTED),
            Decision::Pass { shed } => {
                if counted_in != Some(generation) {
                    self.count(&admitted(), now);
                }
                Ok(Ticket::counted(generation).stamped(Stamp::of(now)).scoped_if(shed.is_some()))
            }
            Decision::Probe if is_local => Ok(self.start_local_probe(now)),
            Decision::Probe => Err(Decision::ask_again(Refusal::Probing)),
            Decision::Reject(rejected) => Err(rejected),
        };
        if decided.is_ok() {
            self.count_attempts(&admitted(), now);
        } else {
            let rejected = Counts::with(|counts| counts.rejected = 1);
            self.count(&rejected, now);
            self.count_attempts(&rejected, now);
        }
        decided
    }

    /// Says what [`admit`](Self::admit) would. A call that it would reject is counted as skipped,
    /// and any other not at all.
    pub fn offer(
        &mut self,
        call: Call,
        link: Link,
        is_busy: bool,
        now: Duration,
    ) -> Result<(), Rejected> {
        let (arbiter, nth) = (self.arbiter(link, now), self.calls.wrapping_add(1));
        let rejected = match arbiter.decide(call) {
            Decision::Pass { shed } if self.sheds(shed, call, nth, is_busy) => {
                Decision::ask_again(shed.refusal())
            }
            Decision::Probe if !arbiter.is_local() => Decision::ask_again(Refusal::Probing),
            Decision::Pass { .. } | Decision::Probe => return Ok(()),
            Decision::Reject(rejected) => rejected,
        };
        if self.policy().shadow() && rejected.refusal() != Refusal::Forced {
            return Ok(());
        }
        self.calls = nth;
        let skipped = Counts::with(|counts| counts.skipped = 1);
        self.count(&skipped, now);
        self.count_attempts(&skipped, now);
        Err(rejected)
    }

    /// Counts a hedge as a retry, if the budget has room for it.
    pub fn spend_on_hedge(&mut self, link: Link, now: Duration) -> bool {
        let has_room = self.arbiter(link, now).hedge_budget(self.luck).is_ok();
        if has_room {
            self.count(&Counts::with(|counts| counts.retried = 1), now);
        }
        has_room
    }

    /// Counts the end of an attempt that `took` this long, and returns what it means for its call.
    pub fn end_attempt(&mut self, end: End, took: Duration, now: Duration) -> Counts {
        let latency = self.throttler.latency();
        let (for_call, for_load) = match end {
            End::Dropped => {
                dropped::judge(took, latency, self.attempts.drops(), &self.worker.policy)
            }
            End::Overtaken => dropped::judge_overtaken(self.attempts.drops(), self.policy()),
            End::Overloaded => (end.counts(false), End::Reported(Outcome::Failure)),
            End::Reported(_) => (end.counts(self.is_slow(took)), end),
        };
        self.attempts.add(&for_load.counts(false), latency, now);
        for_call
    }

    /// Whether `call` is shed, as the `nth`.
    fn sheds(&self, shed: Shed, call: Call, nth: u64, is_busy: bool) -> bool {
        shed.for_priority(call.priority, self.throttler.mix()).takes(nth)
            && (is_busy || shed.refusal() != Refusal::Ramp)
    }

    fn start_local_probe(&mut self, now: Duration) -> Ticket {
        let store_time = self.store_time(now);
        let probe = self.probes.start_local(self.shared.circuit(), store_time, now);
        self.change_local(now, |circuit, cx| {
            circuit.lease(cx, false, probe.lease);
        });
        Ticket::probe(probe.serial())
    }

    /// Gives a caller a lease that the fleet has granted, if there is one.
    pub fn claim_probe(&mut self, now: Duration) -> Option<Ticket> {
        let probe = self.probes.claim(now)?;
        self.shared.outbox_mut().add(&admitted(), now);
        self.count_attempts(&admitted(), now);
        Some(Ticket::probe(probe.serial()))
    }

    /// Ends a probe with these `counts`. If the fleet is to hear of it, returns its result.
    pub fn end_probe(
        &mut self,
        probe: Running,
        counts: &Counts,
        now: Duration,
    ) -> Option<ProbeResult> {
        let result = probe_result::judge(counts, now.saturating_sub(probe.since), self.policy());
        let traffic = self.local.evidence(self.worker.policy.window(), now);
        self.change_local(now, |circuit, cx| circuit.settle(cx, probe.lease, result, &traffic));
        if !self.probes.end(probe.lease, result, self.shared.circuit().epoch(), now) {
            return None;
        }
        self.shared.count_probe(counts, probe.since, now);
        Some(result)
    }

    /// Whether this worker's window has a failure that a retry could make good.
    pub fn has_failure_to_excuse(&self, now: Duration) -> bool {
        let own = self.local.evidence(self.worker.policy.window(), now).window;
        own.failed > own.excused
    }

    fn is_slow(&self, took: Duration) -> bool {
        self.worker.policy.slower_than().is_some_and(|limit| took > limit)
    }

    /// A probe that has run past a timeout that the policy sets, if one has.
    pub fn timed_out_probe(&self, now: Duration) -> Option<Running> {
        let timeout = self.worker.policy.fixed_probe_timeout()?;
        self.probes.running().find(|probe| now.saturating_sub(probe.since) >= timeout)
    }

    /// Does what time alone calls for, and says whether the fleet must hear of it.
    pub fn advance(&mut self, now: Duration) -> bool {
        self.shared.outbox_mut().expire(self.worker.policy.window().span(), now);
        self.probes.expire([self.shared.circuit(), self.local.circuit()], now);
        let limit = probe_result::due_within(self.throttler.latency(), self.policy());
        let is_news = limit.is_some_and(|limit| self.probes.mark_overdue(limit, now));
        let cx = self.worker.at(self.store_time(now));
        if !self.probes.is_empty() || self.local.circuit().is_ahead_of(cx.now) {
            self.local.change(cx, |circuit| self.probes.tend(circuit, cx));
        }
        if self.throttler.is_alone() {
            let load = self.attempts.take_load(self.throttler.latency(), now);
            self.throttler.add_own(load, self.local.circuit(), cx, now);
        }
        is_news
    }

    /// Notes a pause that the dependency asked for, and says whether the fleet has yet to hear.
    pub fn back_off(&mut self, pause: Duration, link: Link, now: Duration) -> bool {
        if !link.is_up() {
            self.change_local(now, |circuit, cx| circuit.back_off(cx, pause));
        }
        let cx = self.worker.at(self.store_time(now));
        self.shared.back_off(cx, pause, now)
    }

    pub fn take_batch(&mut self, now: Duration) -> Batch {
        let (latency, policy) = (self.throttler.latency(), &self.worker.policy);
        let own = self.local.evidence(policy.window(), now).window;
        let is_ailing =
            self.attempts.is_ailing(&own, latency, now) || judge::has_rate(policy, &own);
        let mut batch = self.shared.take_batch(policy, is_ailing, now);

        // A sick worker's load would look like the dependency's trouble, and throttle the others.
        let cx = self.worker.at(self.store_time(now));
        let is_sick = self.local.circuit().state(cx.now) != State::Closed
            || (is_ailing
                && self.attempts.is_suspect(latency, now)
                && !self.shared.roll_call().with_own_vote().has_quorum(policy));
        let load = self.attempts.take_load(latency, now);
        if !is_sick {
            load.write(&mut batch.counts, policy.shadow());
        }
        batch.memo = self.throttler.take_memo(cx);
        self.luck = self.rng.f64();
        batch
    }

    pub fn batch_arrived(&mut self, reading: &Reading) {
        self.shared.batch_arrived(reading, &self.worker.policy);
    }

    /// Takes in the record of `reading`, and says whether a new epoch has begun.
    pub fn read_record(&mut self, reading: &Reading, now: Duration) -> Result<bool, StoreError> {
        let is_new_epoch = self.shared.read_record(reading, &self.worker.policy, now)?;
        if is_new_epoch {
            self.local.start_epoch();
            self.attempts.end_drought();
        }
        Ok(is_new_epoch)
    }

    /// Takes in an announced record, which has been read, as far as that can be done with no counts.
    pub fn follow_announcement(&mut self, store_time: Millis) {
        let cx = self.worker.at(store_time);
        self.throttler.follow(self.shared.circuit(), cx);
    }

    /// Takes in the rest of `reading`, and works out what the record should say instead.
    /// `callers` are waiting, and could each be a probe.
    pub fn propose(&mut self, reading: &Reading, callers: usize, now: Duration) -> Option<Swap> {
        let cx = self.worker.at(reading.now);
        self.shared.read_counts(reading, &mut self.throttler, cx);
        self.probes.review(self.shared.circuit(), cx.now, now);
        self.probes.release_unclaimed(callers, now);

        // A trip is judged before the probes' results, since a close leaves these counts behind.
        let mut next = self.shared.next_circuit(cx, self.local.circuit(), self.grace(), now);
        let window = self.shared.window();
        self.probes.settle(&mut next, cx, window.all());
        self.probes.bid(&mut next, cx, window.others_wait(), callers, now);
        self.shared.swap_to(next, reading, cx)
    }

    /// Without the store: the local circuit goes on from all that is known of the fleet's.
    pub fn decide_locally(&mut self, now: Duration) {
        self.local.catch_up_with(self.shared.circuit());
        let pause = self.shared.pause_left(now);
        if !pause.is_zero() {
            self.change_local(now, |circuit, cx| circuit.back_off(cx, pause));
        }
        self.judge_locally(now);
    }

    pub fn judge_locally(&mut self, now: Duration) {
        let evidence = self.local.evidence(self.worker.policy.window(), now);
        if let Some(finding) = judge::alone(&self.worker.policy, &evidence, self.grace()) {
            self.change_local(now, |circuit, cx| circuit.trip(cx, finding, &evidence));
        }
    }

    /// No more of the fleet's counts will come, so the throttle goes by this worker's.
    pub fn throttle_locally(&mut self, now: Duration) {
        let workers = self.shared.roll_call().roll().workers;
        self.throttler.go_alone(workers, self.local.circuit(), now);
    }

    /// With a fresh view: follows the fleet, unless this worker has a trip of its own, which lasts
    /// until its own probes pass. Says whether it has just found that it is an outlier.
    pub fn rejoin(&mut self, now: Duration) -> bool {
        let store_time = self.store_time(now);
        if self.shared.circuit().state(store_time) != State::Closed {
            self.local.stand_down();
        } else if self.local.circuit().state(store_time) != State::Closed {
            self.local.catch_up_with(self.shared.circuit());
        } else {
            let own = self.local.evidence(self.worker.policy.window(), now);
            let others = self.shared.window().others();
            if let Some(finding) = judge::outlier(&self.worker.policy, &own, &others, self.grace())
            {
                self.change_local(now, |circuit, cx| circuit.trip(cx, finding, &own));
                self.shared.excuse_failures(store_time, now);
                return true;
            }
        }
        false
    }

    /// Whether all that this worker has counted would trip the fleet's circuit.
    pub fn would_trip(&self, now: Duration) -> bool {
        self.shared.would_trip(self.context(now), self.grace())
    }

    /// The rejection of a retry for which the budget has no room.
    pub fn retry_budget(&self, link: Link, now: Duration) -> Result<(), Rejected> {
        self.arbiter(link, now).retry_budget(self.luck)
    }

    pub fn jitter(&mut self) -> f64 {
        self.rng.f64()
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.shared
            .poll_notice()
            .or_else(|| self.local.poll_transition().map(Notice::LocalTransition))
            .or_else(|| self.throttler.poll_change().map(Notice::Throttle))
    }

    fn store_time(&self, now: Duration) -> Millis {
        self.shared.view().store_time(now)
    }

    pub fn grace(&self) -> Grace {
        self.throttler.grace(&self.worker.policy)
    }

    fn change_local(&mut self, now: Duration, change: impl FnOnce(&mut Circuit, Context<'_>)) {
        let cx = self.worker.at(self.store_time(now));
        self.local.change(cx, |circuit| change(circuit, cx));
    }
}

pub(super) fn admitted() -> Counts {
    Counts::with(|counts| counts.admitted = 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Trip;
    use crate::rules::Bucket;

    const NOW: Duration = Duration::from_secs(1);

    fn calls(succeeded: u64, failed: u64) -> Counts {
        let admitted = succeeded + failed;
        [("admitted", admitted), ("succeeded", succeeded), ("failed", failed)].into_iter().collect()
    }

    /// A worker that has made 30 calls, which all failed, beside others that made `others`.
    fn failing_beside(others: &Counts) -> (Circuits, Option<Swap>) {
        let policy = Policy::builder().trip(Trip::failure_rate(0.5, 20)).build().unwrap();
        let mut circuits = Circuits::new(1, policy, Rng::with_seed(0));
        circuits.count(&calls(0, 30), NOW);
        circuits.count_attempts(&calls(0, 30), NOW);
        let mut counts = circuits.take_batch(NOW).counts;
        counts.merge(others);
        counts.add("joined", 1);
        counts.add("fell", others.failed.min(1));
        let reading =
            Reading { now: 1_000, buckets: vec![Bucket::new(1_000, counts)], ..Reading::default() };
        circuits.batch_arrived(&reading);
        circuits.read_record(&reading, NOW).unwrap();
        let swap = circuits.propose(&reading, 0, NOW);
        (circuits, swap)
    }

    #[test]
    fn a_worker_that_fails_alone_opens_only_its_local_circuit() {
        let (mut circuits, swap) = failing_beside(&calls(25, 0));
        assert!(!swap.unwrap().body.contains("open"), "it only alerts the others");
        assert!(circuits.rejoin(NOW));
        assert!(circuits.admit(Call::default(), None, Link::Up, false, NOW).is_err());
        assert_eq!(circuits.shared().expected(1_000).window.excused, 30);
    }

    #[test]
    fn a_worker_that_fails_like_the_rest_proposes_a_trip() {
        let (mut circuits, swap) = failing_beside(&calls(0, 25));
        assert!(swap.unwrap().body.contains("open") && !circuits.rejoin(NOW));
    }
}
