//! Quotas, the cap on concurrency and priorities, through every interface.

use fleetbreak::command::{Commands, from_fn};
use fleetbreak::http::{BreakerMiddleware, Endpoint, Method};
use fleetbreak::tower::{BreakerLayer, HttpLayer};
use fleetbreak::{
    Clock, Cost, Group, Outcome, Priority, Refusal, Rejected, Repeat, Retry, Settings, State,
};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join3};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::front::{FRONTS, Sent};
use crate::layers::{get, transport, whole};
use crate::rig::{AT_ONCE, NAME, OPEN_FOR, Rig, patiently, reqwest_client};
use crate::support::{ms, secs};
use crate::upstream::{Upstream, drip, hang_up, stall, status};
use crate::world::{Mode, Server, WELL, World};

#[derive(Clone, Copy, Debug)]
enum Way {
    Call,
    Permit,
    Command,
    Client,
    Middleware,
    RetryLayer,
    WebLayer,
    AnyLayer,
    GroupCall,
    GroupCommand,
    GroupClient,
}

use Way::{
    AnyLayer, Call, Client, Command, GroupCall, GroupClient, GroupCommand, Middleware, Permit,
    RetryLayer, WebLayer,
};

/// Those that take `attempts` and a `deadline` from the settings.
const RETRYING: [Way; 6] = [Command, Client, Middleware, RetryLayer, GroupCommand, GroupClient];
const OTHERS: [Way; 5] = [Call, Permit, WebLayer, AnyLayer, GroupCall];

fn all() -> impl Iterator<Item = Way> {
    RETRYING.into_iter().chain(OTHERS)
}

type Pending<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl Way {
    fn get<'a>(self, rig: &'a Rig, url: &'a str, cost: impl Into<Cost>) -> Pending<'a> {
        self.get_as(rig, url, Priority::Normal, cost.into()).boxed()
    }

    /// Gets `url` and reads its body. Any status but 200 is an error.
    async fn get_as(
        self,
        rig: &Rig,
        url: &str,
        priority: Priority,
        cost: Cost,
    ) -> Result<(), BoxError> {
        let bare = || {
            let sent = reqwest_client().get(url).send();
            async { sent.await?.error_for_status().map(drop) }.boxed()
        };
        let breaker = rig.breaker.with(priority).cost(&cost);
        let group = Group::in_order([(rig.breaker.clone(), Endpoint::new(url)?)])?;
        let group = group.with(priority).cost(&cost);
        let (commands, layer) = (Commands::new(&rig.fleet), HttpLayer::new(rig.guard()));
        let command = || from_fn(NAME, bare).idempotent();
        let mut request = get(url);
        request.extensions_mut().insert(priority);
        request.extensions_mut().insert(cost.clone());

        let response = match self {
            Call => return Ok(breaker.call(bare).await?),
            Permit => {
                let (permit, result) = (breaker.acquire().await?, bare().await);
                permit.report(Outcome::of(&result)).await;
                return Ok(result?);
            }
            Command => return Ok(commands.run(command().with(priority).cost(cost)).await?),
            AnyLayer => {
                let service = BreakerLayer::new(breaker).layer(service_fn(|()| bare()));
                return Ok(service.oneshot(()).boxed().await?);
            }
            GroupCall => return Ok(group.call(Repeat::Never, |_| bare()).await?),
            GroupCommand => return Ok(commands.run_on(&group, |_| command()).await?),
            GroupClient => rig.client().request_on(&group, Method::GET, "/").send().await?.into(),
            Client => rig.client().get(url).with(priority).cost(cost).send().await?.into(),
            Middleware => {
                let stack = reqwest_middleware::ClientBuilder::new(reqwest_client());
                let stack = stack.with(BreakerMiddleware::new(rig.guard())).build();
                stack.get(url).with_extension(priority).with_extension(cost).send().await?
            }
            RetryLayer => {
                whole(layer.retry(AT_ONCE).layer(transport()).oneshot(request).boxed().await?)
            }
            WebLayer => whole(layer.layer(transport()).oneshot(request).boxed().await?),
        };
        response.error_for_status()?.bytes().await?;
        Ok(())
    }
}

