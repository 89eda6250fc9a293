//! The system's clock, with timers that need no runtime, file descriptor or thread-local.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{Clock, PerProcess, monotonic, threads};

/// Monotonic time, counted from the Unix epoch as the wall clock stood when it was first read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SystemClock;

impl SystemClock {
    /// Starts the timers' thread now, so that no call has to.
    pub fn started() -> Self {
        Timers::of_this_process();
        Self
    }
}

/// What to add to the monotonic time.
static OFFSET: LazyLock<Duration> = LazyLock::new(|| {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(monotonic::precise())
});
/// In microseconds: how far the coarse time runs behind, and what to add to make up for that too.
static COARSE: LazyLock<[u64; 2]> = LazyLock::new(|| {
    let lag = monotonic::coarse_lag();
    [lag, *OFFSET + lag].map(|it| it.as_micros() as u64)
});

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        *OFFSET + monotonic::precise()
    }

    fn micros_or_later(&self, slack: u64) -> u64 {
        let [lag, offset] = *COARSE;
        if lag <= slack {
            offset + monotonic::coarse_micros()
        } else {
            self.now().as_micros() as u64
        }
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        Box::pin(Sleep { timers: Timers::of_this_process(), deadline, id: None })
    }
}

/// One thread that wakes every sleeper of a process, and runs nothing else.
struct Timers {
    sleepers: Arc<Mutex<Sleepers>>,
    thread: Thread,
}

#[derive(Default)]
struct Sleepers {
    wakers: BTreeMap<(Duration, u64), Waker>,
    last_id: u64,
    /// When the thread will look next without being told to.
    next_look: Duration,
}

impl Timers {
    fn of_this_process() -> &'static Self {
        static TIMERS: LazyLock<PerProcess<Timers>> =
            LazyLock::new(|| PerProcess::new(Timers::start()));
        TIMERS.get(|_| Self::start())
    }

    fn start() -> Self {
        let sleepers = Arc::<Mutex<Sleepers>>::default();
        let watched = Arc::clone(&sleepers);
        let thread = threads::spawn("fleetbreak-time", move || wake_when_due(&watched));
        let thread = thread.thread().clone();
        Self { sleepers, thread }
    }
}

fn wake_when_due(sleepers: &Mutex<Sleepers>) {
    loop {
        let now = SystemClock.now();
        let mut sleepers = sleepers.lock();
        let earliest = sleepers.wakers.keys().next().map_or(Duration::MAX, |key| key.0);
        sleepers.next_look = earliest;
        let due = if earliest <= now { sleepers.wakers.pop_first() } else { None };
        drop(sleepers);
        match due {
            Some((_, waker)) => waker.wake(),
            None => thread::park_timeout(earliest - now),
        }
    }
}

struct Sleep {
    timers: &'static Timers,
    deadline: Duration,
    /// Set once the sleep is among the sleepers.
    id: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { timers, deadline, id } = &mut *self;
        if SystemClock.now() >= *deadline {
            return Poll::Ready(());
        }
        let mut sleepers = timers.sleepers.lock();
        let id = *id.get_or_insert_with(|| {
            sleepers.last_id += 1;
            sleepers.last_id
        });
        let replaced = sleepers.wakers.insert((*deadline, id), cx.waker().clone());
        let is_earliest = *deadline < sleepers.next_look;
        sleepers.next_look = sleepers.next_look.min(*deadline);
        // Dropping a waker can drop a task, and with it another sleep.
        drop(sleepers);
        drop(replaced);
        if is_earliest {
            timers.thread.unpark();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // The waker outlives the lock's guard, for the reason above.
            let _waker = self.timers.sleepers.lock().wakers.remove(&(self.deadline, id));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::clock::block_on;

    #[test]
    fn a_cheap_reading_is_no_later_than_its_slack_allows() {
        for slack in [Duration::ZERO, Duration::from_millis(1), Duration::from_millis(50)] {
            let before = SystemClock.now();
            let read = Duration::from_micros(SystemClock.micros_or_later(slack.as_micros() as u64));
            assert!(read <= SystemClock.now() + slack);
            // On a starved machine the kernel's own note of the time can be late.
            assert!(read + Duration::from_secs(5) >= before);
        }
    }

    #[test]
    fn a_short_sleep_ends_although_the_thread_was_waiting_for_a_long_one() {
        let mut endless = SystemClock.sleep_until(Duration::MAX);
        assert!((&mut endless).now_or_never().is_none());
        for _ in 0..20 {
            let deadline = SystemClock.now() + Duration::from_micros(200);
            block_on(SystemClock.sleep_until(deadline));
            assert!(SystemClock.now() >= deadline);
        }
    }
}
