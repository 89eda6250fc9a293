//! The one task of a fleet that talks to the store.
//!
//! It runs a small loop for each breaker in use, and none for an idle one. The loops are
//! independent, so a dead shard holds up only its own breakers; they tick together, so their
//! requests share a write to the connection.

mod breaker;
mod store;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::core::Core;
use super::link::Link;
use crate::clock::before;
use crate::store::StoreError;

/// A handle to the syncer, which ends when told to or when the last handle is dropped.
#[derive(Clone)]
pub(super) struct Syncer {
    link: Arc<Link>,
    /// `None` means stop.
    tasks: mpsc::UnboundedSender<Option<BoxFuture<'static, ()>>>,
}

impl Syncer {
    pub fn start(link: Link) -> Self {
        let link = Arc::new(link);
        let (tasks, inbox) = mpsc::unbounded_channel();
        link.clock.spawn(Box::pin(run(Arc::clone(&link), inbox)));
        Self { link, tasks }
    }

    #[inline]
    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn start_loop(&self, core: Arc<Core>) {
        self.link.active.lock().insert(Arc::clone(&core.name), Arc::downgrade(&core));
        self.link.in_use.notify_one();
        self.send(Some(Box::pin(breaker::run(core))));
    }

    /// Runs `job` on the syncer, so that the store is only ever used from one runtime.
    pub async fn run<T, F>(&self, job: impl FnOnce(Arc<Link>) -> F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let job = job(Arc::clone(&self.link));
        self.send(Some(Box::pin(async move { drop(done.send(job.await)) })));
        // Each of a job's requests has its own limit. Waiting on the clock lets a manual one run it.
        let result = before(&*self.link.clock, Duration::MAX, result).await;
        result
            .and_then(Result::ok)
            .unwrap_or_else(|| Err(StoreError::new("the fleet is shut down")))
    }

    pub fn stop(&self) {
        self.send(None);
    }

    fn send(&self, task: Option<BoxFuture<'static, ()>>) {
        // It fails only after a shutdown, when there is nothing more to do.
        let _ = self.tasks.send(task);
    }
}

async fn run(link: Arc<Link>, mut inbox: mpsc::UnboundedReceiver<Option<BoxFuture<'static, ()>>>) {
    let mut tasks = FuturesUnordered::new();
    let mut upkeep = pin!(join(store::pass_on_hints(&link), store::recheck(&link)));
    loop {
        tokio::select! {
            biased;
            message = inbox.recv() => match message.flatten() {
                Some(task) => tasks.push(task),
                None => return,
            },
            Some(()) = tasks.next() => {}
            _ = &mut upkeep => return,
        }
    }
}