const HOURLY: &str = "quota = { limit = 100, per = '1h' }";
const ONE_AT_ONCE: &str = "quota = { limit = 100, per = '1h' }\nconcurrency = 1";

/// What the store counts as used of each limit. Time passes, so that the next ask is due at once.
async fn used(rig: &Rig) -> Vec<u64> {
    rig.clock.advance(ms(100));
    rig.fleet.flush().await;
    rig.breaker.snapshot().await.limits.iter().map(|limit| limit.used).collect()
}

#[track_caller]
fn rejected(result: Result<(), BoxError>) -> Rejected {
    let error = result.expect_err("it was let through");
    Rejected::find_in(&*error).unwrap_or_else(|| panic!("{error} is no rejection"))
}

/// Runs `call` until `upstream` has had this many `hits`.
async fn run_until(call: &mut Pending<'_>, upstream: &Upstream, hits: usize) {
    tokio::select! {
        result = call => panic!("it ended with {result:?}"),
        () = patiently(upstream.has_seen(hits)) => {}
    }
}

#[tokio::test]
async fn a_call_spends_its_cost_and_a_refusal_is_no_failure_and_says_when_to_come_back() {
    for way in all() {
        let (rig, upstream) = (Rig::configured(HOURLY), Upstream::start([status(200)]).await);
        let get = |cost| patiently(way.get(&rig, &upstream.url, cost));
        get(60).await.unwrap();
        assert_eq!(used(&rig).await, [60], "{way:?}");
        assert_eq!(rejected(get(101).await).refusal(), Refusal::TooCostly, "{way:?}");
        let refused = rejected(get(41).await);
        assert_eq!(refused.refusal(), Refusal::Quota, "{way:?}");
        assert!((secs(3599)..secs(3640)).contains(&refused.retry_after()), "{way:?}: {refused:?}");
        let counts = rig.counts().await;
        let seen = (counts.succeeded, counts.failed, counts.get("over_quota"), upstream.hits());
        assert_eq!(seen, (1, 0, 2, 1), "{way:?}");

        rig.clock.advance(refused.retry_after());
        get(41).await.unwrap_or_else(|error| panic!("{way:?} came back in vain: {error}"));
    }
}

#[tokio::test]
async fn an_estimate_is_corrected_down_and_up() {
    for way in all() {
        let (rig, upstream) = (Rig::configured(HOURLY), Upstream::start([status(200)]).await);
        for (estimate, actual, total) in [(90, 10, 10), (80, 5, 15), (1, 95, 110)] {
            let cost = Cost::estimate(estimate);
            patiently(way.get(&rig, &upstream.url, &cost)).await.unwrap();
            cost.correct(actual);
            assert_eq!(used(&rig).await, [total], "{way:?}");
        }
        let cost = Cost::estimate(1);
        rejected(patiently(way.get(&rig, &upstream.url, &cost)).await);
        cost.correct(50);
        assert_eq!(used(&rig).await, [110], "{way:?}: a call that was refused cost nothing");
    }
}

#[tokio::test]
async fn each_retry_spends_the_quota_and_none_is_made_without_it() {
    for way in RETRYING {
        let rig = Rig::configured(&format!("{ONE_AT_ONCE}\nattempts = 5"));
        let upstream = Upstream::start([hang_up(), status(503)]).await;
        patiently(way.get(&rig, &upstream.url, 30)).await.unwrap_err();
        assert_eq!((upstream.hits(), used(&rig).await), (3, vec![90, 0]), "{way:?}");
        assert_eq!(rig.tally().await, (0, 1), "{way:?}");
    }
}

#[tokio::test]
async fn waiting_calls_are_served_by_priority() {
    for way in all() {
        let (rig, upstream) =
            (Rig::configured("concurrency = 1"), Upstream::start([status(200)]).await);
        let running = rig.breaker.acquire().await.unwrap();
        let served = std::cell::RefCell::new(Vec::new());
        let call = async |priority| {
            way.get_as(&rig, &upstream.url, priority, Cost::default()).await.unwrap();
            served.borrow_mut().push(priority);
        };
        let mut calls =
            Box::pin(join3(call(Priority::Low), call(Priority::Normal), call(Priority::High)));
        assert!(calls.as_mut().now_or_never().is_none());
        rig.clock.advance(ms(50));
        drop(running);
        patiently(calls).await;
        assert_eq!(served.take(), [Priority::High, Priority::Normal, Priority::Low], "{way:?}");
    }
}

