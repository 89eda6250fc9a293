//! What went wrong with a request, in terms of what may be done next.

use std::fmt;
use std::sync::Arc;

use redis::{ErrorKind, RedisError};

use crate::store::StoreError;

/// Of a server's own words, in characters.
const LONGEST_DETAIL: usize = 240;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Fault {
    pub kind: Kind,
    message: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The request did not run, and this server will run no other for now.
    Unavailable,
    /// The connection failed. The request may have run.
    Broken,
    /// The request did not run, because another node of the cluster has its key: for good, or
    /// while a slot is on the move.
    Redirected { host: String, port: u16, for_good: bool },
    /// The request did not run, because its slot is on the move.
    TryAgain,
    /// The request did not run, because the server does not have the script.
    NoScript,
    /// An ACL forbids a command or a key.
    Forbidden,
    /// Any other error about this request. The connection is as good as before.
    Refused,
}

impl Fault {
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(Kind::Unavailable, message)
    }

    /// Names the server in the message.
    pub fn at(self, server: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{server}: {}", self.message))
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        if error.kind() == ErrorKind::AuthenticationFailed {
            // Not in the server's words, which may quote the password.
            return Self::unavailable(match error.code() {
                Some("WRONGPASS") => "WRONGPASS the user name or the password is wrong",
                _ => "the server refused the credentials; perhaps it takes none",
            });
        }
        if error.kind() == ErrorKind::Parse {
            // The parser's own words are several lines of byte values.
            return Self::new(Kind::Broken, "it does not answer as Redis does; check the port");
        }
        let Some(code) = error.code() else { return Self::new(Kind::Broken, error) };
        let detail = error.detail().unwrap_or_default();
        let kind = match (code, error.redirect_node()) {
            (_, Some((address, _slot))) => redirect(address, code == "MOVED"),
            ("READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "NOAUTH", _) => Kind::Unavailable,
            ("TRYAGAIN", _) => Kind::TryAgain,
            ("NOSCRIPT", _) => Kind::NoScript,
            ("NOPERM", _) => Kind::Forbidden,
            // An error inside a script may come wrapped in a plain `ERR`.
            _ if detail.contains("-READONLY ") => Kind::Unavailable,
            _ if detail.contains("ACL failure") => Kind::Forbidden,
            _ if detail.contains("The user executing the script") => Kind::Forbidden,
            _ => Kind::Refused,
        };
        // An unknown command is quoted with its arguments.
        let detail = detail.split(", with args").next().unwrap_or_default();
        Self::new(kind, format_args!("{code} {detail:.LONGEST_DETAIL$}"))
    }
}

fn redirect(address: &str, for_good: bool) -> Kind {
    let parsed = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parsed.map_or(Kind::Refused, |(host, port)| Kind::Redirected {
        host: host.trim_matches(['[', ']']).into(),
        port,
        for_good,
    })
}

impl From<redis::ParsingError> for Fault {
    fn from(_: redis::ParsingError) -> Self {
        // The error holds the whole reply.
        Self::new(Kind::Refused, "the server's reply has an unexpected form")
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        Self::new(fault)
    }
}
