//! A call's way in and out: by the gate if it can, and else by the replica and perhaps the store.

use std::ops::Deref;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::driver::{Driven, Input};
use super::extras::Note;
use super::grants::Grant;
use super::inner::BreakerInner;
use super::loser::Loser;
use super::scope::CallScope;
use super::terms::Terms;
use crate::clock::{before, block_on};
use crate::replica::limiter::Charge;
use crate::replica::{Admission, Call, End, Replica, RoundId, Ticket, Wait};
use crate::rules::{Outcome, Priority, Refusal, Rejected, State};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// A wait for the store to have something that the replica has been told.
pub(super) type PendingDelivery = BoxFuture<'static, ()>;

/// How an attempt comes to ask.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub is_retry: bool,
    /// How long its caller's deadline lets it wait for a quota or a place.
    pub time_left: Duration,
    /// Whether it has the place of an attempt around it, if that is known.
    pub has_place: Option<bool>,
    /// Whether an attempt around it has paid for one call.
    pub is_paid_for: bool,
}

impl Entry {
    pub const FIRST: Self =
        Self { is_retry: false, time_left: Duration::MAX, has_place: None, is_paid_for: false };
    pub const RETRY: Self = Self { is_retry: true, ..Self::FIRST };

    fn call(self, breaker: &BreakerInner, terms: &Terms) -> Call {
        let is_nested = breaker.gate().scope().is_entered();
        Call { is_retry: self.is_retry, is_nested, priority: terms.priority }
    }

    fn charge(self, breaker: &BreakerInner, terms: &Terms) -> Charge {
        let has_place = self.has_place.unwrap_or_else(|| breaker.gate().scope().is_entered());
        let paid = u64::from(self.is_paid_for);
        let mut charge = Charge::of(terms.cost.amount());
        charge -= Charge { calls: paid, cost: paid, places: has_place.into() };
        charge
    }
}

/// Decides a first attempt without a lock, if that can be done.
#[inline(always)]
pub(super) fn try_admit(breaker: &BreakerInner, terms: &Terms) -> Option<Result<Ticket, Rejected>> {
    if (breaker.grants().has_limits() || terms.priority != Priority::Normal)
        && !pay_in_advance(breaker, terms)
    {
        return try_gate_for_few(breaker, terms.priority);
    }
    try_gate(breaker, Priority::Normal)
}

/// Takes a normal call's quota, if the gate will let it through and the worker holds enough.
#[inline]
fn pay_in_advance(breaker: &BreakerInner, terms: &Terms) -> bool {
    terms.priority == Priority::Normal
        && !terms.cost.is_estimate()
        && breaker.gate().passes_all()
        && breaker.grants().get().is_some_and(|grants| grants.try_spend(terms.cost.amount()))
}

#[inline(always)]
fn try_gate(breaker: &BreakerInner, priority: Priority) -> Option<Result<Ticket, Rejected>> {
    if let Some(ticket) = breaker.gate().pass() {
        return Some(Ok(ticket));
    }
    if let Some(rejected) = breaker.gate().reject() {
        return Some(Err(rejected));
    }
    breaker.gate().admit(priority, breaker)
}

/// The same for a call that is high or low, or that has yet to pay and so can only be rejected.
#[inline(never)]
fn try_gate_for_few(
    breaker: &BreakerInner,
    priority: Priority,
) -> Option<Result<Ticket, Rejected>> {
    let decided = match breaker.grants().has_limits() {
        true => breaker.gate().reject().map(Err),
        false => try_gate(breaker, priority),
    };
    decided.inspect(|_| note_priority(breaker, priority))
}

/// The throttle needs to know how many calls are high and how many are low.
fn note_priority(breaker: &BreakerInner, priority: Priority) {
    match priority {
        Priority::High => breaker.extras().note(Note::HighPriority),
        Priority::Normal => {}
        Priority::Low => breaker.extras().note(Note::LowPriority),
    }
}

/// Boxed, so that the callers' futures stay small.
#[cold]
pub(super) fn admit_boxed<'a>(
    breaker: &'a BreakerInner,
    terms: &'a Terms,
    entry: Entry,
) -> BoxFuture<'a, Result<Ticket, Rejected>> {
    Box::pin(admit(breaker, terms, entry))
}

#[cold]
pub(super) fn admit_blocking(breaker: &BreakerInner, terms: &Terms) -> Result<Ticket, Rejected> {
    block_on(admit(breaker, terms, Entry::FIRST))
}

