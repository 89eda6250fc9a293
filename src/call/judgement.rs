//! What a result means. An adapter reads each result once, and everything else goes by that.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::rules::{Outcome, Rejected};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Judgement {
    /// What it says about the dependency.
    pub outcome: Outcome,
    /// Whether another attempt is safe and may do better.
    pub is_retryable: bool,
    /// The least wait before that attempt, as the dependency asked.
    pub retry_after: Duration,
    /// How long the whole fleet should hold off, if it should.
    pub shared_pause: Option<Duration>,
    /// Whether the dependency said that it gets too many calls.
    pub is_overload: bool,
    pub label: Label,
}

impl Judgement {
    pub const SUCCESS: Self = Self::new(Outcome::Success, Label::Ok);
    pub const TIMED_OUT: Self = Self::new(Outcome::Failure, Label::TimedOut).retryable(true);
    /// A time limit of the caller's own ran out, before the breaker's would have.
    pub const GAVE_UP: Self = Self::new(Outcome::Ignored, Label::GaveUp).retryable(true);
    /// One of our own breakers, further in, turned the work away.
    pub const REJECTED: Self = Self::new(Outcome::Ignored, Label::Rejected);
    /// The caller's own mistake.
    pub const IGNORED: Self = Self::new(Outcome::Ignored, Label::Error);

    /// One that asks for no retry and no pause.
    #[inline]
    pub const fn new(outcome: Outcome, label: Label) -> Self {
        Self {
            outcome,
            is_retryable: false,
            retry_after: Duration::ZERO,
            shared_pause: None,
            is_overload: false,
            label,
        }
    }

    /// Of an error about which nothing else is known.
    pub fn of_error(error: &(dyn Error + 'static)) -> Self {
        match Rejected::find_in(error) {
            Some(_) => Self::REJECTED,
            None => Self::new(Outcome::Failure, Label::Error).retryable(true),
        }
    }

    #[inline]
    pub const fn retryable(self, is_retryable: bool) -> Self {
        Self { is_retryable, ..self }
    }

    /// Rules out a retry, unless the work `is_repeatable`.
    #[inline]
    pub const fn retry_only_if(self, is_repeatable: bool) -> Self {
        self.retryable(self.is_retryable && is_repeatable)
    }
}

impl From<Outcome> for Judgement {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        let label = if outcome == Outcome::Success { Label::Ok } else { Label::Error };
        Self::new(outcome, label).retryable(outcome == Outcome::Failure)
    }
}

/// A result in a word or two, for operators. It never holds an error's own text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Label {
    Ok,
    Error,
    TimedOut,
    GaveUp,
    Rejected,
    #[cfg(any(feature = "http", feature = "tower"))]
    Status(u16),
    #[cfg(any(feature = "http", feature = "tower"))]
    Grpc(u16),
    #[cfg(any(feature = "http", feature = "tower"))]
    Broken(Breakage),
    #[cfg(feature = "http")]
    ConnectTimedOut,
}

/// How an exchange went wrong, other than by its status or its time limit.
#[cfg(any(feature = "http", feature = "tower"))]
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only the client knows the phase"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Breakage {
    Dns,
    Connect,
    Tls,
    Transport,
    BrokenBody,
    BadBody,
    TooLarge,
}

#[cfg(any(feature = "http", feature = "tower"))]
impl Breakage {
    fn in_words(self) -> &'static str {
        match self {
            Self::Dns => "dns error",
            Self::Connect => "connect error",
            Self::Tls => "tls error",
            Self::Transport => "transport error",
            Self::BrokenBody => "broken body",
            Self::BadBody => "bad body",
            Self::TooLarge => "body too large",
        }
    }
}

impl Label {
    /// For a list of the commonest failures, unless it says no more than that the call failed.
    pub fn in_words(self) -> Option<String> {
        match self {
            Self::Ok | Self::Error | Self::GaveUp | Self::Rejected => None,
            Self::TimedOut => Some("timeout".into()),
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Status(status) => Some(format!("status {status}")),
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Grpc(code) => Some(format!("grpc {code}")),
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Broken(how) => Some(how.in_words().into()),
            #[cfg(feature = "http")]
            Self::ConnectTimedOut => Some("connect timeout".into()),
        }
    }

    #[inline]
    pub fn is_timeout(self) -> bool {
        match self {
            Self::TimedOut => true,
            #[cfg(feature = "http")]
            Self::ConnectTimedOut => true,
            _ => false,
        }
    }

    /// Whether the caller got what it asked for. A 404 is a success for the circuit, but not this.
    pub fn is_ok(self) -> bool {
        match self {
            Self::Ok => true,
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Status(..400) | Self::Grpc(0) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ok => f.write_str("ok"),
            Self::Error => f.write_str("error"),
            Self::TimedOut => f.write_str("timeout"),
            Self::GaveUp => f.write_str("caller_timeout"),
            Self::Rejected => f.write_str("rejected"),
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Status(status) => write!(f, "{status}"),
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Grpc(code) => write!(f, "grpc_{code}"),
            #[cfg(any(feature = "http", feature = "tower"))]
            Self::Broken(_) => f.write_str("error"),
            #[cfg(feature = "http")]
            Self::ConnectTimedOut => f.write_str("timeout"),
        }
    }
}
