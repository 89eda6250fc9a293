//! The request cache and the request log.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fleetbreak::Clock;
use fleetbreak::command::{CommandError, Commands, RequestScope, from_fn};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::commands::{fail, hang, succeed};
use crate::rig::{NAME, Rig};
use crate::support::ms;

/// Runs commands that take 50 ms, and give the number of their run.
struct Lookups {
    rig: Rig,
    commands: Commands,
    runs: AtomicU32,
}

impl Lookups {
    fn new() -> Self {
        let rig = Rig::new();
        Self { commands: Commands::new(&rig.fleet), rig, runs: AtomicU32::new(0) }
    }

    async fn get(&self, key: &str) -> Result<u32, CommandError> {
        let work = || async {
            let run = self.runs.fetch_add(1, Relaxed) + 1;
            self.rig.clock.sleep_until(self.rig.clock.now() + ms(50)).await;
            if key == "broken" { Err(io::Error::other("down")) } else { Ok(run) }
        };
        self.commands.run(from_fn(NAME, work).cached_as(key)).await
    }

    fn in_scope(&self, scope: &RequestScope, keys: &[&str]) -> Vec<Option<u32>> {
        let all = join_all(keys.iter().map(|key| self.get(key).map(Result::ok)));
        self.rig.finish(scope.around(all)).0
    }
}

#[test]
fn identical_commands_run_once_in_a_request_and_again_in_the_next() {
    let (lookups, scope) = (Lookups::new(), RequestScope::new());
    let results = lookups.in_scope(&scope, &["a", "a", "b"]);
    assert!(results[0] == results[1] && results[0] != results[2], "{results:?}");
    assert_eq!(lookups.in_scope(&scope, &["a"]), results[..1]);
    assert_eq!(lookups.rig.finish(lookups.rig.counts()).0.get("cache_hit"), 2);

    assert_eq!(lookups.in_scope(&RequestScope::new(), &["a"]), [Some(3)]);
    assert_eq!(lookups.rig.finish(lookups.get("a")).0.unwrap(), 4, "no scope, so no cache");
    scope.forget(NAME, "a");
    assert_eq!(lookups.in_scope(&scope, &["a"]), [Some(5)]);
}

#[test]
fn an_error_goes_to_those_who_waited_and_is_then_forgotten() {
    let (lookups, scope) = (Lookups::new(), RequestScope::new());
    assert_eq!(lookups.in_scope(&scope, &["broken", "broken"]), [None, None]);
    assert_eq!(lookups.runs.load(Relaxed), 1);
    lookups.in_scope(&scope, &["broken"]);
    assert_eq!(lookups.runs.load(Relaxed), 2);
}

#[test]
fn a_waiting_command_takes_over_from_one_that_is_dropped() {
    let (lookups, scope) = (Lookups::new(), RequestScope::new());
    let [mut first, mut second] = [(); 2].map(|()| Box::pin(scope.around(lookups.get("a"))));
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
    drop(first);
    lookups.rig.finish(second).0.unwrap();
    assert_eq!(scope.log().to_string(), "upstream[Cancelled][0ms], upstream[Succeeded][50ms]");
}

#[test]
fn one_key_with_two_output_types_is_two_results() {
    let lookups = Lookups::new();
    let text = from_fn(NAME, || async { io::Result::Ok("text") }).cached_as("a");
    let both =
        async { (lookups.get("a").await.unwrap(), lookups.commands.run(text).await.unwrap()) };
    assert_eq!(lookups.rig.finish(RequestScope::new().around(both)).0, (1, "text"));
}

#[test]
fn the_log_has_each_command_with_its_events_and_its_time() {
    let (lookups, scope) = (Lookups::new(), RequestScope::new());
    lookups.in_scope(&scope, &["a"]);
    lookups.in_scope(&scope, &["a"]);
    let slow = lookups.commands.run(from_fn("slow", hang).fallback(|_| succeed()));
    lookups.rig.finish(scope.around(slow)).0.unwrap();
    assert_eq!(
        scope.log().to_string(),
        "upstream[Succeeded][50ms], upstream[CacheHit][0ms], slow[TimedOut, FallbackSucceeded][10000ms]"
    );

    let broken = lookups.commands.run(from_fn("broken", fail).idempotent().fallback(|_| fail()));
    lookups.rig.finish(scope.around(broken)).0.unwrap_err();
    let entry = scope.log().entries[3].to_string();
    assert!(entry.starts_with("broken[Failed, Failed, Failed, FallbackFailed]["), "{entry}");
}

#[test]
fn the_log_is_bounded() {
    let (lookups, scope) = (Lookups::new(), RequestScope::new());
    for _ in 0..1005 {
        lookups.rig.finish(scope.around(lookups.commands.run(from_fn(NAME, succeed)))).0.unwrap();
    }
    assert_eq!((scope.log().entries.len(), scope.log().omitted), (1000, 5));
}

#[test]
fn a_fallback_that_runs_its_own_command_again_does_not_wait_for_itself() {
    let rig = Rig::new();
    let commands = Commands::new(&rig.fleet);
    let again = |_| async {
        let command = from_fn(NAME, succeed).cached_as("7");
        commands.run(command).await.map_err(io::Error::other)
    };
    let command = from_fn(NAME, fail).cached_as("7").fallback(again);
    assert_eq!(rig.finish(RequestScope::new().around(commands.run(command))).0.unwrap(), 1);
}
