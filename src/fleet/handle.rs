use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::RwLock;

use super::breaker::Breaker;
use super::driver::{Driven, Driver, Input};
use super::error::{Error, check_name};
use super::events::Events;
use super::files::{FileOwner, Files};
use super::health::Health;
use super::identity::Identity;
use super::inner::BreakerInner;
use super::listing;
use super::registry::Registry;
use super::settings::Layers;
use super::snapshot::Snapshot;
use crate::clock::{Clock, before, block_on};
use crate::policy::{Policy, Settings};
use crate::replica::Replica;
use crate::store::StoreError;

const LOG_FLUSH_LIMIT: Duration = Duration::from_millis(100);

/// This process's membership of a fleet: a store, and the breakers shared through it.
///
/// Make one for each process, and clone it freely. It needs no runtime to be built, so it can live
/// in a `static`, and it serves any number of runtimes and plain threads.
///
/// Dropping the last clone sends what is unsent, and blocks for up to the store timeout to do so,
/// unless the fleet was [shut down](Self::shutdown). Its breakers go on working.
///
/// A child of `fork` inherits none of a fleet's threads, so make the fleet after forking. One that
/// is inherited all the same behaves as if it had been shut down.
#[derive(Clone)]
pub struct Fleet(Arc<Inner>);

struct Inner {
    driver: Arc<Driver<BreakerInner>>,
    identity: Arc<Identity>,
    registry: Registry,
    /// Held while a breaker is added, so that a reload misses none.
    settings: RwLock<Files>,
    /// Only on the system's clock, where the wait is sure to end.
    flushes_on_drop: bool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.flushes_on_drop || self.driver.is_stopped() {
            return;
        }
        let client = self.driver.client();
        let mut reachable = self.driver.active();
        reachable
            .retain(|it| !it.peek(Replica::progress).is_cut_off() && !client.is_silent(it.name()));
        let mut limited = self.registry.all();
        limited.retain(|it| it.grants().get().is_some() && !client.is_silent(it.name()));
        block_on(flush(&self.driver, &reachable, &limited, client.store_timeout()));
    }
}

/// Sends the counts and the logbooks of `breakers`, returns what the `limited` hold, and then lets
/// the log catch up, all within `limit`.
async fn flush(
    driver: &Driver<BreakerInner>,
    breakers: &[Arc<BreakerInner>],
    limited: &[Arc<BreakerInner>],
    limit: Duration,
) {
    let (clock, deadline) = (driver.clock(), driver.clock().now() + limit);
    let sent = breakers.iter().filter_map(|breaker| {
        let round = breaker.flush()?;
        Some(async move {
            breaker.until(|progress| progress.has_ended(round)).await;
            breaker.flush_journal().await;
        })
    });
    let returned = limited.iter().filter_map(|it| Some(Arc::clone(it.grants().get()?).flush()));
    before(clock, deadline, join(join_all(sent), join_all(returned))).await;
    // A log that is stuck must not hold the program for as long as a store may.
    let deadline = deadline.min(clock.now() + LOG_FLUSH_LIMIT);
    before(clock, deadline, driver.reporter().flush()).await;
}

impl Fleet {
    pub(super) fn from_parts(
        driver: Driver<BreakerInner>,
        identity: Identity,
        registry: Registry,
        settings: Settings,
        flushes_on_drop: bool,
    ) -> Self {
        Self(Arc::new(Inner {
            driver: Arc::new(driver),
            identity: Arc::new(identity),
            registry,
            settings: RwLock::new(settings.into()),
            flushes_on_drop,
        }))
    }

    /// The breaker called `name`, which is made if this worker has none. That changes nothing in
    /// the store.
    ///
    /// A name is 1 to 256 bytes of any text but control characters, and its case matters.
    ///
    /// # Errors
    ///
    /// If the name is out of bounds, if this worker already has it with another policy, or if it
    /// holds [too many](crate::FleetBuilder::max_breakers) breakers. A policy that
    /// [`set_policy`](Breaker::set_policy) has replaced is no conflict.
    pub fn breaker(&self, name: impl AsRef<str>, policy: Policy) -> Result<Breaker, Error> {
        let breaker = self.get_or_make(name.as_ref(), &policy)?;
        if breaker.accepts(&policy) {
            Ok(breaker)
        } else {
            Err(Error::PolicyConflict(name.as_ref().into()))
        }
    }

