//! What a response says about the upstream: at its headers if they settle it, or else by its body.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Frame;

use super::{grpc, repeat};
use crate::{Breaker, Delivery, Outcome, Permit};

const DEFAULT_MAX_BODY: usize = 16 << 20;

type HeadTest = dyn Fn(StatusCode, &HeaderMap) -> bool + Send + Sync;
type BodyTest = dyn Fn(StatusCode, &HeaderMap, &[u8]) -> bool + Send + Sync;

/// Marks a request whose reply may go on for long, such as a download or a gRPC watch. It is judged
/// at its first chunk, so it does not hold a probe's slot until it ends.
///
/// For the middleware and the layer, put it in the request's extensions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streaming;

#[derive(Clone)]
pub(super) enum Detector {
    ServerErrors,
    Head(Arc<HeadTest>),
    Body(Arc<BodyTest>),
}

#[derive(Clone)]
pub(super) struct Detection {
    pub detector: Detector,
    pub max_body: usize,
    pub back_off_cap: Option<Duration>,
}

impl Default for Detection {
    fn default() -> Self {
        Self { detector: Detector::ServerErrors, max_body: DEFAULT_MAX_BODY, back_off_cap: None }
    }
}

/// What the request says about how to judge its response.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
    pub is_streaming: bool,
    pub is_grpc: bool,
}

pub(super) enum Verdict {
    Given(Delivery),
    AwaitsBody(Trial),
}

impl Detection {
    /// Judges a response by its head. Only a shared `Retry-After` needs the `breaker`.
    #[inline]
    pub fn judge(
        &self,
        permit: Permit,
        breaker: Option<&Breaker>,
        manner: Manner,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Verdict {
        let early = manner.is_grpc.then(|| grpc::early_outcome(status, headers)).flatten();
        let outcome = self.fails_at_head(status, headers).then_some(Outcome::Failure).or(early);
        if let Some(breaker) = breaker
            && let Some(pause) = self.pause_asked(status, headers)
        {
            // The pause travels with the report, so one wait covers both.
            drop(permit.report(outcome.unwrap_or(Outcome::Ignored)));
            return Verdict::Given(breaker.back_off(pause));
        }
        if let Some(outcome) = outcome {
            return Verdict::Given(permit.report(outcome));
        }
        let inspection = match &self.detector {
            Detector::Body(test) => Some(Box::new(Inspection {
                test: Arc::clone(test),
                status,
                headers: headers.clone(),
                seen: Vec::new(),
                limit: self.max_body,
            })),
            _ => None,
        };
        Verdict::AwaitsBody(Trial { permit, manner, inspection })
    }

    #[inline]
    pub fn fails_at_head(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        match &self.detector {
            Detector::ServerErrors => status.is_server_error(),
            Detector::Head(test) => test(status, headers),
            Detector::Body(_) => false,
        }
    }

    fn pause_asked(&self, status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
        let cap = self.back_off_cap.filter(|_| matches!(status.as_u16(), 429 | 503))?;
        Some(repeat::retry_after(headers)?.min(cap)).filter(|pause| !pause.is_zero())
    }
}

/// A call whose headers were fine, and whose body will decide.
pub(super) struct Trial {
    permit: Permit,
    manner: Manner,
    inspection: Option<Box<Inspection>>,
}

/// A detector that reads the body, and what it has been shown so far.
struct Inspection {
    test: Arc<BodyTest>,
    status: StatusCode,
    headers: HeaderMap,
    seen: Vec<u8>,
    limit: usize,
}

impl Inspection {
    fn fails(&self, body: &[u8]) -> bool {
        (self.test)(self.status, &self.headers, body)
    }
}

impl Trial {
    /// The outcome, if this frame settles it.
    pub fn observe(&mut self, frame: &Frame<Bytes>, is_last: bool) -> Option<Outcome> {
        if let Some(trailers) = frame.trailers_ref() {
            let status = self.manner.is_grpc.then(|| grpc::outcome(trailers)).flatten();
            return Some(status.unwrap_or(self.outcome_at_end()));
        }
        let data = frame.data_ref()?;
        if let Some(Inspection { seen, limit, .. }) = self.inspection.as_deref_mut() {
            seen.extend_from_slice(&data[..data.len().min(*limit - seen.len())]);
        }
        if self.manner.is_streaming && !data.is_empty() {
            return Some(Outcome::Success);
        }
        is_last.then(|| self.outcome_at_end())
    }

    /// The outcome if the body ends here. A gRPC reply with no status has been cut short.
    #[inline]
    pub fn outcome_at_end(&self) -> Outcome {
        if self.manner.is_grpc { Outcome::Failure } else { Outcome::Success }
    }

    /// Reports `outcome`, unless it is a success and the detector objects to the body.
    #[inline]
    pub fn end(self, outcome: Outcome) -> Delivery {
        let objects =
            outcome == Outcome::Success && self.inspection.is_some_and(|it| it.fails(&it.seen));
        self.permit.report(if objects { Outcome::Failure } else { outcome })
    }

    #[cfg(feature = "http")]
    pub fn is_streaming(&self) -> bool {
        self.manner.is_streaming
    }

    /// If the detector should be shown the body before the caller has it, how much of it.
    #[cfg(feature = "http")]
    pub fn wants_body(&self) -> Option<usize> {
        Some(self.inspection.as_ref().filter(|_| !self.manner.is_streaming)?.limit)
    }

    /// Has the detector judge `body` now. If it is content, the rest of the call still counts.
    #[cfg(feature = "http")]
    pub fn inspect(mut self, body: &[u8]) -> Verdict {
        match self.inspection.take() {
            Some(inspection) if inspection.fails(body) => Verdict::Given(self.permit.failure()),
            _ => Verdict::AwaitsBody(self),
        }
    }
}
