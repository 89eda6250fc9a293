//! From a request to the inner service's answer: ask the breaker, wait for readiness, call.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::call::{Admission, Attempt, TimedOut};
use crate::fleet::Breaker;
use crate::policy::Limits;
use crate::rules::Rejected;

pub(super) const POLLED_AFTER_END: &str = "a future is not polled after it has ended";

/// The inner service, and what it has said of its readiness.
pub(super) struct Inner<S> {
    service: S,
    readiness: Readiness,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    Unknown,
    Ready,
    /// The last call was turned away. The service is not asked again until one is admitted, so it
    /// reserves nothing and need not be cloned for each rejection.
    NotAsked,
}

impl<S: Clone> Clone for Inner<S> {
    fn clone(&self) -> Self {
        Self::new(self.service.clone())
    }
}

impl<S> Inner<S> {
    pub fn new(service: S) -> Self {
        Self { service, readiness: Readiness::Unknown }
    }
}

impl<S: Clone> Inner<S> {
    /// Never waits: only the request can tell whether there is anything to wait for.
    #[inline(always)]
    pub fn check<R>(&mut self, cx: &mut Context<'_>) -> Result<(), S::Error>
    where
        S: Service<R>,
    {
        if self.readiness != Readiness::NotAsked {
            let is_ready = self.service.poll_ready(cx)?.is_ready();
            self.readiness = if is_ready { Readiness::Ready } else { Readiness::Unknown };
        }
        Ok(())
    }

    /// Makes the only attempt at `request`.
    #[inline(always)]
    pub fn call<R>(&mut self, breaker: &Breaker, limits: &Limits, request: R) -> Call<S, R>
    where
        S: Service<R>,
    {
        let mut attempt = None;
        let stage = match Admission::try_first(breaker, limits) {
            Some(Ok(admission)) => {
                let _entered = attempt.insert(Attempt::only(admission, limits)).enter();
                self.start(request)
            }
            Some(Err(rejected)) => {
                self.release();
                Stage::Rejected { rejected }
            }
            None => {
                Stage::Asking { answer: ask(breaker, *limits), unsent: Some(self.unsent(request)) }
            }
        };
        Call { stage, attempt }
    }

    /// Makes an attempt that has been admitted.
    pub fn call_with<R>(&mut self, mut attempt: Attempt, request: R) -> Call<S, R>
    where
        S: Service<R>,
    {
        let entered = attempt.enter();
        let stage = self.start(request);
        drop(entered);
        Call { stage, attempt: Some(attempt) }
    }

    #[inline(always)]
    fn start<R>(&mut self, request: R) -> Stage<S, R>
    where
        S: Service<R>,
    {
        match std::mem::replace(&mut self.readiness, Readiness::Unknown) {
            Readiness::Ready => Stage::Called { future: self.service.call(request) },
            _ => Stage::Unready { unsent: Some(self.unsent(request)) },
        }
    }

    /// Gives back whatever `poll_ready` has reserved, for a call that will not be made. In tower,
    /// only dropping the service does that.
    #[inline(always)]
    pub fn release(&mut self) {
        if self.readiness != Readiness::NotAsked {
            drop(self.take());
            self.readiness = Readiness::NotAsked;
        }
    }

    /// Leaves a clone behind, since it is this one that holds any readiness or place in a queue.
    pub fn take(&mut self) -> Self {
        let clone = self.clone();
        std::mem::replace(self, clone)
    }

    #[cold]
    fn unsent<R>(&mut self, request: R) -> Box<Unsent<S, R>> {
        Box::new(Unsent { service: self.take().service, request })
    }
}

#[cold]
fn ask(breaker: &Breaker, limits: Limits) -> BoxFuture<'static, Result<Attempt, Rejected>> {
    let breaker = breaker.clone();
    Box::pin(async move { Attempt::ask_for_only(&breaker, &limits).await })
}

struct Unsent<S, R> {
    service: S,
    request: R,
}

pin_project! {
    #[project = StageProjection]
    enum Stage<S, R>
    where
        S: Service<R>,
    {
        Rejected { rejected: Rejected },
        Asking {
            answer: BoxFuture<'static, Result<Attempt, Rejected>>,
            unsent: Option<Box<Unsent<S, R>>>,
        },
        Unready { unsent: Option<Box<Unsent<S, R>>> },
        Called { #[pin] future: S::Future },
    }
}

/// Once the call is admitted: waits until the service is ready, and calls it.
impl<S: Service<R>, R> Future for Stage<S, R> {
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                StageProjection::Called { future } => return future.poll(cx),
                StageProjection::Unready { unsent } => {
                    ready!(unsent.as_mut().expect(POLLED_AFTER_END).service.poll_ready(cx))?;
                    let Unsent { mut service, request } = *unsent.take().expect(POLLED_AFTER_END);
                    self.set(Self::Called { future: service.call(request) });
                }
                _ => unreachable!("the call has been admitted"),
            }
        }
    }
}

pin_project! {
    /// One attempt, from asking the breaker to the service's answer.
    pub(super) struct Call<S, R>
    where
        S: Service<R>,
    {
        #[pin]
        stage: Stage<S, R>,
        // Set from when the call is admitted until it is reported.
        attempt: Option<Attempt>,
    }
}

/// Its three steps are taken in turn. One future for all would copy a large response once more.
impl<S: Service<R>, R> Call<S, R> {
    #[inline(always)]
    pub fn poll_admitted(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        let mut this = self.project();
        match this.stage.as_mut().project() {
            StageProjection::Rejected { rejected } => Poll::Ready(Err(*rejected)),
            StageProjection::Asking { answer, unsent } => {
                let answer = ready!(answer.as_mut().poll(cx));
                // A rejection drops the service here, with whatever it has reserved.
                let unsent = unsent.take();
                *this.attempt = Some(answer?);
                this.stage.set(Stage::Unready { unsent });
                Poll::Ready(Ok(()))
            }
            _ => Poll::Ready(Ok(())),
        }
    }

    #[inline(always)]
    pub fn poll_answer(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<<S::Future as Future>::Output, TimedOut>> {
        let this = self.project();
        let attempt = DropInPanic(this.attempt);
        let polled = attempt.0.as_mut().expect(POLLED_AFTER_END).poll(this.stage, cx);
        std::mem::forget(attempt);
        polled
    }

    /// The attempt, to be reported, unless it has been taken.
    #[inline(always)]
    pub fn attempt(self: Pin<&mut Self>) -> &mut Option<Attempt> {
        self.project().attempt
    }
}

/// A permit that is dropped during a panic is a failure, but a future may be dropped only later.
struct DropInPanic<'a>(&'a mut Option<Attempt>);

impl Drop for DropInPanic<'_> {
    fn drop(&mut self) {
        *self.0 = None;
    }
}