    /// The breaker called `name`, whatever its policy, if this worker has one.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Breaker> {
        self.0.registry.get(name).map(Breaker::new)
    }

    /// The breaker called `name`. `policy` is used only if it has to be made.
    #[inline]
    pub(crate) fn get_or_make(&self, name: &str, policy: &Policy) -> Result<Breaker, Error> {
        self.get(name).map_or_else(|| self.make(name, policy), Ok)
    }

    #[cold]
    fn make(&self, name: &str, policy: &Policy) -> Result<Breaker, Error> {
        check_name(name)?;
        let settings = self.0.settings.read();
        let layers = Layers::new(policy.clone(), settings.layer(name));
        let make = || BreakerInner::new(name, layers, &self.0.identity, &self.0.driver);
        self.0.registry.add(name, make).map(Breaker::new)
    }

    /// The breaker called `name` or, if this worker has none, one that it does not keep. An
    /// operator's order must not settle the policy of a breaker that the program makes later.
    pub(super) fn own_or_borrowed(&self, name: &str, policy: Policy) -> Arc<BreakerInner> {
        let layers = Layers::new(policy, Arc::default());
        let make = || BreakerInner::new(name, layers, &self.0.identity, &self.0.driver);
        self.0.registry.get(name).map_or_else(make, |own| Arc::clone(own.breaker()))
    }

    /// Replaces the [settings file](crate::FleetBuilder::settings), for the breakers that exist and those
    /// to come. Circuits, counts and places in bulkheads stay, and running calls keep their limits.
    /// A key that the new settings leave out goes back to its value in the code.
    pub fn set_settings(&self, settings: Settings) {
        self.set_file(None, settings);
    }

    /// Replaces the file of `owner`, or the fleet's own.
    pub(crate) fn set_file(&self, owner: Option<&FileOwner>, file: Settings) {
        let mut files = self.0.settings.write();
        files.replace(owner, file);
        for breaker in self.0.registry.all() {
            let file = files.layer(breaker.name());
            breaker.layers().set_file(file, |policy| breaker.set_policy(policy));
        }
    }

    /// The `[http]` table of the settings.
    #[cfg(feature = "http")]
    pub(crate) fn client_settings(&self) -> crate::policy::ClientKeys {
        self.0.settings.read().client()
    }

    /// Waits until the store has shown that it will do, for a program that would rather stop at
    /// start-up than run unshared. Calling it is optional.
    ///
    /// # Errors
    ///
    /// The store's, such as a refused connection or a wrong password.
    pub async fn connect(&self) -> Result<(), StoreError> {
        self.0.driver.run(async |client| client.check().await).await
    }

    /// How this worker stands with its store. It does not wait; if the store has never been
    /// reached, it starts a check, so that the answer comes true with no call made.
    pub fn health(&self) -> Health {
        if let Err(error) = self.0.driver.check_process() {
            return Health { error: Some(error), ..Health::default() };
        }
        let health = self.0.driver.client().monitor().health();
        if !health.connected_once {
            self.0.driver.client().monitor().request_check();
        }
        Health { shut_down: self.0.driver.is_stopped(), ..health }
    }

    /// What happens from now on, to the store and to the breakers that this worker is using. The
    /// same is logged through `tracing`.
    pub fn events(&self) -> Events {
        self.0.driver.reporter().subscribe()
    }

    /// Reads any breaker of the fleet from the store, under the policy that its workers last used.
    /// `None` if the store does not hold it.
    ///
    /// # Errors
    ///
    /// If the name is out of bounds or the store fails.
    pub async fn inspect(&self, name: &str) -> Result<Option<Snapshot>, Error> {
        check_name(name)?;
        let name = name.to_owned();
        Ok(self.0.driver.run(async move |client| listing::inspect(&client, &name).await).await?)
    }

    /// Reads every breaker that the store holds, in order of name. One that cannot be read, as on
    /// a dead shard, is there with its [`error`](Snapshot::error).
    ///
    /// # Errors
    ///
    /// If the store cannot list its breakers.
    pub async fn list(&self) -> Result<Vec<Snapshot>, StoreError> {
        self.0.driver.run(listing::list).await
    }

    /// Sends what is still unsent, and waits until the store has it or has failed.
    ///
    /// A store that does not answer holds it for up to twice the sum of the connect timeout and the
    /// store timeout, which is 2.2 s by default.
    pub async fn flush(&self) {
        let driver = &self.0.driver;
        if !driver.is_stopped() {
            // One request may be out already, and ours comes after it.
            let limit = 2 * driver.client().request_limit();
            flush(driver, &driver.active(), &self.0.registry.all(), limit).await;
        }
    }

    /// Flushes, and leaves the fleet. Call it before the process exits: a fleet that is never
    /// dropped, as in a `static`, would lose its last second of counts.
    ///
    /// It waits as long as [`flush`](Self::flush) does: by default, 2.2 s at most. Calls still work
    /// afterwards, guarded by this worker's own circuits.
    pub async fn shutdown(&self) {
        self.flush().await;
        self.0.driver.stop();
        // Each finds at its next step that the fleet has stopped, and lets go of those who wait.
        for breaker in self.0.driver.active() {
            breaker.handle(Input::Timeout);
        }
    }

    pub(super) fn driver(&self) -> &Driver<BreakerInner> {
        &self.0.driver
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Arc<dyn Clock> {
        self.0.driver.client().clock()
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let health = self.0.driver.client().monitor().health();
        f.debug_struct("Fleet").field("health", &health).finish_non_exhaustive()
    }
}
