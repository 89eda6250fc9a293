//! Groups of breakers, for closures and commands.

use std::io;

use fleetbreak::command::{self, Cause, CommandSettings, Commands, RequestScope, Settings};
use fleetbreak::{CallError, Fleet, Force, Group, Outcome, Policy, Refusal, Repeat, Retry, State};

use crate::support::{ms, secs};
use crate::world::{Mode, Server, WELL, World};

const IDEMPOTENT: Repeat<io::Error> = Repeat::Idempotent(Retry::attempts(3));

fn is_refused(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}

fn providers(modes: &[Mode], settings: &str) -> (World, Group<Server>) {
    let world = World::new(1, modes, settings);
    let group = Group::in_order(world.members(0)).unwrap();
    (world, group)
}

fn replicas(world: &World) -> Vec<Group<Server>> {
    (0..world.fleets.len()).map(|worker| Group::spread(world.members(worker)).unwrap()).collect()
}

#[test]
fn with_one_dead_replica_of_five_no_caller_sees_an_error() {
    let unsent = Repeat::IfUnsent(Retry::default(), is_refused);
    for (gap, calls, repeat) in [(ms(2), 3000, IDEMPOTENT), (ms(50), 400, unsent)] {
        let world = World::new(4, &[WELL; 5], "");
        let groups = replicas(&world);
        let offer = || {
            let before = world.hits();
            let call =
                async |worker: usize| groups[worker].call(repeat, Server::call).await.is_ok();
            let traffic = world.offer(calls, gap, call);
            assert_eq!(traffic.errors, 0);
            assert!(traffic.percentile(100) <= ms(11), "nobody waits to be retried");
            world.hits().iter().zip(before).map(|(now, then)| now - then).collect::<Vec<_>>()
        };
        assert_eq!(offer(), [u64::from(calls) / 5; 5]);

        world.servers[2].set(Mode::Dead);
        offer();
        assert_ne!(world.breaker(2).state(), State::Closed);
        let mut hits = offer();
        println!("{calls} calls, one each {gap:?}, with `c` dead: {hits:?}");
        assert!(hits.remove(2) < u64::from(calls) / 20, "it gets only probes");
        let share = u64::from(calls) / 4;
        assert!(hits.iter().all(|hits| hits.abs_diff(share) <= share / 10 + 15), "{hits:?}");

        world.servers[2].set(WELL);
        offer();
        assert_eq!(offer(), [u64::from(calls) / 5; 5], "its probes have brought it back");
    }
}

#[test]
fn a_replica_that_hangs_costs_its_callers_a_timeout_and_no_error() {
    let world = World::new(4, &[WELL; 5], "default.timeout = '200ms'");
    let (groups, commands) = (replicas(&world), world.fleets.iter().map(Commands::new));
    let commands: Vec<_> = commands.collect();
    let call = async |worker: usize| {
        let read = |server| command::from_fn("read", move || Server::call(server)).idempotent();
        commands[worker].run_on(&groups[worker], read).await.is_ok()
    };
    world.offer(500, ms(5), call);
    world.servers[0].set(Mode::Hangs);
    assert_eq!(world.offer(1500, ms(5), call).errors, 0);
    let later = world.offer(1000, ms(5), call);
    assert_eq!((later.errors, later.percentile(98)), (0, ms(10)));
}

#[test]
fn a_member_that_would_reject_is_skipped_and_counts_no_rejection() {
    for (gap, calls) in [(ms(1), 500), (ms(1500), 5)] {
        let (world, group) = providers(&[WELL, WELL], "");
        world.clock.run(world.breaker(0).force(Force::open())).unwrap();
        world.clock.run(world.breaker(0).acquire()).unwrap_err();
        let call = async |_| group.call(Repeat::Never, Server::call).await.is_ok();
        assert_eq!(world.offer(calls, gap, call).errors, 0);

        let counts = world.snapshot(0).counts;
        assert_eq!((counts.rejected, counts.get("skipped")), (1, calls.into()));
        assert_eq!(world.hits(), [0, calls.into()]);
    }
}

