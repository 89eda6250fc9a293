//! A call's way in and out: by the gate if it can, and else by the replica and perhaps the store.

use std::ops::Deref;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::driver::{Driven, Input};
use super::inner::BreakerInner;
use super::loser::Loser;
use super::scope::CallScope;
use crate::clock::{before, block_on};
use crate::replica::{Admission, Call, End, Replica, RoundId, Ticket, Wait};
use crate::rules::{Outcome, Rejected};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// A wait for the store to have something that the replica has been told.
pub(super) type PendingDelivery = BoxFuture<'static, ()>;

/// Decides a first attempt without the lock, if that can be done.
#[inline(always)]
pub(super) fn try_admit(breaker: &BreakerInner) -> Option<Result<Ticket, Rejected>> {
    if let Some(ticket) = breaker.gate().pass() {
        return Some(Ok(ticket));
    }
    if let Some(rejected) = breaker.gate().reject() {
        return Some(Err(rejected));
    }
    breaker.gate().admit(breaker.clock())
}

/// Boxed, so that the callers' futures stay small.
#[cold]
pub(super) fn admit_boxed(
    breaker: &BreakerInner,
    is_retry: bool,
) -> BoxFuture<'_, Result<Ticket, Rejected>> {
    Box::pin(admit(breaker, is_retry))
}

#[cold]
pub(super) fn admit_blocking(breaker: &BreakerInner) -> Result<Ticket, Rejected> {
    block_on(admit(breaker, false))
}

/// Has the replica decide, after one wait for the store if it needs that.
async fn admit(breaker: &BreakerInner, is_retry: bool) -> Result<Ticket, Rejected> {
    let call = Call { is_retry, is_nested: breaker.gate().scope().is_entered() };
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
pub(super) fn would_reject(breaker: &BreakerInner) -> Option<Rejected> {
    let call = Call { is_retry: false, is_nested: breaker.gate().scope().is_entered() };
    breaker.step(|replica, now| replica.handle_offer(call, now)).err()
}

/// Whether a retry would be rejected now.
pub(super) fn would_reject_retry(breaker: &BreakerInner) -> bool {
    let call = Call { is_retry: true, is_nested: breaker.gate().scope().is_entered() };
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
        let ticket = self.take();
        deliver(&self.breaker, |replica, now| replica.handle_end(ticket, End::Overloaded, now))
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

fn report(breaker: &BreakerInner, ticket: Ticket, outcome: Outcome) -> Option<PendingDelivery> {
    if breaker.gate().report(ticket, outcome, breaker.clock()) {
        return None;
    }
    deliver(breaker, |replica, now| replica.handle_end(ticket, End::Reported(outcome), now))
}

#[cold]
fn abandon(breaker: &BreakerInner, ticket: Ticket) {
    let end = match ticket.end_if_dropped() {
        _ if std::thread::panicking() => End::Reported(Outcome::Failure),
        End::Dropped => Loser::end_of_dropped_call(),
        end => end,
    };
    breaker.step(|replica, now| replica.handle_end(ticket, end, now));
}
