//! What docs/guarantees.md promises of limits under each fault.

use std::time::Duration;

use fleetbreak::{Policy, PolicyBuilder, Quota, Refusal};

use super::scene::{Scene, Work};
use crate::faults::chance::{between, one_of, seeds, tell};
use crate::support::{ms, secs};
use crate::wire::Fault;

fn quota(limit: u64, per: Duration) -> PolicyBuilder {
    Policy::builder().quota(Quota::new(limit, per)).queue_for(ms(250))
}

fn set_lines(scene: &Scene, fault: Fault, delay: Duration) {
    for worker in &scene.workers {
        let mut line = worker.wire.line();
        line.fault = fault;
        line.delay = delay;
    }
}

/// Does something to the store, for every worker alike.
fn strike(scene: &Scene) {
    let faults = [Fault::Refuses, Fault::RefusesWrites, Fault::Drops, Fault::LosesReplies];
    let kind = fastrand::u8(..8);
    tell(scene.now(), format_args!("strike {kind}"));
    match kind {
        0..=2 => set_lines(scene, one_of(&faults), ms(1)),
        3 => set_lines(scene, Fault::None, between(55, 300)),
        4 => scene.rig.hub.restart_empty(),
        5 => scene.rig.hub.stall(between(100, 2_000)),
        _ => set_lines(scene, Fault::None, ms(1)),
    }
}

#[test]
fn no_fault_of_the_store_grants_a_window_twice() {
    for seed in seeds().step_by(6) {
        fastrand::seed(seed);
        let (limit, per) = (one_of(&[200, 400]), one_of(&[secs(1), secs(2), secs(10)]));
        let (workers, load) = (fastrand::usize(1..=8), one_of(&[0.5, 1.5, 3.0]));
        let scene = Scene::new(quota(limit, per), workers, seed);
        let offer =
            |time| scene.offer(load * limit as f64 / per.as_secs_f64(), time, || Work::USUAL);
        for worker in &scene.workers {
            worker.succeed(1);
        }
        offer(2 * per);
        for _ in 0..6 {
            strike(&scene);
            offer(between(50, 2_000));
        }
        set_lines(&scene, Fault::None, ms(1));
        let healed = scene.now() + 2 * per + secs(6);
        offer(healed + 2 * per - scene.now());

        let calls = scene.finish();
        let fullest = calls.fullest_window(per, |_| 1);
        // Workers read their shares at different moments, so those can add up to a little more.
        assert!(fullest <= limit + limit / 20, "seed {seed}: {fullest} of {limit}");
        if fullest > limit {
            println!("seed {seed}: a window held {fullest} of {limit}");
        }
        let after = calls.after(healed);
        let served = after.served().len() as f64 / after.len().min(2 * limit as usize) as f64;
        assert!(
            after.fullest_window(per, |_| 1) <= limit && served >= 0.85,
            "seed {seed}: {served}"
        );
    }
}

#[test]
fn without_the_store_a_fleet_keeps_to_its_quota_and_still_uses_it() {
    for fault in [Fault::Refuses, Fault::Drops, Fault::LosesReplies] {
        let scene = Scene::new(quota(300, secs(1)), 3, 1);
        let offer = |seconds: usize| {
            for step in 0..seconds * 200 {
                (0..3)
                    .filter(|worker| step % (worker + 1) == 0)
                    .for_each(|it| scene.start(it, Work::USUAL));
                scene.rig.advance(ms(5));
            }
        };
        offer(4);
        set_lines(&scene, fault, ms(1));
        offer(10);
        let calls = scene.finish();
        let alone = calls.after(secs(4)).served().len();
        let fullest = calls.fullest_window(secs(1), |_| 1);
        assert!(fullest <= 300 && alone >= 2_600, "{fault:?}: {fullest}, {alone}");
    }
}

#[test]
fn a_worker_that_starts_without_the_store_takes_a_tenth_of_a_quota_and_of_a_cap() {
    for (policy, allowed) in [(quota(100, secs(60)), 10), (Policy::builder().concurrency(3), 1)] {
        let scene = Scene::new(policy, 1, 1);
        set_lines(&scene, Fault::Refuses, ms(1));
        for _ in 0..50 {
            scene.start(0, Work { takes: secs(60), ..Work::USUAL });
        }
        assert_eq!(scene.finish().served().len(), allowed);
    }
}

#[test]
fn an_empty_restart_forgets_nothing_that_a_worker_has_read_even_of_one_that_has_left() {
    let mut scene = Scene::new(quota(100, secs(60)), 2, 1);
    assert_eq!(scene.workers[0].succeed(60), 60);
    scene.workers[0].run(scene.workers[0].fleet.shutdown());
    assert_eq!(scene.workers[1].succeed(10), 10);
    scene.rig.advance(secs(5));
    scene.rig.hub.restart_empty();

    let survivor = scene.workers[1].succeed(1);
    scene.rig.advance(secs(5));
    let newcomer = scene.add_worker();
    assert_eq!((survivor, scene.workers[newcomer].succeed(100)), (1, 29));
}

#[test]
fn without_the_store_each_worker_keeps_its_places_or_has_one() {
    for seed in seeds().step_by(10) {
        fastrand::seed(seed);
        let (places, workers) = (fastrand::u32(1..=30), fastrand::usize(1..=8));
        let scene = Scene::new(Policy::builder().concurrency(places), workers, seed);
        for caller in 0..40 {
            scene.keep_calling(caller % workers, secs(24), || Work {
                takes: between(50, 400),
                ..Work::USUAL
            });
        }
        scene.rig.advance(secs(2));
        for _ in 0..6 {
            strike(&scene);
            scene.rig.advance(between(50, 2_000));
        }
        set_lines(&scene, Fault::None, ms(1));
        scene.rig.advance(secs(24) - scene.now());
        let calls = scene.finish();
        let (most, healed) = (calls.most_at_once(), calls.only(|it| it.decided_at >= secs(19)));
        assert!(most <= u64::from(places) + workers as u64, "seed {seed}: {most} of {places}");
        assert!(healed.most_at_once() == u64::from(places), "seed {seed}: {places}");
    }
}

#[test]
fn a_worker_that_was_idle_when_the_store_returned_asks_it_again() {
    let scene = Scene::new(Policy::builder().concurrency(1), 2, 1);
    let [first, second] = [0, 1].map(|worker| &scene.workers[worker]);
    set_lines(&scene, Fault::Refuses, ms(1));
    assert_eq!((first.succeed(1), second.succeed(1)), (1, 1));
    scene.rig.advance(secs(10));
    set_lines(&scene, Fault::None, ms(1));
    scene.rig.advance(secs(3_600));
    let _running = first.permit();
    assert_eq!(second.refusal(), Some(Refusal::Concurrency));
}