#[test]
fn a_member_that_has_been_skipped_is_ramped_up_when_it_is_back() {
    let (world, group) = providers(&[WELL, WELL], "default.ramp = '4s'");
    let call = async |_| group.call(IDEMPOTENT, Server::call).await.is_ok();
    world.offer(500, ms(2), call);
    world.servers[0].set(Mode::Dead);
    world.offer(2500, ms(2), call);
    world.servers[0].set(WELL);
    while world.breaker(0).state() != State::Closed {
        world.offer(50, ms(2), call);
    }

    let before = world.servers[0].hits();
    assert_eq!(world.offer(1000, ms(2), call).errors, 0);
    assert!((100..600).contains(&(world.servers[0].hits() - before)), "{:?}", world.hits());
    assert_eq!(world.snapshot(0).counts.rejected, 0);
}

#[test]
fn a_member_that_is_due_a_probe_gets_it() {
    let (world, group) = providers(&[Mode::Dead, WELL], "default.trip = { failure_count = 1 }");
    let answer = || world.clock.run(group.call(IDEMPOTENT, Server::call)).unwrap();
    assert_eq!((answer(), answer(), world.hits()), ("b", "b", vec![1, 2]));
    assert_eq!(world.breaker(0).state(), State::Open);

    world.clock.advance(secs(2));
    assert_eq!(world.breaker(0).state(), State::HalfOpen);
    assert_eq!((answer(), world.hits()), ("b", vec![2, 3]), "a failed probe moves on");

    world.servers[0].set(WELL);
    world.clock.advance(secs(2));
    assert_eq!([answer(), answer(), answer()], ["a"; 3]);
    assert_eq!(world.breaker(0).state(), State::Closed);
}

#[test]
fn a_call_that_no_member_will_have_is_one_rejection_by_the_one_that_is_back_first() {
    let (world, group) = providers(&[WELL; 3], "");
    for (member, pause) in [30, 5, 20].into_iter().enumerate() {
        world.clock.run(world.breaker(member).back_off(secs(pause)));
    }
    let Err(CallError::Rejected(rejected)) = world.clock.run(group.call(IDEMPOTENT, Server::call))
    else {
        panic!("it was let through")
    };
    assert_eq!((rejected.refusal(), rejected.retry_after()), (Refusal::Open, secs(5)));
    assert_eq!([0, 1, 2].map(|member| world.snapshot(member).counts.rejected), [0, 1, 0]);
}

#[test]
fn a_member_in_shadow_mode_is_not_skipped() {
    let settings = "[breakers.a]\nshadow = true\ntrip = { failure_count = 1 }";
    let (world, group) = providers(&[Mode::Dead, WELL], settings);
    world.offer(100, ms(2), async |_| group.call(IDEMPOTENT, Server::call).await.is_ok());
    assert_eq!(world.hits(), [100, 100]);
}

#[test]
fn work_that_is_not_safe_to_repeat_moves_on_only_if_it_was_never_sent() {
    let unsent = Repeat::IfUnsent(Retry::default(), is_refused);
    let reset = Mode::Fails(ms(1));
    for (mode, repeat, moves) in
        [(Mode::Dead, Repeat::Never, 0), (Mode::Dead, unsent, 1), (reset, unsent, 0)]
    {
        let (world, group) = providers(&[mode, WELL], "");
        let result = world.clock.run(group.call(repeat, Server::call));
        assert_eq!((result.is_ok(), world.hits()), (moves == 1, vec![1, moves]));
    }
    for (mode, moves) in [(Mode::Dead, 1), (reset, 0), (Mode::Hangs, 0)] {
        let (world, group) = providers(&[mode, WELL], "default.hedge_after = '5ms'");
        let pay = |it| command::from_fn("pay", move || Server::call(it)).unsent_if(is_refused);
        let result = world.clock.run(Commands::new(&world.fleets[0]).run_on(&group, pay));
        assert_eq!((result.is_ok(), world.hits()), (moves == 1, vec![1, moves]));
    }
}

#[test]
fn a_call_comes_back_to_a_member_only_as_a_retry() {
    let (world, group) = providers(&[Mode::Dead, Mode::Fails(ms(1))], "");
    let (result, took) = world.time(group.call(IDEMPOTENT, Server::call));
    assert!(matches!(result, Err(CallError::Failed(error)) if is_refused(&error)));
    assert_eq!(world.hits(), [2, 1]);
    assert!((ms(450)..ms(760)).contains(&took), "{took:?}");
    let counts = [0, 1].map(|member| world.snapshot(member).counts);
    assert_eq!(counts.map(|it| (it.admitted, it.failed, it.retried)), [(1, 1, 1), (1, 1, 0)]);
}

