//! A call's way out: by the gate if it can, and else by the replica.

use std::ops::Deref;

use super::grants::Grant;
use super::inner::BreakerInner;
use super::loser::Loser;
use super::scope::CallScope;
use super::store_wait::{PendingDelivery, deliver};
use crate::replica::limiter::Charge;
use crate::replica::{End, Ticket};
use crate::rules::Outcome;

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
    pub fn take(&mut self) -> Ticket {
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
