//! The ways of making a call, and what each gives back.

use std::error::Error;
use std::io;
use std::sync::LazyLock;

use fleetbreak::{
    Breaker, CallError, Delivery, Fleet, Force, Outcome, Permit, Policy, Refusal, Rejected, State,
};
use futures_util::FutureExt;

use crate::rig::{alone, count};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{eventually, secs};

#[test]
fn a_rejected_call_is_not_run_and_says_when_to_come_back() {
    let (_rig, worker) = alone(count(1));
    let failed = worker.run(worker.breaker.call(async || Err::<(), _>("down")));
    assert_eq!(failed, Err(CallError::Failed("down")));
    let never = || -> std::future::Ready<Result<(), ()>> { panic!("it ran") };
    let Err(CallError::Rejected(why)) = worker.run(worker.breaker.call(never)) else { panic!() };
    assert_eq!((why.refusal(), why.retry_after()), (Refusal::Open, secs(2)));
    assert_eq!(why.to_string(), "the circuit is open; try again in 2s");
}

#[test]
fn a_classifier_decides_the_outcome_and_the_caller_keeps_the_result() {
    let (_rig, worker) = alone(count(5));
    let cases =
        [(Err(404), Outcome::Success), (Ok(200), Outcome::Failure), (Err(400), Outcome::Ignored)];
    for (result, outcome) in cases {
        let expected = result.map_err(CallError::Failed);
        assert_eq!(worker.run(worker.breaker.call_with(async || result, |_| outcome)), expected);
        assert_eq!(worker.breaker.call_blocking_with(|| result, |_| outcome), expected);
    }
    let counts = worker.snapshot().counts;
    assert_eq!((counts.admitted, counts.succeeded, counts.failed, counts.ignored), (6, 2, 2, 2));
}

#[tokio::test]
async fn question_mark_works_with_anyhow_and_boxed_errors() {
    type Boxed = Box<dyn Error + Send + Sync>;
    async fn with_anyhow(breaker: &Breaker) -> anyhow::Result<()> {
        Ok(breaker.call(async || Err(anyhow::anyhow!("down"))).await?)
    }
    async fn with_box(breaker: &Breaker) -> Result<(), Boxed> {
        Ok(breaker.call(async || Err(Boxed::from("down"))).await?)
    }
    let (_rig, worker) = alone(count(3));
    let breaker = &worker.breaker;
    assert_eq!(with_anyhow(breaker).await.unwrap_err().to_string(), "down");
    assert_eq!(with_box(breaker).await.unwrap_err().to_string(), "down");

    let io_error = async || Err::<(), anyhow::Error>(io::Error::other("down").into());
    assert!(breaker.call(io_error).await.unwrap_err().flatten().is::<io::Error>());
    assert!(breaker.call(io_error).await.unwrap_err().flatten().is::<Rejected>());
    assert!(with_anyhow(breaker).await.unwrap_err().root_cause().is::<Rejected>());
}

#[tokio::test]
async fn a_panic_is_a_failure_and_goes_on() {
    let (_rig, worker) = alone(count(5));
    let breaker = worker.breaker.clone();
    let call = async move { breaker.call(async || -> Result<(), ()> { panic!("boom") }).await };
    let panic = tokio::spawn(call).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"boom"));
    assert_eq!(worker.breaker.snapshot().await.counts.failed, 1);
}

#[test]
fn every_way_out_of_a_permit_is_counted_once() {
    let (_rig, worker) = alone(count(5));
    let _unawaited =
        [worker.permit().success(), worker.permit().failure(), worker.permit().ignore()];
    drop(worker.permit());
    drop(worker.permit().fail_on_drop());
    worker.permit().fail_on_drop().success().wait();
    let pending = worker.breaker.call(std::future::pending::<Result<(), ()>>);
    assert_eq!(pending.now_or_never(), None);

    let counts = worker.snapshot().counts;
    let ends = (counts.succeeded, counts.failed, counts.ignored, counts.dropped);
    assert_eq!((counts.admitted, ends), (7, (2, 2, 1, 2)));
}

#[tokio::test]
async fn futures_can_be_spawned_and_closures_can_borrow() {
    fn shareable<T: Send + Sync + 'static>() {}
    fn spawnable(_: impl Future + Send) {}
    shareable::<(Fleet, Breaker, Permit, Policy, Rejected, CallError<io::Error>, fleetbreak::Error)>(
    );

    let (_rig, worker) = alone(count(5));
    let (fleet, breaker) = (&worker.fleet, &worker.breaker);
    let delivery: Delivery = breaker.acquire().await.unwrap().ignore();
    spawnable(async {
        let _ = (fleet.connect().await, fleet.list().await, fleet.inspect("x").await);
        let _ =
            (breaker.force(Force::open()).await, breaker.release().await, breaker.reset().await);
        let _ = (breaker.acquire().await, breaker.acquire_retry().await, breaker.snapshot().await);
        let _ = (breaker.call(async || Ok::<_, ()>(())).await, fleet.events().next().await);
        let _ = (delivery.await, fleet.flush().await, fleet.shutdown().await);
    });

    let mut log = Vec::new();
    let borrowing = async || {
        log.push("ran");
        Ok::<_, ()>(())
    };
    breaker.call(borrowing).await.unwrap();
    assert_eq!(log, ["ran"]);
}

