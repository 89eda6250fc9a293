//! A closure that is called on a group.

use std::pin::pin;

use super::attempt::Attempt;
use super::group::Group;
use super::judgement::Judgement;
use super::retry::run;
use super::route::{Route, Target};
use super::work::Work;
use crate::fleet::{Breaker, CallError};
use crate::policy::{Limits, Retry};
use crate::rules::Outcome;

/// Whether a closure that a [`Group`] calls may be called again. `E` is its error.
#[derive(Debug)]
#[non_exhaustive]
pub enum Repeat<E> {
    /// It is called once, with the first member that will have it.
    Never,
    /// It is called again only after an error for which the function holds. That error must prove
    /// that the dependency saw nothing, as a refused connection does.
    IfUnsent(Retry, fn(&E) -> bool),
    /// It does no harm if it is applied twice, so it may follow any failure, and be hedged.
    Idempotent(Retry),
}

impl<E> Clone for Repeat<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Repeat<E> {}

impl<E> Repeat<E> {
    /// The limits of an attempt at `breaker`. Of the settings, only the keys of a [`Retry`] apply.
    fn limits(self, breaker: &Breaker) -> Limits {
        let retry = match self {
            Self::Never => Retry::never(),
            Self::IfUnsent(retry, _) | Self::Idempotent(retry) => retry,
        };
        let code = Limits::UNSET.with_retry(retry);
        breaker.overrides().map_or(code, |it| code.with_retry(it.limits.over(&code).retry()))
    }

    fn allows<T>(self, result: &Result<T, E>) -> bool {
        match self {
            Self::Never => false,
            Self::IfUnsent(_, is_unsent) => result.as_ref().is_err_and(is_unsent),
            Self::Idempotent(_) => true,
        }
    }
}

// These promise `Send` themselves, since the compiler cannot work it out for a caller whose error is
// a `Box<dyn Error>`.
impl<M: Send + Sync> Group<M> {
    /// Runs `work` with a member that will have it, and with others as far as `repeat` allows. `Ok`
    /// is a success, and `Err` a failure.
    ///
    /// Like [`Breaker::call`] it sets no timeout. For one, run a [command](crate::command).
    ///
    /// # Errors
    ///
    /// [`CallError::Failed`] with the last attempt's error. If no member would have the call,
    /// [`CallError::Rejected`] by the one that says to come back soonest.
    pub fn call<'a, T: Send, E: Send, F>(
        &'a self,
        repeat: Repeat<E>,
        work: impl Fn(&'a M) -> F + Send + Sync,
    ) -> impl Future<Output = Result<T, CallError<E>>> + Send
    where
        F: Future<Output = Result<T, E>> + Send,
    {
        self.call_with(repeat, work, Outcome::of)
    }

    /// Like [`call`](Self::call), but `classify` says what each result means for its member's
    /// circuit. Only a failure is followed by another attempt.
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call).
    pub fn call_with<'a, T: Send, E: Send, F>(
        &'a self,
        repeat: Repeat<E>,
        work: impl Fn(&'a M) -> F + Send + Sync,
        classify: impl Fn(&Result<T, E>) -> Outcome + Send + Sync,
    ) -> impl Future<Output = Result<T, CallError<E>>> + Send
    where
        F: Future<Output = Result<T, E>> + Send,
    {
        let members = self.members();
        let handles = self.handles().map(|(breaker, _)| (repeat.limits(&breaker), breaker));
        let handles: Vec<_> = handles.collect();
        async move {
            let route = {
                let targets = handles.iter().map(|(limits, breaker)| Target { breaker, limits });
                Route::among(self.order(), targets)
            };
            let start = |member: usize| work(&members[member].1);
            let mut attempts = Attempts { start: &start, classify: &classify, repeat, member: 0 };
            run(route, &mut attempts).await?.map_err(CallError::Failed)
        }
    }
}

/// A closure as the attempt loop sees it.
struct Attempts<'a, F, T, E> {
    /// Begins the work at a member.
    start: &'a (dyn Fn(usize) -> F + Sync),
    classify: &'a (dyn Fn(&Result<T, E>) -> Outcome + Sync),
    repeat: Repeat<E>,
    member: usize,
}

impl<F: Future<Output = Result<T, E>>, T, E> Work for Attempts<'_, F, T, E> {
    type Output = Result<T, E>;

    async fn attempt(&mut self, mut attempt: Attempt, _: bool) -> (Self::Output, Judgement) {
        let work = pin!(async { (self.start)(self.member).await });
        let result = attempt.run(work).await.expect("a closure has no time limit");
        let mut judgement = Judgement::from((self.classify)(&result));
        attempt.finish(&mut judgement).await;
        let is_repeatable = self.repeat.allows(&result);
        (result, judgement.retry_only_if(is_repeatable))
    }

    fn aim(&mut self, member: usize, _: bool) {
        self.member = member;
    }

    fn fork(&mut self) -> Option<Self> {
        matches!(self.repeat, Repeat::Idempotent(_)).then_some(Self { ..*self })
    }
}
