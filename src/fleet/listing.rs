//! Reads breakers straight from the store, whether or not this worker uses them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;

use super::Snapshot;
use super::error::check_name;
use super::link::Link;
use crate::store::StoreError;

/// Reads in flight: enough to fill a pipeline, too few to hold up syncs.
const AT_ONCE: usize = 128;

pub(super) async fn inspect(link: &Link, name: &str) -> Result<Option<Snapshot>, StoreError> {
    let reading = link.request(link.store.sync(name, None), |_| {}).await?;
    let exists = reading.record.version > 0 || !reading.policies.is_empty();
    exists.then(|| Snapshot::of_reading(name, &reading, None)).transpose()
}

pub(super) async fn list(link: Arc<Link>) -> Result<Vec<Snapshot>, StoreError> {
    let mut names = link.request(link.store.list(), |_| {}).await?;
    names.retain(|name| check_name(name).is_ok());
    names.sort_unstable();

    // A shard that times out is not asked again, or a long list would take a timeout a page.
    let silent = Mutex::new(BTreeMap::new());
    let read = |name: String| {
        let (link, silent) = (&link, &silent);
        async move {
            let (shard, started) = (link.store.shard(&name), link.clock.now());
            let known = silent.lock().get(&shard).cloned();
            let snapshot = match known {
                Some(error) => Err(error),
                None => inspect(link, &name).await,
            };
            snapshot.unwrap_or_else(|error: StoreError| {
                if link.clock.now() >= started + link.request_limit() {
                    silent.lock().insert(shard, error.clone());
                }
                Some(Snapshot::unreadable(&name, error))
            })
        }
    };
    let snapshots: Vec<_> = stream::iter(names).map(read).buffered(AT_ONCE).collect().await;
    Ok(snapshots.into_iter().flatten().collect())
}
