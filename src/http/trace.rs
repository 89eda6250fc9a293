//! A span for each guarded request, and one inside it for each attempt.
//!
//! The fields have the names of OpenTelemetry's conventions for HTTP clients. They never hold a path,
//! a query or a header, since any of those may hold a key.

use tracing::field::{Empty, display};
use tracing::span::Entered;
use tracing::{Level, Span};

use super::naming::Target;
use crate::call::{Judgement, Label};
use crate::fleet::Breaker;
use crate::rules::{Outcome, Rejected};

const TARGET: &str = "fleetbreak::http";

/// It is empty, and does nothing, if nobody listens.
#[derive(Clone, Default)]
pub(crate) struct Trace(Option<Box<Spans>>);

#[derive(Clone)]
struct Spans {
    request: Span,
    /// `None` until the first attempt is admitted.
    attempt: Option<Span>,
    attempts: u32,
    method: http::Method,
    scheme: Option<String>,
    host: Option<String>,
    port: Option<u16>,
}

impl Trace {
    #[inline]
    pub fn start<'t>(breaker: &Breaker, target: impl FnOnce() -> Target<'t>) -> Self {
        let is_wanted = tracing::span_enabled!(target: TARGET, Level::INFO);
        Self(is_wanted.then(|| Spans::new(breaker, &target())))
    }

    /// The span of the attempt that is running, or else the request's.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub fn span(&self) -> Span {
        self.0.as_ref().map_or_else(Span::none, |spans| spans.innermost().clone())
    }

    #[inline]
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    pub fn enter(&self) -> Option<Entered<'_>> {
        self.0.as_ref().map(|spans| spans.innermost().enter())
    }

    /// The same without a borrow.
    #[cfg(feature = "tower")]
    #[inline]
    pub fn entered(&self) -> Option<tracing::span::EnteredSpan> {
        self.0.as_ref().map(|spans| spans.innermost().clone().entered())
    }

    /// Opens the next attempt's span, unless one is open.
    #[inline]
    pub fn begin_attempt(&mut self) {
        if let Some(spans) = self.0.as_mut().filter(|spans| spans.attempt.is_none()) {
            spans.begin_attempt();
        }
    }

    /// Closes the attempt's span.
    #[inline]
    pub fn end_attempt(&mut self, status: Option<http::StatusCode>, judgement: &Judgement) {
        if let Some(spans) = &mut self.0 {
            spans.end_attempt(status, judgement);
        }
    }

    /// The trace of the next attempt, for a future that has to own it.
    pub fn split_attempt(&mut self) -> Self {
        self.begin_attempt();
        let attempt = self.clone();
        if let Some(spans) = &mut self.0 {
            spans.attempt = None;
        }
        attempt
    }

    /// The first attempt, or a retry, was turned away.
    pub fn rejected(&self, rejected: Rejected) {
        if let Some(spans) = &self.0 {
            spans.request.record("fleetbreak.refusal", tracing::field::debug(rejected.refusal()));
        }
    }
}

impl Spans {
    #[cold]
    fn new(breaker: &Breaker, target: &Target<'_>) -> Box<Self> {
        let (method, (scheme, host, port)) = (target.method().clone(), target.server());
        let host = host.map(|host| host.trim_matches(['[', ']']));
        let request = tracing::info_span!(
            target: TARGET,
            "http.request",
            fleetbreak.breaker = breaker.name(),
            fleetbreak.refusal = Empty,
            http.request.method = method.as_str(),
            server.address = host,
            server.port = port,
        );
        let (scheme, host) = (scheme.map(Into::into), host.map(Into::into));
        Box::new(Self { request, attempt: None, attempts: 0, method, scheme, host, port })
    }

    fn innermost(&self) -> &Span {
        self.attempt.as_ref().unwrap_or(&self.request)
    }

    #[cold]
    fn begin_attempt(&mut self) {
        self.attempt = Some(tracing::info_span!(
            target: TARGET,
            parent: &self.request,
            "http.attempt",
            otel.name = self.method.as_str(),
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = self.method.as_str(),
            http.request.resend_count = Some(self.attempts).filter(|resent| *resent > 0),
            http.response.status_code = Empty,
            url.scheme = self.scheme.as_deref(),
            server.address = self.host.as_deref(),
            server.port = self.port,
            rpc.grpc.status_code = Empty,
            "error.type" = Empty,
            fleetbreak.outcome = Empty,
        ));
        self.attempts += 1;
    }

    #[cold]
    fn end_attempt(&mut self, status: Option<http::StatusCode>, judgement: &Judgement) {
        let Some(span) = self.attempt.take() else { return };
        span.record("http.response.status_code", status.map(|status| status.as_u16()));
        if let Label::Grpc(code) = judgement.label {
            span.record("rpc.grpc.status_code", code);
        }
        if !judgement.label.is_ok() {
            span.record("error.type", display(judgement.label)).record("otel.status_code", "error");
        }
        let outcome = match judgement.outcome {
            _ if judgement.label == Label::GaveUp => "dropped",
            Outcome::Success => "success",
            Outcome::Failure => "failure",
            Outcome::Ignored => "ignored",
        };
        span.record("fleetbreak.outcome", outcome);
    }
}
