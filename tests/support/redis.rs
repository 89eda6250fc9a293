//! A Redis of the test's own: a container where Docker can run one, or else a local process.

use std::sync::mpsc;
use std::thread::JoinHandle;

use fleetbreak::{Fleet, RedisStore};
use redis::FromRedisValue;
use testcontainers::core::{IntoContainerPort, WaitFor};
use testcontainers::runners::SyncRunner;
use testcontainers::{GenericImage, ImageExt, TestcontainersError};

use super::server::{BINARY_VARIABLE, Server};
use super::{PATIENCE, eventually};

pub const NAMESPACE: &str = "test";

const PINNED_IMAGE: &str = "redis:7.4.2-alpine";
/// Set by scripts/test to an image that it has seen run. There is then no falling back.
const IMAGE_VARIABLE: &str = "FLEETBREAK_TEST_IMAGE";
/// Labels the containers, so that scripts/test can remove those of a run that was killed.
const RUN_VARIABLE: &str = "FLEETBREAK_TEST_RUN";

pub struct Redis {
    pub url: String,
    _host: Host,
}

enum Host {
    Container(Container),
    Process(Server),
}

impl Redis {
    pub fn start() -> Self {
        let image = std::env::var(IMAGE_VARIABLE).ok();
        let container = match std::env::var_os(BINARY_VARIABLE) {
            Some(_) => None,
            None => match Container::start(image.as_deref().unwrap_or(PINNED_IMAGE)) {
                Err(error) if image.is_some() => panic!("cannot start {image:?}: {error}"),
                started => started.ok(),
            },
        };
        container.map_or_else(Self::local, |(it, url)| Self::ready(url, Host::Container(it)))
    }

    /// Always a local process, for measuring with no container's port forwarding in the way.
    pub fn local() -> Self {
        let server = Server::start(&[]);
        Self::ready(server.url(), Host::Process(server))
    }

    fn ready(url: String, host: Host) -> Self {
        eventually("Redis answers", || try_query::<()>(&url, &["PING"]).is_ok());
        Self { url, _host: host }
    }

    pub fn store(&self) -> RedisStore {
        RedisStore::from_url(&self.url, NAMESPACE).unwrap()
    }

    /// A fleet that does not mistake a busy test machine for a Redis outage.
    pub fn fleet(&self) -> Fleet {
        Fleet::builder(self.store()).store_timeout(PATIENCE).build()
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        try_query(&self.url, command).unwrap()
    }

    /// How many scripts Redis has run.
    pub fn scripts_run(&self) -> u64 {
        let stats: String = self.query(&["INFO", "commandstats"]);
        let calls = |line: &str| line.split(['=', ',']).nth(1).unwrap().parse::<u64>().unwrap();
        stats.lines().filter(|line| line.starts_with("cmdstat_eval")).map(calls).sum()
    }
}

/// Runs one command on a connection of its own.
pub fn try_query<T: FromRedisValue>(url: &str, command: &[&str]) -> redis::RedisResult<T> {
    let mut connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    redis::cmd(command[0]).arg(&command[1..]).query(&mut connection)
}

/// The fallback would otherwise hide a broken script.
#[track_caller]
pub fn assert_no_store_errors(fleet: &Fleet) {
    let health = fleet.health();
    assert_eq!((health.store_errors, &health.error), (0, &None), "{health:?}");
}

/// Lives on a thread of its own, since the blocking runner cannot start or stop inside a runtime.
struct Container {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Container {
    fn start(image: &str) -> Result<(Self, String), TestcontainersError> {
        let (name, tag) = image.rsplit_once(':').expect("an image with a tag");
        let request = GenericImage::new(name, tag)
            .with_exposed_port(6379.tcp())
            .with_wait_for(WaitFor::message_on_stdout("Ready to accept connections"))
            .with_cmd(["redis-server", "--save", "", "--protected-mode", "no"])
            .with_label("fleetbreak-test", std::env::var(RUN_VARIABLE).unwrap_or_default())
            .with_host_config_modifier(|host| {
                let loopback = serde_json::json!({ "6379/tcp": [{ "HostIp": "127.0.0.1" }] });
                host.port_bindings = serde_json::from_value(loopback).unwrap();
                host.publish_all_ports = Some(false);
            });
        let ((stop, stopped), (started, port)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::spawn(move || match request.start() {
            Ok(container) => {
                started.send(container.get_host_port_ipv4(6379)).unwrap();
                let _ = stopped.recv();
            }
            Err(error) => started.send(Err(error)).unwrap(),
        });
        let container = Self { stop, thread: Some(thread) };
        Ok((container, format!("redis://127.0.0.1:{}", port.recv().unwrap()?)))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
