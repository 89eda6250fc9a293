use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io};

use reqwest::StatusCode;

use crate::call::{BoxError, Breakage, Judgement, Label, sources};
use crate::clock::Clock;
use crate::fleet::Breaker;
use crate::http::judge::Judge;
use crate::http::treatment::Case;
use crate::rules::Rejected;

/// The part of a call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Looking up the host.
    Dns,
    /// Opening the connection. A TLS handshake that stalls also times out here.
    Connect,
    /// The TLS handshake.
    Tls,
    /// Sending the request and waiting for the response's headers.
    Response,
    /// Reading the response's body.
    Body,
}

impl Phase {
    pub(in crate::http) fn is_before_sending(self) -> bool {
        matches!(self, Self::Dns | Self::Connect | Self::Tls)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dns => "looking up the host",
            Self::Connect => "connecting",
            Self::Tls => "setting up TLS",
            Self::Response => "waiting for the response",
            Self::Body => "reading the body",
        })
    }
}

/// What went wrong with an HTTP call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The breaker or its bulkhead turned the call away, and nothing was sent.
    Rejected(Rejected),
    /// The caller's mistake, such as a bad URL or a request body that failed. It is not counted.
    InvalidRequest,
    /// The breaker's name is not valid, or the fleet holds too many breakers. Nothing was sent.
    NoBreaker,
    /// The network or the upstream failed.
    Transport(Phase),
    /// Time ran out.
    TimedOut(Phase),
    /// There were too many redirects, or one to a URL that is not HTTP.
    Redirect,
    /// A helper that checks the status got this one.
    Status(StatusCode),
    /// The body is not JSON, or not of the shape asked for.
    Decode,
    /// The body is larger than [`Guard::max_body`](crate::http::Guard::max_body).
    TooLarge,
}

impl ErrorKind {
    /// Of an error from sending a request.
    pub(in crate::http) fn of(error: &reqwest::Error) -> Self {
        // reqwest nests the error of a request's own streamed body.
        let nested = error.source().and_then(sources::find::<reqwest::Error>);
        if error.is_builder() || nested.is_some_and(reqwest::Error::is_body) {
            return Self::InvalidRequest;
        }
        if error.is_redirect() {
            return Self::Redirect;
        }
        let phase = if error.is_dns() {
            Phase::Dns
        } else if !error.is_connect() {
            Phase::Response
        } else if sources::chain(error).any(is_from_handshake) {
            Phase::Tls
        } else {
            Phase::Connect
        };
        Self::during(phase, error)
    }

    pub(super) fn during(phase: Phase, error: &reqwest::Error) -> Self {
        if error.is_timeout() { Self::TimedOut(phase) } else { Self::Transport(phase) }
    }

    /// What it means when an attempt fails in this way. A connect timeout is the client's, and so
    /// never the caller's own.
    pub(in crate::http) fn judge(self, judge: &Judge, clock: &dyn Clock) -> Judgement {
        match self {
            Self::InvalidRequest => Judgement::IGNORED,
            Self::TimedOut(phase) if phase.is_before_sending() => {
                Judgement { label: Label::ConnectTimedOut, ..judge.case(Case::Timeout) }
            }
            Self::TimedOut(_) => judge.timeout(clock),
            _ => {
                let how = match self.phase() {
                    Some(Phase::Dns) => Breakage::Dns,
                    Some(Phase::Connect) => Breakage::Connect,
                    Some(Phase::Tls) => Breakage::Tls,
                    _ => Breakage::Transport,
                };
                let judgement = judge.case(Case::Transport).retry_only_if(self.phase().is_some());
                Judgement { label: Label::Broken(how), ..judgement }
            }
        }
    }

    /// Where the call failed in transit, if it did. Only then may another attempt do better.
    pub(in crate::http) fn phase(self) -> Option<Phase> {
        match self {
            Self::Transport(phase) | Self::TimedOut(phase) => Some(phase),
            _ => None,
        }
    }
}

/// A peer that hangs up in the handshake gives no rustls error, only one I/O error around another.
fn is_from_handshake(error: &(dyn StdError + 'static)) -> bool {
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    error.is::<rustls::Error>() || wrapped.is_some_and(|wrapped| wrapped.is::<io::Error>())
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => f.write_str(sources::headline(*rejected)),
            Self::InvalidRequest => f.write_str("the request is not valid"),
            Self::NoBreaker => f.write_str("the request has no breaker"),
            Self::Transport(phase) => write!(f, "failed while {phase}"),
            Self::TimedOut(phase) => write!(f, "timed out while {phase}"),
            Self::Redirect => f.write_str("cannot follow the redirects"),
            Self::Status(status) => write!(f, "the response has status {status}"),
            Self::Decode => f.write_str("the body is not the JSON that was expected"),
            Self::TooLarge => f.write_str("the body is over the size limit"),
        }
    }
}

/// What has become of a request's attempts so far.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::http) struct History {
    pub attempts: u32,
    pub may_have_been_sent: bool,
}

/// The call that a response belongs to, for the errors of reading it.
#[derive(Clone)]
pub(super) struct Source {
    pub breaker: Breaker,
    pub attempts: u32,
}

