//! Real workers on a manual clock, which share a memory store 1 ms away. Hours of light traffic, or
//! more workers than a machine has threads, then take seconds.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fleetbreak::store::{Announcement, Batch, BoxStream, Reading, Swap, Swapped, async_trait};
use fleetbreak::{
    Breaker, Clock, Fleet, ManualClock, MemoryStore, Permit, Policy, Store, StoreError,
};
use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::support::{ms, secs};

const ONE_WAY: Duration = Duration::from_micros(500);
/// How long the dependency takes to answer.
const LATENCY: Duration = ms(10);
/// The clock moves no less than this at a time.
const STEP: Duration = Duration::from_micros(100);

/// What a worker asked of the store, and when that arrived.
pub struct Request {
    pub at: Duration,
    pub worker: usize,
    pub kind: Kind,
}

pub enum Kind {
    Read,
    Sync { batch: Box<Batch>, stored_memo: bool },
    Swap { swap: Swap, won: bool },
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: u64,
    /// Calls that had to wait for the store, to be admitted or to report.
    pub waited: u64,
}

struct Call {
    permit: Permit,
    ends: Duration,
    fails: bool,
    has_waited: bool,
}

/// Workers that each have one breaker, with the default policy.
pub struct Simulation {
    clock: ManualClock,
    breakers: Vec<Breaker>,
    /// How many of them make calls.
    callers: usize,
    requests: Arc<Mutex<Vec<Request>>>,
    in_flight: VecDeque<Call>,
    /// Calls that were admitted after a wait.
    late: (mpsc::Sender<Call>, mpsc::Receiver<Call>),
    random: fastrand::Rng,
    tally: Tally,
}

impl Simulation {
    pub fn new(workers: usize) -> Self {
        let (clock, requests) = (ManualClock::new(), Arc::default());
        let store = MemoryStore::with_clock(clock.clone());
        let breaker = |worker| {
            let (store, requests) = (store.clone(), Arc::clone(&requests));
            let link = Link { store, clock: clock.clone(), worker, requests };
            let fleet = Fleet::builder(link).clock(clock.clone()).build();
            fleet.breaker("dependency", Policy::default()).unwrap()
        };
        Self {
            breakers: (0..workers).map(breaker).collect(),
            callers: workers,
            clock,
            requests,
            in_flight: VecDeque::new(),
            late: mpsc::channel(),
            random: fastrand::Rng::with_seed(1),
            tally: Tally::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Has each worker make `rate` calls a second, at random times, of which the share `failing` fail.
    pub fn run(&mut self, time: Duration, rate: f64, failing: f64) -> Tally {
        let (mut now, fleet_rate) = (self.now(), rate * self.callers as f64);
        let (mut next, end) = (now.as_secs_f64(), now + time);
        loop {
            next -= (1.0 - self.random.f64()).ln() / fleet_rate;
            if next >= end.as_secs_f64() {
                self.advance_to(end);
                return std::mem::take(&mut self.tally);
            }
            if next >= (now + STEP).as_secs_f64() {
                now = Duration::from_secs_f64(next);
                self.advance_to(now);
            }
            let (worker, fails) = (self.random.usize(..self.callers), self.random.f64());
            self.start_call(worker, fails < failing, now);
        }
    }

    /// Has the workers begin to make `rate` calls a second, a few at a time over `time`. Workers that
    /// began together would sync together from then on.
    pub fn start_in_turn(&mut self, time: Duration, rate: f64) {
        const TURNS: usize = 100;
        for turn in 1..=TURNS {
            self.callers = (self.breakers.len() * turn).div_ceil(TURNS);
            self.run(time / TURNS as u32, rate, 0.0);
        }
    }

    /// The requests since this was last called, in order.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }

    fn start_call(&mut self, worker: usize, fails: bool, now: Duration) {
        self.tally.calls += 1;
        let breaker = self.breakers[worker].clone();
        let mut admission = Box::pin(async move { breaker.acquire().await });
        let call =
            move |permit, has_waited| Call { permit, ends: now + LATENCY, fails, has_waited };
        match admission.as_mut().now_or_never() {
            Some(admitted) => self.in_flight.extend(admitted.ok().map(|it| call(it, false))),
            None => {
                self.tally.waited += 1;
                let late = self.late.0.clone();
                self.clock.spawn(Box::pin(async move {
                    if let Ok(permit) = admission.await {
                        let _ = late.send(call(permit, true));
                    }
                }));
            }
        }
    }

    fn advance_to(&mut self, time: Duration) {
        // A caller that waits for the store is looked for each millisecond, for a while.
        let busy_until = self.now() + 2 * LATENCY;
        loop {
            self.in_flight.extend(self.late.1.try_iter());
            let now = self.now();
            while let Some(call) = self.in_flight.pop_front_if(|call| call.ends <= now) {
                let permit = call.permit;
                let delivery = if call.fails { permit.failure() } else { permit.success() };
                self.tally.waited +=
                    u64::from(delivery.now_or_never().is_none() && !call.has_waited);
            }
            if now >= time {
                return;
            }
            let is_busy = now < busy_until || !self.in_flight.is_empty();
            self.clock.advance(if is_busy { ms(1).min(time - now) } else { time - now });
        }
    }
}

impl Drop for Simulation {
    /// The clock and the fleets' tasks hold each other, so the tasks must be run to their end.
    fn drop(&mut self) {
        self.clock.advance(secs(1));
        self.late.1.try_iter().for_each(drop);
        self.in_flight.clear();
        self.breakers.clear();
        self.clock.advance(secs(10));
    }
}

/// One worker's way to the store, which notes each request.
struct Link {
    store: MemoryStore,
    clock: ManualClock,
    worker: usize,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Link {
    async fn travel(&self) {
        self.clock.sleep_until(self.clock.now() + ONE_WAY).await;
    }

    fn note(&self, kind: Kind) {
        self.requests.lock().push(Request { at: self.clock.now(), worker: self.worker, kind });
    }
}

#[async_trait]
impl Store for Link {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        self.travel().await;
        let reading = self.store.sync(breaker, batch).await?;
        self.note(batch.map_or(Kind::Read, |batch| {
            let memos = batch.memo.as_ref().zip(reading.memo.as_ref());
            let stored_memo = memos.is_some_and(|(offered, stored)| offered.body == stored.body);
            Kind::Sync { batch: Box::new(batch.clone()), stored_memo }
        }));
        self.travel().await;
        Ok(reading)
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        self.travel().await;
        let swapped = self.store.swap(breaker, swap).await?;
        self.note(Kind::Swap { swap: swap.clone(), won: swapped.won });
        self.travel().await;
        Ok(swapped)
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        self.store.watch().await
    }

    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        self.store.listen().await
    }
}
