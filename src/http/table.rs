//! The one table of what each result means, for the client, the middleware and the layers.
//!
//! Each cell is taken from the highest of these that sets it: the settings file, the guard's
//! treatments, the guard's detector, and [`usual`].

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::grpc;
use super::treatment::{Case, Treatment};
use crate::call::{Breakage, Judgement, Label};
use crate::policy::{HttpKeys, Layer, Limits};
use crate::rules::Outcome::{self, Failure, Ignored, Success};

const DEFAULT_MAX_BODY: usize = 16 << 20;

type HeadTest = dyn Fn(StatusCode, &HeaderMap) -> bool + Send + Sync;
pub(super) type BodyTest = dyn Fn(StatusCode, &HeaderMap, &[u8]) -> bool + Send + Sync;

/// Tells which responses are failures.
#[derive(Clone, Default)]
pub(super) enum Detector {
    #[default]
    ServerErrors,
    Head(Arc<HeadTest>),
    Body(Arc<BodyTest>),
}

/// What a program has set on its guard.
#[derive(Clone, Default)]
pub(super) struct Criteria {
    pub detector: Detector,
    pub treatments: foldhash::HashMap<Case, Treatment>,
    pub keys: HttpKeys,
}

/// What else is known of a result.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// The wait that the upstream asks for.
    pub wait: Option<Duration>,
    /// The request repeats an `Idempotency-Key`, so a 409 says that the first is still running.
    pub repeats_key: bool,
    /// What a detector says, if there is one.
    pub is_failure: Option<bool>,
}

/// The cells of one case. They travel in a register, as a whole judgement cannot.
#[derive(Clone, Copy)]
struct Row {
    outcome: Outcome,
    is_retryable: bool,
    is_overload: bool,
}

/// The defaults.
#[inline(always)]
fn usual(case: Case, facts: Facts) -> Row {
    let (outcome, is_retryable, is_overload) = match case {
        Case::Status(429) | Case::Grpc(grpc::RESOURCE_EXHAUSTED) => {
            (Ignored, facts.wait.is_some(), true)
        }
        Case::Status(409) if facts.repeats_key => (Ignored, true, false),
        Case::Status(501 | 505) => (Failure, false, false),
        Case::Status(500..600) | Case::Grpc(grpc::UNAVAILABLE) => (Failure, true, false),
        // A caller who cancels hears no answer, so `Cancelled` is the server's own timeout.
        Case::Grpc(
            grpc::CANCELLED
            | grpc::UNKNOWN
            | grpc::DEADLINE_EXCEEDED
            | grpc::INTERNAL
            | grpc::DATA_LOSS,
        ) => (Failure, false, false),
        Case::Status(_) | Case::Grpc(_) => (Success, false, false),
        Case::Transport | Case::Timeout | Case::BrokenBody => (Failure, true, false),
        Case::BadBody => (Failure, false, false),
        Case::TooLarge => (Ignored, false, false),
    };
    Row { outcome, is_retryable, is_overload }
}

/// The table of one breaker, under one guard.
#[derive(Clone)]
pub(super) struct Table {
    /// Each is `None` if it sets nothing, so that most calls write to no count that threads share.
    code: Option<Arc<Criteria>>,
    file: Option<Arc<Layer>>,
}

impl Table {
    #[inline]
    pub fn new(code: Option<Arc<Criteria>>, file: Option<Arc<Layer>>) -> Self {
        Self { code, file }
    }

    #[inline(always)]
    pub fn look_up(&self, case: Case, facts: Facts) -> Judgement {
        let mut row = usual(case, facts);
        row.outcome = with_list(row.outcome, Failure, facts.is_failure);
        if self.code.is_some() || self.file.is_some() {
            row = self.amended(case, row);
        }
        let label = match case {
            Case::Status(status) => Label::Status(status),
            Case::Grpc(code) => Label::Grpc(code),
            Case::Timeout => Label::TimedOut,
            Case::Transport => Label::Broken(Breakage::Transport),
            Case::BrokenBody => Label::Broken(Breakage::BrokenBody),
            Case::BadBody => Label::Broken(Breakage::BadBody),
            Case::TooLarge => Label::Broken(Breakage::TooLarge),
        };
        let Row { outcome, is_retryable, is_overload } = row;
        let may_pause =
            is_overload || matches!(case, Case::Status(503) | Case::Grpc(grpc::UNAVAILABLE));
        let shared_pause = facts.wait.filter(|_| may_pause).and_then(|it| self.shared_pause(it));
        let retry_after = facts.wait.unwrap_or_default();
        Judgement { outcome, is_retryable, retry_after, shared_pause, is_overload, label }
    }

