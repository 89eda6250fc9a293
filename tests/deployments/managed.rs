//! The traits of the Redis that people rent, each reproduced with a local server or a proxy.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fleetbreak::store::redis::Credentials;
use fleetbreak::store::redis::deadpool_redis::{Config, Runtime};
use fleetbreak::store::{Batch, Swap};
use fleetbreak::{RedisStore, Store};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::diagnosis::assert_complaints;
use crate::rig::proxy::Proxy;
use crate::rig::tls::Authority;
use crate::rig::{acl, add_failure, assert_contains, cluster, key, sentinel, store};
use crate::suite::assert_conforms;
use crate::support::redis::NAMESPACE;
use crate::support::server::Server;
use crate::support::worker::BREAKER;
use crate::support::{PATIENCE, eventually, ms, secs};

/// A cluster of one node, which announces 127.0.0.1, and a URL whose seed is named `localhost`.
fn tls_cluster(authority: &Authority) -> (Server, String) {
    let args = ["--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1"];
    let (node, port) = authority.server(&[cluster::NODE, &args].concat());
    cluster::take_slots(&node, |_| true);
    eventually("it serves", || node.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok"));
    (node, format!("rediss+cluster://localhost:{port}?ca={}", authority.path("ca")))
}

#[test]
fn a_cluster_may_announce_addresses_under_a_certificate_for_the_seeds_name() {
    let authority = Authority::for_names(&["localhost"]);
    let (_node, url) = tls_cluster(&authority);
    assert_complaints(&url, &[]);
}

#[test]
fn a_sentinel_may_announce_an_address_under_a_certificate_for_the_seeds_name() {
    let authority = Authority::for_names(&["localhost"]);
    let (_primary, primary_port) = authority.server(&[]);
    let (watcher, port) = authority.server(&["--tls-replication", "yes", "--sentinel"]);
    sentinel::monitor(&watcher, primary_port, 1);
    let (service, ca) = (sentinel::SERVICE, authority.path("ca"));
    assert_complaints(&format!("rediss+sentinel://localhost:{port}/{service}?ca={ca}"), &[]);
}

/// Why a worker cannot use a node whose certificate is for `name`, if the seed announces it at
/// 127.0.0.1 with the host name `node.invalid`.
#[tokio::main(flavor = "current_thread")]
async fn refusal_of_node(name: &str, is_trusted: bool) -> Option<String> {
    let (own, nodes) = (Authority::for_names(&["localhost"]), Authority::for_names(&[name]));
    let (_node, node_port) = nodes.server(&[]);
    let announced = format!("--cluster-announce-tls-port {node_port} --tls-cluster yes");
    let announced = announced + " --cluster-announce-ip 127.0.0.1";
    let announced = announced + " --cluster-announce-hostname node.invalid";
    let args: Vec<_> = cluster::NODE.iter().copied().chain(announced.split(' ')).collect();
    let (seed, port) = own.server(&args);
    cluster::take_slots(&seed, |_| true);
    let trusted = [own.pem("ca"), if is_trusted { nodes.pem("ca") } else { Vec::new() }].concat();
    let store = RedisStore::builder(&format!("rediss+cluster://localhost:{port}"), NAMESPACE);
    add_failure(&store.ca_certificate(trusted).build().unwrap(), BREAKER).await.err()
}

#[test]
fn from_redis_7_a_node_is_trusted_under_its_hostname_or_address_and_no_other_name() {
    assert_eq!(refusal_of_node("node.invalid", true), None);
    assert_eq!(refusal_of_node("127.0.0.1", true), None);
    assert_contains(&refusal_of_node("other.invalid", true).unwrap(), "not valid for name");
    assert_contains(&refusal_of_node("node.invalid", false).unwrap(), "invalid peer certificate");
}

/// Makes scripts that ask for the time run a command that Redis does not allow from a script.
fn without_time_in_scripts(server: &Server) -> Proxy {
    let proxy = Proxy::to(server.port);
    proxy.rewrite("'TIME'", "'SAVE'");
    proxy
}

#[test]
fn a_server_whose_scripts_may_not_read_the_time_conforms_under_the_documented_acl_rule() {
    let server = acl::server();
    let proxy = without_time_in_scripts(&server);
    assert_conforms(&acl::as_user(&proxy.url()));
    acl::assert_nothing_was_denied(&server);
}

#[tokio::test]
async fn scripts_that_may_not_read_the_time_still_go_by_the_servers_clock() {
    const AHEAD: u64 = 1_000_000_000;
    let server = Server::start(&[]);
    let proxy = without_time_in_scripts(&server);
    let here = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = here();
    // This raises the first digit of the seconds in the reply to `TIME`.
    let reply = |digit| format!("*2\r\n$10\r\n{digit}");
    proxy.rewrite(&reply(before / AHEAD), &reply(before / AHEAD + 1));
    let now = store(&proxy.url()).sync(BREAKER, None).await.unwrap().now;
    assert!((before..=here()).contains(&(now / 1_000 - AHEAD)), "{now}");
}

#[tokio::test]
async fn a_time_that_was_given_is_never_before_the_record() {
    let server = Server::start(&[]);
    let proxy = without_time_in_scripts(&server);
    let store = store(&proxy.url());
    let swapped = store.swap(BREAKER, &Swap::new(0, 0, "{}", None)).await.unwrap();
    // As if another worker had written while this one's request was on its way.
    let written = swapped.reading.now + 5_000;
    server.query::<()>(&["HSET", &key(BREAKER), "version", &written.to_string()]);
    assert!(store.sync(BREAKER, None).await.unwrap().now >= written);
}

/// Given times are each behind by a request, so at a bucket's edge they arrive out of order.
#[tokio::test(start_paused = true)]
async fn a_worker_misses_no_count_when_given_times_go_back_and_forth() {
    // While this task runs, Tokio's clock stands still. So each store keeps the time it first read.
    let (_running, ended) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || ended.recv());
    let server = Server::start(&[]);
    let proxy = without_time_in_scripts(&server);
    let (behind, ahead) = (store(&proxy.url()), store(&proxy.url()));
    let failure = [("failed", 1)].into_iter().collect();
    let batch = Batch::new(0, failure, Default::default(), "", secs(1), secs(600));

    behind.sync(BREAKER, Some(&batch)).await.unwrap();
    std::thread::sleep(ms(110));
    for store in [&ahead, &behind, &ahead, &behind, &ahead] {
        let reading = store.sync(BREAKER, Some(&batch)).await.unwrap();
        assert_eq!(reading.buckets, store.inspect(BREAKER).await.unwrap().buckets);
    }
}

