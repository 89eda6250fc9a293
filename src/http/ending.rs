//! A call whose headers were fine, and whose body will decide.

use std::sync::Arc;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::extensions::Feedback;
use super::judge::Judge;
use super::prefix::Prefix;
use super::table::BodyTest;
use super::treatment::Case;
use crate::call::{Admission, Judgement, Label};
use crate::clock::Clock;
use crate::fleet::{Delivery, Sequel};
use crate::rules::Outcome;

/// How a body has ended.
#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    /// It has no more data.
    Complete,
    Trailers(&'a HeaderMap),
    /// Its reader has all that it wants.
    Left,
    /// It is not what the caller took it for, which is no fault of the upstream's.
    #[cfg(feature = "http")]
    WrongType,
    /// A timer ran out while nobody was reading.
    #[cfg(feature = "http")]
    Neglected,
    Fault(Case),
}

#[inline]
pub(super) fn no_wait() -> Delivery {
    Delivery::new(None)
}

pub(crate) struct BodyJudge {
    holds: Holds,
    judge: Judge,
    head: Head,
    is_stream: bool,
    has_flowed: bool,
    inspection: Option<Box<Inspection>>,
    feedback: Option<Feedback>,
}

enum Holds {
    Admission(Admission),
    /// It was a probe, and has been reported as a success.
    Sequel {
        sequel: Sequel,
        _places: Box<dyn Send + Sync>,
    },
}

/// What the head meant. It is smaller than a whole judgement, since each call moves it.
#[derive(Clone, Copy)]
struct Head {
    outcome: Outcome,
    label: Label,
    is_retryable: bool,
    is_overload: bool,
}

impl Head {
    #[inline]
    fn of(&Judgement { outcome, label, is_retryable, is_overload, .. }: &Judgement) -> Self {
        Self { outcome, label, is_retryable, is_overload }
    }

    #[inline]
    fn judgement(self) -> Judgement {
        let Self { outcome, label, is_retryable, is_overload } = self;
        Judgement { is_retryable, is_overload, ..Judgement::new(outcome, label) }
    }
}

/// A detector that reads the body, and what it has been shown so far.
struct Inspection {
    test: Arc<BodyTest>,
    status: StatusCode,
    headers: HeaderMap,
    seen: Prefix,
}

impl Inspection {
    #[cold]
    fn new(test: &Arc<BodyTest>, judge: &Judge, head: &Parts) -> Box<Self> {
        let (test, seen) = (Arc::clone(test), Prefix::new(judge.table.max_body()));
        Box::new(Self { test, status: head.status, headers: head.headers.clone(), seen })
    }

    fn objects(self) -> bool {
        (self.test)(self.status, &self.headers, &self.seen.into_bytes())
    }
}

impl BodyJudge {
    /// For a response whose `head` has been judged, and is not final. A stream's head is given
    /// its [`Feedback`].
    #[inline(always)]
    pub(super) fn new(
        judge: &Judge,
        mut admission: Admission,
        judgement: &Judgement,
        head: &mut Parts,
    ) -> Self {
        if judgement.is_retryable {
            admission.release_place();
        }
        let inspection = judge.table.body_test().map(|test| Inspection::new(test, judge, head));
        let is_stream = judge.is_stream(&head.headers);
        let feedback = is_stream.then(Feedback::new);
        if let Some(feedback) = &feedback {
            head.extensions.insert(feedback.clone());
        }
        Self {
            holds: Holds::Admission(admission),
            is_stream,
            judge: judge.clone(),
            head: Head::of(judgement),
            has_flowed: false,
            inspection,
            feedback,
        }
    }

    #[inline]
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// Whether it is a gRPC reply of which only the trailers can say that it went wrong.
    #[inline]
    pub(super) fn may_be_unary(&self) -> bool {
        self.judge.is_grpc && !self.is_stream && self.inspection.is_none()
    }

    /// Whether it is a stream that has given something. Its reader may then leave at any time.
    #[inline]
    pub(super) fn has_flowed(&self) -> bool {
        self.has_flowed
    }

    pub(super) fn clock(&self) -> &dyn Clock {
        match &self.holds {
            Holds::Admission(admission) => admission.clock(),
            Holds::Sequel { sequel, .. } => sequel.clock(),
        }
    }

    #[cfg(feature = "http")]
    pub fn feedback(&mut self) -> Feedback {
        self.feedback.get_or_insert_with(Feedback::new).clone()
    }

