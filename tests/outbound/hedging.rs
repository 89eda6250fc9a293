//! A second attempt beside a slow one.

use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fleetbreak::command::{self, Commands};
use fleetbreak::{CallError, Group, Repeat, Retry, Settings, State};

use crate::rig::patiently;
use crate::support::redis::Redis;
use crate::support::{ms, secs};
use crate::world::{Mode, Server, Traffic, WELL, World};

const HEDGED: Repeat<io::Error> = Repeat::Idempotent(Retry::attempts(2).hedge_after(ms(50)));

/// Has each worker run idempotent commands on the first server, or on all as replicas.
fn read(world: &World, calls: u32) -> Traffic {
    let commands: Vec<_> = world.fleets.iter().map(Commands::new).collect();
    let groups = (0..commands.len()).map(|worker| Group::spread(world.members(worker)).unwrap());
    let groups: Vec<_> = groups.collect();
    let read = |server| command::from_fn("a", move || Server::call(server)).idempotent();
    world.offer(calls, ms(2), async |worker| match &*world.servers {
        [only] => commands[worker].run(read(only)).await.is_ok(),
        _ => commands[worker].run_on(&groups[worker], read).await.is_ok(),
    })
}

#[test]
fn with_2_percent_of_calls_slow_p99_falls_fivefold_for_under_a_tenth_more_load() {
    const CALLS: u32 = 3000;

    for servers in [1, 3] {
        let modes = vec![Mode::Tail(0.02); servers];
        let plain = read(&World::new(4, &modes, ""), CALLS).percentile(99);
        for delay in ["20ms", "p95"] {
            let world = World::new(4, &modes, &format!("default.hedge_after = '{delay}'"));
            read(&world, 1000);
            let before: u64 = world.hits().iter().sum();
            let traffic = read(&world, CALLS);
            let hits = world.hits().iter().sum::<u64>() - before;
            let (p99, load) = (traffic.percentile(99), hits as f64 / f64::from(CALLS));
            println!("{servers} server(s), {delay}: p99 {plain:?} to {p99:?}, load {load:.3}");
            assert!(p99 * 5 <= plain && load <= 1.1 && traffic.errors == 0);
            assert!((0..servers).all(|member| world.snapshot(member).counts.failed == 0));
        }
    }
}

#[test]
fn hedges_keep_to_the_retry_budget_when_every_call_is_slow() {
    for servers in [1, 3] {
        let world = World::new(1, &vec![WELL; servers], "default.hedge_after = '2ms'");
        assert_eq!(read(&world, 3000).errors, 0);
        let hedges = world.hits().iter().sum::<u64>() - 3000;
        // Each member rounds its own budget up.
        assert!((250..=300 + servers as u64).contains(&hedges), "{hedges}");
        assert_eq!((0..servers).map(|it| world.snapshot(it).counts.retried).sum::<u64>(), hedges);
    }
}

#[test]
fn steady_calls_are_not_hedged_at_the_p95_wherever_they_lie_in_a_bin() {
    for micros in [8_100, 11_300] {
        let steady = Mode::Takes(std::time::Duration::from_micros(micros));
        let world = World::new(1, &[steady], "default.hedge_after = 'p95'");
        read(&world, 1500);
        assert_eq!(world.hits(), [1500]);
    }
}

#[test]
fn a_worker_goes_by_the_p95_of_the_fleet_and_not_its_own() {
    let world = World::new(2, &[WELL, WELL], "default.hedge_after = 'p95'");
    let [busy, new] = [0, 1].map(|it| Group::in_order(world.members(it)).unwrap());
    world.offer(200, ms(10), async |_| busy.call(HEDGED, Server::call).await.is_ok());
    world.clock.run(new.call(HEDGED, Server::call)).unwrap();
    world.servers[0].set(Mode::Hangs);
    let (answer, took) = world.time(new.call(HEDGED, Server::call));
    assert!(answer.unwrap() == "b" && took < ms(25), "{took:?}");
}

#[tokio::test]
async fn the_p95_comes_back_from_a_real_redis() {
    let redis = Redis::start();
    let settings = "default = { hedge_after = 'p95', window = '10m', timeout = '10m' }";
    let fleet = redis.fleet();
    let commands = Commands::with_settings(&fleet, Settings::from_toml(settings).unwrap());
    let hangs_once = AtomicBool::new(false);
    let work = || async {
        if hangs_once.swap(false, Relaxed) { pending().await } else { io::Result::Ok(()) }
    };
    let read = || commands.run(command::from_fn("a", work).idempotent());
    for _ in 0..20 {
        read().await.unwrap();
    }
    fleet.flush().await;
    hangs_once.store(true, Relaxed);
    patiently(read()).await.unwrap();
}

