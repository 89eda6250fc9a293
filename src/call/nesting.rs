//! Calls that are made inside an attempt on the same breaker.
//!
//! A command may call an HTTP client that has the same name. The two are one call to the dependency,
//! so they have one place, one charge, one outcome and one series of retries. The outer attempt
//! reports that outcome, since it may be the probe, but goes by what the inner call has seen.
//!
//! An attempt that makes several calls is not one call. It lends its place to one at a time, and
//! each counts for itself.

use std::sync::Arc;
use std::thread::LocalKey;

use parking_lot::Mutex;

use super::judgement::Judgement;
use crate::fleet::{Bulkhead, CallStack, Grant, Mark, Permit, Place};
use crate::rules::Outcome;

thread_local! {
    static ATTEMPTS: CallStack<Running> = const { CallStack::new() };
}

/// An attempt that the running code is a step of.
#[derive(Clone, Copy)]
struct Running {
    bulkhead: usize,
    has_place: bool,
    cost: u64,
}

impl Mark for Running {
    type Loan = Arc<Mutex<Shared>>;

    const STACK: &'static LocalKey<CallStack<Self>> = &ATTEMPTS;
}

/// An attempt's place in the bulkhead: its own, or that of an attempt around it.
#[derive(Default)]
pub(super) struct Seat {
    /// Under a limit it is taken before the permit. Otherwise it is taken when the attempt first
    /// waits, so that other callers' limits count this attempt too.
    pub place: Option<Place>,
    /// Boxed, since few attempts have it and all move it.
    pub as_inner: Option<Box<Inner>>,
}

/// What an attempt shares with the calls inside it.
#[derive(Default)]
struct Shared {
    calls: u32,
    has_retried: bool,
    is_place_lent: bool,
    is_payment_taken: bool,
    /// The attempt's seat and its place in the fleet, if it has ended while they were lent.
    left_behind: Option<(Seat, Option<Grant>)>,
    /// What the only call so far has made of its latest result.
    handed_over: Option<Judgement>,
    has_outer_ended: bool,
}

/// An attempt's side.
pub(super) struct Outer {
    /// What it has paid of any quota.
    cost: u64,
    /// Made by the first call inside, so that other attempts allocate nothing.
    shared: Option<Arc<Mutex<Shared>>>,
}

impl Outer {
    #[inline(always)]
    pub fn costing(cost: u64) -> Self {
        Self { cost, shared: None }
    }

    /// The running code is a step of the attempt until what this returns is dropped.
    #[inline(always)]
    pub fn enter(&mut self, bulkhead: &Bulkhead, has_place: bool) -> impl Sized + use<'_> {
        Running { bulkhead: bulkhead.id(), has_place, cost: self.cost }
            .enter(Some(&mut self.shared))
    }

    /// Whether the attempt is only a wrapper around one call.
    #[inline]
    pub fn wraps_one_call(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.lock().calls == 1)
    }

    /// Ends the attempt, and corrects its judgement by what the call inside it has seen.
    #[inline]
    pub fn end(&self, judgement: &mut Judgement) {
        if let Some(shared) = &self.shared {
            shared.lock().end(judgement);
        }
    }

    /// Gives up `seat`, unless a call inside has its place, as a response that is still being read
    /// does. That call then keeps it.
    #[inline(always)]
    pub fn leave(&self, seat: &mut Seat, permit: &mut Permit) {
        if let Some(shared) = &self.shared {
            shared.lock().keep_if_lent(seat, permit);
        }
        seat.place = None;
        seat.as_inner = None;
    }
}

impl Shared {
    #[cold]
    fn keep_if_lent(&mut self, seat: &mut Seat, permit: &mut Permit) {
        if self.is_place_lent {
            self.left_behind = Some((std::mem::take(seat), permit.take_place()));
        }
    }

    #[cold]
    fn end(&mut self, outer: &mut Judgement) {
        self.has_outer_ended = true;
        outer.is_retryable &= !self.has_retried;
        let Some(inner) = self.handed_over.filter(|_| self.calls == 1) else { return };
        // The work can go wrong after a call that went well, and can hang after any.
        let is_own_fault = inner.label.is_ok() || outer.label.is_timeout();
        if outer.outcome != Outcome::Failure || !is_own_fault {
            outer.outcome = inner.outcome;
            outer.is_retryable &= inner.is_retryable;
            outer.retry_after = inner.retry_after;
        }
    }
}

/// The side of one attempt of a call inside.
pub(super) struct Inner {
    shared: Arc<Mutex<Shared>>,
    has_place: bool,
    outer_cost: u64,
}

impl Inner {
    /// Borrows the outer attempt's place, if that is free. `None` outside any attempt.
    #[inline(always)]
    pub fn join(bulkhead: &Bulkhead) -> Option<Box<Self>> {
        Running::find(|attempt| attempt.bulkhead == bulkhead.id(), Self::of)
    }

    #[cold]
    fn of(attempt: Running, shared: &mut Option<Arc<Mutex<Shared>>>) -> Box<Self> {
        let shared = Arc::clone(shared.get_or_insert_default());
        let has_place =
            attempt.has_place && !std::mem::replace(&mut shared.lock().is_place_lent, true);
        Box::new(Self { shared, has_place, outer_cost: attempt.cost })
    }

    #[cold]
    pub fn admitted(&self, is_retry: bool) {
        let mut shared = self.shared.lock();
        shared.has_retried |= is_retry;
        shared.calls = shared.calls.saturating_add((!is_retry).into());
    }

    #[inline]
    pub fn has_place(&self) -> bool {
        self.has_place
    }

    /// What the outer attempt has paid, for the first call inside it that asks.
    pub fn take_payment(&self) -> Option<u64> {
        (!std::mem::replace(&mut self.shared.lock().is_payment_taken, true))
            .then_some(self.outer_cost)
    }

    pub fn return_place(&mut self) {
        if std::mem::take(&mut self.has_place) {
            let mut shared = self.shared.lock();
            shared.is_place_lent = false;
            shared.left_behind = None;
        }
    }

    /// Leaves the outcome to the outer attempt, and says whether it could.
    #[cold]
    pub fn hand_over(&self, judgement: &Judgement) -> bool {
        let mut shared = self.shared.lock();
        shared.handed_over = Some(*judgement);
        // A body may break after the outer attempt has reported a success.
        shared.calls == 1 && !(shared.has_outer_ended && judgement.outcome == Outcome::Failure)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.return_place();
    }
}