/// Asks the limits, and then the circuit, so that a wait for the first is not taken for latency.
async fn admit(breaker: &BreakerInner, terms: &Terms, entry: Entry) -> Result<Ticket, Rejected> {
    let call = entry.call(breaker, terms);
    let Some(grants) = breaker.grants().in_force() else { return ask_circuit(breaker, call).await };
    let claim = async || {
        let claimed =
            grants.claim(entry.charge(breaker, terms), terms.priority, entry.time_left).await;
        claimed.inspect_err(|rejected| match rejected.refusal() {
            Refusal::Concurrency => breaker.note(Note::OverConcurrency),
            _ => breaker.note(Note::OverQuota),
        })
    };
    let (state, _) = breaker.peek(|replica| replica.state(breaker.clock().now()));
    let (grant, ticket) = if matches!(state, State::Open | State::ForcedOpen) {
        // Nobody queues only to be rejected. But the circuit may turn out to have closed.
        let mut guard = TicketGuard::new(breaker, ask_circuit(breaker, call).await?);
        (claim().await.inspect_err(|_| drop(guard.report(Outcome::Ignored)))?, guard.take())
    } else {
        (claim().await?, ask_circuit(breaker, call).await?)
    };
    let receipt = grant.spend();
    let ticket = if receipt.has_place() { ticket.with_place() } else { ticket };
    terms.cost.keep(receipt);
    Ok(ticket)
}

/// Has the gate or the replica decide, after one wait for the store if that is needed.
async fn ask_circuit(breaker: &BreakerInner, call: Call) -> Result<Ticket, Rejected> {
    note_priority(breaker, call.priority);
    if !call.is_retry
        && let Some(decided) = try_gate(breaker, call.priority)
    {
        return decided;
    }
    let decided = match breaker.step(|replica, now| replica.handle_call(call, now)) {
        Admission::Decided(decided) => decided,
        Admission::Wait(wait) => {
            let unfinished = Unfinished { breaker, wait };
            wait_for(breaker, wait.round, deadline(breaker)).await;
            std::mem::forget(unfinished);
            breaker.step(|replica, now| replica.handle_waited(wait, now))
        }
    };
    decided.or_else(|rejected| breaker.gate().unless_shadow(rejected))
}

/// Tells the replica of a caller that leaves while it waits.
struct Unfinished<'a> {
    breaker: &'a BreakerInner,
    wait: Wait,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.breaker.step(|replica, now| replica.handle_wait_dropped(self.wait, now));
    }
}

/// What a first attempt would be rejected with now. If anything, the call counts as skipped.
pub(super) fn would_reject(
    breaker: &BreakerInner,
    terms: &Terms,
    time_left: Duration,
) -> Option<Rejected> {
    let call = Entry::FIRST.call(breaker, terms);
    let ask_replica = || breaker.step(|replica, now| replica.handle_offer(call, now));
    if let Err(rejected) = breaker.gate().offer(terms.priority).unwrap_or_else(ask_replica) {
        note_priority(breaker, terms.priority);
        return Some(rejected);
    }
    let charge = Entry::FIRST.charge(breaker, terms);
    breaker.grants().in_force()?.offer(charge, terms.priority, time_left).err()
}

/// Whether the circuit or the retry budget would reject a retry now.
pub(super) fn would_reject_retry(breaker: &BreakerInner, terms: &Terms) -> bool {
    let call = Entry::RETRY.call(breaker, terms);
    breaker.step(|replica, now| replica.retry_refusal(call, now)).is_some()
}

pub(super) fn back_off(breaker: &BreakerInner, pause: Duration) -> Option<PendingDelivery> {
    deliver(breaker, |replica, now| replica.handle_pause(pause.min(LONGEST_BACK_OFF), now))
}

/// Gives the replica `input`, and returns the wait for the round that it names, if any.
#[cold]
fn deliver(
    breaker: &BreakerInner,
    input: impl FnOnce(&mut Replica, Duration) -> Option<RoundId>,
) -> Option<PendingDelivery> {
    let round = breaker.step(|replica, now| {
        input(replica, now).filter(|round| !replica.progress().releases_callers_of(*round))
    })?;
    let (breaker, deadline) = (breaker.owned()?, deadline(breaker));
    Some(Box::pin(async move { wait_for(&breaker, round, deadline).await }))
}

fn deadline(breaker: &BreakerInner) -> Duration {
    breaker.clock().now() + breaker.driver().client().wait_limit()
}

