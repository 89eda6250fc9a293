//! `RedisStore::diagnose` points at what is wrong, and at nothing else.

use fleetbreak::store::redis::Grade::{Failed, Ok as Fine, Warning};
use fleetbreak::store::redis::{Diagnosis, Grade};

use crate::rig::{acl, assert_contains, store};
use crate::support::secs;
use crate::support::server::{Server, free_port};

#[tokio::main(flavor = "current_thread")]
pub async fn diagnose(url: &str) -> Vec<Diagnosis> {
    store(url).diagnose().await
}

/// Checks that exactly these subjects are not fine, and part of what is said of each.
#[track_caller]
pub fn assert_complaints(url: &str, expected: &[(&str, Grade, &str)]) {
    let mut found = diagnose(url);
    // The tests' servers keep nothing on disk.
    found.retain(|it| it.grade != Fine && it.subject != "persistence");
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, &(subject, grade, detail)) in found.iter().zip(expected) {
        assert_eq!((found.subject, found.grade), (subject, grade), "{found:?}");
        assert_contains(&found.detail, detail);
    }
}

#[test]
fn a_healthy_server_without_config_is_fine_and_is_left_empty() {
    let server = Server::start(&["--rename-command", "CONFIG", "OTHER", "--appendonly", "yes"]);
    let found: Vec<_> = diagnose(&server.url()).iter().map(|it| (it.subject, it.grade)).collect();
    let subjects =
        ["reachable", "version", "scripts", "ACL", "pub/sub", "eviction policy", "persistence"];
    assert_eq!(found, subjects.map(|subject| (subject, Fine)));
    assert_eq!(server.query::<u64>(&["DBSIZE"]), 0);
}

#[test]
fn a_policy_that_evicts_is_a_warning() {
    let server = Server::start(&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]);
    assert_complaints(&server.url(), &[("eviction policy", Warning, "allkeys-lru")]);
}

#[test]
fn a_missing_right_is_named() {
    let server = acl::server();
    let url = acl::as_user(&server.url());
    assert_complaints(&url, &[("eviction policy", Warning, "unknown")]);
    acl::amend(&server, &["+info", "resetchannels"]);
    assert_complaints(&url, &[("pub/sub", Warning, "changes take up to 1s")]);
    acl::amend(&server, &["allchannels", "-pttl"]);
    assert_complaints(&url, &[("scripts", Warning, "unknown"), ("ACL", Failed, "PTTL")]);
    acl::amend(&server, &["resetpass", ">another"]);
    assert_complaints(&url, &[("reachable", Failed, "WRONGPASS")]);
}

#[test]
fn a_server_that_cannot_write_fails_on_scripts() {
    let server = Server::start(&["--replicaof", "127.0.0.1", &free_port().to_string()]);
    let expected = [
        ("scripts", Failed, "READONLY"),
        ("ACL", Warning, "unknown"),
        ("pub/sub", Warning, "replica"),
    ];
    assert_complaints(&server.url(), &expected);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_is_unreachable_within_the_limit() {
    let server = Server::start(&[]);
    server.freeze();
    let found = tokio::time::timeout(secs(4), store(&server.url()).diagnose()).await.unwrap();
    assert_eq!((found.len(), found[0].subject, found[0].grade), (1, "reachable", Failed));
    assert_contains(&found[0].detail, "no answer");
}

#[test]
fn a_server_that_stalls_on_writes_is_diagnosed_all_the_same() {
    let server = Server::start(&[]);
    server.query::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    let found = diagnose(&server.url());
    assert_eq!((found[0].grade, found[2].grade), (Fine, Failed), "{found:#?}");
}
