//! `check`, each kind of deployment, and what each command does when Redis is out of reach.

use serde_json::Value;

use crate::support::redis::try_query;
use crate::support::server::Server;
use crate::tools::cli::{Cli, Ran, nobody_listens};
use crate::tools::cluster_up_to;
use crate::tools::tls::Authority;

fn grade(ran: &Ran, subject: &str) -> Value {
    let findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    findings.into_iter().find(|it| it["subject"] == subject).unwrap()["grade"].take()
}

#[test]
fn a_plain_redis_passes_every_check() {
    let server = Server::start(&["--save", "60", "1"]);
    let table = Cli(&server.url()).run(&["check"]).success();
    let subjects =
        ["reachable", "version", "scripts", "ACL", "pub/sub", "eviction policy", "persistence"];
    assert_eq!(table.lines().count(), subjects.len(), "{table}");
    for (line, subject) in table.lines().zip(subjects) {
        assert!(line.starts_with(&format!("ok  {subject}  ")), "{table}");
    }
}

#[test]
fn a_warning_passes_and_a_failure_does_not() {
    let server = Server::start(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]);
    let url = server.url();
    let warned = Cli(&url).run(&["check", "--json"]);
    assert_eq!((warned.code, grade(&warned, "eviction policy")), (Some(0), "warning".into()));
    assert_eq!(grade(&warned, "persistence"), "warning");

    try_query::<()>(&url, &["ACL", "SETUSER", "default", "-@scripting"]).unwrap();
    let failed = Cli(&url).run(&["check", "--json"]);
    assert_eq!((failed.code, grade(&failed, "ACL")), (Some(1), "failed".into()));
    assert!(failed.stderr.contains("this Redis will not do"), "{failed:?}");
}

#[test]
fn sentinel_cluster_tls_and_a_unix_socket_need_only_their_url() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("redis").display().to_string();
    let primary = Server::start(&["--unixsocket", &socket]);
    let port = primary.port.to_string();
    let sentinel = Server::start(&["--sentinel", "monitor", "main", "127.0.0.1", &port, "1"]);
    let cluster = cluster_up_to(16_384);
    let authority = Authority::new();
    let (_secure, tls_port) = authority.server(&["--tls-auth-clients", "yes"]);
    let [cert, key] = ["cert", "key"].map(|name| authority.path(name));

    for url in [
        format!("unix://{socket}?db=1"),
        format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port),
        format!("redis+cluster://127.0.0.1:{}", cluster.port),
        format!("{}&cert={cert}&key={key}", authority.url(tls_port)),
    ] {
        let cli = Cli(&url);
        cli.run(&["check"]).success();
        cli.run(&["run", "job", "--", "true"]).success();
        cli.run(&["open", "job"]).success();
        assert_eq!(cli.run(&["run", "job", "--", "true"]).code, Some(75), "{url}");
        assert_eq!(cli.json(&["list"])[0]["state"], "forced_open", "{url}");
    }
}

#[test]
fn an_untrusted_certificate_is_a_one_line_error() {
    let (_server, port) = Authority::new().server(&[]);
    let stranger = Authority::new();
    Cli(&stranger.url(port)).run(&["list"]).assert_error("certificate");
}

#[test]
fn an_unreachable_redis_is_a_one_line_error() {
    let frozen = Server::start(&[]);
    frozen.freeze();
    let commands = [&["check"][..], &["list"], &["show", "rates"], &["watch"], &["open", "rates"]];
    std::thread::scope(|scope| {
        for url in [nobody_listens(), frozen.url()] {
            for args in commands {
                let url = url.clone();
                scope.spawn(move || Cli(&url).run(args).assert_error("Redis"));
            }
        }
    });
}
