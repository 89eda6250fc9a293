//! One server, and the one connection on which all breakers' scripts are pipelined.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value};
use tokio::sync::watch;
use tokio::time::Instant;

use super::attempt::{Attempt, REST};
use super::endpoint::Endpoint;
use super::fault::{Fault, Kind};

/// Less than the shortest idle timeout that a server can have.
const IDLE: Duration = Duration::from_millis(900);

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub command: &'a Cmd,
    pub delivery: Delivery,
    /// Whether to lead with `ASKING`, for a slot that this node is still importing.
    pub asking: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    AtMostOnce,
    /// To run it twice does no harm.
    Repeatable,
}

impl<'a> Request<'a> {
    pub fn new(command: &'a Cmd, delivery: Delivery) -> Self {
        Self { command, delivery, asking: false }
    }

    pub fn repeatable(command: &'a Cmd) -> Self {
        Self::new(command, Delivery::Repeatable)
    }
}

/// Nothing in the client notices a dead socket or a demoted primary, so a node replaces its
/// connection after an error that says so, and after a request that was given up on.
pub(super) struct Node {
    pub endpoint: Endpoint,
    current: Mutex<Option<Attempt<Arc<Connection>>>>,
    is_failing: AtomicBool,
    losses: watch::Sender<()>,
}

impl Node {
    pub fn new(endpoint: Endpoint) -> Arc<Self> {
        let (current, is_failing, losses) = Default::default();
        Arc::new(Self { endpoint, current, is_failing, losses })
    }

    /// Whether the last request found the server out of service.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// Changes when a connection is given up, and closes when the node is.
    pub fn losses(&self) -> watch::Receiver<()> {
        self.losses.subscribe()
    }

    /// Starts to connect, if there is no connection.
    pub fn warm_up(&self) {
        self.connection();
    }

    /// Waits for a connection, which [`send`](Self::send) would do too.
    pub async fn connect(&self) -> Result<(), Fault> {
        self.connection().outcome().await.map(drop).map_err(|fault| fault.at(&self.endpoint))
    }

    pub async fn send(&self, request: Request<'_>) -> Result<Value, Fault> {
        let mut verdict = Verdict { node: self, is_failing: true };
        let reply = self.deliver(request).await;
        verdict.is_failing = reply.as_ref().is_err_and(ends_connection);
        reply.map_err(|fault| fault.at(&self.endpoint))
    }

    async fn deliver(&self, request: Request<'_>) -> Result<Value, Fault> {
        let attempt = self.connection();
        let is_reused = attempt.ended().is_some();
        let connection = attempt.outcome().await?;
        // Servers, proxies and firewalls close idle connections. That is not an outage.
        if connection.closed_while_idle().await {
            self.discard(&connection, None);
        } else {
            let may_repeat = is_reused && request.delivery == Delivery::Repeatable;
            match self.exchange(connection, request).await {
                Err(fault) if fault.kind == Kind::Broken && may_repeat => {}
                reply => return reply,
            }
        }
        self.exchange(self.connection().outcome().await?, request).await
    }

    fn connection(&self) -> Attempt<Arc<Connection>> {
        let mut current = self.current.lock();
        current.take_if(|attempt| matches!(attempt.ended(), Some((Err(_), age)) if age >= REST));
        let connect = || {
            let endpoint = self.endpoint.clone();
            Attempt::start(move || Connection::open(endpoint.clone()))
        };
        current.get_or_insert_with(connect).clone()
    }

    async fn exchange(&self, on: Arc<Connection>, request: Request<'_>) -> Result<Value, Fault> {
        let mut suspect = Suspect { node: self, connection: Some(&on) };
        let reply = on.exchange(request).await;
        suspect.connection = None;
        if let Some(fault) = reply.as_ref().err().filter(|fault| ends_connection(fault)) {
            // A server that turned this connection away would do the same to one opened now.
            self.discard(&on, (fault.kind == Kind::Unavailable).then_some(fault));
        }
        reply
    }

    /// Gives up `connection`, if it is still the current one. `fault` stands in for it a while.
    fn discard(&self, connection: &Arc<Connection>, fault: Option<&Fault>) {
        let mut current = self.current.lock();
        let open = current.as_ref().and_then(Attempt::ended);
        if matches!(open, Some((Ok(open), _)) if Arc::ptr_eq(&open, connection)) {
            *current = fault.cloned().map(Attempt::failed);
            self.losses.send_replace(());
        }
    }
}

fn ends_connection(fault: &Fault) -> bool {
    matches!(fault.kind, Kind::Broken | Kind::Unavailable)
}

/// Notes how a request ended, even if it ends by being dropped.
struct Verdict<'a> {
    node: &'a Node,
    is_failing: bool,
}

impl Drop for Verdict<'_> {
    fn drop(&mut self) {
        self.node.is_failing.store(self.is_failing, Relaxed);
    }
}

/// Discards a connection when dropped, unless it has been cleared.
struct Suspect<'a> {
    node: &'a Node,
    connection: Option<&'a Arc<Connection>>,
}

impl Drop for Suspect<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection {
            self.node.discard(connection, None);
        }
    }
}

struct Connection {
    client: MultiplexedConnection,
    last_answer: Mutex<Instant>,
}

impl Connection {
    async fn open(endpoint: Endpoint) -> Result<Arc<Self>, Fault> {
        // Whatever went wrong, no request was sent.
        let client = endpoint.connect().await.map_err(Fault::unavailable)?;
        Ok(Arc::new(Self { client, last_answer: Instant::now().into() }))
    }

    /// Asks only the client, which refuses a command once it has seen the socket close. It does
    /// not wait for the server.
    async fn closed_while_idle(&self) -> bool {
        if self.last_answer.lock().elapsed() < IDLE {
            return false;
        }
        let mut ping = redis::cmd("PING");
        self.client.clone().send_packed_command(ping.set_no_response(true)).await.is_err()
    }

    async fn exchange(&self, request: Request<'_>) -> Result<Value, Fault> {
        let mut client = self.client.clone();
        let reply = if request.asking {
            // One pipeline, so that no other breaker's request comes between the two.
            let mut both = redis::pipe();
            both.cmd("ASKING").add_command(request.command.clone());
            let mut replies = client.send_packed_commands(&both, 0, 2).await?.into_iter();
            replies.try_fold(Value::Nil, |_, reply| reply.extract_error())
        } else {
            client.send_packed_command(request.command).await?.extract_error()
        };
        *self.last_answer.lock() = Instant::now();
        Ok(reply?)
    }
}
