//! Judging what an HTTP service answers.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::admit::{Call, POLLED_AFTER_END};
use super::web::ErrorTest;
use super::{LayerError, ResponseBody};
use crate::command::BoxError;
use crate::http::detect::{Detection, Manner, Verdict};
use crate::http::grpc;
use crate::{Breaker, Delivery, Outcome, Permit, Rejected};

/// What it takes to judge one call.
pub(super) struct Judge {
    pub detection: Detection,
    pub manner: Manner,
    /// Only if `Retry-After` is shared, since threads contend for its count.
    pub breaker: Option<Breaker>,
    pub is_ignored: ErrorTest,
}

impl Judge {
    #[inline]
    fn response<B: Body>(&self, permit: Permit, it: Response<B>) -> Response<ResponseBody<B>> {
        // A layer further in has answered for the upstream.
        let verdict = if self.manner.is_grpc && it.extensions().get::<Rejected>().is_some() {
            Verdict::Given(permit.ignore())
        } else {
            let breaker = self.breaker.as_ref();
            self.detection.judge(permit, breaker, self.manner, it.status(), it.headers())
        };
        it.map(|body| ResponseBody::new(body, verdict))
    }

    pub fn is_failure(&self, error: &(dyn Error + 'static)) -> bool {
        Rejected::find_in(error).is_none() && !(self.is_ignored)(error)
    }

    pub fn rejection<B: Body>(&self, rejected: Rejected) -> Answer<B> {
        if self.manner.is_grpc {
            Ok(grpc::unavailable(rejected, ResponseBody::empty()))
        } else {
            Err(LayerError::Rejected(rejected))
        }
    }
}

pub(super) type Answer<B> = Result<Response<ResponseBody<B>>, LayerError>;

pin_project! {
    /// The future of an [`HttpService`](super::HttpService).
    pub struct HttpFuture<S, R, B>
    where
        S: Service<R>,
        B: Body,
    {
        #[pin]
        state: State<S, R, B>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S, R, B>
    where
        S: Service<R>,
        B: Body,
    {
        Calling { #[pin] call: Call<S, R>, judge: Judge },
        // These two wait for the store to have the outcome.
        Answered { response: Option<Box<Response<ResponseBody<B>>>> },
        Failed { error: Option<LayerError>, delivery: Option<Delivery> },
    }
}

impl<S: Service<R>, R, B: Body> HttpFuture<S, R, B> {
    #[inline]
    pub(super) fn new(call: Call<S, R>, judge: Judge) -> Self {
        Self { state: State::Calling { call, judge } }
    }

    pub(super) fn failed(error: LayerError, delivery: Option<Delivery>) -> Self {
        Self { state: State::Failed { error: Some(error), delivery } }
    }
}

impl<S, R, B> Future for HttpFuture<S, R, B>
where
    S: Service<R, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    type Output = Answer<B>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer<B>> {
        loop {
            let next = match self.as_mut().project().state.project() {
                StateProjection::Calling { call, judge } => match ready!(call.poll(cx)) {
                    Err(rejected) => return Poll::Ready(judge.rejection(rejected)),
                    Ok((permit, Ok(response))) => {
                        let mut response = judge.response(permit, response);
                        if response.body_mut().poll_head(cx).is_ready() {
                            return Poll::Ready(Ok(response));
                        }
                        Self { state: State::Answered { response: Some(Box::new(response)) } }
                    }
                    Ok((permit, Err(error))) => {
                        let error = error.into();
                        let is_failure = judge.is_failure(&*error);
                        let outcome = if is_failure { Outcome::Failure } else { Outcome::Ignored };
                        Self::failed(LayerError::Failed(error), Some(permit.report(outcome)))
                    }
                },
                StateProjection::Answered { response } => {
                    ready!(response.as_mut().expect(POLLED_AFTER_END).body_mut().poll_head(cx));
                    return Poll::Ready(Ok(*response.take().expect(POLLED_AFTER_END)));
                }
                StateProjection::Failed { error, delivery } => {
                    if let Some(delivery) = delivery {
                        ready!(Pin::new(delivery).poll(cx));
                    }
                    return Poll::Ready(Err(error.take().expect(POLLED_AFTER_END)));
                }
            };
            self.set(next);
        }
    }
}

impl<S: Service<R>, R, B: Body> fmt::Debug for HttpFuture<S, R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpFuture").finish_non_exhaustive()
    }
}
