//! A call's way in: by the gate if it can, and else by the replica and perhaps the store.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};

use super::extras::Note;
use super::inner::BreakerInner;
use super::store_wait::{PendingDelivery, deadline, deliver, wait_for};
use super::terms::Terms;
use super::ticket_guard::TicketGuard;
use crate::clock::block_on;
use crate::replica::limiter::Charge;
use crate::replica::{Admission, Call, Ticket, Wait};
use crate::rules::{Outcome, Priority, Refusal, Rejected, State};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);
/// How often a call that queues looks whether the circuit has opened.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// How an attempt comes to ask.
#[derive(Clone, Copy)]
pub(crate) struct Approach {
    pub is_retry: bool,
    /// How long its caller's deadline lets it wait for a quota or a place.
    pub time_left: Duration,
    /// Whether it has the place of an attempt around it, if that is known.
    pub has_place: Option<bool>,
    /// The cost of the call, if an attempt around it has paid for one.
    pub paid: Option<u64>,
}

impl Approach {
    pub const FIRST: Self =
        Self { is_retry: false, time_left: Duration::MAX, has_place: None, paid: None };
    pub const RETRY: Self = Self { is_retry: true, ..Self::FIRST };

    fn call(self, breaker: &BreakerInner, terms: &Terms) -> Call {
        let is_nested = breaker.gate().scope().is_entered();
        Call { is_retry: self.is_retry, is_nested, priority: terms.priority }
    }

    fn charge(self, breaker: &BreakerInner, terms: &Terms) -> Charge {
        let has_place = self.has_place.unwrap_or_else(|| breaker.gate().scope().is_entered());
        let (calls, cost) = self.paid.map_or((0, 0), |cost| (1, cost));
        let mut charge = Charge::of(terms.cost.amount());
        charge -= Charge { calls, cost, places: has_place.into() };
        charge
    }
}

/// Decides a first attempt without a lock, if that can be done.
#[inline(always)]
pub(super) fn try_admit(breaker: &BreakerInner, terms: &Terms) -> Option<Result<Ticket, Rejected>> {
    if terms.priority != Priority::Normal {
        return try_gate_unpaid(breaker, terms.priority);
    }
    if breaker.grants().has_limits() {
        return try_gate_paying(breaker, terms);
    }
    try_gate(breaker, Priority::Normal)
}

/// For a normal call under limits. It pays first, if the gate is likely to let it through.
#[inline]
fn try_gate_paying(breaker: &BreakerInner, terms: &Terms) -> Option<Result<Ticket, Rejected>> {
    let (grants, cost) = (breaker.grants().get()?, terms.cost.amount());
    if terms.cost.is_estimate() || !breaker.gate().passes_all() || !grants.try_spend(cost) {
        return try_gate_unpaid(breaker, Priority::Normal);
    }
    let decided = try_gate(breaker, Priority::Normal);
    if !matches!(decided, Some(Ok(_))) {
        grants.unspend(cost);
    }
    decided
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

/// For a call that has paid nothing. Under limits it can therefore only be rejected.
#[inline(never)]
fn try_gate_unpaid(breaker: &BreakerInner, priority: Priority) -> Option<Result<Ticket, Rejected>> {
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
    approach: Approach,
) -> BoxFuture<'a, Result<Ticket, Rejected>> {
    Box::pin(admit(breaker, terms, approach))
}

#[cold]
pub(super) fn admit_blocking(breaker: &BreakerInner, terms: &Terms) -> Result<Ticket, Rejected> {
    block_on(admit(breaker, terms, Approach::FIRST))
}

/// Asks the limits, and then the circuit, so that a wait for the first is not taken for latency.
async fn admit(
    breaker: &BreakerInner,
    terms: &Terms,
    approach: Approach,
) -> Result<Ticket, Rejected> {
    let call = approach.call(breaker, terms);
    // A limit that has been raised or removed since this worker last looked must refuse nobody.
    if breaker.grants().has_limits()
        && !breaker.gate().passes_all()
        && let Some(view) = deliver(breaker, |replica, now| replica.handle_limited_call(call, now))
    {
        view.await;
    }
    // The circuit goes first where it is open, since nobody queues only to be rejected. It does too
    // where no limit is known, since the store's reply may bring one that was set live.
    let mut admitted = None;
    if !breaker.grants().has_limits() || is_open(breaker) {
        admitted = Some(TicketGuard::new(breaker, ask_circuit(breaker, call).await?));
    }
    let mut grant = None;
    if let Some(grants) = breaker.grants().in_force() {
        let charge = approach.charge(breaker, terms);
        let claim = pin!(grants.claim(charge, terms.priority, approach.time_left));
        let claimed = match select(claim, pin!(queue_until_open(breaker))).await {
            Either::Left((claimed, _)) => claimed,
            Either::Right(((), claim)) => {
                if admitted.is_none() {
                    admitted = Some(TicketGuard::new(breaker, ask_circuit(breaker, call).await?));
                }
                claim.await
            }
        };
        grant = Some(claimed.inspect_err(|rejected| {
            breaker.note(match rejected.refusal() {
                Refusal::Concurrency => Note::OverConcurrency,
                _ => Note::OverQuota,
            });
            drop(admitted.as_mut().map(|guard| guard.report(Outcome::Ignored)));
        })?);
    }
    let ticket = match &mut admitted {
        Some(guard) => guard.take(),
        None => ask_circuit(breaker, call).await?,
    };
    let Some(grant) = grant else { return Ok(ticket) };
    let receipt = grant.spend();
    let ticket = if receipt.has_place() { ticket.with_place() } else { ticket };
    terms.cost.keep(receipt);
    Ok(ticket)
}

fn is_open(breaker: &BreakerInner) -> bool {
    let (state, _) = breaker.peek(|replica| replica.state(breaker.clock().now()));
    matches!(state, State::Open | State::ForcedOpen)
}

/// What a call does while it queues. Being counted has even a new worker hear from the fleet.
async fn queue_until_open(breaker: &BreakerInner) {
    breaker.note(Note::Queued);
    loop {
        breaker.clock().sleep_until(breaker.clock().now() + LOOK_EVERY).await;
        if is_open(breaker) {
            return;
        }
    }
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
    let call = Approach::FIRST.call(breaker, terms);
    let ask_replica = || breaker.step(|replica, now| replica.handle_offer(call, now));
    if let Err(rejected) = breaker.gate().offer(terms.priority).unwrap_or_else(ask_replica) {
        note_priority(breaker, terms.priority);
        return Some(rejected);
    }
    let charge = Approach::FIRST.charge(breaker, terms);
    breaker.grants().in_force()?.offer(charge, terms.priority, time_left).err()
}

/// Whether the circuit or the retry budget would reject a retry now.
pub(super) fn would_reject_retry(breaker: &BreakerInner, terms: &Terms) -> bool {
    let call = Approach::RETRY.call(breaker, terms);
    breaker.step(|replica, now| replica.retry_refusal(call, now)).is_some()
}

pub(super) fn back_off(breaker: &BreakerInner, pause: Duration) -> Option<PendingDelivery> {
    deliver(breaker, |replica, now| replica.handle_pause(pause.min(LONGEST_BACK_OFF), now))
}