impl Source {
    pub fn error(&self, kind: ErrorKind) -> Error {
        let history = History { attempts: self.attempts, may_have_been_sent: true };
        Error::new(kind, Some(&self.breaker)).after(history)
    }
}

/// An HTTP call that failed. After retries, it is about the last attempt that was made.
///
/// It prints the breaker's name and never the URL, so it is safe to log.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    breaker: Option<String>,
    source: Option<BoxError>,
    history: History,
    /// Whether a body that should have been JSON is not JSON at all.
    is_bad_body: bool,
    excerpt: Option<String>,
    retry_after: Option<Duration>,
    fallback_error: Option<BoxError>,
}

impl Error {
    pub(in crate::http) fn new(kind: ErrorKind, breaker: Option<&Breaker>) -> Self {
        // reqwest's `is_timeout` looks for this among the sources of an error.
        let timeout = matches!(kind, ErrorKind::TimedOut(_)).then_some(io::ErrorKind::TimedOut);
        Self(Box::new(Details {
            kind,
            breaker: breaker.map(|breaker| breaker.name().into()),
            source: timeout.map(|kind| io::Error::from(kind).into()),
            history: History::default(),
            is_bad_body: false,
            excerpt: None,
            retry_after: None,
            fallback_error: None,
        }))
    }

    pub(in crate::http) fn rejected(rejected: Rejected, breaker: &Breaker) -> Self {
        let error = Self::new(ErrorKind::Rejected(rejected), Some(breaker));
        error.caused_by(rejected).with_retry_after(Some(rejected.retry_after()))
    }

    pub(in crate::http) fn no_breaker(why: crate::Error) -> Self {
        Self::new(ErrorKind::NoBreaker, None).caused_by(why)
    }

    pub(in crate::http) fn caused_by(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into());
        self
    }

    pub(in crate::http) fn after(mut self, history: History) -> Self {
        self.0.history = history;
        self
    }

    pub(super) fn of_bad_body(mut self, is_bad_body: bool) -> Self {
        self.0.is_bad_body = is_bad_body;
        self
    }

    /// The row of the table, if this came from reading a body and has one.
    pub(super) fn body_case(&self) -> Option<Case> {
        match self.0.kind {
            ErrorKind::TimedOut(Phase::Body) => Some(Case::Timeout),
            ErrorKind::Transport(Phase::Body) => Some(Case::BrokenBody),
            ErrorKind::TooLarge => Some(Case::TooLarge),
            _ => self.0.is_bad_body.then_some(Case::BadBody),
        }
    }

    pub(super) fn with_excerpt(mut self, excerpt: String) -> Self {
        self.0.excerpt = Some(excerpt);
        self
    }

    pub(super) fn with_retry_after(mut self, retry_after: Option<Duration>) -> Self {
        self.0.retry_after = retry_after;
        self
    }

    pub(super) fn with_fallback_error(mut self, error: BoxError) -> Self {
        self.0.fallback_error = Some(error);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the upstream may have received the request, in any attempt. If not, it is certain that
    /// nothing was applied.
    ///
    /// Ask this and not [`phase`](Self::phase), which is about the last attempt alone.
    pub fn may_have_been_sent(&self) -> bool {
        self.0.history.may_have_been_sent
    }

    /// How many attempts were made. It is 0 if the call was turned away.
    pub fn attempts(&self) -> u32 {
        self.0.history.attempts
    }

    /// The phase of a transport failure or a timeout.
    pub fn phase(&self) -> Option<Phase> {
        self.0.kind.phase()
    }

    /// The rejection, if the breaker turned the call away.
    pub fn rejection(&self) -> Option<Rejected> {
        match self.0.kind {
            ErrorKind::Rejected(rejected) => Some(rejected),
            _ => None,
        }
    }

    /// The status of a [`Status`](ErrorKind::Status) error.
    pub fn status(&self) -> Option<StatusCode> {
        match self.0.kind {
            ErrorKind::Status(status) => Some(status),
            _ => None,
        }
    }

    /// When the breaker, or the upstream's `Retry-After`, says to come back.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The first 512 bytes of the body of a status or decoding error, on one line.
    ///
    /// It is not printed with the error, because upstreams echo URLs and keys.
    pub fn excerpt(&self) -> Option<&str> {
        self.0.excerpt.as_deref()
    }

    /// The fallback's error, if there was a fallback and it ran.
    pub fn fallback_error(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.fallback_error.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        sources::announcing(self, || self.describe(f))
    }
}

impl Error {
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(breaker) = &self.0.breaker {
            write!(f, "{breaker}: ")?;
        }
        write!(f, "{}", self.0.kind)?;
        let History { attempts, may_have_been_sent } = self.0.history;
        if may_have_been_sent && attempts > 1 && self.phase().is_some_and(Phase::is_before_sending)
        {
            write!(f, " for attempt {attempts}, but an earlier one may have been delivered")?;
        }
        match &self.0.fallback_error {
            Some(error) => write!(f, " (and the fallback failed: {error})"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("breaker", &self.0.breaker)
            .field("attempts", &self.attempts())
            .field("may_have_been_sent", &self.may_have_been_sent())
            .field("source", &self.0.source)
            .field("fallback_error", &self.0.fallback_error)
            .finish_non_exhaustive()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
