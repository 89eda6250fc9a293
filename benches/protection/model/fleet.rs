//! Plays one list of calls, in virtual time, through a fleet of either kind of breaker.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fleetbreak::store::{Batch, Reading, Swap, Swapped};
use fleetbreak::{
    Breaker, Clock, Fleet, ManualClock, MemoryStore, Outcome, Policy, Store, StoreError,
};
use futures_util::stream::BoxStream;
use parking_lot::Mutex;

use super::baseline::Baseline;

const STORE_ROUND_TRIP: Duration = Duration::from_millis(1);
const RETRY_WAITS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(600)];

/// A call that a worker wants to make, and what the upstream would do with it.
#[derive(Clone, Copy)]
pub struct Call {
    pub worker: usize,
    pub at: Duration,
    pub takes: Duration,
    /// How many attempts in a row would fail.
    pub failures: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Shared,
    Baseline,
}

/// How many attempts reached the upstream, for each of `calls`. None means that it was refused.
pub fn play(kind: Kind, workers: usize, calls: &[Call], retries: bool) -> Vec<usize> {
    let clock = ManualClock::new();
    let store = Distant(MemoryStore::with_clock(clock.clone()), clock.clone());
    let guards: Vec<_> = (0..workers).map(|_| Guard::new(kind, &store)).collect();
    let attempts = Arc::new(Mutex::new(vec![0; calls.len()]));
    for (nth, &call) in calls.iter().enumerate() {
        clock.advance(call.at - clock.now());
        let (guard, time, attempts) =
            (guards[call.worker].clone(), clock.clone(), attempts.clone());
        clock.spawn(Box::pin(async move {
            for attempt in 0.. {
                let fails = attempt < call.failures;
                let was_made = guard.attempt(&time, attempt > 0, call.takes, fails).await;
                attempts.lock()[nth] += usize::from(was_made);
                match RETRY_WAITS.get(attempt).filter(|_| retries && was_made && fails) {
                    Some(wait) => time.sleep_until(time.now() + *wait).await,
                    None => break,
                }
            }
        }));
    }
    drop(guards);
    clock.advance(Duration::from_secs(10));
    attempts.lock().clone()
}

#[derive(Clone)]
enum Guard {
    Shared(Breaker),
    Baseline(Arc<Mutex<Baseline>>),
}

impl Guard {
    fn new(kind: Kind, store: &Distant) -> Self {
        if kind == Kind::Baseline {
            return Self::Baseline(Arc::default());
        }
        let fleet = Fleet::builder(store.clone()).clock(store.1.clone()).build();
        Self::Shared(fleet.breaker("upstream", Policy::default()).unwrap())
    }

    /// Whether the attempt was let through.
    async fn attempt(
        &self,
        clock: &ManualClock,
        is_retry: bool,
        takes: Duration,
        fails: bool,
    ) -> bool {
        let work = async || clock.sleep_until(clock.now() + takes).await;
        match self {
            Self::Shared(breaker) => {
                let permit =
                    if is_retry { breaker.acquire_retry().await } else { breaker.acquire().await };
                let Ok(permit) = permit else { return false };
                work().await;
                permit.report(if fails { Outcome::Failure } else { Outcome::Success }).await;
            }
            Self::Baseline(breaker) => {
                let Some(is_probe) = breaker.lock().admit(clock.now()) else { return false };
                work().await;
                breaker.lock().record(is_probe, fails, clock.now());
            }
        }
        true
    }
}

/// The memory store, a round trip away.
#[derive(Clone)]
struct Distant(MemoryStore, ManualClock);

impl Distant {
    async fn request<T>(&self, request: impl Future<Output = T>) -> T {
        let travel = async || self.1.sleep_until(self.1.now() + STORE_ROUND_TRIP / 2).await;
        travel().await;
        let reply = request.await;
        travel().await;
        reply
    }
}

#[async_trait]
impl Store for Distant {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        self.request(self.0.sync(breaker, batch)).await
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        self.request(self.0.swap(breaker, swap)).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        self.0.watch().await
    }
}
