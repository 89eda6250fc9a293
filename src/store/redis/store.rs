use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{BoxStream, StreamExt};
use redis::{FromRedisValue, ToRedisArgs, Value};
use tokio::task::JoinHandle;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::diagnose::{self, Diagnosis};
use super::fault::{Fault, Kind};
use super::hash::BreakerHash;
use super::keys::Keys;
use super::request::{Operation, Request};
use super::router::Router;
use super::script::{self, NO_ARGS, Script, TimeSource};
use super::series::{Changes, Seen, SeenBreakers};
use super::{batch, books, check, journal, subscription};
use crate::rules::millis;
use crate::store::grant::{Ask, Books};
use crate::store::{
    Announcement, Batch, JournalReply, JournalRequest, Reading, Store, StoreError, Swap, Swapped,
};

/// How long a swap waits for the index, so that a process which exits next has sent the entry.
const INDEX_WAIT: Duration = Duration::from_millis(25);
/// The same for a journal's index. No caller waits for a journal.
const JOURNAL_INDEX_WAIT: Duration = Duration::from_millis(500);
/// How long an update of the index goes on in the background.
const INDEX_TIMEOUT: Duration = Duration::from_secs(3);
/// Redis copies an announcement for each subscriber, so a record of more bytes is left out of it.
const MAX_ANNOUNCED_RECORD: usize = 4_096;

/// A store in Redis, which is what makes a fleet of separate processes.
///
/// Fleets share their breakers if they use the same Redis and the same namespace: 1 to 64 ASCII
/// letters, digits, `.`, `_`, `-` or `:`. Give staging and production different ones.
#[derive(Clone)]
pub struct RedisStore(Arc<Inner>);

struct Inner {
    keys: Keys,
    router: Router,
    time: TimeSource,
    seen: SeenBreakers,
}

/// What `sync.lua` and `swap.lua` answer when they give the whole hash.
struct Reply {
    now: u64,
    won: bool,
    hash: BreakerHash,
}

