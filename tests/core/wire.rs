//! A store in virtual time with a network in front of it, for fleets of workers in one thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use fleetbreak::store::{Batch, Reading, Swap, Swapped};
use fleetbreak::{Clock, Counts, ManualClock, MemoryStore, Store, StoreError};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;

/// The store's clock starts here, far from the workers', and on the edge of any usual window.
const STORE_ORIGIN_MS: i64 = 1_800_057_600_000;

/// The workers' clock, plus a skew that can step either way.
#[derive(Clone)]
struct SkewedClock(ManualClock, Arc<AtomicI64>);

impl Clock for SkewedClock {
    fn now(&self) -> Duration {
        self.0.now() + Duration::from_millis((STORE_ORIGIN_MS + self.1.load(Relaxed)) as u64)
    }

    fn sleep_until(&self, _: Duration) -> BoxFuture<'static, ()> {
        unreachable!("a store does not sleep")
    }
}

type Observer = Box<dyn FnMut(&Reading) + Send>;

/// The store's side of the network.
#[derive(Clone)]
pub struct Hub {
    time: SkewedClock,
    data: Arc<Mutex<Data>>,
}

struct Data {
    primary: MemoryStore,
    /// Gets every write until replication stalls.
    replica: MemoryStore,
    replicates: bool,
    watchers: Vec<(Arc<Mutex<Line>>, mpsc::UnboundedSender<String>)>,
    observer: Observer,
}

impl Hub {
    pub fn new(clock: &ManualClock) -> Self {
        let time = SkewedClock(clock.clone(), Arc::default());
        let [primary, replica] = [(); 2].map(|()| MemoryStore::with_clock(time.clone()));
        let observer = Box::new(|_: &Reading| ());
        let data = Data { primary, replica, replicates: false, watchers: Vec::new(), observer };
        Self { time, data: Arc::new(Mutex::new(data)) }
    }

    pub fn wire(&self) -> Wire {
        Wire { hub: self.clone(), line: Arc::default() }
    }

    /// Shows `observer` the breaker after each request that takes effect.
    pub fn observe(&self, observer: impl FnMut(&Reading) + Send + 'static) {
        self.data.lock().observer = Box::new(observer);
    }

    pub fn step_clock(&self, millis: i64) {
        self.time.1.fetch_add(millis, Relaxed);
    }

    pub fn set_replication(&self, replicates: bool) {
        self.data.lock().replicates = replicates;
    }

    /// Promotes the replica, which lacks whatever was written while it was not replicating.
    pub fn fail_over(&self) {
        let mut data = self.data.lock();
        data.primary =
            std::mem::replace(&mut data.replica, MemoryStore::with_clock(self.time.clone()));
        data.replicates = false;
        data.watchers.clear();
    }

    pub fn restart_empty(&self) {
        self.fail_over();
        self.fail_over();
    }

    pub fn look(&self, breaker: &str) -> Reading {
        pollster::block_on(self.data.lock().primary.sync(breaker, None)).unwrap()
    }

    fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Reading {
        let mut data = self.data.lock();
        if data.replicates {
            pollster::block_on(data.replica.sync(breaker, batch)).unwrap();
        }
        let reading = pollster::block_on(data.primary.sync(breaker, batch)).unwrap();
        (data.observer)(&reading);
        reading
    }

    pub fn swap(&self, breaker: &str, swap: &Swap) -> Swapped {
        let mut data = self.data.lock();
        if data.replicates {
            pollster::block_on(data.replica.swap(breaker, swap)).unwrap();
        }
        let swapped = pollster::block_on(data.primary.swap(breaker, swap)).unwrap();
        (data.observer)(&swapped.reading);
        if swapped.won && swap.announce {
            data.watchers.retain(|(line, hints)| {
                line.lock().fault != Fault::None || hints.send(breaker.into()).is_ok()
            });
        }
        swapped
    }
}

/// What is wrong with one worker's line to the store. Each also loses its hints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    LosesHints,
    /// Requests fail at once.
    Refuses,
    RefusesWrites,
    /// Requests vanish.
    Drops,
    /// Requests take effect, and their replies vanish.
    LosesReplies,
    Panics,
}

#[derive(Default)]
pub struct Line {
    pub fault: Fault,
    /// Each way.
    pub delay: Duration,
    pub requests: u64,
    /// All the counts that were put on this line.
    pub sent: Counts,
}

/// One worker's line to the [`Hub`].
#[derive(Clone)]
pub struct Wire {
    hub: Hub,
    line: Arc<Mutex<Line>>,
}

impl Wire {
    pub fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock()
    }

    async fn travel(&self) {
        let (clock, delay) = (&self.hub.time.0, self.line().delay);
        if !delay.is_zero() {
            clock.sleep_until(clock.now() + delay).await;
        }
    }

    async fn request<T>(
        &self,
        writes: bool,
        apply: impl FnOnce(&Hub) -> T,
    ) -> Result<T, StoreError> {
        self.line().requests += 1;
        self.travel().await;
        let fault = self.line().fault;
        let reply = match fault {
            Fault::RefusesWrites if writes => return Err(StoreError::new("out of memory")),
            Fault::None | Fault::LosesHints | Fault::RefusesWrites => Some(apply(&self.hub)),
            Fault::Refuses => return Err(StoreError::new("connection refused")),
            Fault::Drops => None,
            Fault::LosesReplies => Some(apply(&self.hub)).filter(|_| false),
            Fault::Panics => panic!("a bug in the store"),
        };
        self.travel().await;
        match reply {
            Some(reply) => Ok(reply),
            None => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Store for Wire {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        batch.iter().for_each(|batch| self.line().sent.merge(&batch.counts));
        self.request(batch.is_some(), |hub| hub.sync(breaker, batch)).await
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        self.request(true, |hub| hub.swap(breaker, swap)).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        assert_ne!(self.line().fault, Fault::Panics, "a bug in the store");
        let (sender, mut hints) = mpsc::unbounded_channel();
        self.hub.data.lock().watchers.push((Arc::clone(&self.line), sender));
        Ok(Box::pin(stream::poll_fn(move |cx| hints.poll_recv(cx))))
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        let primary = self.hub.data.lock().primary.clone();
        primary.list().await
    }
}
