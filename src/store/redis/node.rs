use std::sync::Arc;

use deadpool::managed::Manager as _;
use deadpool_redis::Pool;
use parking_lot::Mutex;
use redis::RedisResult;
use redis::aio::MultiplexedConnection;

/// One server, and the one multiplexed connection on which all breakers' scripts are pipelined.
pub(super) struct Node {
    pool: Pool,
    current: Mutex<Option<Arc<MultiplexedConnection>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Node {
    pub fn new(pool: Pool) -> Self {
        Self { pool, current: Mutex::default(), connecting: tokio::sync::Mutex::default() }
    }

    /// Runs `request`. Nothing in the client notices a dead socket or a demoted primary, so the
    /// connection is replaced after an error, and after a request that was given up on.
    pub async fn send<T, F>(
        &self,
        request: impl FnOnce(MultiplexedConnection) -> F,
    ) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let connection = self.connection().await?;
        let mut suspect = Suspect { node: self, connection: Some(Arc::clone(&connection)) };
        let reply = request(MultiplexedConnection::clone(&connection)).await?;
        suspect.connection = None;
        Ok(reply)
    }

    async fn connection(&self) -> RedisResult<Arc<MultiplexedConnection>> {
        let _one_at_a_time = self.connecting.lock().await;
        if let Some(connection) = self.current.lock().clone() {
            return Ok(connection);
        }
        // Made by the pool's manager rather than checked out: an idle pooled connection is driven
        // by the application's runtime, which may be starved or gone.
        let connection = Arc::new(self.pool.manager().create().await?);
        *self.current.lock() = Some(Arc::clone(&connection));
        Ok(connection)
    }
}

/// Discards a connection when dropped, unless it has been cleared.
struct Suspect<'a> {
    node: &'a Node,
    connection: Option<Arc<MultiplexedConnection>>,
}

impl Drop for Suspect<'_> {
    fn drop(&mut self) {
        if let Some(suspect) = &self.connection {
            self.node.current.lock().take_if(|current| Arc::ptr_eq(current, suspect));
        }
    }
}
