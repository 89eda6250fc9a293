//! The store, with the fleet's timeouts around it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::monitor::Monitor;
use super::reporter::Reporter;
use crate::clock::{Clock, before};
use crate::replica::TICK;
use crate::store::{Store, StoreError, StoreErrorKind};

#[derive(Clone, Copy, Debug)]
pub(in crate::fleet) struct Timeouts {
    pub store: Duration,
    pub connect: Duration,
}

pub(in crate::fleet) struct StoreClient {
    store: Box<dyn Store>,
    clock: Arc<dyn Clock>,
    timeouts: Timeouts,
    monitor: Monitor,
    reporter: Arc<Reporter>,
}

impl StoreClient {
    pub(super) fn new(
        store: Box<dyn Store>,
        clock: Arc<dyn Clock>,
        timeouts: Timeouts,
        reporter: Arc<Reporter>,
    ) -> Self {
        Self { store, clock, timeouts, monitor: Monitor::new(Arc::clone(&reporter)), reporter }
    }

    /// Pass what it is asked to [`request`](Self::request).
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    #[inline]
    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn store_timeout(&self) -> Duration {
        self.timeouts.store
    }

    /// How long a caller may wait for the store.
    pub fn wait_limit(&self) -> Duration {
        let Timeouts { store, connect } = self.timeouts;
        if self.monitor.has_connected() { store } else { connect.max(store) }
    }

    /// How long a request may be out. A late reply still tells us that the batch arrived.
    pub fn request_limit(&self) -> Duration {
        self.timeouts.connect + self.timeouts.store
    }

    /// Whether the part of the store that holds `breaker` has timed out, and not answered since.
    pub fn is_silent(&self, breaker: &str) -> bool {
        self.monitor.is_silent(self.store.shard(breaker))
    }

    pub fn set_silent(&self, breaker: &str, is_silent: bool) {
        self.monitor.set_silent(self.store.shard(breaker), is_silent);
    }

    /// Makes one request of the store, within the limit.
    pub async fn request<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.request_with(request, || ()).await
    }

    /// The same, and calls `when_late` if it takes longer than a caller would wait.
    pub async fn request_with<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
        when_late: impl FnOnce(),
    ) -> Result<T, StoreError> {
        let mut request = pin!(AssertUnwindSafe(request).catch_unwind());
        let (wait_limit, limit) = (self.wait_limit(), self.request_limit());
        let started = self.clock.now();
        let mut reply = self.within(wait_limit, &mut request).await;
        let is_late = reply.is_none();
        if is_late {
            when_late();
            reply = self.within(limit - wait_limit, &mut request).await;
        }
        let reply = match reply {
            Some(Ok(reply)) => reply,
            Some(Err(_panic)) => Err(StoreError::new("the store panicked")),
            None => {
                let error = StoreError::new(format_args!("the store did not answer in {limit:?}"));
                Err(error.with_kind(StoreErrorKind::TimedOut))
            }
        };
        let is_error = is_late || reply.is_err();
        if is_error {
            self.monitor.count_error();
        }
        self.reporter.store_request(self.clock.now().saturating_sub(started), is_error);
        reply
    }

    /// Asks the store whether it will do, and notes the answer.
    pub async fn check(&self) -> Result<(), StoreError> {
        let checked = self.request(self.store.check()).await;
        match &checked {
            Ok(()) => self.monitor.succeeded(None),
            Err(error) => self.monitor.failed(None, error),
        }
        checked
    }

    /// The time is counted in steps rather than read from the clock, so that the time for which
    /// this process was frozen is not held against the store.
    async fn within<F: Future + Unpin>(
        &self,
        mut left: Duration,
        mut reply: F,
    ) -> Option<F::Output> {
        while !left.is_zero() {
            let step = left.min(TICK);
            if let Some(reply) = before(&*self.clock, self.clock.now() + step, &mut reply).await {
                return Some(reply);
            }
            left -= step;
        }
        None
    }
}
