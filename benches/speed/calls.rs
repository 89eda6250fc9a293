//! What one guarded call costs, with Redis attached, beside the in-process breakers.
//!
//! Each way to call is used from several places, as in a program. With only one, the compiler
//! inlines more than it otherwise would.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Duration;

use failsafe::CircuitBreaker as _;
use fleetbreak::{Breaker, Outcome, Policy, Trip};
use layered::{Execute, Service as _, Stack as _};
use recloser::{AsyncRecloser, Recloser};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tokio::runtime::Runtime;

use crate::support::redis::{Redis, assert_no_store_errors};
use crate::timing::{Contender, drive, race, race_spaced, runtime};

pub type Answer = Result<u64, ()>;

const HOUR: Duration = Duration::from_secs(3600);

#[inline]
pub fn healthy(nth: u64) -> Answer {
    black_box(Ok(nth))
}

#[inline]
fn flaky(nth: u64) -> Answer {
    black_box(if nth % 10 == 9 { Err(()) } else { Ok(nth) })
}

#[inline]
fn dead(_: u64) -> Answer {
    black_box(Err(()))
}

pub fn run(redis: &Redis) {
    let fleet = &redis.fleet();
    let policy = Policy::builder().open_for(HOUR).build().unwrap();
    let breaker = |name| fleet.breaker(name, policy.clone()).unwrap();
    let (up, unsteady, down) = (breaker("healthy"), breaker("flaky"), breaker("dead"));
    // A short limit needs the precise clock.
    let timed = [Duration::from_secs(2), Duration::from_millis(100)].map(|limit| {
        let policy = Policy::builder().trip(Trip::slow_call_rate(0.5, limit, 20)).build().unwrap();
        (limit, fleet.breaker(format!("timed {limit:?}"), policy).unwrap())
    });

    for (title, threads) in
        [("Healthy call, 1 thread", 1), ("Healthy call, 2 threads on one breaker", 2)]
    {
        let mut ours = ours(&up, healthy);
        for (limit, timed) in &timed {
            let name = format!("`call`, under a slow-call rule of {limit:?}");
            ours.push(Contender::new(&name, |nth| {
                drive(timed.call(async || healthy(nth))).is_ok()
            }));
        }
        ours.push(Contender::new("`Fleet::get`, then `call`", |nth| {
            drive(fleet.get(black_box("healthy")).unwrap().call(async || healthy(nth))).is_ok()
        }));
        ours.push(Contender::new("No breaker", |nth| healthy(nth).is_ok()));
        race(title, threads, ours, peers(healthy));
    }
    race("One call in ten fails, 1 thread", 1, ours(&unsteady, flaky), peers(flaky));
    race("One call in ten fails, 2 threads", 2, ours(&unsteady, flaky), peers(flaky));
    race("Rejected call, 1 thread", 1, ours(&down, dead), peers(dead));
    assert!(unsteady.acquire_blocking().is_ok() && down.acquire_blocking().is_err());
    assert_no_store_errors(fleet);
}

