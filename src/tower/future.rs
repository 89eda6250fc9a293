//! Judging what an HTTP service answers.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::admit::{Call, POLLED_AFTER_END};
use super::error::LayerError;
use crate::call::{Attempt, BoxError, Judgement, TimedOut, sources};
use crate::fleet::{Breaker, Delivery};
use crate::http::body::ResponseBody;
use crate::http::judge::Judge;
use crate::http::trace::Trace;
use crate::http::{Case, grpc};
use crate::rules::Rejected;

pub(super) type Answer<B> = Result<Response<ResponseBody<B>>, LayerError>;
pub(super) type ErrorTest = fn(&(dyn Error + 'static)) -> bool;

/// What the layer knows of one request.
#[derive(Clone)]
pub(super) struct Exchange {
    pub judge: Judge,
    pub trace: Trace,
    pub is_ignored: ErrorTest,
    /// Whether a tonic client has made the request.
    pub is_from_tonic: bool,
}

impl Exchange {
    /// Takes in what `request` says, and gives the time that its caller has left.
    #[inline(always)]
    pub fn read<B>(&mut self, request: &Request<B>, breaker: &Breaker) -> Option<Duration> {
        if grpc::is_grpc(request.headers()) {
            self.judge.read_grpc(request.headers(), &**breaker.clock());
            self.is_from_tonic = request.extensions().get::<tonic::GrpcMethod<'static>>().is_some();
        }
        self.judge.read_extensions(request.extensions())
    }

    /// What the caller gets for a call that is turned away.
    pub fn rejection<B: Body>(&self, rejected: Rejected) -> Answer<B> {
        self.trace.rejected(rejected);
        if self.is_from_tonic {
            Err(LayerError::Failed(grpc::unavailable_status(rejected).into()))
        } else if self.judge.is_grpc {
            Ok(grpc::unavailable(rejected, ResponseBody::empty()))
        } else {
            Err(LayerError::Rejected(rejected))
        }
    }

    pub fn timeout<B: Body>(&self, limit: Duration) -> Answer<B> {
        if self.judge.is_grpc {
            Ok(grpc::deadline_exceeded(ResponseBody::empty()))
        } else {
            Err(LayerError::TimedOut(limit))
        }
    }

    /// Whether a layer further in has answered for the upstream.
    #[inline(always)]
    fn is_rejection<B>(&self, response: &Response<B>) -> bool {
        self.judge.is_grpc && response.extensions().get::<Rejected>().is_some()
    }

    fn judge_error(&self, error: &(dyn Error + 'static), attempt: &Attempt) -> Judgement {
        if (self.is_ignored)(error) {
            Judgement::IGNORED
        } else if Rejected::find_in(error).is_some() {
            Judgement::REJECTED
        } else if sources::find::<tonic::TimeoutExpired>(error).is_some() {
            self.judge.cut_off(Case::Timeout, attempt.clock())
        } else {
            self.judge.cut_off(Case::Transport, attempt.clock())
        }
    }
}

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
        Calling { #[pin] call: Call<S, R>, exchange: Exchange },
        // The answer is kept until the store has the outcome.
        Delivering { answer: Option<Box<Answer<B>>>, delivery: Option<Delivery> },
    }
}

impl<S: Service<R>, R, B: Body> HttpFuture<S, R, B> {
    #[inline(always)]
    pub(super) fn new(call: Call<S, R>, exchange: Exchange) -> Self {
        Self { state: State::Calling { call, exchange } }
    }

    #[cold]
    pub(super) fn with_answer(answer: Answer<B>, delivery: Option<Delivery>) -> Self {
        Self { state: State::Delivering { answer: Some(Box::new(answer)), delivery } }
    }
}

impl<S, R, B> HttpFuture<S, R, B>
where
    S: Service<R, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    /// `poll`, which also sets `judged` once the attempt has a result.
    #[inline(always)]
    pub(super) fn poll_judged(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        judged: &mut Judgement,
    ) -> Poll<Answer<B>> {
        if let StateProjection::Calling { mut call, exchange } =
            self.as_mut().project().state.project()
        {
            if let Err(rejected) = ready!(call.as_mut().poll_admitted(cx)) {
                return Poll::Ready(exchange.rejection(rejected));
            }
            exchange.trace.begin_attempt();
            let answer = {
                let _entered = exchange.trace.enter();
                ready!(call.as_mut().poll_answer(cx))
            };
            let slot = call.attempt();
            let attempt = slot.as_mut().expect(POLLED_AFTER_END);
            let next = match answer {
                Ok(Ok(response)) if exchange.is_rejection(&response) => {
                    *judged = Judgement::REJECTED;
                    let delivery = attempt.finish(judged);
                    exchange.trace.end_attempt(Some(response.status()), judged);
                    let response = response.map(ResponseBody::reported);
                    Self::with_answer(Ok(response), Some(delivery))
                }
                Ok(Ok(response)) => {
                    let Exchange { judge, trace, .. } = exchange;
                    let (mut head, body) = response.into_parts();
                    attempt.answered();
                    *judged = judge.head(head.status, &head.headers, attempt.clock());
                    let is_empty = body.is_end_stream();
                    let is_final = judge.is_final(judged, head.status)
                        || is_empty && judge.ignores_empty_body(&head.headers);
                    let mut admission = slot.take().expect(POLLED_AFTER_END).into_admission();
                    // The response is large, so each usual way out builds it where it is to lie.
                    let (body, delivery) = if is_final {
                        let mut delivery = admission.report(judged);
                        trace.end_attempt(Some(head.status), judged);
                        if Pin::new(&mut delivery).poll(cx).is_ready() {
                            let body = ResponseBody::reported(body);
                            return Poll::Ready(Ok(Response::from_parts(head, body)));
                        }
                        (ResponseBody::reported(body), Some(delivery))
                    } else {
                        trace.end_attempt(Some(head.status), judged);
                        if !is_empty {
                            let body =
                                ResponseBody::watched(body, &mut head, judge, admission, judged);
                            return Poll::Ready(Ok(Response::from_parts(head, body)));
                        }
                        (ResponseBody::watched(body, &mut head, judge, admission, judged), None)
                    };
                    Self::with_answer(Ok(Response::from_parts(head, body)), delivery)
                }
                Ok(Err(error)) => {
                    let error = error.into();
                    *judged = exchange.judge_error(&*error, attempt);
                    exchange.trace.end_attempt(None, judged);
                    Self::with_answer(Err(LayerError::Failed(error)), Some(attempt.finish(judged)))
                }
                Err(TimedOut(limit)) => {
                    if attempt.is_hurried() {
                        exchange.judge.hurry();
                    }
                    *judged = exchange.judge.timeout(attempt.clock());
                    exchange.trace.end_attempt(None, judged);
                    Self::with_answer(exchange.timeout(limit), Some(attempt.finish(judged)))
                }
            };
            self.set(next);
        }
        self.poll_delivered(cx)
    }

    fn poll_delivered(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer<B>> {
        let StateProjection::Delivering { answer, delivery } = self.project().state.project()
        else {
            unreachable!("the call has its answer");
        };
        if let Some(delivery) = delivery {
            ready!(Pin::new(delivery).poll(cx));
        }
        if let Some(Ok(response)) = answer.as_deref_mut() {
            ready!(response.body_mut().poll_head(cx));
        }
        Poll::Ready(*answer.take().expect(POLLED_AFTER_END))
    }
}

impl<S, R, B> Future for HttpFuture<S, R, B>
where
    S: Service<R, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    type Output = Answer<B>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer<B>> {
        let mut unread = Judgement::IGNORED;
        self.poll_judged(cx, &mut unread)
    }
}

impl<S: Service<R>, R, B: Body> fmt::Debug for HttpFuture<S, R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpFuture").finish_non_exhaustive()
    }
}
