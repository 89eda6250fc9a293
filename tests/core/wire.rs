//! A store in virtual time with a network in front of it, for fleets of workers in one thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use fleetbreak::store::grant::{Ask, Books};
use fleetbreak::store::{
    Announcement, Batch, Change, JournalReply, JournalRequest, Reading, Swap, Swapped,
};
use fleetbreak::{Clock, Counts, ManualClock, MemoryStore, Store, StoreError, StoreErrorKind};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot};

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

/// A request that has taken effect.
pub struct Served<'a> {
    /// The [`Wire::id`] of its sender, unless the test itself made it.
    pub wire: Option<usize>,
    pub breaker: &'a str,
    pub reading: &'a Reading,
}

type Observer = Box<dyn FnMut(Served<'_>) + Send>;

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
    watchers: Vec<(Arc<Mutex<Line>>, mpsc::UnboundedSender<Announcement>)>,
    observer: Observer,
    wires: usize,
    /// How long the store works on each request. It serves one at a time, in order of arrival.
    service_time: Duration,
    /// When it will have served all that has arrived.
    busy_until: Duration,
}

impl Hub {
    pub fn new(clock: &ManualClock) -> Self {
        let time = SkewedClock(clock.clone(), Arc::default());
        let [primary, replica] = [(); 2].map(|()| MemoryStore::with_clock(time.clone()));
        let data = Data {
            primary,
            replica,
            replicates: false,
            watchers: Vec::new(),
            observer: Box::new(|_| ()),
            wires: 0,
            service_time: Duration::ZERO,
            busy_until: Duration::ZERO,
        };
        Self { time, data: Arc::new(Mutex::new(data)) }
    }

    pub fn wire(&self) -> Wire {
        let mut data = self.data.lock();
        data.wires += 1;
        Wire { id: data.wires, hub: self.clone(), line: Arc::default() }
    }

    /// Shows `observer` the breaker after each request that takes effect.
    pub fn observe(&self, mut observer: impl FnMut(&Reading) + Send + 'static) {
        self.observe_requests(move |served| observer(served.reading));
    }