    /// Whether the reader has found an error in the body.
    #[inline]
    pub(super) fn is_reported(&self) -> bool {
        self.feedback.as_ref().is_some_and(Feedback::has_failed)
    }

    /// Takes in a chunk, and says whether it is the first of a stream. If so, call
    /// [`flow`](Self::flow).
    #[inline]
    pub(super) fn observe(&mut self, chunk: &Bytes) -> bool {
        if let Some(inspection) = &mut self.inspection {
            inspection.seen.push(chunk);
        }
        (self.is_stream || self.judge.is_grpc) && !self.has_flowed() && !chunk.is_empty()
    }

    /// A stream has begun to flow, which is all that a probe need show. Returns the judge of the rest,
    /// unless the detector objects to the start, and the wait for any report.
    pub(super) fn flow(mut self) -> (Option<Self>, Delivery) {
        if self.is_stream() && self.inspection.take().is_some_and(|it| it.objects()) {
            return (None, self.end(Ending::Fault(Case::BadBody)));
        }
        self.has_flowed = true;
        if let Holds::Admission(admission) = &mut self.holds {
            admission.answered();
        }
        self.judge.flowing();
        self.pass_probe()
    }

    /// The body has [stalled](super::stall). An HTTP body has timed out. A gRPC subscription may be
    /// quiet for hours, and must not hold the fleet's probe meanwhile.
    pub(super) fn quiet(mut self) -> (Option<Self>, Delivery) {
        match self.judge.is_grpc {
            true => self.pass_probe(),
            false => (None, self.end(Ending::Fault(Case::Timeout))),
        }
    }

    /// If the call is a probe, reports that as a success.
    fn pass_probe(mut self) -> (Option<Self>, Delivery) {
        let Holds::Admission(admission) = &mut self.holds else { return (Some(self), no_wait()) };
        let Some(sequel) = admission.probe_sequel() else { return (Some(self), no_wait()) };
        let rest = Holds::Sequel { sequel, _places: admission.take_places() };
        let delivery = match std::mem::replace(&mut self.holds, rest) {
            Holds::Admission(mut admission) => admission.report(&mut self.head.judgement()),
            Holds::Sequel { .. } => no_wait(),
        };
        (Some(self), delivery)
    }

    /// Reports the call. Drop this afterwards.
    #[inline(always)]
    pub(super) fn end(&mut self, ending: Ending<'_>) -> Delivery {
        let mut judgement = self.judgement(ending);
        if judgement.outcome != Outcome::Failure && self.is_bad(ending) {
            judgement = self.judge.case(Case::BadBody);
        }
        match &mut self.holds {
            Holds::Admission(admission) => admission.report(&mut judgement),
            Holds::Sequel { .. } if judgement.outcome == Outcome::Success => no_wait(),
            Holds::Sequel { sequel, .. } => Admission::resume(sequel).report(&mut judgement),
        }
    }

    #[inline(always)]
    fn judgement(&self, ending: Ending<'_>) -> Judgement {
        let broken = || self.judge.fault(Case::BrokenBody, self.clock());
        match ending {
            Ending::Trailers(trailers) if self.judge.is_grpc => {
                self.judge.grpc_status(trailers, self.clock()).unwrap_or_else(broken)
            }
            // A gRPC reply with no code has been cut short.
            Ending::Complete if self.judge.is_grpc => broken(),
            Ending::Complete | Ending::Trailers(_) | Ending::Left => self.head.judgement(),
            #[cfg(feature = "http")]
            Ending::WrongType => Judgement { label: Label::Error, ..self.head.judgement() },
            #[cfg(feature = "http")]
            Ending::Neglected => Judgement::IGNORED,
            Ending::Fault(case) => self.judge.fault(case, self.clock()),
        }
    }

    /// Whether the reader or the detector objects to a body that did not break.
    #[inline(always)]
    fn is_bad(&mut self, ending: Ending<'_>) -> bool {
        self.is_reported()
            || !matches!(ending, Ending::Fault(_))
                && self.inspection.take().is_some_and(|it| it.objects())
    }
}

#[cfg(feature = "http")]
impl BodyJudge {
    /// If the detector should be shown the body before the caller has it, how much of it.
    pub(super) fn wants_body(&self) -> Option<usize> {
        (self.inspection.is_some() && !self.is_stream()).then(|| self.judge.table.max_body())
    }

    /// Has the detector judge `body` now, and says whether it objects.
    pub(super) fn objects_to(&mut self, body: &[u8]) -> bool {
        self.inspection.take().is_some_and(|it| (it.test)(it.status, &it.headers, body))
    }
}
