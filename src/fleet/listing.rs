//! Reads breakers straight from the store, whether or not this worker uses them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::driver::StoreClient;
use super::error::check_name;
use super::journal::{self, History, Section, Spell, Workers};
use super::snapshot::Snapshot;
use crate::policy::Policy;
use crate::replica::RecordBody;
use crate::store::{JournalReply, JournalRequest, Reading, StoreError, StoreErrorKind};

/// Reads in flight: enough to fill a pipeline.
const AT_ONCE: usize = 128;

pub(super) async fn inspect(
    client: &StoreClient,
    name: &str,
) -> Result<Option<Snapshot>, StoreError> {
    let (reading, journal) = join(look(client, name), read(client, name, Snapshot::SECTIONS)).await;
    Ok(with_limits(client, snapshot(name, &reading?, journal.ok().as_ref())?).await)
}

/// The same, but the journal is read only if it may have something to add.
async fn glance(client: &StoreClient, name: &str) -> Result<Option<Snapshot>, StoreError> {
    let reading = look(client, name).await?;
    let snapshot = match snapshot(name, &reading, None)? {
        Some(plain) if !plain.is_uneventful() => {
            let journal = read(client, name, Snapshot::SECTIONS).await;
            snapshot(name, &reading, journal.ok().as_ref())?
        }
        plain => plain,
    };
    Ok(with_limits(client, snapshot).await)
}

async fn with_limits(client: &StoreClient, snapshot: Option<Snapshot>) -> Option<Snapshot> {
    Some(snapshot?.with_limits(client).await)
}

fn snapshot(
    name: &str,
    reading: &Reading,
    journal: Option<&JournalReply>,
) -> Result<Option<Snapshot>, StoreError> {
    let exists = RecordBody::read(reading)?.exists(reading);
    exists.then(|| Snapshot::of_reading(name, reading, None, journal)).transpose()
}

async fn look(client: &StoreClient, name: &str) -> Result<Reading, StoreError> {
    client.request(client.store().inspect(name)).await
}

/// Reads these `sections` of a breaker's journal.
pub(super) async fn read(
    client: &StoreClient,
    name: &str,
    sections: &[Section],
) -> Result<JournalReply, StoreError> {
    let sections = sections.iter().map(|section| section.name).collect();
    journal::send(client, name, &JournalRequest::new(Vec::new(), sections)).await
}

pub(super) async fn workers(client: &StoreClient, name: &str) -> Result<Workers, StoreError> {
    let (reading, journal) =
        join(look(client, name), read(client, name, &[Section::WORKERS])).await;
    let active = Snapshot::of_reading(name, &reading?, None, None)?.workers;
    Ok(Workers::all_in(&journal?, active))
}

pub(super) async fn history(client: &StoreClient, name: &str) -> Result<History, StoreError> {
    let journal = read(client, name, &[Section::INCIDENTS, Section::ACTIONS]).await?;
    let history = History::new(name, &journal, None);
    if history.incidents.last().is_none_or(|incident| incident.ended.is_some()) {
        return Ok(history);
    }
    // The breaker is read second, or an incident that began in between would seem to be over.
    let reading = match look(client, name).await {
        Err(error) if error.kind() == StoreErrorKind::Corrupt => return Ok(history),
        reading => reading?,
    };
    let Ok(snapshot) = Snapshot::of_reading(name, &reading, None, None) else { return Ok(history) };
    let circuit = RecordBody::read(&reading)?.circuit(&Policy::default()).into_owned();
    let is_calm = Spell::find(&circuit, snapshot.throttling, reading.now).is_none();
    Ok(History::new(name, &journal, is_calm.then_some(&circuit)))
}

pub(super) async fn histories(client: Arc<StoreClient>) -> Result<Vec<History>, StoreError> {
    let mut names = client.request(client.store().journals()).await?;
    names.retain(|name| check_name(name).is_ok());
    names.sort_unstable();
    let read = |name: String| {
        let client = &client;
        async move { history(client, &name).await }
    };
    let mut all: Vec<_> = stream::iter(names).map(read).buffered(AT_ONCE).try_collect().await?;
    all.retain(|it| !(it.incidents.is_empty() && it.actions.is_empty()));
    Ok(all)
}

pub(super) async fn list(client: Arc<StoreClient>) -> Result<Vec<Snapshot>, StoreError> {
    let mut names = client.request(client.store().list()).await?;
    names.retain(|name| check_name(name).is_ok());
    names.sort_unstable();

    // A shard that times out is not asked again, or a long list would take a timeout a page.
    let silent = Mutex::new(BTreeMap::new());
    let read = |name: String| {
        let (client, silent) = (&client, &silent);
        async move {
            let shard = client.store().shard(&name);
            let known = silent.lock().get(&shard).cloned();
            let snapshot = match known {
                Some(error) => Err(error),
                None => glance(client, &name).await,
            };
            snapshot.unwrap_or_else(|error: StoreError| {
                if error.kind() == StoreErrorKind::TimedOut {
                    silent.lock().insert(shard, error.clone());
                }
                Some(Snapshot::unreadable(&name, error))
            })
        }
    };
    let snapshots: Vec<_> = stream::iter(names).map(read).buffered(AT_ONCE).collect().await;
    Ok(snapshots.into_iter().flatten().collect())
}
