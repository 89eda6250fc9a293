//! At twice the capacity, with a third of the calls of each priority, the lowest go first.

use std::time::Duration;

use fleetbreak::{Policy, Priority, Quota};

use super::referee::Calls;
use super::scene::{Scene, Work};
use crate::support::{ms, secs};

#[track_caller]
fn assert_lowest_go_first(case: &str, calls: &Calls, capacity: f64) {
    let [high, normal, low] = [Priority::High, Priority::Normal, Priority::Low]
        .map(|priority| calls.only(|call| call.priority == priority).part_served());
    let used = calls.served().len() as f64 / capacity;
    println!("{case}: high {high:.3}, normal {normal:.3}, low {low:.3}; used {used:.3}");
    assert!(high >= 0.99 && normal > 3.0 * low && used >= 0.85, "{case}");
}

#[test]
fn a_quota_serves_the_high_calls() {
    let quotas: [(u64, Duration); 3] = [(1_000, secs(1)), (50, secs(1)), (600, secs(60))];
    for ((limit, per), workers) in quotas.into_iter().flat_map(|it| [(it, 1), (it, 20)]) {
        let policy = Policy::builder().quota(Quota::new(limit, per)).queue_for(ms(250));
        let scene = Scene::new(policy, workers, 1);
        let windows = if limit == 50 { 60 } else { 10 };
        for _ in 0..windows {
            scene.offer(2.0 * limit as f64 / per.as_secs_f64(), per, || {
                Work::USUAL.of_any_priority()
            });
        }
        let case = format!("{limit} in {per:?}, {workers} workers");
        let calls = scene.finish();
        let first = calls.only(|call| call.asked_at < per && call.priority == Priority::High);
        println!("{case}: {:.3} of the high calls in the first window", first.part_served());
        assert_lowest_go_first(&case, &calls.after(per), ((windows - 1) * limit) as f64);
    }
}

#[test]
fn a_cap_serves_the_high_calls() {
    for workers in [1, 5, 50] {
        let scene = Scene::new(Policy::builder().concurrency(10), workers, 1);
        for _ in 0..10 {
            scene
                .offer(200.0, secs(2), || Work { takes: ms(100), ..Work::USUAL }.of_any_priority());
        }
        assert_lowest_go_first(&format!("{workers} workers"), &scene.finish(), 2_000.0);
    }
}

#[test]
fn a_worker_with_only_low_calls_makes_way_for_anothers_high_ones() {
    let low = || Work { priority: Priority::Low, takes: ms(50), ..Work::USUAL };
    for policy in
        [Policy::builder().concurrency(4), Policy::builder().quota(Quota::new(80, secs(1)))]
    {
        let scene = Scene::new(policy, 2, 1);
        for _ in 0..50 {
            scene.keep_calling(0, secs(20), low);
        }
        scene.rig.advance(secs(2));
        for _ in 0..720 {
            scene.start(1, Work { priority: Priority::High, ..low() });
            scene.rig.advance(ms(25));
        }
        let calls = scene.finish();
        let high = calls.only(|call| call.worker == 1).part_served();
        assert!(high >= 0.99 && calls.served().len() >= 1_300, "{high}, {}", calls.served().len());
    }
}

#[test]
fn the_throttle_serves_the_high_calls_once_it_has_found_the_capacity() {
    for workers in [1, 10, 50] {
        let scene = Scene::new(Policy::builder(), workers, 1);
        scene.upstream.lock().time_for_each = ms(1);
        scene.offer(600.0, secs(10), || Work::USUAL.of_any_priority());
        scene.offer(2_000.0, secs(23), || Work::USUAL.of_any_priority());
        let calls = scene.finish().after(secs(10));
        let onset = calls.only(|call| call.asked_at < secs(13) && call.priority == Priority::High);
        println!("{:.3} of the high calls were served in the first 3 s", onset.part_served());
        assert_lowest_go_first(&format!("{workers} workers"), &calls.after(secs(13)), 20_000.0);
    }
}

#[test]
fn a_rare_high_call_finds_room_in_a_flood_of_low_ones() {
    let scene = Scene::new(Policy::builder().quota(Quota::new(100, secs(60))), 2, 1);
    for _ in 0..12 {
        scene.start(0, Work { priority: Priority::High, ..Work::USUAL });
        scene.offer(10.0, secs(47), || Work { priority: Priority::Low, ..Work::USUAL });
    }
    assert_eq!(scene.finish().only(|call| call.priority == Priority::High).part_served(), 1.0);
}