#[test]
fn blocking_calls_work_on_a_runtimes_own_thread() {
    let breaker = Fleet::builder(fleetbreak::MemoryStore::new()).store_timeout(secs(30)).build();
    let strict = count(300).consistency(fleetbreak::Consistency::Strict).open_for(secs(600));
    let breaker = breaker.breaker("strict", strict.build().unwrap()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let is_run = |_: &u32| breaker.call_blocking(|| Err::<(), _>(())) == Err(CallError::Failed(()));
    assert_eq!(runtime.block_on(async { (0..400).filter(is_run).count() }), 300);
}

#[test]
fn a_breaker_in_a_static_outlives_its_fleet_and_the_runtime_that_first_used_it() {
    static URL: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    static BREAKER: LazyLock<Breaker> = LazyLock::new(|| {
        let store = fleetbreak::RedisStore::from_url(URL.get().unwrap(), "test").unwrap();
        let fleet = Fleet::builder(store).store_timeout(secs(30)).build();
        fleet.breaker("static", count(3).open_for(secs(600)).build().unwrap()).unwrap()
    });
    let redis = Redis::start();
    URL.set(redis.url.clone()).unwrap();
    for _ in 0..3 {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let result = runtime.block_on(BREAKER.call(async || Err::<(), _>(())));
        assert_eq!(result, Err(CallError::Failed(())));
    }

    let operator = redis.fleet();
    let same = operator.breaker("static", Policy::default()).unwrap();
    assert_eq!(pollster::block_on(same.snapshot()).state, State::Open);
    pollster::block_on(same.reset()).unwrap();
    eventually("it hears of the reset", || BREAKER.call_blocking(|| Ok::<_, ()>(())).is_ok());
    assert_no_store_errors(&operator);
}

#[test]
fn calls_from_many_threads_are_each_counted() {
    let fleet = Fleet::builder(fleetbreak::MemoryStore::new()).store_timeout(secs(30)).build();
    let policy = Policy::builder().window(fleetbreak::Window::sliding(secs(600)));
    let breaker = fleet.breaker("busy", policy.build().unwrap()).unwrap();
    // Threads come and go, so that later ones take over earlier ones' counters.
    for _ in 0..5 {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for nth in 0..10_000 {
                        let result = if nth % 10 == 9 { Err(()) } else { Ok(()) };
                        assert_eq!(breaker.call_blocking(|| result).is_ok(), result.is_ok());
                    }
                });
            }
        });
    }
    let counts = pollster::block_on(breaker.snapshot()).counts;
    assert_eq!((counts.admitted, counts.succeeded, counts.failed), (200_000, 180_000, 20_000));
}

#[test]
fn failures_that_nobody_waits_for_stop_the_next_call_all_the_same() {
    for threshold in [2, 200] {
        let (_rig, worker) = alone(count(threshold));
        let fail = || worker.breaker.acquire_blocking().map(|it| drop(it.fail_on_drop())).is_ok();
        assert_eq!((0..1_000).filter(|_| fail()).count(), threshold as usize);
    }
}

#[test]
fn dropping_the_fleet_sends_what_is_unsent() {
    let redis = Redis::start();
    let onlooker = redis.fleet();
    pollster::block_on(onlooker.connect()).unwrap();
    let fleet = redis.fleet();
    let breaker = fleet.breaker("job", Policy::default()).unwrap();
    (0..100).for_each(|_| drop(breaker.acquire_blocking().unwrap().success()));
    drop(breaker.acquire_blocking().unwrap().fail_on_drop());
    drop(fleet);
    let counts = pollster::block_on(onlooker.inspect("job")).unwrap().unwrap().counts;
    assert_eq!((counts.succeeded, counts.failed), (100, 1));
}

#[test]
fn a_fleet_in_a_thread_local_can_be_dropped_as_its_thread_ends() {
    thread_local!(static FLEET: std::cell::OnceCell<Fleet> = const { std::cell::OnceCell::new() });
    let call = |fleet: &std::cell::OnceCell<Fleet>| {
        let breaker = fleet.get_or_init(Fleet::in_memory).breaker("local", Policy::default());
        breaker.unwrap().call_blocking(|| Ok::<_, ()>(7))
    };
    assert_eq!(std::thread::spawn(move || FLEET.with(call)).join().unwrap(), Ok(7));
}
