//! The layer for HTTP and gRPC.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::admit::Inner;
use super::error::LayerError;
use super::future::{ErrorTest, Exchange, HttpFuture};
use crate::call::BoxError;
use crate::fleet::Breaker;
use crate::http::body::ResponseBody;
use crate::http::trace::Trace;
use crate::http::{Guard, Target};

/// Guards a service of `http` requests and responses, such as hyper's client or a tonic channel.
///
/// ```no_run
/// use fleetbreak::{http::Guard, tower::HttpLayer};
/// use tonic_health::pb::health_client::HealthClient;
///
/// # fn client(fleet: &fleetbreak::Fleet, channel: tonic::transport::Channel) {
/// // A tonic request has only a path, so it needs a name.
/// let layer = HttpLayer::new(Guard::new(fleet).named("inventory"));
/// let client = HealthClient::new(tower::ServiceBuilder::new().layer(layer).service(channel));
/// # }
/// ```
///
/// The inner service's errors are failures, so a timeout belongs inside this layer, and middleware
/// that fails for reasons of its own belongs outside. A request's extensions may hold a
/// [`Scope`](crate::http::Scope), a [`Deadline`](crate::http::Deadline),
/// [`Streaming`](crate::http::Streaming), a [`Priority`](crate::Priority) and a [`Cost`](crate::Cost).
///
/// The layer has no timeout of its own. One in the fleet's [settings](crate::Settings) limits the
/// wait for the response's headers. An HTTP body that keeps its reader waiting for as long is a
/// failure too, but the layer cannot end it.
///
/// A gRPC call is known by its content type. `Unavailable`, `DeadlineExceeded`, `Cancelled`,
/// `Internal`, `Unknown` and `DataLoss` are failures, in the headers or in the trailers. A rejection
/// arrives as `Unavailable`, and [`Rejected::find_in`](crate::Rejected::find_in) finds it in tonic's
/// `Status`.
#[derive(Clone, Debug)]
pub struct HttpLayer {
    pub(super) guard: Arc<Guard>,
    pub(super) is_ignored: ErrorTest,
}

impl HttpLayer {
    /// From a `&Fleet` or a [`Guard`].
    pub fn new(guard: impl Into<Guard>) -> Self {
        Self { guard: Arc::new(guard.into()), is_ignored: |_| false }
    }

    /// Keeps those of the inner service's errors that are not the upstream's fault from counting
    /// against it. The rejection of another breaker never counts.
    #[must_use]
    pub fn ignore_errors_if(self, is_ignored: fn(&(dyn Error + 'static)) -> bool) -> Self {
        Self { is_ignored, ..self }
    }

    /// What `request` goes by, once it has been [read](Exchange::read).
    #[inline(always)]
    pub(super) fn exchange<B>(&self, breaker: &Breaker, request: &Request<B>) -> Exchange {
        let trace = Trace::start(breaker, || Target::of_http(request));
        let judge = self.guard.judge(breaker);
        Exchange { judge, trace, is_ignored: self.is_ignored, is_from_tonic: false }
    }
}

impl<S> Layer<S> for HttpLayer {
    type Service = HttpService<S>;

    fn layer(&self, service: S) -> Self::Service {
        HttpService { inner: Inner::new(service), layer: self.clone() }
    }
}

/// A service behind an [`HttpLayer`].
#[derive(Clone)]
pub struct HttpService<S> {
    pub(super) inner: Inner<S>,
    pub(super) layer: HttpLayer,
}

impl<S, Sent, Received> Service<Request<Sent>> for HttpService<S>
where
    S: Service<Request<Sent>, Response = Response<Received>, Error: Into<BoxError>> + Clone,
    Received: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<Received>>;
    type Error = LayerError;
    type Future = HttpFuture<S, Request<Sent>, Received>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LayerError>> {
        Poll::Ready(self.inner.check(cx).map_err(|error| LayerError::Failed(error.into())))
    }

    #[inline]
    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        match self.layer.guard.breaker_for(request.extensions(), || Target::of_http(&request)) {
            Ok(breaker) => {
                let mut exchange = self.layer.exchange(&breaker, &request);
                let time_left = exchange.read(&request, &breaker);
                let Some(limits) = exchange.judge.limits_within(time_left) else {
                    self.inner.release();
                    return HttpFuture::with_answer(exchange.timeout(Duration::ZERO), None);
                };
                let _entered = exchange.trace.entered();
                HttpFuture::new(self.inner.call(&breaker, &limits, request), exchange)
            }
            Err(why) => {
                self.inner.release();
                HttpFuture::with_answer(Err(LayerError::NoBreaker(why)), None)
            }
        }
    }
}

impl<S> fmt::Debug for HttpService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").field("layer", &self.layer).finish_non_exhaustive()
    }
}