#[tokio::test]
async fn a_call_queues_for_queue_for_or_until_its_deadline_and_is_then_refused() {
    let until_deadline = RETRYING.into_iter().chain([WebLayer]).map(|way| (way, 300));
    for (way, wait) in all().map(|way| (way, 2_000)).chain(until_deadline) {
        let deadline = if wait == 300 { "deadline = '300ms'" } else { "" };
        let rig = Rig::configured(&format!("concurrency = 1\nqueue_for = '2s'\n{deadline}"));
        let upstream = Upstream::start([status(200)]).await;
        let _running = rig.breaker.acquire().await.unwrap();
        let (result, waited) = rig.finish(way.get(&rig, &upstream.url, 1));
        let refused = rejected(result);
        assert_eq!((refused.refusal(), waited), (Refusal::Concurrency, ms(wait)), "{way:?}");
        assert!(!refused.retry_after().is_zero());
        assert_eq!((rig.tally().await, upstream.hits()), ((0, 0), 0), "{way:?}");
    }
}

#[tokio::test]
async fn time_in_the_queue_comes_out_of_the_deadline_and_is_not_held_against_the_upstream() {
    for way in RETRYING.into_iter().chain([WebLayer]) {
        let rig = Rig::configured("concurrency = 1\ndeadline = '900ms'");
        let upstream = Upstream::start([stall()]).await;
        let running = rig.breaker.acquire().await.unwrap();
        let mut call = way.get(&rig, &upstream.url, 1);
        assert!(call.as_mut().now_or_never().is_none());
        rig.clock.advance(ms(890));
        running.ignore().await;
        rig.stall(call, upstream.has_seen(1), ms(10)).await.unwrap_err();
        assert_eq!((rig.tally().await, used(&rig).await), ((0, 0), vec![0]), "{way:?}");
    }
}

#[tokio::test]
async fn a_caller_who_leaves_while_it_waits_or_runs_leaks_nothing() {
    for way in all() {
        let (rig, upstream) =
            (Rig::configured(ONE_AT_ONCE), Upstream::start([stall(), status(200)]).await);
        let [mut running, mut waiting] = [10, 80].map(|cost| way.get(&rig, &upstream.url, cost));
        run_until(&mut running, &upstream, 1).await;
        assert!(waiting.as_mut().now_or_never().is_none());
        assert_eq!(used(&rig).await, [10, 1], "{way:?}");
        drop((waiting, running));
        assert_eq!(used(&rig).await, [10, 0], "{way:?}");
        patiently(way.get(&rig, &upstream.url, 90)).await.unwrap();
    }
}

#[tokio::test]
async fn a_call_that_times_out_frees_its_place() {
    for way in RETRYING.into_iter().chain([WebLayer]) {
        let rig = Rig::configured("concurrency = 1\ntimeout = '5s'");
        let upstream = Upstream::start([stall()]).await;
        let call = way.get(&rig, &upstream.url, 1);
        rig.stall(call, upstream.has_seen(1), secs(5)).await.unwrap_err();
        assert_eq!((rig.tally().await, used(&rig).await), ((0, 1), vec![0]), "{way:?}");
    }
}

#[tokio::test]
async fn a_stream_keeps_its_place_until_it_ends_even_if_it_was_a_probe_or_inside_a_command() {
    let cases = [(false, false), (true, false), (false, true), (true, true)];
    for (front, (is_probe, is_inside)) in FRONTS.into_iter().flat_map(|it| cases.map(|c| (it, c))) {
        let case = format!("{front:?}, as a probe: {is_probe}, in a command: {is_inside}");
        let (rig, upstream) = (Rig::opening_at(1), Upstream::start([drip(2)]).await);
        rig.configure("concurrency = 1");
        if is_probe {
            rig.breaker.acquire().await.unwrap().failure().await;
            rig.clock.advance(OPEN_FOR);
        }
        let send = || front.send(rig.guard(), Sent::streaming(&upstream.url));
        let mut response = match is_inside {
            true => patiently(Commands::new(&rig.fleet).run(from_fn(NAME, send))).await.unwrap(),
            false => patiently(send()).await.unwrap(),
        };
        upstream.release();
        response.chunk().await.unwrap();
        rig.clock.advance(secs(8));
        assert_eq!((rig.state().await, used(&rig).await), (State::Closed, vec![1]), "{case}");
        upstream.release();
        while response.chunk().await.unwrap().is_some() {}
        assert_eq!(used(&rig).await, [0], "{case}");
    }
}