    /// The same, with whose request it was and for which breaker.
    pub fn observe_requests(&self, observer: impl FnMut(Served<'_>) + Send + 'static) {
        self.data.lock().observer = Box::new(observer);
    }

    pub fn set_service_time(&self, time: Duration) {
        self.data.lock().service_time = time;
    }

    /// Has the store do nothing for `time`, while requests queue up.
    pub fn stall(&self, time: Duration) {
        self.occupy(time);
    }

    /// How long a request that arrived now would queue.
    pub fn backlog(&self) -> Duration {
        self.data.lock().busy_until.saturating_sub(self.time.0.now())
    }

    /// Queues work that takes `time`, and returns when it will be done.
    fn occupy(&self, time: Duration) -> Duration {
        let mut data = self.data.lock();
        data.busy_until = data.busy_until.max(self.time.0.now()) + time;
        data.busy_until
    }

    /// Carries out a request in its turn. Like Redis, it does so even if the sender has given up.
    async fn serve<T: Send + 'static>(&self, apply: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let service_time = self.data.lock().service_time;
        let done_at = self.occupy(service_time);
        if done_at == self.time.0.now() {
            return apply(self);
        }
        let (hub, turn) = (self.clone(), self.time.0.sleep_until(done_at));
        let (sender, reply) = oneshot::channel();
        self.time.0.spawn(Box::pin(async move {
            turn.await;
            let _ = sender.send(apply(&hub));
        }));
        reply.await.expect("the clock runs each of its tasks")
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

    fn sync(&self, wire: usize, breaker: &str, batch: Option<&Batch>) -> Reading {
        let mut data = self.data.lock();
        if data.replicates {
            pollster::block_on(data.replica.sync(breaker, batch)).unwrap();
        }
        let reading = pollster::block_on(data.primary.sync(breaker, batch)).unwrap();
        (data.observer)(Served { wire: Some(wire), breaker, reading: &reading });
        reading
    }

    fn grant(&self, breaker: &str, ask: &Ask) -> Books {
        let data = self.data.lock();
        if data.replicates {
            pollster::block_on(data.replica.grant(breaker, ask)).unwrap();
        }
        pollster::block_on(data.primary.grant(breaker, ask)).unwrap()
    }

    pub fn swap(&self, breaker: &str, swap: &Swap) -> Swapped {
        self.swap_for(None, breaker, swap)
    }

    fn swap_for(&self, wire: Option<usize>, breaker: &str, swap: &Swap) -> Swapped {
        let mut data = self.data.lock();
        if data.replicates {
            pollster::block_on(data.replica.swap(breaker, swap)).unwrap();
        }
        let swapped = pollster::block_on(data.primary.swap(breaker, swap)).unwrap();
        (data.observer)(Served { wire, breaker, reading: &swapped.reading });
        if swapped.won && swap.announce {
            let change = Change::new(swapped.reading.now, swapped.reading.record.clone());
            // A line that misses one ends its stream, as a store must.
            data.watchers.retain(|(line, announcements)| {
                let line = line.lock();
                let change = (!line.has_bare_hints).then(|| change.clone());
                line.fault == Fault::None
                    && announcements.send(Announcement::new(breaker, change)).is_ok()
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
    /// Its announcements come with no record, as those of a 0.1.0 worker do.
    pub has_bare_hints: bool,
    /// Each way.
    pub delay: Duration,
    /// Syncs, swaps and health checks.
    pub requests: u64,
    /// All the counts that were put on this line.
    pub sent: Counts,
    pub breakers: BTreeMap<String, Requests>,
    pub checks: Requests,
    /// Without a count, the store at its end keeps no journals.
    pub journal_requests: Option<u64>,
}

/// The requests of one kind that were put on a line.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    pub count: u64,
    pub last_at: Duration,
    pub sent: Counts,
}

/// One worker's line to the [`Hub`].
#[derive(Clone)]
pub struct Wire {
    pub id: usize,
    hub: Hub,
    line: Arc<Mutex<Line>>,
}

impl Wire {
    pub fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock()
    }

    /// Notes a request for `breaker`, or else a health check.
    fn note(&self, breaker: Option<&str>, counts: &Counts) {
        let now = self.hub.time.0.now();
        let line = &mut *self.line();
        line.requests += 1;
        line.sent.merge(counts);
        let requests = match breaker {
            Some(breaker) => line.breakers.entry(breaker.into()).or_default(),
            None => &mut line.checks,
        };
        requests.count += 1;
        requests.last_at = now;
        requests.sent.merge(counts);
    }

    async fn travel(&self) {
        let (clock, delay) = (&self.hub.time.0, self.line().delay);
        if !delay.is_zero() {
            clock.sleep_until(clock.now() + delay).await;
        }
    }

    async fn request<T: Send + 'static>(
        &self,
        writes: bool,
        apply: impl FnOnce(&Hub) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.travel().await;
        let fault = self.line().fault;
        let reply = match fault {
            Fault::RefusesWrites if writes => return Err(StoreError::new("out of memory")),
            Fault::None | Fault::LosesHints | Fault::RefusesWrites => {
                Some(self.hub.serve(apply).await)
            }
            Fault::Refuses => return Err(StoreError::new("connection refused")),
            Fault::Drops => None,
            Fault::LosesReplies => {
                self.hub.serve(apply).await;
                None
            }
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
        self.note(Some(breaker), batch.map_or(&Counts::default(), |batch| &batch.counts));
        let (id, breaker, batch) = (self.id, breaker.to_owned(), batch.cloned());
        self.request(batch.is_some(), move |hub| hub.sync(id, &breaker, batch.as_ref())).await
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        self.note(Some(breaker), &Counts::default());
        let (id, breaker, swap) = (self.id, breaker.to_owned(), swap.clone());
        self.request(true, move |hub| hub.swap_for(Some(id), &breaker, &swap)).await
    }

    async fn grant(&self, breaker: &str, ask: &Ask) -> Result<Books, StoreError> {
        self.note(Some(breaker), &Counts::default());
        let (breaker, ask) = (breaker.to_owned(), ask.clone());
        self.request(!ask.is_read(), move |hub| hub.grant(&breaker, &ask)).await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.note(None, &Counts::default());
        self.request(false, |_| ()).await
    }

    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        let fault = self.line().fault;
        assert_ne!(fault, Fault::Panics, "a bug in the store");
        if fault != Fault::None {
            return Err(StoreError::new("cannot subscribe"));
        }
        let (sender, mut hints) = mpsc::unbounded_channel();
        self.hub.data.lock().watchers.push((Arc::clone(&self.line), sender));
        Ok(Box::pin(stream::poll_fn(move |cx| hints.poll_recv(cx))))
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        let primary = self.hub.data.lock().primary.clone();
        primary.list().await
    }

    async fn journal(
        &self,
        breaker: &str,
        request: &JournalRequest,
    ) -> Result<JournalReply, StoreError> {
        let unsupported = || StoreError::new("no journals").with_kind(StoreErrorKind::Unsupported);
        *self.line().journal_requests.as_mut().ok_or_else(unsupported)? += 1;
        let primary = self.request(true, |hub| hub.data.lock().primary.clone()).await?;
        primary.journal(breaker, request).await
    }

    async fn journals(&self) -> Result<Vec<String>, StoreError> {
        let primary = self.hub.data.lock().primary.clone();
        primary.journals().await
    }
}
