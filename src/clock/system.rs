use std::future::pending;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Handle};

use super::Clock;

/// Monotonic time, counted from the Unix epoch as the wall clock stood when it was first read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SystemClock;

static ORIGIN: LazyLock<(Instant, Duration)> =
    LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));

/// Timers have a thread to themselves. Callers then need no runtime, and their waits end on time
/// even if a store blocks the syncer's thread.
static TIMERS: LazyLock<Handle> = LazyLock::new(|| spawn_thread("fleetbreak-time", pending()));

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        let (instant, since_epoch) = *ORIGIN;
        since_epoch + instant.elapsed()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        let _timers = TIMERS.enter();
        Box::pin(tokio::time::sleep(deadline.saturating_sub(self.now())))
    }
}

/// Runs `task` on a new thread with its own runtime.
pub(super) fn spawn_thread(name: &str, task: impl Future<Output = ()> + Send + 'static) -> Handle {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system has the descriptors for a runtime");
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(move || runtime.block_on(task)).expect("the system can start a thread");
    handle
}