/// Each breaker has one timed call after each pause.
pub fn quiet(redis: &Redis) {
    const BREAKERS: u64 = 100;
    const FIRST_OUTCOMES: usize = 8;

    /// If `is_warm`, each breaker has an untimed call first, which brings it into the CPU's caches.
    fn spaced<'a>(
        name: &str,
        is_warm: bool,
        call: impl Fn(u64) -> bool + Copy + Sync + 'a,
    ) -> Contender<'a> {
        let warm_up = move || assert!(!is_warm || (0..BREAKERS).all(call));
        Contender::with_state(name, warm_up, move |(), nth| call(nth))
    }

    let fleet = &redis.fleet();
    let breakers = |kind: &str| {
        let breaker = |nth| fleet.breaker(format!("{kind} {nth}"), Policy::default()).unwrap();
        (0..BREAKERS).map(breaker).collect::<Vec<_>>()
    };
    let (for_blocking, for_futures) = (&breakers("blocking"), &breakers("async"));
    let reclosers = &[(); BREAKERS as usize].map(|()| AsyncRecloser::from(recloser()));
    let failsafes = &[(); BREAKERS as usize].map(|()| failsafe());
    let race = |title: &str, pause, is_warm| {
        let ours = [
            spaced("`call_blocking`", is_warm, |nth| {
                for_blocking[nth as usize].call_blocking(|| healthy(nth)).is_ok()
            }),
            spaced("`call`", is_warm, |nth| {
                drive(for_futures[nth as usize].call(async || healthy(nth))).is_ok()
            }),
        ];
        let peers = [
            spaced("recloser, async", is_warm, |nth| {
                drive(reclosers[nth as usize].call(async { healthy(nth) })).is_ok()
            }),
            spaced("failsafe", is_warm, |nth| {
                failsafes[nth as usize].call(|| healthy(nth)).is_ok()
            }),
        ];
        race_spaced(&format!("{title}, one every {pause:?}"), BREAKERS, pause, &ours, &peers);
    };

    let pauses = [Duration::from_millis(250), Duration::from_secs(2)];
    race("A breaker's first calls, which wait for Redis", pauses[0], false);
    for breaker in for_blocking.iter().chain(for_futures) {
        assert!((0..FIRST_OUTCOMES).all(|_| breaker.call_blocking(|| healthy(0)).is_ok()));
    }
    for pause in pauses {
        race("A call on a quiet breaker, with cold caches", pause, false);
    }
    race("A call on a quiet breaker, with warm caches", pauses[0], true);
    assert_no_store_errors(fleet);
}

fn ours<'a>(
    breaker: &'a Breaker,
    work: impl Fn(u64) -> Answer + Copy + Sync + 'a,
) -> Vec<Contender<'a>> {
    let by_hand = async move |nth| {
        let permit = breaker.acquire().await.ok()?;
        permit.report(Outcome::of(&work(nth))).await;
        Some(())
    };
    vec![
        Contender::new("`call_blocking`", move |nth| breaker.call_blocking(|| work(nth)).is_ok()),
        Contender::new("`call`", move |nth| drive(breaker.call(async || work(nth))).is_ok()),
        Contender::new("`acquire` and report", move |nth| drive(by_hand(nth)).is_some()),
    ]
}

fn peers(work: impl Fn(u64) -> Answer + Copy + Send + Sync + 'static) -> Vec<Contender<'static>> {
    let (plain, for_futures) = (recloser(), AsyncRecloser::from(recloser()));
    let failsafe = failsafe();
    let seatbelt =
        (seatbelt_layer(), Execute::new(move |nth| async move { work(nth) })).into_service();
    // failsafe opens only once a whole window has passed.
    if work(0).is_err() {
        while !matches!(failsafe.call(|| work(0)), Err(failsafe::Error::Rejected)) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    vec![
        Contender::new("recloser (no time window)", move |nth| plain.call(|| work(nth)).is_ok()),
        Contender::new("recloser, async", move |nth| {
            drive(for_futures.call(async { work(nth) })).is_ok()
        }),
        Contender::new("failsafe", move |nth| failsafe.call(|| work(nth)).is_ok()),
        Contender::new("seatbelt", move |nth| drive(seatbelt.execute(nth)).is_ok()),
    ]
}

fn recloser() -> Recloser {
    Recloser::custom().open_wait(HOUR).build()
}

fn failsafe() -> impl failsafe::CircuitBreaker + Sync {
    let (window, pause) = (Duration::from_secs(10), failsafe::backoff::constant(HOUR));
    let rule = failsafe::failure_policy::success_rate_over_time_window(0.5, 20, window, pause);
    failsafe::Config::new().failure_policy(rule).build()
}

pub fn seatbelt_layer() -> seatbelt::breaker::BreakerLayer<
    u64,
    Answer,
    seatbelt::typestates::Set,
    seatbelt::typestates::Set,
> {
    static TIMERS: LazyLock<Runtime> = LazyLock::new(runtime);
    let _timers = TIMERS.enter();
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    seatbelt::breaker::Breaker::layer("peer", &context)
        .recovery_with(|answer: &Answer, _| match answer {
            Ok(_) => RecoveryInfo::never(),
            Err(()) => RecoveryInfo::retry(),
        })
        .rejected_input_error(|_, _| ())
        .failure_threshold(0.5)
        .break_duration(HOUR)
}