#[test]
fn only_a_failure_moves_a_call_on() {
    let (world, group) = providers(&[Mode::Dead, WELL], "");
    let result = world.clock.run(group.call_with(IDEMPOTENT, Server::call, |_| Outcome::Ignored));
    assert_eq!((result.is_err(), world.hits()), (true, vec![1, 0]));
}

#[test]
fn each_member_has_its_own_timeout_and_bulkhead() {
    let (world, group) = providers(&[Mode::Hangs, WELL], "");
    let tight = CommandSettings::default().timeout(secs(1)).max_concurrent(1);
    let commands =
        Commands::with_settings(&world.fleets[0], Settings::default().with("a", tight).unwrap());
    let read = |it| command::from_fn("read", move || Server::call(it)).idempotent();
    let traffic = world.offer(2, ms(1), async |_| commands.run_on(&group, read).await.is_ok());
    assert_eq!([traffic.percentile(0), traffic.percentile(100)], [ms(10), ms(1010)]);
    assert_eq!((world.hits(), world.snapshot(0).counts.get("bulkhead_full")), (vec![1, 2], 0));
}

#[test]
fn a_member_is_not_blamed_for_the_time_that_another_has_used_up() {
    let (world, group) = providers(&[Mode::Hangs, WELL], "breakers.a.deadline = '10s 5ms'");
    let read = |it| command::from_fn("read", move || Server::call(it)).idempotent();
    let (result, took) = world.time(Commands::new(&world.fleets[0]).run_on(&group, read));
    assert!(matches!(result.unwrap_err().cause(), Cause::TimedOut(_)));
    let counts = world.snapshot(1).counts;
    assert_eq!((took, counts.failed, counts.dropped), (ms(10_005), 0, 1));
}

#[test]
fn a_command_on_a_group_has_one_fallback_and_one_entry_in_the_log() {
    let (world, group) = providers(&[Mode::Dead; 3], "");
    let (commands, request) = (Commands::new(&world.fleets[0]), RequestScope::new());
    let read = |server| {
        let read = command::from_fn("read", move || Server::call(server)).idempotent();
        read.fallback(|_| async { Ok("stale") })
    };
    assert_eq!(world.clock.run(request.around(commands.run_on(&group, read))).unwrap(), "stale");
    assert_eq!(request.log().to_string(), "read[Failed, Failed, Failed, FallbackSucceeded][3ms]");
    assert_eq!(world.hits(), [1; 3]);
}

#[tokio::test]
async fn calls_on_a_group_can_be_spawned_even_with_a_boxed_error() {
    async fn read(server: &Server) -> Result<&'static str, command::BoxError> {
        Ok(server.call().await?)
    }

    let (world, group) = providers(&[Mode::Takes(ms(0))], "");
    let commands = Commands::new(&world.fleets[0]);
    let task = tokio::spawn(async move {
        let closure = group.call(Repeat::Never, read).await.unwrap();
        let command = commands.run_on(&group, |it| command::from_fn("read", || read(it))).await;
        [closure, command.unwrap()]
    });
    assert_eq!(task.await.unwrap(), ["a"; 2]);
}

#[test]
fn a_group_that_makes_no_sense_is_an_error_that_says_why() {
    let (ours, theirs) = (Fleet::in_memory(), Fleet::in_memory());
    let member = |fleet: &Fleet, name: &str| (fleet.breaker(name, Policy::default()).unwrap(), ());
    for (members, problem) in [
        (vec![], "must have 1 to 64 members, not 0"),
        ((0..65).map(|nth| member(&ours, &nth.to_string())).collect(), "members, not 65"),
        (vec![member(&ours, "a"), member(&ours, "a")], r#"the breaker "a" twice"#),
        (vec![member(&ours, "a"), member(&theirs, "b")], r#""b" of another fleet"#),
    ] {
        let error = Group::spread(members).unwrap_err().to_string();
        assert!(error.ends_with(problem), "{error}");
    }
}

#[test]
fn a_breakers_state_follows_the_fleet_with_no_call_made() {
    let world = World::new(2, &[WELL], "");
    let [ours, theirs] = [0, 1].map(|worker| world.members(worker).remove(0).0);
    world.clock.run(ours.call(|| world.servers[0].call())).unwrap();
    world.clock.advance(secs(5));
    assert_eq!(ours.state(), State::Closed);

    world.clock.run(theirs.force(Force::open())).unwrap();
    world.clock.advance(ms(1));
    assert_eq!(ours.state(), State::ForcedOpen);
    assert_eq!(world.snapshot(0).counts.rejected, 0);
}
