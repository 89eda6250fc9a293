//! The trait through which a fleet reaches its store.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{BoxStream, StreamExt};

use super::announcement::Announcement;
use super::error::{StoreError, StoreErrorKind};
use super::grant::{Ask, Books};
use super::journal::{JournalReply, JournalRequest};
use super::reply::{Reading, Swapped};
use super::request::{Batch, Swap};

/// Counters and a record for each breaker, shared by a fleet.
///
/// Only [`sync`](Self::sync) and [`swap`](Self::swap) are required. An implementer owes:
///
/// - **Atomicity.** Each call takes effect, and reads its reply, as one step.
/// - **At most once.** A batch whose fate is unknown is never sent again. Return the error.
/// - **One clock.** Every time is in milliseconds on the store's clock, never a worker's.
/// - **A kind** on each error, so that the fleet can tell one corrupt breaker from a lost store.
/// - **No secrets** in an error, in its source or in `Debug` output.
///
/// The fleet sets the timeouts: it drops a future that takes too long, which is the sign to
/// replace a connection. It calls the store from its own thread, inside a Tokio runtime, for many
/// breakers at once. The `conformance` feature has a test suite for all this.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Takes in `batch`, as [`Batch`] describes, and reads the breaker.
    ///
    /// Without a batch it changes nothing, not even an expiry. A breaker that the store does not
    /// hold reads as empty. A store that refuses writes should still answer it.
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError>;

    /// Replaces the record, as [`Swap`] describes, if it is still the one that the caller saw.
    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError>;

    /// The names of breakers as their swaps are announced, from when this returns.
    ///
    /// **A stream that has not ended is a promise** that every announced swap will be heard: an idle
    /// worker trusts what it last read for that long. End the stream if some may have been missed,
    /// and the fleet asks for a new one. Spare names do no harm.
    ///
    /// A store that cannot promise this returns an error, as the default does. Workers then poll,
    /// and a change takes up to a second to reach them.
    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        Err(StoreError::new("this store does not announce changes"))
    }

    /// As [`watch`](Self::watch), but each name may come with the new record, which saves every
    /// worker a sync. The fleet calls this one. The default gives `watch`'s names, with no records.
    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        Ok(self.watch().await?.map(|breaker| Announcement::new(breaker, None)).boxed())
    }

    /// Takes in `ask`, as [`Ask`] describes, and reads the breaker's books: what the fleet has of
    /// its quotas and its cap on concurrency. The books are no part of what `swap` keeps or empties.
    ///
    /// The default returns an error. Each worker then keeps to a cautious share of each limit.
    async fn grant(&self, _breaker: &str, _ask: &Ask) -> Result<Books, StoreError> {
        let error = StoreError::new("this store cannot share quotas or a cap on concurrency");
        Err(error.with_kind(StoreErrorKind::Unsupported))
    }

    /// Reads a breaker for an operator, as `sync` does without a batch.
    ///
    /// A listing asks for thousands at a time. A store can send them another way than its syncs,
    /// so that no sync waits behind them.
    async fn inspect(&self, breaker: &str) -> Result<Reading, StoreError> {
        self.sync(breaker, None).await
    }

    /// The breakers that the store holds, in any order. It may include some that just expired.
    async fn list(&self) -> Result<Vec<String>, StoreError> {
        Err(StoreError::new("this store cannot list its breakers"))
    }

    /// Edits and reads the breaker's journal, as [`JournalRequest`] describes.
    ///
    /// Without it a fleet has no history, no list of workers and no labels of failures. Nothing
    /// else depends on it.
    async fn journal(
        &self,
        _breaker: &str,
        _request: &JournalRequest,
    ) -> Result<JournalReply, StoreError> {
        Err(no_journals())
    }

    /// The breakers whose journals are [listed](JournalRequest::list), in any order. It may include
    /// some that have expired.
    async fn journals(&self) -> Result<Vec<String>, StoreError> {
        Err(no_journals())
    }

    /// Whether a fleet could share through this store now. It changes no breaker.
    async fn check(&self) -> Result<(), StoreError> {
        self.sync("fleetbreak", None).await.map(drop)
    }

    /// Tells apart the parts of the store that fail separately, such as the nodes of a cluster.
    /// When one stops answering, callers stop waiting for that part only. It must not block.
    fn shard(&self, _breaker: &str) -> u64 {
        0
    }
}

fn no_journals() -> StoreError {
    StoreError::new("this store keeps no journals").with_kind(StoreErrorKind::Unsupported)
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        (**self).sync(breaker, batch).await
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        (**self).swap(breaker, swap).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        (**self).watch().await
    }

    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        (**self).listen().await
    }

    async fn grant(&self, breaker: &str, ask: &Ask) -> Result<Books, StoreError> {
        (**self).grant(breaker, ask).await
    }

    async fn inspect(&self, breaker: &str) -> Result<Reading, StoreError> {
        (**self).inspect(breaker).await
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        (**self).list().await
    }

    async fn journal(
        &self,
        breaker: &str,
        request: &JournalRequest,
    ) -> Result<JournalReply, StoreError> {
        (**self).journal(breaker, request).await
    }

    async fn journals(&self) -> Result<Vec<String>, StoreError> {
        (**self).journals().await
    }

    async fn check(&self) -> Result<(), StoreError> {
        (**self).check().await
    }

    fn shard(&self, breaker: &str) -> u64 {
        (**self).shard(breaker)
    }
}
