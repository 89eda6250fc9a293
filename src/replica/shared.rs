//! This worker's side of the fleet's circuit: what it has seen, and what it has yet to say.

use std::time::Duration;

use super::mismatch::Mismatch;
use super::notice::Notice;
use super::outbox::Outbox;
use super::pace::{Pace, TICK};
use super::record::RecordBody;
use super::roll_call::RollCall;
use super::shadow;
use super::throttler::Throttler;
use super::view::View;
use super::window::SharedWindow;
use crate::policy::Policy;
use crate::rules::{
    Circuit, Context, Counts, Evidence, Grace, LINGER, Millis, Roll, State, judge, millis,
};
use crate::store::{Batch, Reading, StoreError, Swap};

/// Among fewer workers than this, or with this many failures each, a rate that trips the circuit is
/// no accident of who has spoken first.
const MANY_WORKERS: u64 = 10;
const MANY_FAILURES: u64 = 4;

#[derive(Debug, Default)]
pub(super) struct SharedCircuit {
    view: View,
    window: SharedWindow,
    outbox: Outbox,
    roll_call: RollCall,
    mismatch: Mismatch,
    /// When a pause that the dependency asked for ends. It is kept until the store has it.
    pause_until: Option<Duration>,
    /// Whether the fleet's counts, when they were last read, showed trouble coming.
    is_troubled: bool,
    /// When this worker last learnt of a new epoch.
    epoch_began: Duration,
}