    fn amended(&self, case: Case, mut row: Row) -> Row {
        let set = self.code.as_ref().and_then(|code| code.treatments.get(&case));
        let set = set.copied().unwrap_or_default();
        row.outcome = set.outcome.unwrap_or(row.outcome);
        row.is_retryable = set.retry.unwrap_or(row.is_retryable);
        row.is_overload = set.overload.unwrap_or(row.is_overload);
        if let Some(file) = &self.file {
            let [is_failure, is_neutral, is_retried, is_overload] = listings(&file.http, case);
            row.outcome = with_list(row.outcome, Failure, is_failure);
            row.outcome = with_list(row.outcome, Ignored, is_neutral);
            row.is_retryable = is_retried.unwrap_or(row.is_retryable);
            row.is_overload = is_overload.unwrap_or(row.is_overload);
        }
        // A success would tell the throttle that the call was served, and so slow nobody.
        if row.is_overload && row.outcome == Success && set.outcome != Some(Success) {
            row.outcome = Ignored;
        }
        row
    }

    /// How long the fleet holds off for an upstream that has asked for this `wait`.
    fn shared_pause(&self, wait: Duration) -> Option<Duration> {
        Some(wait.min(self.key(|keys| keys.share_retry_after)?)).filter(|pause| !pause.is_zero())
    }

    /// What the guard's detector makes of a head. `None` if it has none.
    #[inline]
    pub fn detect(&self, status: StatusCode, headers: &HeaderMap) -> Option<bool> {
        match &self.code.as_ref()?.detector {
            Detector::ServerErrors => None,
            Detector::Head(test) => Some(test(status, headers)),
            Detector::Body(_) => Some(false),
        }
    }

    #[inline]
    pub fn body_test(&self) -> Option<&Arc<BodyTest>> {
        match &self.code.as_ref()?.detector {
            Detector::Body(test) => Some(test),
            _ => None,
        }
    }

    /// The limits that the settings have for the call.
    #[inline]
    pub fn limits(&self) -> &Limits {
        self.file.as_ref().map_or(&Limits::UNSET, |file| &file.limits)
    }

    pub fn max_body(&self) -> usize {
        self.key(|keys| keys.max_body).unwrap_or(DEFAULT_MAX_BODY)
    }

    /// The value of a key in the highest layer that sets it.
    fn key<T>(&self, key: impl Fn(&HttpKeys) -> Option<T>) -> Option<T> {
        let in_file = self.file.as_ref().and_then(|file| key(&file.http));
        in_file.or_else(|| key(&self.code.as_ref()?.keys))
    }
}

/// The outcome under a list of all the cases that count as `listed`, if there is such a list. One
/// that the list takes that meaning from is a success.
#[inline]
fn with_list(outcome: Outcome, listed: Outcome, is_on_list: Option<bool>) -> Outcome {
    match is_on_list {
        Some(true) => listed,
        Some(false) if outcome == listed => Success,
        _ => outcome,
    }
}

/// Whether `case` is on the file's lists of failures, neutral results, retries and overloads.
fn listings(keys: &HttpKeys, case: Case) -> [Option<bool>; 4] {
    let of_error = |name| {
        let [is_failure, is_retried, is_overload] =
            [keys.failure_errors, keys.retry_errors, keys.overload_errors]
                .map(|list| list.map(|list| list.has_word(name)));
        [is_failure, is_failure.map(|is_failure| !is_failure), is_retried, is_overload]
    };
    match case {
        Case::Status(status) => [
            &keys.failure_statuses,
            &keys.neutral_statuses,
            &keys.retry_statuses,
            &keys.overload_statuses,
        ]
        .map(|list| list.as_ref().map(|list| list.contains(&status))),
        Case::Grpc(code) => [
            keys.grpc_failure_codes,
            keys.grpc_neutral_codes,
            keys.grpc_retry_codes,
            keys.grpc_overload_codes,
        ]
        .map(|list| list.map(|list| list.contains(code))),
        Case::Transport => of_error("transport"),
        Case::Timeout => of_error("timeout"),
        Case::BrokenBody => of_error("broken_body"),
        Case::BadBody => of_error("bad_body"),
        Case::TooLarge => of_error("too_large"),
    }
}
