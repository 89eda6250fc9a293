//! Several workers that call a group of simulated dependencies, in virtual time.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fleetbreak::{Breaker, Clock, Fleet, ManualClock, MemoryStore, Policy, Settings, Snapshot};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::support::ms;

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    /// It answers after this long.
    Takes(Duration),
    /// It answers after 8 to 14 ms, but after 500 ms in this share of its calls.
    Tail(f64),
    /// It refuses connections.
    Dead,
    /// It takes the request, and fails after this long.
    Fails(Duration),
    Hangs,
}

pub const WELL: Mode = Mode::Takes(ms(10));

/// One dependency. Its clones are the same one.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    name: &'static str,
    clock: ManualClock,
    state: Mutex<(Mode, fastrand::Rng)>,
    hits: AtomicU64,
    ended: AtomicU64,
}

impl Server {
    /// Answers with its name.
    pub async fn call(&self) -> io::Result<&'static str> {
        let Shared { name, clock, state, hits, ended } = &*self.0;
        hits.fetch_add(1, Relaxed);
        let (time, error) = match &mut *state.lock() {
            (Mode::Takes(time), _) => (*time, None),
            (Mode::Tail(share), rng) => {
                (if rng.f64() < *share { ms(500) } else { ms(rng.u64(8..=14)) }, None)
            }
            (Mode::Dead, _) => (ms(1), Some(io::ErrorKind::ConnectionRefused)),
            (Mode::Fails(time), _) => (*time, Some(io::ErrorKind::ConnectionReset)),
            (Mode::Hangs, _) => (ms(1_000_000), Some(io::ErrorKind::TimedOut)),
        };
        clock.sleep_until(clock.now() + time).await;
        ended.fetch_add(1, Relaxed);
        error.map_or(Ok(name), |kind| Err(kind.into()))
    }

    pub fn set(&self, mode: Mode) {
        self.0.state.lock().0 = mode;
    }

    pub fn hits(&self) -> u64 {
        self.0.hits.load(Relaxed)
    }

    /// Calls that were dropped before their answer, or are still running.
    pub fn cancelled(&self) -> u64 {
        self.hits() - self.0.ended.load(Relaxed)
    }
}

pub struct World {
    pub clock: ManualClock,
    pub fleets: Vec<Fleet>,
    /// Called `a`, `b` and so on, as their breakers are.
    pub servers: Vec<Server>,
}

impl World {
    pub fn new(workers: usize, modes: &[Mode], settings: &str) -> Self {
        let clock = ManualClock::new();
        let store = MemoryStore::with_clock(clock.clone());
        let settings = Settings::from_toml(settings).unwrap();
        let fleet = |_| {
            Fleet::builder(store.clone()).clock(clock.clone()).settings(settings.clone()).build()
        };
        let server = |(nth, mode): (usize, &Mode)| {
            Server(Arc::new(Shared {
                name: ["a", "b", "c", "d", "e"][nth],
                clock: clock.clone(),
                state: Mutex::new((*mode, fastrand::Rng::with_seed(nth as u64))),
                hits: 0.into(),
                ended: 0.into(),
            }))
        };
        let fleets = (0..workers).map(fleet).collect();
        Self { servers: modes.iter().enumerate().map(server).collect(), fleets, clock }
    }

    pub fn members(&self, worker: usize) -> Vec<(Breaker, Server)> {
        let breaker = |name| self.fleets[worker].breaker(name, Policy::default()).unwrap();
        self.servers.iter().map(|server| (breaker(server.0.name), server.clone())).collect()
    }

    pub fn breaker(&self, member: usize) -> Breaker {
        self.members(0).swap_remove(member).0
    }

    pub fn hits(&self) -> Vec<u64> {
        self.servers.iter().map(Server::hits).collect()
    }

    pub fn snapshot(&self, member: usize) -> Snapshot {
        self.fleets.iter().for_each(|fleet| self.clock.run(fleet.flush()));
        self.clock.run(self.breaker(member).snapshot())
    }

    /// The output of `call`, and how long it took.
    pub fn time<F: Future>(&self, call: F) -> (F::Output, Duration) {
        let started = self.clock.now();
        (self.clock.run(call), self.clock.now() - started)
    }

    /// Starts `calls`, one each `gap`, from each worker in turn. `call` says whether it succeeded.
    pub fn offer(&self, calls: u32, gap: Duration, call: impl AsyncFn(usize) -> bool) -> Traffic {
        let (clock, started, traffic) = (&self.clock, self.clock.now(), RefCell::default());
        let arrivals = stream::iter(0..calls).then(async |nth| {
            clock.sleep_until(started + gap * nth).await;
            nth as usize % self.fleets.len()
        });
        clock.run(arrivals.for_each_concurrent(None, async |worker| {
            let began = clock.now();
            let is_ok = call(worker).await;
            let traffic: &mut Traffic = &mut traffic.borrow_mut();
            traffic.errors += u32::from(!is_ok);
            traffic.times.push(clock.now() - began);
        }));
        traffic.into_inner()
    }
}

/// What the callers saw.
#[derive(Default)]
pub struct Traffic {
    pub errors: u32,
    times: Vec<Duration>,
}

impl Traffic {
    pub fn percentile(&self, percent: usize) -> Duration {
        let mut times = self.times.clone();
        times.sort();
        times[(times.len() - 1) * percent / 100]
    }
}
