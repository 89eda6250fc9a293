//! Reads the results of one request into the table's cases.

use std::borrow::Cow;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, StatusCode};

use super::extensions::{Deadline, Streaming};
use super::table::{Facts, Table};
use super::treatment::Case;
use super::{grpc, repeat};
use crate::call::{Judgement, Label, Moment, deadline};
use crate::clock::Clock;
use crate::policy::Limits;
use crate::rules::Outcome;

/// A retry would carry the same limit, which has run out.
const CALLER_LEFT: Judgement = Judgement::GAVE_UP.retryable(false);

#[derive(Clone)]
pub(crate) struct Judge {
    pub(super) table: Table,
    /// Whether the time limit that we keep is the caller's own, and shorter than the breaker's.
    is_impatient: bool,
    /// From this time on, a gRPC call may be ended by the limit that its caller has told the server.
    grpc_deadline: Option<Moment>,
    /// Whether that limit is shorter than the breaker's.
    is_grpc_impatient: bool,
    pub is_streaming: bool,
    pub is_grpc: bool,
    /// Whether the attempt is a retry with an `Idempotency-Key`.
    repeats_key: bool,
}

impl Judge {
    #[inline]
    pub(super) fn new(table: Table) -> Self {
        Self {
            table,
            is_impatient: false,
            grpc_deadline: None,
            is_grpc_impatient: false,
            is_streaming: false,
            is_grpc: false,
            repeats_key: false,
        }
    }

    /// The limits that the settings have for the call.
    #[inline]
    pub fn limits(&self) -> &Limits {
        self.table.limits()
    }

    /// Takes in what a request's extensions say, and gives the time that its caller has left.
    #[inline(always)]
    #[cfg_attr(not(any(feature = "middleware", feature = "tower")), expect(dead_code))]
    pub fn read_extensions(&mut self, extensions: &Extensions) -> Option<Duration> {
        self.is_streaming = extensions.get::<Streaming>().is_some();
        let &Deadline(time_left) = extensions.get()?;
        self.is_impatient |= deadline::is_impatient(time_left, self.limits());
        Some(time_left)
    }

