//! Time, and the background work that waits on it.
//!
//! Both come from one trait, so that a test which controls the clock also controls when a fleet's
//! syncer runs.

mod manual;
mod system;

use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
pub use manual::ManualClock;
pub(crate) use system::SystemClock;

/// A fleet's source of time. The default is the system's; tests use a [`ManualClock`].
///
/// It paces one worker. The deadlines and buckets that workers share follow the store's clock.
pub trait Clock: Send + Sync + 'static {
    /// The time since a fixed moment. It must never decrease.
    fn now(&self) -> Duration;

    /// Completes once [`now`](Self::now) has reached `deadline`. It may be polled on any thread,
    /// inside a runtime or not.
    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()>;

    /// Runs a fleet's syncer to its end. By default that is on a thread of its own with a Tokio
    /// runtime, so that a starved application does not look like a store outage.
    fn spawn(&self, syncer: BoxFuture<'static, ()>) {
        system::spawn_thread("fleetbreak", syncer);
    }
}

/// The output of `future`, unless `clock` reaches `deadline` first.
pub(crate) async fn before<F: Future>(
    clock: &dyn Clock,
    deadline: Duration,
    future: F,
) -> Option<F::Output> {
    match select(std::pin::pin!(future), clock.sleep_until(deadline)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Blocks this thread on a future that needs no runtime.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    // On a runtime's thread, Tokio's budget would have the future yield to a scheduler that this
    // call is holding up.
    pollster::block_on(tokio::task::unconstrained(future))
}
