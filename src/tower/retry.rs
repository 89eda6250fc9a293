//! The HTTP layer with retries, which asks more of a service and its requests.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::admit::Inner;
use super::error::{LayerError, Resent};
use super::future::{Answer, Exchange, HttpFuture};
use super::web::{HttpLayer, HttpService};
use crate::call::{self, Attempt, BoxError, Judgement, Route, Work};
use crate::http::body::ResponseBody;
use crate::http::{Target, repeat};
use crate::policy::{Limits, Retry};
use crate::rules::Rejected;

impl HttpLayer {
    /// The same layer with retries, for requests whose body is `Clone`.
    pub fn retry(self, retry: Retry) -> RetryLayer {
        RetryLayer { layer: self, retry }
    }
}

/// An [`HttpLayer`] that retries what the client does, for
/// idempotent methods and requests with an `Idempotency-Key`. No attempt starts after 60 s, and none
/// is hedged.
///
/// Unlike a retry layer further out, it counts a request once however often it is tried, and keeps to
/// the fleet's retry budget. Layers beneath it run for each attempt, so one can sign each anew.
#[derive(Clone, Debug)]
pub struct RetryLayer {
    layer: HttpLayer,
    retry: Retry,
}

impl<S> Layer<S> for RetryLayer {
    type Service = RetryService<S>;

    fn layer(&self, service: S) -> Self::Service {
        RetryService { service: self.layer.layer(service), retry: self.retry }
    }
}

/// A service behind a [`RetryLayer`].
#[derive(Clone)]
pub struct RetryService<S> {
    service: HttpService<S>,
    retry: Retry,
}

impl<S, Sent, Received> Service<Request<Sent>> for RetryService<S>
where
    S: Service<Request<Sent>, Response = Response<Received>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    Sent: Clone + Send + 'static,
    Received: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<ResponseBody<Received>>;
    type Error = LayerError;
    type Future = BoxFuture<'static, Answer<Received>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LayerError>> {
        self.service.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        if !repeat::is_safe(request.method(), request.headers()) {
            return Box::pin(self.service.call(request));
        }
        let inner = self.service.inner.take();
        let layer = self.service.layer.clone();
        let limits = Limits::UNSET.with_retry(self.retry);
        Box::pin(async move {
            let breaker =
                layer.guard.breaker_for(request.extensions(), || Target::of_http(&request));
            let breaker = &*breaker.map_err(LayerError::NoBreaker)?;
            let mut exchange = layer.exchange(breaker, &request);
            let time_left = exchange.read(&request, breaker);
            let Some(own_limits) = exchange.judge.limits_within(time_left) else {
                return exchange.timeout(Duration::ZERO);
            };
            let limits = own_limits.over(&limits);
            let mut work = Attempts { inner, request, exchange, made: 0 };
            let result = call::run(Route::to(breaker, &limits), &mut work).await;
            result.unwrap_or_else(|rejected| work.exchange.rejection(rejected))
        })
    }
}

/// A request that is safe to repeat, as the attempt loop sees it.
struct Attempts<S, Sent> {
    inner: Inner<S>,
    request: Request<Sent>,
    exchange: Exchange,
    made: u32,
}

impl<S, Sent, B> Work for Attempts<S, Sent>
where
    S: Service<Request<Sent>, Response = Response<B>, Error: Into<BoxError>> + Clone,
    Sent: Clone,
    B: Body,
{
    type Output = Answer<B>;

    async fn attempt(&mut self, attempt: Attempt, _: bool) -> (Answer<B>, Judgement) {
        let trace = self.exchange.trace.split_attempt();
        let call = {
            let _entered = trace.enter();
            self.inner.call_with(attempt, self.request.clone())
        };
        let mut future = pin!(HttpFuture::new(call, Exchange { trace, ..self.exchange.clone() }));
        self.exchange.judge.retrying(self.request.headers());
        let mut judgement = Judgement::IGNORED;
        let answer = poll_fn(|cx| future.as_mut().poll_judged(cx, &mut judgement)).await;
        self.made += 1;
        let answer = answer.map_err(|error| match error {
            LayerError::Failed(source)
                if self.made > 1 && !self.request.method().is_idempotent() =>
            {
                LayerError::Failed(Resent { attempts: self.made, source }.into())
            }
            error => error,
        });
        (answer, judgement)
    }

    fn aim(&mut self, _: usize, is_hurried: bool) {
        if is_hurried {
            self.exchange.judge.hurry();
        }
    }

    fn retry_rejected(&mut self, rejected: Rejected) {
        self.exchange.trace.rejected(rejected);
    }
}

impl<S> fmt::Debug for RetryService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut service = f.debug_struct("RetryService");
        service.field("service", &self.service).field("retry", &self.retry).finish()
    }
}
