use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis::{FromRedisValue, ToRedisArgs, Value};

use super::batch::spell_out_usual;
use super::fault::{Fault, Kind};
use super::request::{Operation, Request};
use super::router::Router;

const READ_TIME: &str = include_str!("../../../lua/time_read.lua");
const GIVEN_TIME: &str = include_str!("../../../lua/time_given.lua");
const PRELUDE: &str = include_str!("../../../lua/prelude.lua");
/// The files that a script can name in a line `--include <file>`.
const INCLUDES: [(&str, &str); 3] = [
    ("--include age.lua", include_str!("../../../lua/age.lua")),
    ("--include commit.lua", include_str!("../../../lua/commit.lua")),
    ("--include sum.lua", include_str!("../../../lua/sum.lua")),
];

pub(super) static SYNC: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&[PRELUDE, &spell_out_usual(include_str!("../../../lua/sync.lua"))])
});

pub(super) static SWAP: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[PRELUDE, include_str!("../../../lua/swap.lua")]));

pub(super) static JOURNAL: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("../../../lua/journal.lua")]));
pub(super) static GRANT: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("../../../lua/grant.lua")]));

pub(super) static INDEX: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("../../../lua/index.lua")]));

pub(super) static CHECK: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("../../../lua/check.lua")]));

/// It needs no time and is seldom run, so it is sent as it is.
pub(super) const MAY_PUBLISH: &str = include_str!("../../../lua/may_publish.lua");

pub(super) const NO_ARGS: &[&str] = &[];

/// A Lua script that takes one key, in a form for each way to learn the time.
pub(super) struct Script {
    reads_time: Form,
    is_given_time: Form,
}

struct Form {
    source: String,
    hash: String,
    with_time: bool,
}

/// Remembers whether a deployment's scripts must be given the time, since they may not read it.
#[derive(Default)]
pub(super) struct TimeSource {
    is_given: AtomicBool,
}

impl Script {
    fn new(parts: &[&str]) -> Self {
        let body =
            INCLUDES.iter().fold(parts.concat(), |body, (line, file)| body.replace(line, file));
        let form = |time: &str, with_time| {
            let source = time.to_owned() + &body;
            Form { hash: redis::Script::new(&source).get_hash().into(), source, with_time }
        };
        Self { reads_time: form(READ_TIME, false), is_given_time: form(GIVEN_TIME, true) }
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        router: &Router,
        time: &TimeSource,
        key: &str,
        args: impl ToRedisArgs,
        operation: Operation,
    ) -> Result<T, Fault> {
        if !time.is_given.load(Relaxed) {
            match self.reads_time.run(router, key, &args, operation).await {
                Err(fault) if fault.kind == Kind::NoClock => {}
                reply => return Ok(T::from_redis_value(reply?)?),
            }
        }
        let reply = self.is_given_time.run(router, key, &args, operation).await?;
        // Only a success settles it: an ACL that lacks `TIME` refuses both ways, until it is mended.
        time.is_given.store(true, Relaxed);
        Ok(T::from_redis_value(reply)?)
    }
}

impl Form {
    /// Runs the script by its hash or, if the server does not know it, by its text. That needs no
    /// `SCRIPT LOAD`, which is one more round trip and one more permission.
    async fn run(
        &self,
        router: &Router,
        key: &str,
        args: &impl ToRedisArgs,
        operation: Operation,
    ) -> Result<Value, Fault> {
        let send = async |name: &str, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(1).arg(key).arg(args);
            let request =
                Request { with_time: self.with_time, ..Request::new(&command, operation) };
            router.send(key, request).await
        };
        match send("EVALSHA", &self.hash).await {
            Err(fault) if fault.kind == Kind::NoScript => send("EVAL", &self.source).await,
            reply => reply,
        }
    }
}
