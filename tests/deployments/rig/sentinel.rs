//! A primary, its replica and Sentinels, which fail over only when a test lets them.

use std::collections::HashMap;

use crate::support::eventually;
use crate::support::server::Server;

pub const SERVICE: &str = "breakers";

pub struct Watched {
    pub primary: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl Watched {
    pub fn by(sentinels: usize) -> Self {
        let primary = Server::start(&["--repl-diskless-sync-delay", "0"]);
        let replica = Server::start(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
        wait_until_replicating(&replica);
        let quorum = sentinels / 2 + 1;
        let sentinels = (0..sentinels).map(|_| Server::start(&["--sentinel"])).collect();
        let watched = Self { primary, replica, sentinels };
        for sentinel in &watched.sentinels {
            monitor(sentinel, watched.primary.port, quorum);
        }
        let others = (watched.sentinels.len() - 1).to_string();
        let is_ready = |sentinel: &Server| {
            let seen: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", SERVICE]);
            seen["num-slaves"] == "1" && seen["num-other-sentinels"] == others
        };
        eventually("the Sentinels know everyone", || watched.sentinels.iter().all(is_ready));
        watched
    }

    pub fn url(&self) -> String {
        let seeds = self.sentinels.iter().map(|it| format!("127.0.0.1:{}", it.port));
        format!("redis+sentinel://{}/{SERVICE}", seeds.collect::<Vec<_>>().join(","))
    }

    /// Lets the Sentinels notice that the primary is gone, and returns once they have replaced it.
    pub fn fail_over(&self) {
        for sentinel in &self.sentinels {
            sentinel.query::<()>(&["SENTINEL", "SET", SERVICE, "down-after-milliseconds", "1500"]);
        }
        self.wait_until_the_replica_is_named();
    }

    pub fn wait_until_the_replica_is_named(&self) {
        let names_it = |sentinel: &Server| {
            let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
            sentinel.query::<(String, u16)>(&question).1 == self.replica.port
        };
        eventually("a Sentinel names the replica", || self.sentinels.iter().any(names_it));
    }
}

pub fn monitor(sentinel: &Server, port: u16, quorum: usize) {
    let (port, quorum) = (port.to_string(), quorum.to_string());
    sentinel.query::<()>(&["SENTINEL", "MONITOR", SERVICE, "127.0.0.1", &port, &quorum]);
    sentinel.query::<()>(&["SENTINEL", "SET", SERVICE, "down-after-milliseconds", "120000"]);
    // So that a split vote is soon taken again.
    sentinel.query::<()>(&["SENTINEL", "SET", SERVICE, "failover-timeout", "3000"]);
}

pub fn wait_until_replicating(replica: &Server) {
    eventually("the replica has caught up", || replica.info("master_link_status") == "up");
}
