//! From a request to the inner service's answer: ask the breaker, wait for readiness, call.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{Breaker, Permit, Rejected};

/// The inner service, and whether it has said that it is ready.
pub(super) struct Inner<S> {
    service: S,
    is_ready: bool,
}

impl<S: Clone> Clone for Inner<S> {
    fn clone(&self) -> Self {
        Self::new(self.service.clone())
    }
}

impl<S> Inner<S> {
    pub fn new(service: S) -> Self {
        Self { service, is_ready: false }
    }
}

impl<S: Clone> Inner<S> {
    /// Never waits: only the request can tell whether there is anything to wait for.
    #[inline]
    pub fn check<R>(&mut self, cx: &mut Context<'_>) -> Result<(), S::Error>
    where
        S: Service<R>,
    {
        self.is_ready = self.service.poll_ready(cx)?.is_ready();
        Ok(())
    }

    #[inline]
    pub fn call<R>(&mut self, breaker: &Breaker, request: R) -> Call<S, R>
    where
        S: Service<R>,
    {
        match breaker.try_acquire() {
            Some(Ok(permit)) => self.call_with(permit, request),
            Some(Err(rejected)) => Call::Rejected { rejected },
            None => {
                let breaker = breaker.clone();
                self.wait(
                    Admission::Asked(Box::pin(async move { breaker.acquire().await })),
                    request,
                )
            }
        }
    }

    #[inline]
    pub fn call_with<R>(&mut self, permit: Permit, request: R) -> Call<S, R>
    where
        S: Service<R>,
    {
        if std::mem::take(&mut self.is_ready) {
            let future = as_part_of(&permit, || self.service.call(request));
            Call::Running { future, permit: Some(permit) }
        } else {
            self.wait(Admission::Given(permit), request)
        }
    }

    /// Leaves a clone behind, since it is this one that holds any readiness or place in a queue.
    pub fn take(&mut self) -> Self {
        let clone = self.clone();
        std::mem::replace(self, clone)
    }

    fn wait<R>(&mut self, admission: Admission, request: R) -> Call<S, R>
    where
        S: Service<R>,
    {
        let service = self.take().service;
        Call::Waiting { waiting: Some(Box::new(Waiting { admission, service, request })) }
    }
}

pub(super) struct Waiting<S, R> {
    admission: Admission,
    service: S,
    request: R,
}

enum Admission {
    Asked(BoxFuture<'static, Result<Permit, Rejected>>),
    Given(Permit),
}

pin_project! {
    #[project = CallProjection]
    pub(super) enum Call<S, R>
    where
        S: Service<R>,
    {
        Rejected { rejected: Rejected },
        Waiting { waiting: Option<Box<Waiting<S, R>>> },
        Running { #[pin] future: S::Future, permit: Option<Permit> },
    }
}

pub(super) const POLLED_AFTER_END: &str = "a future is not polled after it has ended";

impl<S: Service<R>, R> Future for Call<S, R> {
    type Output = Result<(Permit, Result<S::Response, S::Error>), Rejected>;

    // The permit is on the stack while the service runs, so that a panic there is a failure.
    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                CallProjection::Rejected { rejected } => return Poll::Ready(Err(*rejected)),
                CallProjection::Running { future, permit: slot } => {
                    let permit = slot.take().expect(POLLED_AFTER_END);
                    let Poll::Ready(result) = as_part_of(&permit, || future.poll(cx)) else {
                        *slot = Some(permit);
                        return Poll::Pending;
                    };
                    return Poll::Ready(Ok((permit, result)));
                }
                CallProjection::Waiting { waiting: slot } => {
                    let waiting = slot.as_mut().expect(POLLED_AFTER_END);
                    if let Admission::Asked(answer) = &mut waiting.admission {
                        waiting.admission = Admission::Given(ready!(answer.as_mut().poll(cx))?);
                    }
                    let readiness = ready!(waiting.service.poll_ready(cx));
                    let Some(Waiting { admission: Admission::Given(permit), mut service, request }) =
                        slot.take().map(|waiting| *waiting)
                    else {
                        unreachable!("the call was admitted above");
                    };
                    if let Err(error) = readiness {
                        return Poll::Ready(Ok((permit, Err(error))));
                    }
                    let future = as_part_of(&permit, || service.call(request));
                    self.set(Self::Running { future, permit: Some(permit) });
                }
            }
        }
    }
}

/// [`Permit::scope`] for one step, so that a layer further in can share the breaker.
#[inline]
fn as_part_of<T>(permit: &Permit, step: impl FnOnce() -> T) -> T {
    if !permit.is_probe() {
        return step();
    }
    permit.scope(async { step() }).now_or_never().expect("a step does not wait")
}