/// Waits for `round`. Once one caller has waited in vain, nobody waits until the store answers.
async fn wait_for(breaker: &BreakerInner, round: RoundId, deadline: Duration) {
    let client = breaker.driver().client();
    let deadline = if client.is_silent(breaker.name()) { Duration::ZERO } else { deadline };
    let released = breaker.until(|progress| progress.releases_callers_of(round));
    if before(breaker.clock(), deadline, released).await.is_none() {
        client.set_silent(breaker.name(), true);
        breaker.handle(Input::Silence);
    }
}

/// Makes sure that a ticket is handed back exactly once.
///
/// A closure call borrows the breaker, which spares it two writes to a count that all threads share.
pub(super) struct TicketGuard<B: Deref<Target = BreakerInner>> {
    breaker: B,
    /// Once it has been handed back, one that nothing counts. With a third field, the guard would
    /// no longer travel in registers.
    ticket: Ticket,
}

impl<B: Deref<Target = BreakerInner>> TicketGuard<B> {
    #[inline]
    pub fn new(breaker: B, ticket: Ticket) -> Self {
        Self { breaker, ticket }
    }

    #[inline]
    pub fn breaker(&self) -> &BreakerInner {
        &self.breaker
    }

    #[cfg(any(feature = "http", feature = "tower"))]
    pub fn handle(&self) -> &B {
        &self.breaker
    }

    #[cfg(any(feature = "http", feature = "tower"))]
    pub fn answered(&mut self) {
        self.ticket = self.breaker.step(|replica, now| replica.handle_answer(self.ticket, now));
    }

    pub fn is_probe(&self) -> bool {
        self.ticket.is_probe()
    }

    #[inline]
    pub fn fail_on_drop(&mut self) {
        self.ticket = self.ticket.failing_if_dropped();
    }

    /// The scope to run the call in, if it needs one.
    #[inline]
    pub fn scope(&self) -> Option<CallScope> {
        self.ticket.is_scoped().then(|| self.breaker.gate().scope())
    }

    /// Records `outcome`. If the caller should wait for the store to have it, returns that wait.
    #[inline(always)]
    pub fn report(&mut self, outcome: Outcome) -> Option<PendingDelivery> {
        let ticket = self.take();
        if outcome == Outcome::Success && self.breaker.gate().succeed(ticket) {
            return None;
        }
        report(&self.breaker, ticket, outcome)
    }

    /// The same for an attempt that the dependency found to be one too many.
    pub fn report_overload(&mut self, outcome: Outcome) -> Option<PendingDelivery> {
        if outcome != Outcome::Ignored {
            return self.report(outcome);
        }
        drop(self.take_place());
        let ticket = self.take();
        deliver(&self.breaker, |replica, now| replica.handle_end(ticket, End::Overloaded, now))
    }

    /// The call's place under the fleet's cap, if it has one.
    pub fn take_place(&mut self) -> Option<Grant> {
        take_place(&self.breaker, &mut self.ticket)
    }

    /// Ends a call that has not been reported, as a dropped one.
    #[inline]
    pub fn abandon(&mut self) {
        if self.ticket != Ticket::UNCOUNTED {
            let ticket = self.take();
            abandon(&self.breaker, ticket);
        }
    }

    #[inline]
    fn take(&mut self) -> Ticket {
        std::mem::replace(&mut self.ticket, Ticket::UNCOUNTED)
    }
}

impl<B: Deref<Target = BreakerInner>> Drop for TicketGuard<B> {
    #[inline]
    fn drop(&mut self) {
        self.abandon();
    }
}

#[inline]
fn take_place(breaker: &BreakerInner, ticket: &mut Ticket) -> Option<Grant> {
    ticket.take_place().then(|| Some(breaker.grants().get()?.grant(Charge::PLACE)))?
}

fn report(breaker: &BreakerInner, mut ticket: Ticket, outcome: Outcome) -> Option<PendingDelivery> {
    drop(take_place(breaker, &mut ticket));
    if breaker.gate().report(ticket, outcome, breaker) {
        return None;
    }
    deliver(breaker, |replica, now| replica.handle_end(ticket, End::Reported(outcome), now))
}

#[cold]
fn abandon(breaker: &BreakerInner, mut ticket: Ticket) {
    drop(take_place(breaker, &mut ticket));
    let end = match ticket.end_if_dropped() {
        _ if std::thread::panicking() => End::Reported(Outcome::Failure),
        End::Dropped => Loser::end_of_dropped_call(),
        end => end,
    };
    breaker.step(|replica, now| replica.handle_end(ticket, end, now));
}
