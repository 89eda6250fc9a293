//! A way to run work on the store's task, for what does not own the driver.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::client::StoreClient;
use super::latch::Latch;
use super::reporter::Reporter;
use crate::clock::Process;

/// It does not keep the driver alive. Once that is gone, it is stopped.
pub(in crate::fleet) struct Jobs {
    pub(super) client: Arc<StoreClient>,
    pub(super) reporter: Arc<Reporter>,
    pub(super) inbox: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    pub(super) stopped: Arc<Latch>,
    pub(super) process: Process,
}

impl Jobs {
    pub fn client(&self) -> &StoreClient {
        &self.client
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_set() || self.process.has_forked()
    }

    pub fn start(&self, job: impl Future<Output = ()> + Send + 'static) {
        // It fails only after a shutdown, when there is nothing more to do.
        let _ = self.inbox.send(Box::pin(job));
    }
}
