//! What an attempt holds from when it is let in until its outcome is reported.

// The steps of a healthy call are always inlined, since moving their values costs more than they do.

use std::time::Duration;

use super::judgement::{Judgement, Label};
use super::nesting::{Inner, Outer, Seat};
use crate::clock::Clock;
use crate::fleet::{Approach, Breaker, Delivery, Note, Permit};
use crate::policy::Limits;
use crate::rules::{Outcome, Rejected};

/// The breaker's permit, and a place in its bulkhead. Dropping it abandons the call.
pub(crate) struct Admission {
    permit: Permit,
    seat: Seat,
    /// Its link to the calls that its work makes on the same breaker.
    as_outer: Outer,
}

impl Seat {
    #[inline(always)]
    fn take(breaker: &Breaker, limit: Option<usize>) -> Result<Self, Rejected> {
        let mut seat = Self { place: None, as_inner: Inner::join(breaker.bulkhead()) };
        if let Some(limit) = limit.filter(|_| !seat.has_place()) {
            seat.place = breaker.bulkhead().enter(limit, breaker.terms().priority);
            if seat.place.is_none() {
                breaker.note(Note::BulkheadFull);
                return Err(Rejected::BULKHEAD_FULL);
            }
        }
        Ok(seat)
    }

    /// For an attempt that is about to wait, and so takes a place even without a limit.
    fn take_now(breaker: &Breaker, limits: &Limits) -> Result<Self, Rejected> {
        Self::take(breaker, limits.max_concurrent.or(Some(usize::MAX)))
    }

    #[inline(always)]
    fn has_place(&self) -> bool {
        self.place.is_some() || self.as_inner.as_deref().is_some_and(Inner::has_place)
    }
}

impl Admission {
    #[inline(always)]
    fn new(permit: Permit, seat: Seat, cost: u64, is_retry: bool) -> Self {
        if let Some(inner) = &seat.as_inner {
            inner.admitted(is_retry);
        }
        Self { permit, seat, as_outer: Outer::costing(cost) }
    }

    /// Asks for a call's first attempt, if the answer is known without a wait.
    #[inline(always)]
    pub fn try_first(breaker: &Breaker, limits: &Limits) -> Option<Result<Self, Rejected>> {
        match Seat::take(breaker, limits.max_concurrent) {
            // What the attempt around it has paid for must not be paid again.
            Ok(seat) if seat.as_inner.is_some() && breaker.has_limits() => None,
            Ok(seat) => {
                let cost = breaker.terms().cost.amount();
                Some(breaker.try_acquire()?.map(|permit| Self::new(permit, seat, cost, false)))
            }
            Err(rejected) => Some(Err(rejected)),
        }
    }

    /// The same if it is not. It may queue for a quota or a place, but no longer than `time_left`.
    pub async fn first(
        breaker: &Breaker,
        limits: &Limits,
        time_left: Duration,
    ) -> Result<Self, Rejected> {
        Self::ask(breaker, limits, Approach { time_left, ..Approach::FIRST }).await
    }

    /// Asks for a later attempt, which spends the fleet's retry budget.
    pub(super) async fn retry(
        breaker: &Breaker,
        limits: &Limits,
        time_left: Duration,
    ) -> Result<Self, Rejected> {
        Self::ask(breaker, limits, Approach { time_left, ..Approach::RETRY }).await
    }

    async fn ask(
        breaker: &Breaker,
        limits: &Limits,
        mut approach: Approach,
    ) -> Result<Self, Rejected> {
        let seat = Seat::take_now(breaker, limits)?;
        if let Some(inner) = &seat.as_inner {
            approach.has_place = Some(inner.has_place());
            approach.paid = inner.take_payment().filter(|_| !approach.is_retry);
        }
        let cost = breaker.terms().cost.amount().max(approach.paid.unwrap_or(0));
        Ok(Self::new(breaker.acquire_as(approach).await?, seat, cost, approach.is_retry))
    }

    /// Until what this returns is dropped, calls on the same breaker are part of this one.
    #[inline(always)]
    pub fn enter(&mut self) -> impl Sized {
        (self.as_outer.enter(self.permit.bulkhead(), self.seat.has_place()), self.permit.entered())
    }

    /// Takes a place, if this has none of its own and borrows none.
    pub(super) fn hold_place(&mut self) {
        if !self.seat.has_place() {
            self.seat.place = Some(self.permit.bulkhead().enter_anyway());
        }
    }

    /// Gives up the place before the outcome is known, so that the call's own retry can have it.
    #[cfg(any(feature = "http", feature = "tower"))]
    pub fn release_place(&mut self) {
        self.seat.place = None;
        drop(self.permit.take_place());
        if let Some(inner) = &mut self.seat.as_inner {
            inner.return_place();
        }
    }

    #[inline]
    pub fn clock(&self) -> &dyn Clock {
        &**self.permit.clock()
    }

    #[inline]
    pub(super) fn took(&self, latency: Duration) {
        if !self.as_outer.wraps_one_call() {
            self.permit.took(latency);
        }
    }

    /// Tells operators how the attempt has failed.
    pub(super) fn label(&self, label: &str) {
        self.permit.label(label);
    }

    #[cold]
    fn label_in_words(&self, label: Label) {
        if let Some(words) = label.in_words() {
            self.label(&words);
        }
    }

    /// Tells the breaker how the attempt went. A call inside it may know better, and then changes
    /// `judgement`.
    #[inline(always)]
    pub fn report(&mut self, judgement: &mut Judgement) -> Delivery {
        if judgement.label.is_timeout() {
            self.permit.note(Note::TimedOut);
        }
        if judgement.is_overload {
            self.permit.note(Note::Overloaded);
        }
        self.as_outer.end(judgement);
        let is_handed_over = self.seat.as_inner.as_ref().is_some_and(|it| it.hand_over(judgement));
        self.as_outer.leave(&mut self.seat, &mut self.permit);
        if judgement.outcome == Outcome::Failure || judgement.is_overload {
            self.label_in_words(judgement.label);
        }
        if judgement.label == Label::GaveUp {
            // The rules for dropped calls tell an impatient caller from a dependency that hangs.
            self.permit.abandon();
            return Delivery::new(None);
        }
        let outcome = if is_handed_over { Outcome::Ignored } else { judgement.outcome };
        match (judgement.is_overload, judgement.shared_pause) {
            (false, None) => self.permit.report_in_place(outcome),
            (is_overload, pause) => self.permit.report_pushback(outcome, is_overload, pause),
        }
    }
}

/// For a reply that may go on for long.
#[cfg(any(feature = "http", feature = "tower"))]
impl Admission {
    /// If this is a probe, what it takes to [`resume`](Self::resume) once it has been reported.
    pub fn probe_sequel(&self) -> Option<crate::fleet::Sequel> {
        self.permit.is_probe().then(|| self.permit.sequel())
    }

    /// Its own places, for a reply that goes on after it has been reported.
    pub fn take_places(&mut self) -> Box<dyn Send + Sync> {
        Box::new((self.seat.place.take(), self.permit.take_place()))
    }

    /// For a late result of a call that has been reported already.
    pub fn resume(sequel: &crate::fleet::Sequel) -> Self {
        Self::new(sequel.permit(), Seat::default(), 0, false)
    }

    /// The reply has begun to flow. The rest of its time is neither slow nor load.
    pub fn answered(&mut self) {
        self.permit.answered();
    }
}