#[tokio::test]
async fn a_command_around_a_call_on_the_same_breaker_pays_once_and_lends_its_place() {
    for way in RETRYING.into_iter().chain([WebLayer, AnyLayer, GroupCall]) {
        let (rig, upstream) = (Rig::configured(ONE_AT_ONCE), Upstream::start([status(200)]).await);
        let run = async |outer: &Cost, inner: &Cost| {
            let command = from_fn(NAME, || way.get(&rig, &upstream.url, inner)).cost(outer);
            patiently(Commands::new(&rig.fleet).run(command)).await.unwrap();
        };
        let (usual, estimate) = (Cost::default(), Cost::estimate(30));
        run(&usual, &usual).await;
        assert_eq!(used(&rig).await, [1, 0], "{way:?}");
        for (outer, inner, total) in
            [(&estimate, &usual, 11), (&usual, &estimate, 21), (&estimate, &estimate, 31)]
        {
            run(outer, inner).await;
            estimate.correct(10);
            assert_eq!(used(&rig).await, [total, 0], "{way:?}: {inner:?} inside {outer:?}");
        }
    }
}

#[tokio::test]
async fn a_commands_payment_covers_only_one_of_the_calls_that_begin_together_inside_it() {
    let rig = Rig::configured("quota = { limit = 100, per = '1h' }\nconsistency = 'strict'");
    let commands = Commands::new(&rig.fleet);
    let inner = || commands.run(from_fn(NAME, async || std::io::Result::Ok(()))).boxed();
    let all = || futures_util::future::try_join_all((0..10).map(|_| inner()));
    patiently(commands.run(from_fn(NAME, all))).await.unwrap();
    assert_eq!(used(&rig).await, [10]);
}

#[tokio::test]
async fn no_call_inside_another_on_the_same_breaker_waits_for_that_ones_place() {
    for way in all() {
        let (rig, upstream) =
            (Rig::configured("concurrency = 1"), Upstream::start([status(200)]).await);
        let inner = || way.get(&rig, &upstream.url, 1);
        patiently(rig.breaker.call(inner)).await.unwrap();
        assert_eq!(used(&rig).await, [0], "{way:?}");
        patiently(Commands::new(&rig.fleet).run(from_fn(NAME, inner))).await.unwrap();
        assert_eq!(used(&rig).await, [0], "{way:?}");
    }
}

/// What the whole fleet has spent at each member.
fn spent(world: &World) -> Vec<u64> {
    (0..world.servers.len()).map(|member| world.snapshot(member).limits[0].used).collect()
}

#[test]
fn a_group_skips_a_member_whose_quota_is_spent_and_does_not_wait_for_it() {
    let world = World::new(1, &[WELL, WELL], &format!("default.{HOURLY}"));
    let group = Group::in_order(world.members(0)).unwrap().cost(30);
    let call = || world.time(group.call(Repeat::Never, Server::call));
    for expected in ["a", "a", "a", "b", "b", "b"] {
        let (answer, took) = call();
        assert_eq!(answer.unwrap(), expected);
        assert!(took < ms(30), "{took:?}");
    }
    assert_eq!(Rejected::find_in(&call().0.unwrap_err()).unwrap().refusal(), Refusal::Quota);
    assert_eq!(spent(&world), [90, 90]);
    let refusals = [0, 1].map(|member| world.snapshot(member).counts.get("over_quota"));
    assert!(refusals[0] + refusals[1] <= 3, "each finds out once, and then skips: {refusals:?}");
}

