//! The store suite, and a fleet of real processes, on each kind of deployment.

use fleetbreak::store::conformance;
use tempfile::TempDir;

use crate::rig::cluster::{self, Cluster};
use crate::rig::sentinel::{self, SERVICE, Watched};
use crate::rig::tls::Authority;
use crate::rig::{acl, add_failure, assert_one_call_processes_share, key, store};
use crate::support::eventually;
use crate::support::redis::try_query;
use crate::support::server::Server;

#[tokio::main(flavor = "current_thread")]
pub async fn assert_conforms(url: &str) {
    let store = store(url);
    conformance::required(&store, tokio::time::sleep).await;
    conformance::optional(&store).await;
    conformance::memos(&store).await;
    conformance::changes(&store).await;
    conformance::backups(&store).await;
    conformance::grants(&store, tokio::time::sleep).await;
    conformance::journals(&store, tokio::time::sleep).await;
    assert_one_call_processes_share(url);
}

#[test]
fn a_server_with_a_password_and_a_database_conforms() {
    let server = Server::start(&["--requirepass", "p@ss/w?rd#%+"]);
    let url = format!("redis://:p%40ss%2Fw%3Frd%23%25+@127.0.0.1:{}/3", server.port);
    assert_conforms(&url);
    assert!(try_query::<bool>(&url, &["EXISTS", &key("one-call")]).unwrap());
}

#[test]
fn a_unix_socket_conforms() {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("redis.sock");
    let path = socket.to_str().unwrap();
    let _server = Server::start(&["--unixsocket", path, "--requirepass", "s3cret"]);
    eventually("the socket is there", || socket.exists());
    assert_conforms(&format!("unix://{path}?pass=s3cret&db=2"));
}

#[test]
fn tls_with_a_private_ca_and_a_client_certificate_conforms() {
    let authority = Authority::new();
    let (_server, port) = authority.server(&["--tls-auth-clients", "yes"]);
    let (cert, key) = (authority.path("cert"), authority.path("key"));
    assert_conforms(&format!("{}&cert={cert}&key={key}", authority.url(port)));
}

#[test]
fn the_documented_acl_rule_conforms() {
    let server = acl::server();
    assert_conforms(&acl::as_user(&server.url()));
    acl::assert_nothing_was_denied(&server);
}

#[test]
fn sentinel_conforms_under_the_documented_acl_rules() {
    let watched = Watched::by(1);
    acl::apply(&watched.primary, &acl::rule("On every server"));
    acl::apply(&watched.sentinels[0], &acl::rule("On every Sentinel"));
    watched.sentinels[0].query::<()>(&["ACL", "SETUSER", "default", "off"]);
    let url = acl::as_user(&watched.url());
    assert_conforms(&format!("{url}?sentinel_user=fleetbreak&sentinel_password=an0ther"));
    acl::assert_nothing_was_denied(&watched.primary);
}

#[test]
fn sentinel_over_tls_with_a_database_conforms() {
    let authority = Authority::new();
    let (primary, primary_port) = authority.server(&[]);
    let (sentinel, port) = authority.server(&["--tls-replication", "yes", "--sentinel"]);
    sentinel::monitor(&sentinel, primary_port, 1);
    let ca = authority.path("ca");
    assert_conforms(&format!("rediss+sentinel://127.0.0.1:{port}/{SERVICE}/4?ca={ca}"));
    assert_ne!(primary.info("db4"), "");
}

#[test]
fn a_cluster_conforms_under_the_documented_acl_rules_and_spreads_the_breakers() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        acl::apply(node, &acl::rule("On every server"));
        acl::apply(node, &acl::rule("Also, on every node of a cluster"));
    }
    // One seed is enough.
    assert_conforms(&acl::as_user(&format!("redis+cluster://127.0.0.1:{}", cluster.nodes[0].port)));
    let store = store(&cluster.url());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (node, breaker) in cluster.nodes.iter().zip(cluster.breakers()) {
        assert_eq!(runtime.block_on(add_failure(&store, &breaker)), Ok(1));
        assert!(node.query::<bool>(&["EXISTS", &key(&breaker)]));
        assert_eq!(node.info("errorstat_MOVED"), "", "each request went straight to its shard");
        acl::assert_nothing_was_denied(node);
    }
}

#[test]
fn a_cluster_over_tls_conforms() {
    let authority = Authority::new();
    let (node, port) = authority.server(&[cluster::NODE, &["--tls-cluster", "yes"]].concat());
    cluster::take_slots(&node, |_| true);
    eventually("it serves", || node.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok"));
    assert_conforms(&format!("rediss+cluster://127.0.0.1:{port}?ca={}", authority.path("ca")));
}
