//! Tells an operator whether a Redis will do, and what to change if not.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, join5};
use redis::{FromRedisValue, InfoDict, Value};
use tokio::time::{Instant, timeout};

use super::check::check;
use super::endpoint::Hello;
use super::fault::{Fault, Kind};
use super::keys::Keys;
use super::node::Node;
use super::request::{Operation, Request};
use super::router::Router;
use super::subscription;

/// Connecting may take this long, and all the rest as long again.
const TIMEOUT: Duration = Duration::from_millis(1_800);
const OLDEST_VERSION: (u32, u32) = (6, 2);

/// One finding of [`RedisStore::diagnose`](super::RedisStore::diagnose).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// `reachable`, `version`, `scripts`, `ACL`, `pub/sub`, `eviction policy` or `persistence`.
    pub subject: &'static str,
    /// Whether it stands in a fleet's way.
    pub grade: Grade,
    /// What was found, as one line for people. It holds no secret.
    pub detail: String,
}

/// How a [`Diagnosis`] bears on a fleet, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// All is well.
    Ok,
    /// A fleet can share, but less well; or there was no way to tell.
    Warning,
    /// A fleet cannot share.
    Failed,
}

type Finding = (Grade, String);

pub(super) async fn diagnose(router: &Router, keys: &Keys) -> Vec<Diagnosis> {
    let about = |subject, (grade, detail): Finding| Diagnosis { subject, grade, detail };
    let started = Instant::now();
    let primaries = match reach(router).await {
        Ok(primaries) => primaries,
        Err(fault) => return vec![about("reachable", (Grade::Failed, fault.to_string()))],
    };
    let names: Vec<_> = primaries.iter().map(|node| node.endpoint().to_string()).collect();
    let reached = format!("{} in {:.1?}", names.join(", "), started.elapsed());

    let (version, checked, pubsub, eviction, persistence) = join5(
        worst(&primaries, version),
        // The check has its own connections, so that a write that stalls spoils nothing else.
        in_time(check(&router.with_new_connections(), keys)),
        in_time(pubsub(router, keys)),
        worst(&primaries, eviction),
        worst(&primaries, persistence),
    )
    .await;
    let (scripts, acl) = scripts_and_acl(checked);
    let polls = |why| (Grade::Warning, format!("changes take up to 1s to spread: {why}"));
    vec![
        about("reachable", (Grade::Ok, reached)),
        about("version", version),
        about("scripts", scripts),
        about("ACL", acl),
        about("pub/sub", pubsub.map_or_else(polls, |()| (Grade::Ok, "a message came back".into()))),
        about("eviction policy", eviction),
        about("persistence", persistence),
    ]
}

async fn reach(router: &Router) -> Result<Vec<Arc<Node>>, Fault> {
    let deadline = Instant::now() + TIMEOUT;
    let primaries = in_time(router.primaries()).await?;
    let pings = primaries.iter().map(|node| async move {
        match tokio::time::timeout_at(deadline, ask(node, &["PING"])).await {
            Ok(Err(fault)) if fault.kind != Kind::Forbidden => Err(fault),
            Ok(_) => Ok(()),
            Err(_) => Err(Fault::no_answer(TIMEOUT).at(node.endpoint())),
        }
    });
    join_all(pings).await.into_iter().collect::<Result<(), _>>()?;
    Ok(primaries)
}

async fn version(node: &Node) -> Result<Finding, Fault> {
    let hello = Hello::read(ask(node, &["HELLO"]).await?)?;
    let (server, version) = (hello.get("server"), hello.get("version").unwrap_or_default());
    let found = format!("{} {}", server.unwrap_or("redis").escape_debug(), version.escape_debug());
    let mut numbers = version.split('.').map_while(|number| number.parse().ok());
    Ok(if numbers.next().zip(numbers.next()) >= Some(OLDEST_VERSION) {
        (Grade::Ok, found)
    } else {
        (Grade::Warning, format!("{found}; the oldest that is supported is 6.2"))
    })
}

fn scripts_and_acl(checked: Result<(), Fault>) -> (Finding, Finding) {
    let unknown = |why| (Grade::Warning, format!("unknown until {why}"));
    match checked {
        Ok(()) => (
            (Grade::Ok, "they run and can write".into()),
            (Grade::Ok, "it allows the namespace's keys and the scripts' commands".into()),
        ),
        Err(fault) if fault.kind == Kind::Forbidden => {
            (unknown("the ACL allows them"), (Grade::Failed, fault.to_string()))
        }
        Err(fault) => ((Grade::Failed, fault.to_string()), unknown("scripts run")),
    }
}

/// Sends an empty message, which is no breaker's name, and waits to hear it.
async fn pubsub(router: &Router, keys: &Keys) -> Result<(), Fault> {
    let channel = keys.channel();
    let mut heard = subscription::subscribe(router, keys).await?;
    let publish = redis::Cmd::publish(&channel, "");
    router.send(&channel, Request::new(&publish, Operation::IdempotentWrite)).await?;
    heard.next().await.map(drop).ok_or_else(|| Fault::unavailable("the subscription ended"))
}

async fn eviction(node: &Node) -> Result<Finding, Fault> {
    let memory = InfoDict::from_redis_value(ask(node, &["INFO", "memory"]).await?)?;
    let policy: String =
        memory.get("maxmemory_policy").ok_or_else(|| Fault::unavailable("INFO does not say"))?;
    let shown = policy.escape_debug();
    Ok(if policy == "noeviction" {
        (Grade::Ok, policy)
    } else if memory.get("maxmemory") == Some(0u64) {
        (Grade::Ok, format!("{shown}, with no memory limit"))
    } else if policy.starts_with("volatile") {
        (Grade::Warning, format!("{shown}: a full Redis may drop counts and open states"))
    } else {
        (Grade::Warning, format!("{shown}: a full Redis may drop any state, even a forced one"))
    })
}

async fn persistence(node: &Node) -> Result<Finding, Fault> {
    let info = InfoDict::from_redis_value(ask(node, &["INFO", "persistence"]).await?)?;
    if info.get("aof_enabled") == Some(1u8) {
        return Ok((Grade::Ok, "append-only file".into()));
    }
    let schedule = ask(node, &["CONFIG", "GET", "save"]).await?;
    let schedule = HashMap::<String, String>::from_redis_value(schedule)?;
    Ok(if schedule.values().any(|when| !when.is_empty()) {
        (Grade::Ok, "snapshots; a crash loses what came after the last".into())
    } else {
        let loss = "a restart loses the history, and any override that no worker remembers";
        (Grade::Warning, format!("none: {loss}; set `appendonly yes`"))
    })
}

/// The worst finding among the primaries.
async fn worst<'a, F>(primaries: &'a [Arc<Node>], examine: impl Fn(&'a Node) -> F) -> Finding
where
    F: Future<Output = Result<Finding, Fault>>,
{
    let findings: Vec<_> = primaries.iter().map(|node| in_time(examine(node))).collect();
    let unknown = |fault| (Grade::Warning, format!("unknown: {fault}"));
    let findings = join_all(findings).await.into_iter().map(|found| found.unwrap_or_else(unknown));
    findings.max().unwrap_or((Grade::Warning, "unknown".into()))
}

async fn ask(node: &Node, words: &[&str]) -> Result<Value, Fault> {
    node.send(Request::new(redis::Cmd::new().arg(words), Operation::Read)).await
}

async fn in_time<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(Fault::no_answer(TIMEOUT)))
}