#[test]
fn a_group_skips_a_member_for_which_the_call_is_too_costly() {
    let settings = format!("default.{HOURLY}\nbreakers.a.quota = {{ limit = 10, per = '1h' }}");
    let world = World::new(1, &[WELL, WELL], &settings);
    let group = Group::in_order(world.members(0)).unwrap().cost(30);
    assert_eq!(world.clock.run(group.call(Repeat::Never, Server::call)).unwrap(), "b");
    assert_eq!(spent(&world), [0, 30]);
}

#[test]
fn a_hedge_spends_the_quota_and_a_place_and_is_not_made_without_them() {
    let repeat = Repeat::Idempotent(Retry::attempts(2).hedge_after(ms(20)));
    for (cost, places, attempts) in [(40, 2, 2), (60, 2, 1), (40, 1, 1)] {
        let settings = format!("default.{HOURLY}\ndefault.concurrency = {places}");
        let world = World::new(1, &[Mode::Takes(ms(200))], &settings);
        let group = Group::in_order(world.members(0)).unwrap().cost(cost);
        let (answer, took) = world.time(group.call(repeat, Server::call));
        assert_eq!((answer.unwrap(), took, world.hits()), ("a", ms(200), vec![attempts]));
        let used: Vec<_> = world.snapshot(0).limits.iter().map(|limit| limit.used).collect();
        assert_eq!(used, [cost * attempts, 0]);
    }
}

#[test]
fn a_reload_adds_changes_and_removes_limits_and_forgets_no_spending() {
    let rig = Rig::configured("");
    let served = |calls| {
        let call = |_: &u32| rig.clock.run(rig.breaker.call(async || Ok::<_, ()>(()))).is_ok();
        (0..calls).filter(call).count()
    };
    assert_eq!(served(30), 30);
    for (limit, more) in [(10, 10), (15, 5), (5, 0)] {
        rig.configure(&format!("quota = {{ limit = {limit}, per = '1h' }}"));
        assert_eq!(served(30), more, "under {limit}");
    }
    rig.configure("");
    assert_eq!(served(30), 30);
    assert_eq!(rig.clock.run(used(&rig)), [0; 0]);
}

#[test]
fn a_reload_of_the_cap_counts_the_calls_that_run_and_frees_those_that_wait() {
    let rig = Rig::configured("concurrency = 1");
    let acquire = || rig.clock.run(rig.breaker.acquire());
    let first = acquire().unwrap();
    let mut running = Vec::new();
    for keys in ["concurrency = 2", ""] {
        let mut waiting = Box::pin(rig.breaker.acquire());
        assert!(waiting.as_mut().now_or_never().is_none());
        let since = rig.clock.now();
        rig.configure(keys);
        running.push(rig.clock.run(waiting).unwrap());
        assert!(rig.clock.now() - since < ms(200), "after {keys:?}");
    }
    rig.clock.advance(secs(5));
    rig.configure("concurrency = 1");
    drop(running);
    assert_eq!(acquire().unwrap_err().refusal(), Refusal::Concurrency);
    drop(first);
    assert!(acquire().is_ok());
}

#[test]
fn a_limit_that_makes_no_sense_in_the_file_is_an_error_that_names_it() {
    let second = "{ limit = 1, per = '1s' }";
    for (keys, problem) in [
        ("quota = 100".into(), "`quota` to be { limit = 100, per = \"1s\" }"),
        ("quota = { limit = 100 }".into(), "needs both `limit` and `per`"),
        ("quota = { limit = 0, per = '1s' }".into(), "quota.limit"),
        ("quota = { limit = -1, per = '1s' }".into(), "limit"),
        ("quota = { limit = 1, per = '1ms' }".into(), "quota.per"),
        ("quota = { limit = 1, per = '1s', unit = 'tokens' }".into(), "calls"),
        ("quota = { limt = 1, per = '1s' }".into(), "limt"),
        (format!("quota = [{second}, {second}]"), "two with the same `per`"),
        (format!("quota = [{}]", [second; 5].join(",")), "up to 4 quotas"),
        ("concurrency = 0".into(), "concurrency"),
        ("queue_for = '2days'".into(), "queue_for"),
    ] {
        let error = Settings::from_toml(&format!("[breakers.llm]\n{keys}")).unwrap_err();
        assert!(error.to_string().contains(problem), "{keys}: {error}");
    }
}