impl RedisStore {
    pub(super) fn new(router: Router, namespace: &str) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(Inner {
            keys: Keys::new(namespace)?,
            router,
            time: TimeSource::default(),
            seen: SeenBreakers::default(),
        })))
    }

    /// Examines every primary, on connections of its own, and changes no breaker.
    ///
    /// The findings come in the order that [`Diagnosis::subject`] gives. If `reachable` has failed,
    /// it is the only one. It needs a Tokio runtime, and ends within 4 s whatever the servers do.
    pub async fn diagnose(&self) -> Vec<Diagnosis> {
        diagnose::diagnose(&self.0.router.with_new_connections(), &self.0.keys).await
    }

    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        breaker: &str,
        args: impl ToRedisArgs,
        operation: Operation,
    ) -> Result<T, Fault> {
        let key = self.0.keys.breaker(breaker);
        script.run(&self.0.router, &self.0.time, &key, args, operation).await
    }

    /// Reads a reply that has the whole hash, and updates the index if it asks for that.
    async fn take_whole(&self, breaker: &str, reply: Value) -> Result<Reply, Fault> {
        let (now, won, index_expiry, fields) = redis::from_redis_value(reply)?;
        if let Some(update) = self.relist(breaker, index_expiry).filter(|_| won) {
            let _ = timeout(INDEX_WAIT, update).await;
        }
        Ok(Reply { now, won, hash: BreakerHash::new(fields) })
    }

    /// Starts to update the index, unless `expiry` is 0.
    fn relist(&self, breaker: &str, expiry: u64) -> Option<JoinHandle<Result<(), Elapsed>>> {
        let update = || self.clone().update_index(self.0.keys.index(), breaker.into(), expiry);
        (expiry > 0).then(|| tokio::spawn(timeout(INDEX_TIMEOUT, update())))
    }

    async fn update_index(self, key: String, breaker: String, expiry: u64) {
        let Inner { router, time, .. } = &*self.0;
        let update = script::INDEX.run::<()>(
            router,
            time,
            &key,
            (breaker, expiry),
            Operation::IdempotentWrite,
        );
        // If it fails, the breaker is listed when it is next used.
        let _ = update.await;
    }

    async fn read_index(&self, key: &str) -> Result<Vec<String>, StoreError> {
        let mut command = redis::cmd("ZRANGE");
        command.arg(key).arg(0).arg(-1);
        let reply = self.0.router.send(key, Request::new(&command, Operation::BulkRead)).await;
        let reply = reply.map_err(|fault| match fault.kind {
            Kind::WrongType => Fault::new(
                Kind::WrongType,
                "the list of breakers is unreadable; it is rebuilt as they are used",
            ),
            _ => fault,
        })?;
        let names: Vec<Vec<u8>> = redis::from_redis_value(reply).map_err(Fault::from)?;
        Ok(names.into_iter().filter_map(|name| String::from_utf8(name).ok()).collect())
    }

    async fn read(&self, breaker: &str, operation: Operation) -> Result<Reading, StoreError> {
        let reading = async {
            let reply = self.run(&script::SYNC, breaker, NO_ARGS, operation).await?;
            let reply = self.take_whole(breaker, reply).await?;
            reply.hash.read(reply.now)
        };
        // What was seen before would hide damage from the next sync.
        reading.await.inspect_err(|_| drop(self.0.seen.take(breaker)))
    }

    async fn add(&self, breaker: &str, batch: &Batch) -> Result<Reading, StoreError> {
        let seen = self.0.seen.take(breaker).filter(|seen| seen.fits(batch));
        let is_empty = batch.counts.is_empty() && batch.tail.is_empty();
        let operation = if is_empty { Operation::IdempotentWrite } else { Operation::Write };
        let args = batch::arguments(batch, seen.as_ref());
        let reply = self.run(&script::SYNC, breaker, args, operation).await?;

        let (reading, seen) = match (reply, seen) {
            (Value::Array(values), Some(mut seen)) if Changes::is_form_of(&values) => {
                let changes = Changes::read(values)?;
                self.relist(breaker, changes.index_expiry);
                (seen.update(changes, batch)?, Some(seen))
            }
            (reply, _) => {
                let Reply { now, hash, .. } = self.take_whole(breaker, reply).await?;
                let reading = hash.read(now)?;
                let seen = hash.series().map(|series| Seen::new(series, reading.clone()));
                (reading, seen)
            }
        };
        if let Some(seen) = seen {
            self.0.seen.put(breaker, seen);
        }
        Ok(reading)
    }

    /// Runs `swap.lua`, which compares the stored version with `expected` byte for byte.
    async fn swap_from(&self, breaker: &str, expected: &[u8], swap: &Swap) -> Result<Reply, Fault> {
        let keep_for = swap.keep_for.map(|time| millis(time).to_string()).unwrap_or_default();
        let channel = if swap.announce { self.0.keys.channel() } else { String::new() };
        let database = self.0.router.database().filter(|_| swap.body.len() <= MAX_ANNOUNCED_RECORD);
        let backup = swap.backup.as_ref().map(|it| format!("{} {}", it.serial, it.body));
        let record = (expected, swap.epoch, &swap.body, backup.unwrap_or_default());
        let args = (record, keep_for, channel, breaker, swap.repair, database);
        let reply = self.run(&script::SWAP, breaker, args, Operation::Write).await?;
        self.take_whole(breaker, reply).await
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        match batch {
            Some(batch) => self.add(breaker, batch).await,
            None => self.read(breaker, Operation::Read).await,
        }
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        let mut reply = self.swap_from(breaker, swap.expected.to_string().as_bytes(), swap).await?;
        if swap.repair && reply.hash.record().is_err() {
            // This too is a compare-and-swap, so it cannot undo another operator's repair.
            reply = self.swap_from(breaker, reply.hash.raw_version(), swap).await?;
        }
        Ok(Swapped::new(reply.won, reply.hash.read(reply.now)?))
    }

    async fn grant(&self, breaker: &str, ask: &Ask) -> Result<Books, StoreError> {
        let Inner { keys, router, time, .. } = &*self.0;
        let operation = if ask.is_read() { Operation::Read } else { Operation::Write };
        let (key, ask) =
            (keys.books(breaker), serde_json::to_string(ask).expect("it is plain data"));
        Ok(books::read(script::GRANT.run(router, time, &key, ask, operation).await?))
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        Ok(self.listen().await?.map(|announcement| announcement.breaker).boxed())
    }

    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        Ok(subscription::subscribe(&self.0.router, &self.0.keys).await?)
    }

    async fn inspect(&self, breaker: &str) -> Result<Reading, StoreError> {
        self.read(breaker, Operation::BulkRead).await
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        self.read_index(&self.0.keys.index()).await
    }

    async fn journal(
        &self,
        breaker: &str,
        request: &JournalRequest,
    ) -> Result<JournalReply, StoreError> {
        let Inner { keys, router, time, .. } = &*self.0;
        let (key, args) = (keys.journal(breaker), journal::arguments(request));
        let (now, won, expiry, sections): (_, _, _, Vec<journal::Section>) =
            script::JOURNAL.run(router, time, &key, args, journal::operation(request)).await?;
        if won && request.list {
            let update = self.clone().update_index(keys.journal_index(), breaker.into(), expiry);
            // The index may be on another shard, whose trouble must not fail this request.
            let _ = timeout(JOURNAL_INDEX_WAIT, tokio::spawn(timeout(INDEX_TIMEOUT, update))).await;
        }
        Ok(JournalReply::new(now, won, journal::entries(request, &sections)))
    }

    async fn journals(&self) -> Result<Vec<String>, StoreError> {
        self.read_index(&self.0.keys.journal_index()).await
    }

    async fn check(&self) -> Result<(), StoreError> {
        Ok(check::check(&self.0.router, &self.0.keys).await?)
    }

    fn shard(&self, breaker: &str) -> u64 {
        let Inner { keys, router, .. } = &*self.0;
        if router.is_cluster() { router.shard_of(&keys.breaker(breaker)) } else { 0 }
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("keys", &self.0.keys).finish_non_exhaustive()
    }
}