    /// The limits of a call whose caller has `time_left`. `None` if that has run out.
    #[inline(always)]
    #[cfg_attr(not(any(feature = "middleware", feature = "tower")), expect(dead_code))]
    pub fn limits_within(&self, time_left: Option<Duration>) -> Option<Cow<'_, Limits>> {
        match time_left {
            None => Some(Cow::Borrowed(self.limits())),
            Some(Duration::ZERO) => None,
            Some(time_left) => Some(Cow::Owned(deadline::within(self.limits(), time_left))),
        }
    }

    /// Hears that a queue or another member has used up part of the attempt's time.
    pub fn hurry(&mut self) {
        self.is_impatient = true;
    }

    /// Hears of a time limit of the caller's own, which will be the first to run out if it is
    /// shorter than the `usual` ones.
    #[cfg(feature = "http")]
    pub fn caller_waits_for(&mut self, time: Duration, usual: &Limits) {
        self.is_impatient |= deadline::is_impatient(time, usual);
    }

    /// Hears of a gRPC call. Its server knows the caller's limit, and may have a shorter one of its
    /// own. Only the time tells which has run out.
    #[cfg(feature = "tower")]
    pub fn read_grpc(&mut self, request: &HeaderMap, clock: &dyn Clock) {
        self.is_grpc = true;
        if let Some(time) = grpc::timeout(request) {
            // Servers cut a deadline short, to leave time for their answer.
            self.grpc_deadline = Some((clock.now() + time * 9 / 10).into());
            self.is_grpc_impatient = deadline::is_impatient(time, self.limits());
        }
    }

    /// Hears that the next attempt is a retry, with these headers.
    pub fn retrying(&mut self, request: &HeaderMap) {
        self.repeats_key = repeat::has_key(request);
    }

    /// Of a case about which nothing else is known.
    #[inline]
    pub fn case(&self, case: Case) -> Judgement {
        self.table.look_up(case, Facts::default())
    }

    /// Hears that a stream has begun to flow. Its caller's limit then says only how long it listens.
    pub(super) fn flowing(&mut self) {
        self.is_grpc_impatient = true;
    }

    /// Of the time limit that we keep, when it has run out.
    pub fn timeout(&self, clock: &dyn Clock) -> Judgement {
        let judgement = self.cut_off(Case::Timeout, clock);
        match self.is_impatient {
            true => Judgement::GAVE_UP.retry_only_if(judgement.is_retryable),
            false => judgement,
        }
    }

    /// Of a call that was ended with no answer. That is also how some gRPC servers, and tonic's
    /// channels, keep the caller's limit.
    pub fn cut_off(&self, case: Case, clock: &dyn Clock) -> Judgement {
        if self.has_caller_left(clock) { CALLER_LEFT } else { self.case(case) }
    }

    /// Of a body that has gone wrong.
    pub(super) fn fault(&self, case: Case, clock: &dyn Clock) -> Judgement {
        match case {
            Case::Timeout => self.timeout(clock),
            Case::BrokenBody => self.cut_off(case, clock),
            _ => self.case(case),
        }
    }

    fn has_caller_left(&self, clock: &dyn Clock) -> bool {
        self.is_grpc_impatient && self.grpc_deadline.is_some_and(|at| clock.now() >= at.into())
    }

    /// What a head means.
    #[inline(always)]
    pub fn head(&self, status: StatusCode, headers: &HeaderMap, clock: &dyn Clock) -> Judgement {
        let mut is_failure = self.table.detect(status, headers);
        if self.is_grpc && is_failure != Some(true) {
            if let Some(judgement) = self.grpc_status(headers, clock) {
                return judgement;
            }
            // A proxy's reply has no gRPC code, and clients make most statuses a failing one.
            is_failure = Some(!matches!(status.as_u16(), 200 | 401 | 403 | 404 | 429));
        }
        let wait = if status.is_success() { None } else { repeat::retry_after(headers) };
        let facts = Facts { wait, repeats_key: self.repeats_key, is_failure };
        self.table.look_up(status.into(), facts)
    }

    /// Whether the `judgement` of a head with this status is final. If not, the body will decide.
    #[inline(always)]
    pub fn is_final(&self, judgement: &Judgement, status: StatusCode) -> bool {
        let body_matters = match judgement.outcome {
            _ if matches!(judgement.label, Label::Grpc(_) | Label::GaveUp) => false,
            Outcome::Success => !self.is_grpc || status == StatusCode::OK,
            // A detector may find a failure in the body of a 429.
            Outcome::Ignored => self.table.body_test().is_some(),
            Outcome::Failure => false,
        };
        !body_matters || judgement.shared_pause.is_some()
    }

    /// Whether an empty body that follows these headers leaves nothing to judge or to give feedback on.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub fn ignores_empty_body(&self, headers: &HeaderMap) -> bool {
        !self.is_grpc && self.table.body_test().is_none() && !self.is_stream(headers)
    }

    /// What the gRPC code in these headers or trailers means, if there is one.
    pub(super) fn grpc_status(&self, headers: &HeaderMap, clock: &dyn Clock) -> Option<Judgement> {
        let code = grpc::code(headers).filter(|_| self.is_grpc)?;
        if matches!(code, grpc::CANCELLED | grpc::DEADLINE_EXCEEDED) && self.has_caller_left(clock)
        {
            return Some(CALLER_LEFT);
        }
        let pushback = grpc::pushback(headers);
        let facts = Facts { wait: pushback.flatten(), ..Facts::default() };
        Some(self.table.look_up(Case::Grpc(code), facts).retry_only_if(pushback != Some(None)))
    }

    /// Whether the reply with these headers may go on for long.
    #[inline]
    pub fn is_stream(&self, response: &HeaderMap) -> bool {
        const EVENTS: &[u8] = b"text/event-stream";

        let is_events = |kind: &http::HeaderValue| {
            kind.as_bytes().get(..EVENTS.len()).is_some_and(|it| it.eq_ignore_ascii_case(EVENTS))
        };
        self.is_streaming || response.get(CONTENT_TYPE).is_some_and(is_events)
    }
}
