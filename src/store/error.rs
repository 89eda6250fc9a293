use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use serde::ser::{Serialize, SerializeStruct, Serializer};

/// A store could not be set up, reached or understood.
///
/// It never reaches the caller of a guarded call. See [`Fleet::health`](crate::Fleet::health).
/// Two errors are equal if their kinds and messages are, and those two are what it serializes.
///
/// ```
/// use fleetbreak::{StoreError, StoreErrorKind};
///
/// let cause = std::io::Error::from(std::io::ErrorKind::ConnectionRefused);
/// let error = StoreError::new("cannot reach the database")
///     .with_kind(StoreErrorKind::Unavailable)
///     .with_source(cause);
/// assert_eq!(error.kind(), StoreErrorKind::Unavailable);
/// ```
#[derive(Clone)]
pub struct StoreError(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: StoreErrorKind,
    message: Box<str>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// What sort of trouble a [`StoreError`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The store could not be reached, or is not serving.
    Unavailable,
    /// The store did not answer in time. The request may have taken effect.
    TimedOut,
    /// The store answered, but would not do it: it is read-only or full, an ACL forbids the
    /// request, or the password is wrong.
    Refused,
    /// The data that was asked for, such as one breaker's, is unreadable. The store and its other
    /// breakers are fine.
    Corrupt,
    /// A setting, such as a URL or a namespace, is malformed.
    Invalid,
    /// The store does not have this optional operation.
    Unsupported,
    /// Anything else.
    Other,
}

impl StoreError {
    /// An error of kind [`Other`](StoreErrorKind::Other) that says `cause`, which is logged and so
    /// must hold no secret.
    pub fn new(cause: impl fmt::Display) -> Self {
        let message = cause.to_string().into();
        Self(Arc::new(Details { kind: StoreErrorKind::Other, message, source: None }))
    }

    /// Sets the kind.
    #[must_use]
    pub fn with_kind(mut self, kind: StoreErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// Sets what [`Error::source`] gives. Like the message, it must hold no secret.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(source.into().into());
        self
    }

    /// What sort of trouble this is.
    pub fn kind(&self) -> StoreErrorKind {
        self.0.kind
    }
}

#[cfg(feature = "redis")]
impl StoreError {
    pub(super) fn invalid(cause: impl fmt::Display) -> Self {
        Self::new(cause).with_kind(StoreErrorKind::Invalid)
    }

    /// Puts `context` in front of the message.
    pub(super) fn with_context(mut self, context: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).message = format!("{context}: {self}").into();
        self
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreError")
            .field("kind", &self.0.kind)
            .field("message", &self.0.message)
            .field("source", &self.0.source)
            .finish()
    }
}

impl PartialEq for StoreError {
    fn eq(&self, other: &Self) -> bool {
        self.0.kind == other.0.kind && self.0.message == other.0.message
    }
}

impl Eq for StoreError {}

// The source is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for StoreError {}
impl RefUnwindSafe for StoreError {}

impl Serialize for StoreError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("StoreError", 2)?;
        fields.serialize_field("kind", &self.0.kind)?;
        fields.serialize_field("message", &self.0.message)?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn an_error_is_its_kind_and_message_whatever_its_source() {
        let plain = StoreError::new("no answer");
        let late = plain.clone().with_kind(StoreErrorKind::TimedOut);
        let caused = late.clone().with_source(io::Error::from(io::ErrorKind::TimedOut));
        assert_eq!(plain.kind(), StoreErrorKind::Other);
        assert_ne!(plain, late);
        assert_eq!(late, caused);
        assert!(late.source().is_none());
        assert!(caused.source().unwrap().is::<io::Error>());
        let json = serde_json::to_string(&caused).unwrap();
        assert_eq!(json, r#"{"kind":"timed_out","message":"no answer"}"#);
    }
}
