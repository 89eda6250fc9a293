//! With a healthy store, a quota is kept, used and shared.

use std::time::Duration;

use fleetbreak::{Force, Policy, PolicyBuilder, Quota, Refusal};

use super::scene::{Scene, Work};
use crate::support::{ms, secs};
use crate::wire::Fault;

fn quota(limit: u64, per: Duration) -> PolicyBuilder {
    Policy::builder().quota(Quota::new(limit, per)).queue_for(ms(250))
}

#[test]
fn uneven_and_shifting_demand_uses_a_quota_fairly_and_never_exceeds_it() {
    let fleets = [(1_000, 1), (1_000, 10), (1_000, 50), (1_000, 200), (50, 50)];
    let mut misses = Vec::new();
    for (seed, loads) in (0..).zip([&[2.0][..], &[1.0], &[0.3, 3.0]]) {
        for (limit, workers) in fleets {
            let scene = Scene::new(quota(limit, secs(1)), workers, seed);
            let seconds = if limit < 100 { 60 } else { 16 };
            for load in loads.iter().cycle().take(seconds / 2) {
                scene.offer(load * limit as f64, secs(2), || Work::USUAL);
            }
            let asks = scene.requests() as f64 / (seconds * workers) as f64;
            let calls = scene.finish();
            let used = calls.served().len() as f64 / calls.ideal(limit as usize, secs(1)) as f64;
            let (fullest, share) = (calls.fullest_window(secs(1), |_| 1), calls.worst_share());
            let case = format!(
                "{loads:?} times {limit} a second, {workers} workers: used {used:.3}, fullest \
                 {fullest}, worst share {share:.2}, {asks:.0} requests a second from each"
            );
            println!("{case}");
            misses.extend((fullest > limit || used < 0.95 || share < 0.5).then_some(case));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn well_under_a_quota_calls_do_not_wait() {
    let scene = Scene::new(quota(1_000, secs(1)), 10, 1);
    for _ in 0..10 {
        scene.offer(300.0, secs(2), || Work::USUAL);
    }
    let asks = scene.requests() / 20 / 10;
    let calls = scene.finish();
    let prompt = calls.part(|call| call.waited().is_zero());
    println!("{prompt:.3} did not wait; {asks} requests a second from each worker");
    assert!(prompt >= 0.95 && calls.part_served() == 1.0 && asks <= 15);
}

#[test]
fn the_store_is_asked_no_more_at_a_hundred_times_the_traffic() {
    let requests = [300.0, 30_000.0].map(|rate| {
        let scene = Scene::new(quota(100_000, secs(1)), 2, 1);
        scene.offer(rate, secs(1), || Work::USUAL);
        let before = scene.requests();
        scene.offer(rate, secs(2), || Work::USUAL);
        scene.requests() - before
    });
    assert!(requests.iter().all(|requests| *requests <= 2 * 2 * 15), "{requests:?}");
}

#[test]
fn calls_of_any_cost_keep_to_two_quotas_and_large_ones_get_their_turn() {
    let policy = quota(30_000, secs(10)).quota(Quota::calls(12, secs(1))).queue_for(secs(2));
    let scene = Scene::new(policy, 8, 1);
    let cost = || if fastrand::u8(..10) == 0 { 2_000 } else { fastrand::u64(20..400) };
    for _ in 0..12 {
        scene.offer(15.0, secs(10), || Work { cost: cost(), ..Work::USUAL });
    }
    let calls = scene.finish();
    let used = calls.served().cost() as f64 / (12.0 * 30_000.0);
    let large = calls.only(|call| call.cost == 2_000).part_served() / calls.part_served();
    println!("used {used:.3}; large calls were served {large:.2} times as often as others");
    assert!(calls.fullest_window(secs(10), |call| call.cost) <= 30_000);
    assert!(calls.fullest_window(secs(1), |_| 1) <= 12);
    assert!(used >= 0.95 && large >= 0.5);
}

#[test]
fn a_burst_may_take_a_whole_quota_even_if_callers_will_not_queue() {
    let scene = Scene::new(quota(90_000, secs(60)).queue_for(ms(0)), 10, 1);
    for nth in 0..100 {
        scene.start(nth % 10, Work { cost: 900, ..Work::USUAL });
        scene.rig.advance(ms(20));
    }
    let served = scene.finish().served().len();
    assert!(served >= 100, "{served}");
}

#[test]
fn a_burst_waits_its_turn_and_what_cannot_be_served_in_time_is_refused_at_once() {
    let scene = Scene::new(quota(50, secs(1)).queue_for(ms(2_500)), 1, 1);
    for _ in 0..400 {
        scene.start(0, Work::USUAL);
    }
    let calls = scene.finish();
    assert_eq!(calls.served().len(), 150);
    let refused = calls.only(|call| call.end == Err(Refusal::Quota));
    assert_eq!((refused.len(), refused.part(|call| call.waited() < ms(5))), (250, 1.0));
}

#[test]
fn in_a_long_overload_most_refusals_come_at_once() {
    let scene = Scene::new(quota(200, secs(1)).queue_for(secs(1)), 4, 1);
    scene.offer(600.0, secs(20), || Work::USUAL);
    let refused = scene.finish().after(secs(4)).only(|call| call.end.is_err());
    let at_once = refused.part(|call| call.waited() < ms(5));
    println!("{at_once:.2} of the refusals came at once");
    assert!(at_once >= 0.7 && refused.part(|call| call.waited() <= secs(1)) == 1.0);
}

#[test]
fn a_worker_that_asks_again_in_a_loop_does_not_starve_a_polite_one() {
    let scene = Scene::new(quota(100, secs(1)), 2, 1);
    for step in 0..20_000 {
        scene.start(0, Work::USUAL);
        if step % 100 == 0 {
            scene.start(1, Work::USUAL);
        }
        scene.rig.advance(Duration::from_micros(500));
    }
    let polite = scene.finish().only(|call| call.worker == 1).part_served();
    println!("{polite:.2} of the polite worker's calls were served");
    assert!(polite >= 0.5);
}

#[test]
fn a_batch_may_use_an_hours_quota_although_that_ran_out_earlier() {
    for workers in [1, 3] {
        let scene = Scene::new(quota(1_000, secs(3_600)), workers, 1);
        assert_eq!(scene.workers[0].succeed(1_100), 1_000);
        scene.rig.advance(secs(3_700));
        scene.offer(1.0, secs(880), || Work::USUAL);
        assert_eq!(scene.finish().part_served(), 1.0);
    }
}

#[test]
fn what_one_worker_only_holds_reaches_another_in_time() {
    let scene = Scene::new(quota(90_000, secs(60)).queue_for(secs(1)), 2, 1);
    for nth in 0..12 {
        scene.start(0, Work { cost: 2_500, ..Work::USUAL });
        scene.rig.advance(ms(if nth < 11 { 100 } else { 10 }));
    }
    scene.start(1, Work { cost: 55_000, ..Work::USUAL });
    assert_eq!(scene.finish().part_served(), 1.0);
}

#[test]
fn a_call_that_needs_most_of_a_quota_is_not_starved_by_another_workers_small_ones() {
    let scene = Scene::new(quota(1_000, secs(10)).queue_for(secs(30)), 2, 1);
    for nth in 0..120 {
        scene.start(0, Work { cost: 10, ..Work::USUAL });
        if nth == 30 {
            scene.start(1, Work { cost: 900, ..Work::USUAL });
        }
        scene.rig.advance(ms(500));
    }
    let calls = scene.finish();
    assert_eq!(calls.part_served(), 1.0);
    assert!(calls.fullest_window(secs(10), |call| call.cost) <= 1_000);
}

#[test]
fn jobs_use_a_daily_quota_to_the_end_and_one_that_dies_wastes_little() {
    let mut scene = Scene::new(quota(400, secs(86_400)), 0, 1);
    let mut job = |dies| {
        let nth = scene.add_worker();
        let (worker, served) = (&scene.workers[nth], scene.workers[nth].succeed(20));
        if dies {
            worker.set_fault(Fault::Drops)
        } else {
            worker.run(worker.fleet.shutdown())
        }
        scene.rig.advance(secs(60));
        served
    };
    let served: Vec<_> = (0..21).map(|nth| job(nth == 0)).collect();
    assert!(served[..19] == [20; 19] && served[19] >= 16 && served[20] == 0, "{served:?}");
}

#[test]
fn a_small_quota_frees_up_within_a_second_of_its_window() {
    let scene = Scene::new(quota(1, secs(86_400)).queue_for(secs(1)), 1, 1);
    assert_eq!(scene.workers[0].succeed(1), 1);
    scene.rig.advance(secs(86_400));
    assert_eq!(scene.workers[0].succeed(2), 1);
}

#[test]
fn a_new_workers_queued_call_hears_that_the_circuit_has_opened() {
    let scene = Scene::new(quota(1, secs(20)).queue_for(secs(30)), 2, 1);
    let first = &scene.workers[0];
    assert_eq!(first.succeed(1), 1);
    scene.start(1, Work::USUAL);
    scene.rig.advance(secs(3));
    first.run(first.breaker.force(Force::open())).unwrap();
    let call = scene.finish().0[0];
    assert!(call.end == Err(Refusal::Forced) && call.waited() < ms(3_500), "{call:?}");
}
