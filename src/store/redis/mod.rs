//! The Redis store: one hash a breaker, changed only by the scripts in `lua/`.

mod format;
mod node;
mod script;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deadpool_redis::{Manager, Pool};
use format::Keys;
use futures_util::stream::{self, BoxStream, StreamExt};
use node::Node;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};
use script::Script;

use super::{Batch, Reading, Store, StoreError, Swap, Swapped};
use crate::circuit::millis;

/// How long a swap waits for the index, so that a process which exits next has sent the entry.
const INDEX_PATIENCE: Duration = Duration::from_millis(25);

/// A store in Redis, which is what makes a fleet of separate processes.
///
/// Fleets share their breakers if they use the same Redis and the same namespace: 1 to 64 ASCII
/// letters, digits, `.`, `_`, `-` or `:`. Give staging and production different ones.
#[derive(Clone)]
pub struct RedisStore(Arc<Inner>);

struct Inner {
    keys: Keys,
    node: Node,
    subscriber: Option<Client>,
}

impl RedisStore {
    /// A store on the server at `url`. It connects when first used.
    ///
    /// # Errors
    ///
    /// If the URL or the namespace is malformed.
    pub fn from_url(url: &str, namespace: &str) -> Result<Self, StoreError> {
        let info = url.into_connection_info().map_err(StoreError::new)?;
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        // The fleet sets the timeouts.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let manager = Manager::new_with_config(info.clone(), config).map_err(StoreError::new)?;
        let pool = Pool::builder(manager).max_size(1).build().map_err(StoreError::new)?;
        Self::new(pool, Some(Client::open(info).map_err(StoreError::new)?), namespace)
    }

    /// A store that connects the way `pool` does. It opens one connection of its own, and takes
    /// none of the pool's.
    ///
    /// A pool cannot subscribe, so a change takes up to a second to reach this worker.
    ///
    /// # Errors
    ///
    /// If the namespace is malformed.
    pub fn from_pool(pool: Pool, namespace: &str) -> Result<Self, StoreError> {
        Self::new(pool, None, namespace)
    }

    fn new(pool: Pool, subscriber: Option<Client>, namespace: &str) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(Inner { keys: Keys::new(namespace)?, node: Node::new(pool), subscriber })))
    }

    /// Runs `sync.lua` or `swap.lua`, and updates the index if the reply asks for that.
    async fn run(
        &self,
        script: &Script,
        breaker: &str,
        args: &[String],
    ) -> Result<Swapped, StoreError> {
        let key = self.0.keys.breaker(breaker);
        let request = |mut connection| async move { script.run(&mut connection, &key, args).await };
        let (now, won, relist, fields): (u64, bool, u64, _) =
            self.0.node.send(request).await.map_err(StoreError::new)?;
        if relist > 0 {
            let listing = tokio::spawn(self.clone().relist(breaker.into(), relist));
            if won {
                let _ = tokio::time::timeout(INDEX_PATIENCE, listing).await;
            }
        }
        Ok(Swapped { won, reading: format::read_hash(now, fields)? })
    }

    async fn relist(self, breaker: String, expiry: u64) {
        let (key, args) = (self.0.keys.index(), [breaker, expiry.to_string()]);
        let request = |mut connection| async move {
            script::INDEX.run::<()>(&mut connection, &key, &args).await
        };
        if let Err(error) = self.0.node.send(request).await {
            tracing::debug!(%error, "a breaker is not listed until it is next used");
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        let args = batch.map_or_else(Vec::new, |batch| {
            vec![
                batch.epoch.to_string(),
                format::write_counts(&batch.counts),
                format::write_counts(&batch.tail),
                batch.policy.to_string(),
                millis(batch.window).to_string(),
                millis(batch.keep_for).to_string(),
            ]
        });
        Ok(self.run(&script::SYNC, breaker, &args).await?.reading)
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        let args = [
            swap.expected.to_string(),
            swap.epoch.to_string(),
            swap.body.clone(),
            swap.keep_for.map(|keep_for| millis(keep_for).to_string()).unwrap_or_default(),
            if swap.announce { self.0.keys.channel() } else { String::new() },
            breaker.into(),
        ];
        self.run(&script::SWAP, breaker, &args).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        let Some(client) = &self.0.subscriber else { return Ok(Box::pin(stream::pending())) };
        let mut pubsub = client.get_async_pubsub().await.map_err(StoreError::new)?;
        pubsub.subscribe(self.0.keys.channel()).await.map_err(StoreError::new)?;
        let names = pubsub.into_on_message().filter_map(async |hint| hint.get_payload().ok());
        Ok(Box::pin(names))
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        let mut command = redis::cmd("ZRANGE");
        command.arg(self.0.keys.index()).arg(0).arg(-1);
        let request = |mut connection| async move { command.query_async(&mut connection).await };
        self.0.node.send(request).await.map_err(StoreError::new)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The client's own `Debug` shows the password.
        f.debug_struct("RedisStore").field("keys", &self.0.keys).finish_non_exhaustive()
    }
}
