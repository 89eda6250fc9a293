//! With a healthy store, a cap on concurrency is kept and used.

use fleetbreak::{Policy, Quota, Refusal};

use super::scene::{Scene, Work};
use crate::faults::chance::between;
use crate::support::{ms, secs};
use crate::wire::Fault;

#[test]
fn full_demand_keeps_the_places_in_use_and_every_worker_gets_turns() {
    let short = || Work { takes: between(1, 9), ..Work::USUAL };
    let usual = || Work { takes: between(20, 180), ..Work::USUAL };
    let mut misses = Vec::new();
    for (places, workers, callers) in
        [(8, 1, 16), (8, 10, 1), (8, 50, 1), (8, 50, 4), (1, 5, 1), (100, 200, 2)]
    {
        for (name, work) in [("short", short as fn() -> Work), ("usual", usual)] {
            let end = secs(if places < 100 { 12 } else { 4 });
            let scene = Scene::new(Policy::builder().concurrency(places), workers, 1);
            for caller in 0..workers * callers {
                scene.keep_calling(caller % workers, end, work);
            }
            scene.rig.advance(end);
            let asks = scene.requests() / end.as_secs() / workers as u64;
            let calls = scene.finish();
            let used = calls.mean_at_once(secs(1), end) / f64::from(places);
            let is_served =
                |worker: &usize| calls.0.iter().any(|it| it.worker == *worker && it.end.is_ok());
            let (most, served) = (calls.most_at_once(), (0..workers).filter(is_served).count());
            let case = format!(
                "{places} places, {workers} workers with {callers} callers, {name} calls: used \
                 {used:.3}, at most {most}, {served} workers served, {asks} requests a second"
            );
            println!("{case}");
            misses.extend((most > places.into() || used < 0.9 || served < workers).then_some(case));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn at_half_its_capacity_a_cap_refuses_nothing() {
    let scene = Scene::new(Policy::builder().concurrency(8), 20, 1);
    for _ in 0..10 {
        scene.offer(40.0, secs(2), || Work { takes: ms(100), ..Work::USUAL });
    }
    let calls = scene.finish();
    println!("{:.3} waited under 5 ms", calls.part(|call| call.waited() < ms(5)));
    assert!(calls.part_served() == 1.0 && calls.most_at_once() <= 8);
}

#[test]
fn a_call_of_an_hour_keeps_its_place_and_a_silent_workers_place_returns() {
    let scene = Scene::new(Policy::builder().concurrency(1), 2, 1);
    let [holder, other] = [0, 1].map(|worker| &scene.workers[worker]);
    let _permit = holder.permit();
    for _ in 0..60 {
        scene.rig.advance(secs(59));
        assert_eq!(other.refusal(), Some(Refusal::Concurrency));
    }
    holder.set_fault(Fault::Drops);
    let waited = other.time(|| while other.refusal().is_some() {});
    assert!((secs(2)..secs(5)).contains(&waited), "{waited:?}");
}

#[test]
fn a_cap_and_a_quota_together_are_both_kept_and_neither_blocks_the_other() {
    for (limit, takes) in [(50, ms(20)), (500, ms(100))] {
        let policy = Policy::builder().concurrency(5).quota(Quota::new(limit, secs(1)));
        let scene = Scene::new(policy, 10, 1);
        for _ in 0..10 {
            scene.offer(150.0, secs(2), || Work { takes, ..Work::USUAL });
        }
        let calls = scene.finish();
        assert!(calls.most_at_once() <= 5 && calls.fullest_window(secs(1), |_| 1) <= limit);
        assert!(calls.served().len() >= 900, "{}", calls.served().len());
    }
}

#[test]
fn a_call_inside_another_does_not_queue_behind_those_who_want_its_place() {
    let scene = Scene::new(Policy::builder().concurrency(1).quota(Quota::new(100, secs(1))), 1, 1);
    let worker = &scene.workers[0];
    let outer = worker.permit();
    scene.start(0, Work::USUAL);
    scene.rig.advance(ms(10));
    let waited = worker
        .time(|| worker.run(outer.scope(worker.breaker.call(async || Ok::<_, ()>(())))).unwrap());
    worker.run(outer.success());
    assert!(waited < ms(20) && scene.finish().part_served() == 1.0, "{waited:?}");
}
