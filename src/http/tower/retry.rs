//! The HTTP layer with retries, which asks more of a service and its requests.

use std::fmt;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::future::Answer;
use super::{HttpFuture, HttpLayer, HttpService, LayerError, ResponseBody};
use crate::command::retry::{Attempts, Limits};
use crate::command::{BoxError, Retry};
use crate::http::{Target, repeat};

/// An [`HttpLayer`] that retries the inner service's errors, 5xx, and 429 with `Retry-After`, for
/// idempotent methods and requests with an `Idempotency-Key`. No attempt starts after 60 s.
///
/// Unlike a retry layer further out, it counts a request once however often it is tried, and keeps to
/// the fleet's retry budget.
#[derive(Clone, Debug)]
pub struct RetryLayer {
    pub(super) layer: HttpLayer,
    pub(super) retry: Retry,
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
        let (mut inner, layer) = (self.service.inner.take(), self.service.layer.clone());
        let limits = Limits::only_retry(self.retry);
        Box::pin(async move {
            let guard = &layer.guard;
            let breaker = guard.breaker(request.extensions().get(), || Target::of_http(&request));
            let breaker = &*breaker.map_err(LayerError::NoBreaker)?;
            let judge = layer.judge(breaker, &request);
            let mut permit = match breaker.acquire().await {
                Ok(permit) => permit,
                Err(rejected) => return judge.rejection(rejected),
            };
            let mut attempts = Attempts::start(breaker, &**guard.fleet.clock(), limits);
            loop {
                let call = inner.call_with(permit, request.clone());
                let answer = HttpFuture::new(call, layer.judge(breaker, &request)).await;
                let wait = match &answer {
                    Ok(response) => repeat::wait_after(response.status(), response.headers()),
                    Err(LayerError::Failed(it)) if judge.is_failure(&**it) => Some(Duration::ZERO),
                    Err(_) => None,
                };
                let Some(wait) = wait else { return answer };
                let Some(next) = attempts.again(wait).await else { return answer };
                permit = next;
            }
        })
    }
}

impl<S> fmt::Debug for RetryService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut service = f.debug_struct("RetryService");
        service.field("service", &self.service).field("retry", &self.retry).finish()
    }
}
