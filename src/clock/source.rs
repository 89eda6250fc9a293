use std::time::Duration;

use futures_util::future::BoxFuture;

use super::threads::spawn_with_runtime;

/// A fleet's source of time. The default is the system's; tests use a
/// [`ManualClock`](crate::ManualClock).
///
/// It paces one worker. The deadlines and buckets that workers share follow the store's clock.
pub trait Clock: Send + Sync + 'static {
    /// The time since a fixed moment. It must never decrease.
    fn now(&self) -> Duration;

    /// [`now`](Self::now) in microseconds, or up to `slack` more if that is cheaper to tell. Calls
    /// read it, and a `Duration`'s arithmetic would cost them more than the reading does.
    #[doc(hidden)]
    fn micros_or_later(&self, _slack: u64) -> u64 {
        self.now().as_micros() as u64
    }

    /// Completes once [`now`](Self::now) has reached `deadline`. It may be polled on any thread,
    /// inside a runtime or not.
    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()>;

    /// Runs one of a fleet's background tasks to its end. By default each gets a thread of its own
    /// with a Tokio runtime, so that a starved application does not look like a store outage.
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        spawn_with_runtime("fleetbreak", task);
    }
}