#[test]
fn the_first_success_wins_and_the_loser_is_cancelled_and_is_no_failure() {
    for (first, winner, time, loser) in [(secs(5), "b", ms(550), 0), (ms(549), "a", ms(549), 1)] {
        let world = World::new(1, &[WELL, WELL], "");
        for (breaker, server) in world.members(0) {
            // Had it been dropped by its caller, the loser would have failed at this usual latency.
            world.offer(300, ms(10), async |_| breaker.call(|| server.call()).await.is_ok());
        }
        world.servers[0].set(Mode::Takes(first));
        world.servers[1].set(Mode::Takes(ms(500)));
        let group = Group::in_order(world.members(0)).unwrap();
        let (answer, took) = world.time(group.call(HEDGED, Server::call));
        assert_eq!((answer.unwrap(), took, world.servers[loser].cancelled()), (winner, time, 1));
        let counts = world.snapshot(loser).counts;
        assert_eq!((counts.failed, counts.dropped + counts.ignored), (0, 1));
    }
}

#[test]
fn an_attempt_that_fails_leaves_the_race_to_the_other() {
    let (slow, failing) = (Mode::Takes(ms(100)), Mode::Fails(ms(60)));
    for (modes, winner, time) in [([slow, Mode::Dead], "a", 100), ([failing, slow], "b", 150)] {
        let world = World::new(1, &modes, "");
        let group = Group::in_order(world.members(0)).unwrap();
        let (answer, took) = world.time(group.call(HEDGED, Server::call));
        assert_eq!((answer.unwrap(), took), (winner, ms(time)));
    }
}

#[test]
fn a_hedge_is_one_of_the_attempts() {
    let failing = Mode::Fails(ms(60));
    for (attempts, hits) in [(1, [1, 0, 0]), (2, [1, 1, 0]), (3, [1, 1, 1])] {
        let world =
            World::new(1, &[failing, failing, WELL], &format!("default.attempts = {attempts}"));
        let group = Group::in_order(world.members(0)).unwrap();
        let result = world.clock.run(group.call(HEDGED, Server::call));
        assert_eq!(matches!(result, Err(CallError::Failed(_))), attempts < 3);
        assert_eq!(world.hits(), hits);
    }
}

#[test]
fn a_spare_that_only_ever_loses_stays_closed() {
    let world = World::new(1, &[Mode::Takes(ms(200)), Mode::Takes(secs(1))], "");
    let group = Group::in_order(world.members(0)).unwrap();
    world.offer(40, ms(1500), async |_| group.call(HEDGED, Server::call).await.is_ok());
    assert_eq!((world.hits(), world.snapshot(1).counts.failed), (vec![40, 40], 0));
}

#[test]
fn a_member_that_always_hangs_is_avoided_although_every_call_is_hedged_in_time() {
    let world = World::new(1, &[Mode::Hangs, WELL], "default.retry_budget = 1");
    let group = Group::in_order(world.members(0)).unwrap();
    let call = async |_| group.call(HEDGED, Server::call).await.is_ok();
    let early = world.offer(100, ms(100), call);
    assert_eq!((early.errors, early.percentile(100)), (0, ms(60)));
    assert_ne!(world.breaker(0).state(), State::Closed);
    let later = world.offer(200, ms(100), call);
    assert_eq!((later.errors, later.percentile(90), later.percentile(100)), (0, ms(10), ms(60)));

    world.servers[0].set(WELL);
    world.offer(100, ms(100), call);
    assert_eq!(world.clock.run(group.call(HEDGED, Server::call)).unwrap(), "a");
}

#[test]
fn a_command_that_is_not_idempotent_is_never_hedged() {
    let world = World::new(1, &[Mode::Takes(secs(1))], "default.hedge_after = '5ms'");
    let pay = command::from_fn("a", || world.servers[0].call());
    world.clock.run(Commands::new(&world.fleets[0]).run(pay)).unwrap();
    assert_eq!(world.hits(), [1]);
}

#[test]
fn the_file_can_turn_off_the_hedging_that_the_code_asks_for() {
    let world = World::new(1, &[Mode::Takes(secs(1)), WELL], "breakers.a.hedge_after = 'never'");
    let group = Group::in_order(world.members(0)).unwrap();
    assert_eq!(world.clock.run(group.call(HEDGED, Server::call)).unwrap(), "a");
}

#[test]
fn a_bad_delay_is_an_error_that_names_the_key() {
    for value in ["'p99'", "50", "true", "'0s'", "'400d'"] {
        let error = Settings::from_toml(&format!("default.hedge_after = {value}")).unwrap_err();
        assert!(error.to_string().contains("`hedge_after`"), "{error}");
    }
}