/// The bug shows only on a 32-bit server, which `scripts/test-servers` can be given. A script
/// picks a template with `%d` only for counts that it has found to be small.
#[test]
fn no_script_formats_any_number_as_a_c_long() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/lua")).unwrap() {
        let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for call in source.split("format('").skip(1) {
            let (template, _) = call.split_once('\'').unwrap();
            assert!(!template.replace("%.0f", "").replace("%s", "").contains('%'), "{template}");
        }
    }
}

#[tokio::test]
async fn a_busy_connection_that_the_server_closes_loses_no_count() {
    let authority = Authority::new();
    let (server, tls_port) = authority.server(&[]);
    let pool = Config::from_url(server.url()).create_pool(Some(Runtime::Tokio1)).unwrap();
    let pooled = RedisStore::from_pool(pool, NAMESPACE).unwrap();
    let stores = [store(&server.url()), store(&authority.url(tls_port)), pooled];
    for (store, breaker) in stores.iter().zip(["plain", "TLS", "pooled"]) {
        for count in 1..=5 {
            assert_eq!(add_failure(store, breaker).await, Ok(count), "{breaker}");
            server.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
        }
    }
}

/// Each token is a user, and expires when that is deleted, which closes its connections.
async fn assert_tokens_are_renewed(token: fn(&str) -> Credentials, within: Duration) {
    let server = Server::start(&[]);
    let proxy = Proxy::to(server.port);
    let vault = Arc::new(Mutex::new(Err("sealed")));
    let issue = |user: &str| {
        let rule = acl::rule("On every server");
        acl::apply(&server, &[&rule[..2], &[user.into()], &rule[3..]].concat());
        *vault.lock() = Ok(token(user));
    };
    let held = Arc::clone(&vault);
    let store = RedisStore::builder(&proxy.url(), NAMESPACE)
        .credentials(move || std::future::ready(held.lock().clone()));
    let store = store.build().unwrap();
    let pass_time = async || {
        // The connection sets its timer once it has heard the answer to the last login.
        store.sync(BREAKER, None).await.unwrap();
        tokio::task::yield_now().await;
        tokio::time::pause();
        tokio::time::advance(within + ms(5)).await;
        tokio::time::resume();
    };
    issue("first");
    store.sync(BREAKER, None).await.unwrap();
    let connections = proxy.connections();

    *vault.lock() = Err("sealed");
    pass_time().await;
    store.sync(BREAKER, None).await.expect("the old login still holds");

    issue("second");
    pass_time().await;
    let renewed = async {
        while !server.query::<String>(&["CLIENT", "LIST"]).contains("user=second") {
            sleep(ms(10)).await;
        }
    };
    timeout(PATIENCE, renewed).await.expect("it logs in again");
    server.query::<()>(&["ACL", "DELUSER", "first"]);
    store.sync(BREAKER, None).await.unwrap();
    assert_eq!(proxy.connections(), connections);
}

#[tokio::test]
async fn a_connection_logs_in_again_once_a_minute() {
    assert_tokens_are_renewed(|user| Credentials::new(user, acl::PASSWORD), secs(60)).await;
}

#[tokio::test]
async fn a_connection_logs_in_again_halfway_through_its_tokens_life() {
    let token = |user: &str| Credentials::new(user, acl::PASSWORD).expires_in(secs(20));
    assert_tokens_are_renewed(token, secs(10)).await;
}
