use std::time::Duration;

use super::cache::CacheKey;
use super::error::Cause;
use crate::call::BoxError;
use crate::fleet::Cost;
use crate::rules::Priority;

/// One call to a dependency. Run it with [`Commands::run`](super::Commands::run).
///
/// ```
/// use fleetbreak::command::{CacheKey, Cause, Command};
///
/// struct StockLevel<'a> {
///     sku: &'a str,
/// }
///
/// impl Command for StockLevel<'_> {
///     type Output = u32;
///     type Error = std::io::Error;
///
///     fn name(&self) -> &str {
///         "warehouse"
///     }
///
///     async fn run(&self) -> std::io::Result<u32> {
///         # async fn query_warehouse(_: &str) -> std::io::Result<u32> { Ok(7) }
///         query_warehouse(self.sku).await
///     }
///
///     async fn fallback(&self, _cause: &Cause) -> Option<std::io::Result<u32>> {
///         Some(Ok(0))
///     }
///
///     fn is_idempotent(&self) -> bool {
///         true
///     }
///
///     fn cache_key(&self) -> Option<CacheKey<u32>> {
///         Some(CacheKey::new(self.sku))
///     }
/// }
/// ```
pub trait Command {
    /// What the work gives.
    type Output;

    /// How it fails. Callers get it back with [`Cause::downcast_ref`].
    type Error: Into<BoxError>;

    /// The name of its breaker, which also picks its settings and its bulkhead. Name the
    /// dependency, not the call: commands that fail together should share a name.
    fn name(&self) -> &str;

    /// Does the work, once for each attempt. A timeout cancels it by dropping it.
    fn run(&self) -> impl Future<Output = Result<Self::Output, Self::Error>> + Send;

    /// Answers in place of work that failed, timed out or was turned away. `None`, the default,
    /// leaves the caller with `cause`.
    ///
    /// Nothing guards a fallback. One that calls another dependency should run a command.
    fn fallback(
        &self,
        cause: &Cause,
    ) -> impl Future<Output = Option<Result<Self::Output, Self::Error>>> + Send {
        let _ = cause;
        async { None }
    }

    /// Whether the work is safe to repeat, even after an attempt that timed out and may have been
    /// applied. Only then is it hedged, or retried whatever its error. Default: no.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// Whether `error` proves that the dependency saw nothing, as a refused connection does. The work
    /// is then retried even if it is not idempotent. Default: no.
    fn is_unsent(&self, error: &Self::Error) -> bool {
        let _ = error;
        false
    }

    /// Whether `error` is the caller's mistake. It then says nothing about the dependency: it is not
    /// counted or retried, and gets no fallback. Default: no.
    fn is_bad_request(&self, error: &Self::Error) -> bool {
        let _ = error;
        false
    }

    /// A word or two for `error`, such as `deadlock`, under which operators see it among the
    /// [commonest failures](crate::Snapshot::failures). Default: none, and it counts as `error`.
    fn failure_label(&self, error: &Self::Error) -> Option<&'static str> {
        let _ = error;
        None
    }

    /// How long the caller can still wait, for all attempts together. It only ever shortens the
    /// command's own limits, and cancels an attempt that is still running. Default: none.
    ///
    /// If it ends an attempt before the timeout would, that is a dropped call and not a failure.
    /// With no time left, the work does not run.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// How much it matters, when not every call can be made. Default: normal.
    fn priority(&self) -> Priority {
        Priority::Normal
    }

    /// What each attempt spends of its breaker's [quotas](crate::PolicyBuilder::quota). Default: 1.
    fn cost(&self) -> Cost {
        Cost::default()
    }

    /// Within a [`RequestScope`](super::RequestScope), commands with the same name, key and output
    /// type run once. Default: none.
    fn cache_key(&self) -> Option<CacheKey<Self::Output>> {
        None
    }
}
