use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::admission::{self, Approach};
use super::bulkhead::Bulkhead;
use super::driver::Driven;
use super::error::{CallError, Error};
use super::extras::Note;
use super::force::Force;
use super::hold::Hold;
use super::operate;
use super::permit::{Delivery, Permit};
use super::snapshot::Snapshot;
use super::terms::{Cost, Terms};
use super::ticket_guard::TicketGuard;
use crate::clock::{Clock, block_on};
use crate::policy::{Layer, Policy};
use crate::replica::Order;
use crate::rules::{Outcome, Priority, Rejected, State};

/// A handle to one circuit that the fleet shares. Get one from
/// [`Fleet::breaker`](crate::Fleet::breaker); it is cheap to clone.
///
/// No store error ever comes out of a call. While the store is out of reach, a circuit fed by this
/// worker's own outcomes decides.
#[derive(Clone)]
pub struct Breaker {
    inner: Hold,
    terms: Terms,
}

impl Breaker {
    #[inline]
    pub(super) fn new(inner: Hold) -> Self {
        Self { inner, terms: Terms::default() }
    }

    /// A handle to the same breaker, whose calls have this `priority`.
    ///
    /// ```
    /// # use fleetbreak::{Breaker, Priority};
    /// # async fn summarize() -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn nightly(llm: &Breaker) -> anyhow::Result<()> {
    /// let summary = llm.with(Priority::Low).cost(1_200).call(summarize).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with(&self, priority: Priority) -> Self {
        Self { inner: self.inner.clone(), terms: Terms { priority, ..self.terms.clone() } }
    }

    /// A handle to the same breaker, each of whose calls spends `cost` of its
    /// [quotas](crate::PolicyBuilder::quota), in place of 1.
    #[must_use]
    pub fn cost(&self, cost: impl Into<Cost>) -> Self {
        let terms = Terms { priority: self.terms.priority, cost: cost.into() };
        Self { inner: self.inner.clone(), terms }
    }

    /// Lays one call's `terms` over this handle's.
    #[inline]
    pub(crate) fn set_terms(&mut self, terms: &Terms) {
        if !terms.are_usual() {
            self.terms = terms.over(&self.terms);
        }
    }

    /// The same, on a clone.
    pub(crate) fn on(&self, terms: &Terms) -> Self {
        Self { inner: self.inner.clone(), terms: terms.over(&self.terms) }
    }

    #[inline]
    pub(crate) fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Whether it has a quota or a cap, for which a call may have to queue.
    #[inline]
    pub(crate) fn has_limits(&self) -> bool {
        self.inner.grants().has_limits()
    }

    /// Runs `work` unless the circuit rejects it. `Ok` is a success; `Err` or a panic, a failure.
    ///
    /// Dropping the future is neutral, so an impatient client trips nothing. But a call that is
    /// dropped after four times as long as calls usually take has failed.
    ///
    /// `E` can be any type, so this cannot look inside it. If `work` uses another breaker, have
    /// [`call_with`](Self::call_with) ignore that one's rejections.
    ///
    /// # Errors
    ///
    /// [`CallError::Rejected`] if `work` did not run, and [`CallError::Failed`] with its error.
    #[inline]
    pub fn call<T, E, W, F>(&self, work: W) -> impl Future<Output = Result<T, CallError<E>>>
    where
        W: FnOnce() -> F,
        F: Future<Output = Result<T, E>>,
    {
        self.call_with(work, Outcome::of)
    }

    /// Like [`call`](Self::call), but `classify` says what each result means for the circuit. The
    /// result goes to the caller either way.
    ///
    /// ```
    /// # use fleetbreak::{Breaker, CallError, Outcome};
    /// # enum DbError { RowNotFound, BadQuery, Down }
    /// # async fn find_user() -> Result<String, DbError> { Err(DbError::RowNotFound) }
    /// # async fn user(db: &Breaker) -> Result<String, CallError<DbError>> {
    /// db.call_with(find_user, |result| match result {
    ///     Ok(_) | Err(DbError::RowNotFound) => Outcome::Success,
    ///     Err(DbError::BadQuery) => Outcome::Ignored,
    ///     Err(DbError::Down) => Outcome::Failure,
    /// })
    /// .await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call).
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "only the polling of a block can be inlined")]
    pub fn call_with<T, E, W, F, C>(
        &self,
        work: W,
        classify: C,
    ) -> impl Future<Output = Result<T, CallError<E>>>
    where
        W: FnOnce() -> F,
        F: Future<Output = Result<T, E>>,
        C: FnOnce(&Result<T, E>) -> Outcome,
    {
        #[inline(always)]
        async move {
            let ticket = match admission::try_admit(&self.inner, &self.terms) {
                Some(decided) => decided?,
                None => admission::admit_boxed(&self.inner, &self.terms, Approach::FIRST).await?,
            };
            let mut guard = TicketGuard::new(&*self.inner, ticket);
            let result = match guard.scope() {
                None => work().await,
                Some(scope) => Box::pin(scope.around(async { work().await })).await,
            };
            if let Some(delivery) = guard.report(classify(&result)) {
                delivery.await;
            }
            result.map_err(CallError::Failed)
        }
    }

    /// [`call`](Self::call) for code that is not async. It needs no runtime.
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call).
    #[inline]
    pub fn call_blocking<T, E>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, CallError<E>> {
        self.call_blocking_with(work, Outcome::of)
    }

    /// [`call_with`](Self::call_with) for code that is not async.
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call).
    #[inline]
    pub fn call_blocking_with<T, E>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Outcome,
    ) -> Result<T, CallError<E>> {
        let ticket = match admission::try_admit(&self.inner, &self.terms) {
            Some(decided) => decided?,
            None => admission::admit_blocking(&self.inner, &self.terms)?,
        };
        let mut guard = TicketGuard::new(&*self.inner, ticket);
        let result = match guard.scope() {
            None => work(),
            Some(scope) => scope.run(work),
        };
        if let Some(delivery) = guard.report(classify(&result)) {
            block_on(delivery);
        }
        result.map_err(CallError::Failed)
    }

    /// Asks to make one call, for work that does not fit in a closure. Report how it went on the
    /// [`Permit`].
    ///
    /// # Errors
    ///
    /// If the call must not be made.
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "only the polling of a block can be inlined")]
    pub fn acquire(&self) -> impl Future<Output = Result<Permit, Rejected>> {
        #[inline(always)]
        async move {
            match self.try_acquire() {
                Some(decided) => decided,
                None => self.acquire_as(Approach::FIRST).await,
            }
        }
    }

    /// [`acquire`](Self::acquire) for code that is not async.
    ///
    /// # Errors
    ///
    /// If the call must not be made.
    #[inline]
    pub fn acquire_blocking(&self) -> Result<Permit, Rejected> {
        let block = || {
            admission::admit_blocking(&self.inner, &self.terms)
                .map(|ticket| Permit::new(&self.inner, ticket))
        };
        self.try_acquire().unwrap_or_else(block)
    }

    /// Asks to try a failed call again, for a retry loop of your own.
    ///
    /// A retry spends the fleet's [retry budget](crate::PolicyBuilder::retry_budget). If it fails,
    /// that stays out of the window, so one bad request is one failure. If it succeeds, rate rules
    /// take that in place of the first attempt's failure.
    ///
    /// # Errors
    ///
    /// If the circuit rejects it or the budget is spent. Do not retry a rejection.
    pub async fn acquire_retry(&self) -> Result<Permit, Rejected> {
        self.acquire_as(Approach::RETRY).await
    }

    /// Whether it would turn a call away now, for a caller who can go elsewhere. If so, the call
    /// counts as skipped and not as rejected. If it cannot tell without the store, as when a probe is
    /// due, the answer is no.
    pub(crate) fn would_reject(&self, time_left: Duration) -> Option<Rejected> {
        admission::would_reject(&self.inner, &self.terms, time_left)
    }

    /// Takes one retry out of the fleet's budget, to hedge a slow attempt. Says whether it had one.
    pub(crate) fn spend_on_hedge(&self) -> bool {
        self.inner.step(|replica, now| replica.handle_hedge(now))
    }

    /// A time within which 95% of the fleet's attempts have lately ended, once that is known.
    pub(crate) fn p95(&self) -> Option<Duration> {
        self.inner.extras().p95()
    }

    /// Adds the duration of an attempt that has been cancelled to the fleet's latency histogram.
    pub(crate) fn took(&self, duration: Duration) {
        self.inner.extras().time(duration);
    }

    /// Whether a retry would be rejected now, so that waiting to make one is pointless.
    pub(crate) fn would_reject_retry(&self) -> bool {
        admission::would_reject_retry(&self.inner, &self.terms)
    }

    /// The answer to [`acquire`](Self::acquire), if it is known without a lock or a wait.
    #[inline(always)]
    pub(crate) fn try_acquire(&self) -> Option<Result<Permit, Rejected>> {
        Some(
            admission::try_admit(&self.inner, &self.terms)?
                .map(|ticket| Permit::new(&self.inner, ticket)),
        )
    }

    /// Asks by the way that may wait.
    pub(crate) async fn acquire_as(&self, approach: Approach) -> Result<Permit, Rejected> {
        admission::admit_boxed(&self.inner, &self.terms, approach)
            .await
            .map(|ticket| Permit::new(&self.inner, ticket))
    }

    /// Opens the circuit for `pause`, up to an hour, because the dependency asked for one, as with
    /// `Retry-After`. The whole fleet holds off. A circuit that was closed then closes again at
    /// once, and one that had tripped probes.
    ///
    /// It takes effect at once, awaited or not: see [`Delivery`].
    pub fn back_off(&self, pause: Duration) -> Delivery {
        Delivery::new(admission::back_off(&self.inner, pause))
    }

    /// The name that the fleet knows it by.
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// This worker's policy for it: the code's, under any keys that the fleet's
    /// [settings](crate::Settings) have for it, and under any [live ones](crate::LiveSettings).
    pub fn policy(&self) -> Policy {
        self.inner.step(|replica, _| replica.policy().clone())
    }

    /// Replaces this worker's policy for it. The state and the counts stay, and so do the keys that
    /// the fleet's [settings](crate::Settings) have for it.
    pub fn set_policy(&self, policy: Policy) {
        self.inner.layers().set_code(policy, |policy| self.inner.set_policy(policy));
    }

    /// The state that this worker's calls meet, as far as it knows. It asks no store, never waits
    /// for one, and changes nothing.
    ///
    /// A worker knows nothing of a breaker before its first call, and takes it for closed. Without
    /// pub/sub it hears of a change only while it makes calls. A [`snapshot`](Self::snapshot) asks.
    pub fn state(&self) -> State {
        self.inner.peek(|replica| replica.state(self.inner.clock().now()).0)
    }

    /// Reads the breaker from the store, once this worker's own counts are there. It changes no
    /// state.
    ///
    /// It waits no longer than a call would. If the store cannot be read, the snapshot has an
    /// [`error`](Snapshot::error) and shows this worker's own circuit.
    pub async fn snapshot(&self) -> Snapshot {
        operate::snapshot(self.inner.breaker()).await
    }

    /// Overrides the circuit for the whole fleet, in place of any earlier override.
    ///
    /// # Errors
    ///
    /// If the deadline or the reason is out of bounds, or the store fails.
    pub async fn force(&self, force: Force) -> Result<(), Error> {
        self.give(force.into_order()?).await
    }

    /// Ends an override. The circuit goes on from the state and the counts that it has beneath.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn release(&self) -> Result<(), Error> {
        self.give(Order::Release).await
    }

    /// Closes the circuit and empties its window, for the whole fleet. An override stays until it
    /// is released. It also mends a breaker whose data in the store is unreadable.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn reset(&self) -> Result<(), Error> {
        self.give(Order::Reset).await
    }

    async fn give(&self, order: Order) -> Result<(), Error> {
        operate::give(self.inner.breaker(), order, &self.inner.identity().author()).await
    }

    /// The policy that the program has given it, without the fleet's settings.
    #[cfg(feature = "http")]
    pub(crate) fn code_policy(&self) -> Policy {
        self.inner.layers().code()
    }

    /// Whether a program that asks for this breaker with `policy` means this one.
    pub(super) fn accepts(&self, policy: &Policy) -> bool {
        self.inner.layers().accepts(policy) || self.policy() == *policy
    }

    /// The settings that lie above a call's own in code, if there are any.
    #[inline]
    pub(crate) fn overrides(&self) -> Option<Arc<Layer>> {
        self.inner.layers().overrides()
    }

    #[inline]
    pub(crate) fn bulkhead(&self) -> &Bulkhead {
        self.inner.bulkhead()
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Arc<dyn Clock> {
        self.inner.driver().client().clock()
    }

    /// Counts something that happened around a call, for operators.
    pub(crate) fn note(&self, note: Note) {
        self.inner.note(note);
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.name()).finish_non_exhaustive()
    }
}