impl SharedCircuit {
    pub fn circuit(&self) -> &Circuit {
        self.view.circuit()
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn view_mut(&mut self) -> &mut View {
        &mut self.view
    }

    pub fn window(&self) -> &SharedWindow {
        &self.window
    }

    pub fn roll_call(&self) -> &RollCall {
        &self.roll_call
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Whether the circuit is closed, and no worker has seen trouble.
    pub fn is_calm(&self, store_time: Millis) -> bool {
        self.circuit().state(store_time) == State::Closed
            && !self.is_troubled
            && !self.view.stored().is_alert_on(store_time)
    }

    /// How promptly counts travel when it is not.
    pub fn pace_in_trouble(&self) -> Pace {
        Pace::in_trouble(self.roll_call.roll().workers)
    }

    /// Whether the counts that calm workers were holding have had time to come. Until then a rate
    /// would be judged on prompt failures over late successes.
    fn has_context(&self, cx: Context<'_>) -> bool {
        let time = millis(self.pace_in_trouble().period() + TICK);
        let workers = self.roll_call.roll().workers;
        !cx.policy.lets_counts_wait()
            || workers < MANY_WORKERS
            || self.window.all().window.failed / MANY_FAILURES >= workers
            || self.view.stored().alert().is_some_and(|alert| alert.has_been_on_for(time, cx.now))
    }

    /// The fleet's evidence, once all that this worker has counted arrives.
    pub fn expected(&self, store_time: Millis) -> Evidence {
        self.outbox.added_to(self.window.all(), store_time)
    }

    /// Whether that would trip the circuit.
    pub fn would_trip(&self, cx: Context<'_>, grace: Grace) -> bool {
        let all = Evidence { roll: self.roll_call.with_own_vote(), ..self.expected(cx.now) };
        let mine = self.outbox.added_to(self.window.mine(), cx.now);
        self.circuit().state(cx.now) == State::Closed
            && self.has_context(cx)
            && judge::fleet(cx.policy, &all, &mine, grace).is_some()
    }

    /// Tells the fleet to leave this worker's failures out of its rates. Otherwise one stray failure
    /// on a healthy worker would find the rate met.
    pub fn excuse_failures(&mut self, store_time: Millis, now: Duration) {
        let mine = self.outbox.added_to(self.window.mine(), store_time).window;
        let excused = mine.failed.saturating_sub(mine.excused);
        self.outbox.add(&Counts::with(|counts| counts.excused = excused), now);
    }

    /// Counts the end of a probe that began at `since`, unless the window has been emptied since.
    pub fn count_probe(&mut self, counts: &Counts, since: Duration, now: Duration) {
        if since >= self.epoch_began {
            self.outbox.add(counts, now);
        }
    }

    /// Notes a pause for the next round, and says whether it would change the circuit.
    pub fn back_off(&mut self, cx: Context<'_>, pause: Duration, now: Duration) -> bool {
        let mut paused = self.circuit().clone();
        paused.back_off(cx, pause);
        let is_news = paused != *self.circuit();
        if is_news {
            self.pause_until = self.pause_until.max(Some(now + pause));
        }
        is_news
    }

    /// What is left of a pause that the store does not have yet.
    pub fn pause_left(&self, now: Duration) -> Duration {
        self.pause_until.unwrap_or(now).saturating_sub(now)
    }

    pub fn set_policy(&mut self, old: &Policy, new: &Policy) {
        self.mismatch.ignore(old);
        if old.shadow() != new.shadow() {
            self.view.follow(new);
        }
    }

    pub fn take_batch(&mut self, policy: &Policy, is_ailing: bool, now: Duration) -> Batch {
        let (epoch, store_time) = (self.store_epoch(policy), self.view.store_time(now));
        let mut tally = self.outbox.send(epoch, store_time);
        self.roll_call.vote(is_ailing, &mut tally.counts, policy.window(), store_time);
        let is_shadow = policy.shadow();
        let counts = if is_shadow { shadow::conceal(tally.counts) } else { tally.counts };
        let window = policy.window().length();
        Batch::new(epoch, counts, tally.tail, policy.label().clone(), window, window + LINGER)
    }

    /// The epoch that the store must be in to take this worker's counts.
    fn store_epoch(&self, policy: &Policy) -> u64 {
        if policy.shadow() { self.view.stored().epoch() } else { self.circuit().epoch() }
    }

    /// The store has answered the sync that carried the last batch.
    pub fn batch_arrived(&mut self, reading: &Reading, policy: &Policy) {
        let window = policy.window();
        if let Some((batch, epoch)) = self.outbox.arrived(reading.now, window.span())
            && (reading.record.version == 0 || reading.record.epoch == epoch)
        {
            self.window.add_sent(&batch, reading, window);
            self.roll_call.arrived(window, reading.now);
        }
    }

    /// Takes in the record of `reading`, and says whether a new epoch has begun.
    pub fn read_record(
        &mut self,
        reading: &Reading,
        policy: &Policy,
        now: Duration,
    ) -> Result<bool, StoreError> {
        // In shadow mode the two differ, and a close of either circuit begins a new window.
        let epochs = |shared: &Self| (shared.circuit().epoch(), shared.store_epoch(policy));
        let before = epochs(self);
        self.view.read(reading, policy, now)?;
        let is_new_epoch = epochs(self) != before;
        if is_new_epoch {
            self.epoch_began = now;
            self.outbox.start_epoch();
            self.roll_call.start_epoch();
            self.window = SharedWindow::default();
        }
        Ok(is_new_epoch)
    }

    /// Takes in the rest of a reading whose record has been read.
    pub fn read_counts(&mut self, reading: &Reading, throttler: &mut Throttler, cx: Context<'_>) {
        let (stored, policy) = (self.view.stored(), cx.policy);
        // Otherwise the store has gone back, and its counts are from before the last close.
        if stored.circuit(policy).epoch() == self.circuit().epoch() {
            let buckets = stored.buckets(reading, policy);
            self.roll_call.read(&reading.buckets, policy.window(), reading.now);
            // Workers ail by their own policy, which says nothing about the one that is being tried.
            let is_trial = policy.shadow() && reading.policies.len() > 1;
            let roll = if is_trial { Roll::default() } else { self.roll_call.roll() };
            self.window.read(&buckets, reading, policy.window(), roll);
            throttler.read(reading, &buckets, self.view.circuit(), cx);
        }
        self.is_troubled = !throttler.is_calm() || judge::is_near(policy, self.window.all());
        self.mismatch.compare(policy, &reading.policies);
    }

    /// The circuit as the time, a pause, the fleet's counts and the `local` circuit would have it.
    pub fn next_circuit(
        &self,
        cx: Context<'_>,
        local: &Circuit,
        grace: Grace,
        now: Duration,
    ) -> Circuit {
        let mut next = self.circuit().clone();
        next.advance(cx);
        next.back_off(cx, self.pause_left(now));
        let all = self.window.all();
        let seconded = || judge::second(cx.policy, all, local.cause(cx.now)?);
        let found = judge::fleet(cx.policy, all, self.window.mine(), grace);
        if let Some(finding) = found.or_else(seconded).filter(|_| self.has_context(cx)) {
            next.trip(cx, finding, all);
        }
        next
    }

    /// The swap that stores `next`, unless the store has it already and needs no alert.
    pub fn swap_to(&mut self, next: Circuit, reading: &Reading, cx: Context<'_>) -> Option<Swap> {
        let stored = self.view.stored().circuit(cx.policy);
        // A store whose epoch has been garbled refuses every batch, until a swap sets it.
        let is_stored = next == *stored && reading.record.epoch == self.view.stored().epoch();
        let needs_alert = self.is_troubled
            && cx.policy.lets_counts_wait()
            && next.state(cx.now) == State::Closed
            && !self.view.stored().is_alert_on(cx.now);
        let restores_settings = self.view.stored().is_live_restored();
        if is_stored && !needs_alert && !restores_settings {
            self.pause_until = None;
            return None;
        }
        let announce = needs_alert || restores_settings || next.is_news_after(&stored);
        let mut body = self.body_with(next, reading, cx);
        if needs_alert {
            body.raise_alert(cx);
        }
        Some(body.to_swap(&reading.record, cx, announce))
    }

    /// The record as it was last read, with `circuit` in place of the one that this worker follows.
    pub fn body_with(&self, circuit: Circuit, reading: &Reading, cx: Context<'_>) -> RecordBody {
        let mut body = self.view.stored().clone();
        body.set_circuit(circuit, reading, cx);
        body
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        if let Some(transition) = self.view.poll_transition() {
            return Some(Notice::Transition(transition));
        }
        match self.outbox.take_dropped() {
            0 => self.mismatch.poll().map(Notice::PolicyMismatch),
            dropped => Some(Notice::OutcomesDropped(dropped)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Trip;
    use crate::store::Record;

    const NOW: Duration = Duration::from_secs(5);

    #[test]
    fn counts_that_are_still_on_their_way_can_foretell_a_trip() {
        let policy = Policy::builder().trip(Trip::failure_count(2)).build().unwrap();
        let cx = Context { now: 5_000, policy: &policy, worker: 1 };
        let failure = Counts::with(|counts| counts.failed = 1);
        let mut shared = SharedCircuit::default();
        shared.outbox_mut().add(&failure, NOW);
        shared.take_batch(&policy, true, NOW);
        assert!(!shared.would_trip(cx, Grace::NONE));
        shared.outbox_mut().add(&failure, NOW);
        assert!(shared.would_trip(cx, Grace::NONE));
    }

    #[test]
    fn a_pause_is_proposed_until_the_store_has_it() {
        let policy = Policy::default();
        let cx = Context { now: 5_000, policy: &policy, worker: 1 };
        let mut shared = SharedCircuit::default();
        let mut reading = Reading { now: cx.now, ..Reading::default() };
        assert!(shared.back_off(cx, NOW, NOW));
        let mut propose = |reading: &Reading| {
            shared.read_record(reading, &policy, NOW).unwrap();
            let next = shared.next_circuit(cx, &Circuit::default(), Grace::NONE, NOW);
            shared.swap_to(next, reading, cx)
        };
        assert!(propose(&reading).is_some());
        let swap = propose(&reading).unwrap();
        reading.record = Record::new(1, swap.epoch, swap.body);
        assert!(swap.announce && propose(&reading).is_none());
        assert_eq!(shared.pause_left(NOW), Duration::ZERO);
    }
}
