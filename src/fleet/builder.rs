use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{Driver, Spawn, Timeouts};
use super::handle::Fleet;
use super::identity::Identity;
use super::registry::Registry;
use crate::clock::{Clock, SystemClock, spawn_plain};
use crate::policy::Settings;
use crate::store::{MemoryStore, Store};

const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Builds a [`Fleet`] with other than the default settings. See [`Fleet::builder`].
#[must_use]
pub struct FleetBuilder {
    store: Box<dyn Store>,
    clock: Option<Arc<dyn Clock>>,
    store_timeout: Duration,
    connect_timeout: Duration,
    max_breakers: usize,
    settings: Settings,
    host: Option<String>,
    name: Option<Arc<str>>,
}

impl Fleet {
    /// Joins the fleet that shares `store`. It connects when first used; see
    /// [`connect`](Self::connect) to find out about a wrong URL or password at once.
    pub fn new(store: impl Store) -> Self {
        Self::builder(store).build()
    }

    /// A fleet of one, which shares nothing beyond this process.
    pub fn in_memory() -> Self {
        Self::new(MemoryStore::new())
    }

    /// The same on another clock, such as a [`ManualClock`](crate::ManualClock) for tests.
    pub fn with_clock(clock: impl Clock + Clone) -> Self {
        Self::builder(MemoryStore::with_clock(clock.clone())).clock(clock).build()
    }

    /// For other timeouts, limits or clock than [`new`](Self::new) gives.
    pub fn builder(store: impl Store) -> FleetBuilder {
        FleetBuilder::new(store)
    }
}

impl FleetBuilder {
    fn new(store: impl Store) -> Self {
        Self {
            store: Box::new(store),
            clock: None,
            store_timeout: Duration::from_millis(100),
            connect_timeout: Duration::from_secs(1),
            max_breakers: 16_384,
            settings: Settings::default(),
            host: None,
            name: None,
        }
    }

    /// The longest that a caller waits for the store. After one such wait, nobody waits until the
    /// store answers again. It is held to between 1 ms and 1 h. Default: 100 ms.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self { store_timeout: timeout.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT), ..self }
    }

    /// The same before the store's first reply, which takes a connection and perhaps TLS.
    /// Default: 1 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: timeout.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT), ..self }
    }

    /// How many breakers this worker keeps. Past that it forgets the least recently used of those
    /// that the program holds no handle to; their state is safe in the store. Default: 16,384.
    pub fn max_breakers(self, max_breakers: usize) -> Self {
        Self { max_breakers, ..self }
    }

    /// A settings file for all the fleet's breakers, commands, clients and layers. Each key that it
    /// sets replaces the one in the code. [`Fleet::set_settings`] reloads it.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The host that operators see in the [list of workers](Fleet::workers), cut to 64 bytes.
    /// Default: the kernel's name for it on Linux, and elsewhere `HOSTNAME` or `COMPUTERNAME`.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// The `fleet` label of its metrics, for a process with several fleets. Without a name, the first
    /// has no such label, and the others are numbered from 2.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into().into()), ..self }
    }

    /// The worker's clock. A [`ManualClock`](crate::ManualClock) goes with a store on the same
    /// clock, as [`Fleet::with_clock`] makes.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// Starts the fleet's background threads. It needs no runtime, and does not connect yet.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    pub fn build(self) -> Fleet {
        let flushes_on_drop = self.clock.is_none();
        let (clock, spawn): (Arc<dyn Clock>, Spawn) = match self.clock {
            Some(clock) => (clock, |clock, _, task| clock.spawn(task)),
            None => (Arc::new(SystemClock::started()), |_, name, task| spawn_plain(name, task)),
        };
        let timeouts = Timeouts { store: self.store_timeout, connect: self.connect_timeout };
        let driver =
            Driver::start(self.store, clock, timeouts, self.max_breakers, self.name, spawn);
        let (identity, registry) = (Identity::random(self.host), Registry::new(self.max_breakers));
        Fleet::from_parts(driver, identity, registry, self.settings, flushes_on_drop)
    }
}

impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder")
            .field("store_timeout", &self.store_timeout)
            .field("connect_timeout", &self.connect_timeout)
            .field("max_breakers", &self.max_breakers)
            .finish_non_exhaustive()
    }
}
