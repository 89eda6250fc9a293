use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::admission;
use super::bulkhead::Bulkhead;
use super::driver::Driven;
use super::extras::Note;
use super::grants::Grant;
use super::hold::Hold;
use super::stack::Mark;
use super::store_wait::PendingDelivery;
use super::ticket_guard::TicketGuard;
use crate::clock::{Clock, block_on};
use crate::replica::Ticket;
use crate::rules::Outcome;

/// Leave to make one call. Report how it went with [`success`](Self::success),
/// [`failure`](Self::failure) or [`ignore`](Self::ignore).
///
/// A permit that is dropped unreported counts like a dropped [`call`](crate::Breaker::call), or as
/// a failure during a panic.
///
/// ```
/// # async fn send() -> std::io::Result<()> { Ok(()) }
/// # async fn publish(queue: &fleetbreak::Breaker) -> anyhow::Result<()> {
/// let permit = queue.acquire().await?.fail_on_drop();
/// send().await?; // an early return is a failure
/// permit.success().await;
/// # Ok(()) }
/// ```
#[must_use = "a permit that is dropped counts as an abandoned call"]
pub struct Permit(TicketGuard<Hold>);

impl Permit {
    #[inline]
    pub(super) fn new(breaker: &Hold, ticket: Ticket) -> Self {
        Self(TicketGuard::new(breaker.clone(), ticket))
    }

    /// The call succeeded.
    #[inline]
    pub fn success(self) -> Delivery {
        self.report(Outcome::Success)
    }

    /// The call failed.
    #[inline]
    pub fn failure(self) -> Delivery {
        self.report(Outcome::Failure)
    }

    /// The call failed in the way that `label` names, such as `deadlock` or `exit 2`.
    ///
    /// Operators see the [commonest labels](crate::Snapshot::failures), so use a few short ones that
    /// hold no secret. A label is cut to 48 bytes.
    pub fn failure_as(self, label: &str) -> Delivery {
        self.label(label);
        self.failure()
    }

    /// The call says nothing about the dependency. A probe frees its slot.
    #[inline]
    pub fn ignore(self) -> Delivery {
        self.report(Outcome::Ignored)
    }

    /// The call had this outcome.
    #[inline(always)]
    pub fn report(mut self, outcome: Outcome) -> Delivery {
        self.report_in_place(outcome)
    }

    /// Makes dropping this permit a failure, so that an early `?` is one. So is cancelling the
    /// future that holds it.
    #[inline]
    pub fn fail_on_drop(mut self) -> Self {
        self.0.fail_on_drop();
        self
    }

    /// Whether this call is a trial of a half-open circuit.
    pub fn is_probe(&self) -> bool {
        self.0.is_probe()
    }

    /// Runs `work` as this permit's call, for work that uses the same breaker inside.
    ///
    /// If this permit is the probe, or was given while calls are throttled, those inner calls ride on
    /// it. Otherwise they would be rejected, and the circuit could never recover.
    /// [`call`](crate::Breaker::call) does this by itself.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let scope = self.0.scope();
        async move {
            match scope {
                None => work.await,
                Some(scope) => Box::pin(scope.around(work)).await,
            }
        }
    }

    /// [`scope`](Self::scope) for work that is not async, or for one poll of a future.
    #[inline]
    pub fn enter<T>(&self, step: impl FnOnce() -> T) -> T {
        let _entered = self.entered();
        step()
    }

    /// The running code is part of this permit's call until what this returns is dropped.
    #[inline(always)]
    pub(crate) fn entered(&self) -> impl Sized + use<> {
        self.0.scope().map(|scope| scope.enter(None))
    }

    /// [`report`](Self::report) for a permit that lies inside something larger, which is costly to
    /// move.
    #[inline(always)]
    pub(crate) fn report_in_place(&mut self, outcome: Outcome) -> Delivery {
        Delivery(self.0.report(outcome))
    }

    /// Reports an attempt with which the dependency may have asked for fewer calls, or for a
    /// `pause`, as [`back_off`](crate::Breaker::back_off) takes it. One wait covers both.
    pub(crate) fn report_pushback(
        &mut self,
        outcome: Outcome,
        is_overload: bool,
        pause: Option<Duration>,
    ) -> Delivery {
        let reported =
            if is_overload { self.0.report_overload(outcome) } else { self.0.report(outcome) };
        Delivery(pause.and_then(|pause| admission::back_off(self.0.breaker(), pause)).or(reported))
    }

    /// The call's place under the fleet's cap, if it has one, to be given up at another time.
    pub(crate) fn take_place(&mut self) -> Option<Grant> {
        self.0.take_place()
    }

    /// Ends the call as dropping the permit would.
    pub(crate) fn abandon(&mut self) {
        self.0.abandon();
    }

    /// Tells operators how the call has failed.
    pub(crate) fn label(&self, label: &str) {
        self.0.breaker().label(label);
    }

    /// Counts something that happened to the call, for operators.
    pub(crate) fn note(&self, note: Note) {
        self.0.breaker().note(note);
    }

    /// The reply has begun to flow. The rest of its time is neither slow nor load.
    #[cfg(any(feature = "http", feature = "tower"))]
    pub(crate) fn answered(&mut self) {
        self.0.answered();
    }

    /// For a late result of this one's call.
    #[cfg(any(feature = "http", feature = "tower"))]
    pub(crate) fn sequel(&self) -> Sequel {
        Sequel(self.0.handle().clone())
    }

    #[inline]
    pub(crate) fn bulkhead(&self) -> &Bulkhead {
        self.0.breaker().bulkhead()
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Arc<dyn Clock> {
        self.0.breaker().driver().client().clock()
    }

    /// Adds the call's duration to the fleet's latency histogram. Call it before reporting.
    #[inline]
    pub(crate) fn took(&self, duration: Duration) {
        self.0.breaker().extras().time(duration);
    }
}

/// Lets a call that has been reported as a success fail after all.
#[cfg(any(feature = "http", feature = "tower"))]
pub(crate) struct Sequel(Hold);

#[cfg(any(feature = "http", feature = "tower"))]
impl Sequel {
    pub fn clock(&self) -> &dyn Clock {
        self.0.clock()
    }

    /// A permit for the current epoch, which the circuit is not asked for.
    pub fn permit(&self) -> Permit {
        let generation = self.0.peek(|replica| replica.generation());
        Permit::new(&self.0, Ticket::pending(generation))
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let breaker = self.0.breaker().name();
        f.debug_struct("Permit").field("breaker", breaker).field("probe", &self.is_probe()).finish()
    }
}

/// The wait for a report to reach the store.
///
/// The report is made already, so synchronous code can simply drop this. Waiting matters where the
/// process may exit next, or where the very next call must see the effect. A busy breaker's success
/// does not wait at all, and nothing waits longer than the store timeout.
pub struct Delivery(Option<PendingDelivery>);

impl Delivery {
    #[inline]
    pub(crate) fn new(wait: Option<PendingDelivery>) -> Self {
        Self(wait)
    }

    /// Blocks this thread in place of `.await`.
    #[inline]
    pub fn wait(self) {
        if let Some(wait) = self.0 {
            block_on(wait);
        }
    }
}

impl Future for Delivery {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(wait) = &mut self.0 {
            std::task::ready!(wait.as_mut().poll(cx));
            self.0 = None;
        }
        Poll::Ready(())
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("pending", &self.0.is_some()).finish()
    }
}
