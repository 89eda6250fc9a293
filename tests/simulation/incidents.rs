//! Whole incidents, in the protection benchmark's model of a fleet and its upstream.

#[path = "../../benches/protection/model/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the benchmark uses more of it")]
mod model;

use model::{Contender, Measure, Scenario, cases, harm, play};

/// Plays the benchmark's case of this `name`, and holds the default policy to each of its goals.
#[track_caller]
fn meets_its_goals(name: &str) {
    let case = cases::all().into_iter().find(|case| case.name == name).expect("a case");
    let [log, unguarded] =
        [Contender::Fleetbreak, Contender::NoBreaker].map(|it| play(&case.scenario, it, 0));
    for (measure, goal) in case.goals {
        let value = log.measure(measure, &unguarded);
        assert!(goal.is_met_by(value), "{name}: {measure:?} is {value}, and should be {goal:?}");
    }
}

#[test]
fn an_upstream_that_sheds_serves_all_that_it_can() {
    meets_its_goals("Capacity 40%, sheds");
}

#[test]
fn an_upstream_that_queues_serves_all_that_it_can_and_promptly() {
    meets_its_goals("Capacity 50%, queues");
}

#[test]
fn blips_cost_little_more_than_with_no_breaker() {
    meets_its_goals("Down 1.2 s in 11, 100 calls/s");
}

#[test]
fn calls_that_take_far_longer_but_succeed_are_let_through() {
    meets_its_goals("Latency from 50 ms to 5 s");
    meets_its_goals("Latency from 1 s to 5 s");
    meets_its_goals("Half are long polls, from the start");
}

#[test]
fn the_late_timeouts_of_a_batch_refuse_nothing() {
    meets_its_goals("A batch a minute, 2% time out at 30 s");
}

#[test]
fn a_hang_is_seen_long_before_its_timeouts() {
    meets_its_goals("Outage, 30 s timeouts");
}

#[test]
fn a_hang_is_seen_although_callers_give_up_and_a_few_calls_succeed() {
    meets_its_goals("99% hang until callers give up");
}

#[test]
fn busy_sick_workers_do_not_shut_out_quiet_healthy_ones() {
    meets_its_goals("2 busy sick workers, 10 quiet");
    meets_its_goals("1 sick worker, 1 that calls every 5 s");
}

#[test]
fn long_calls_recover_in_about_the_time_of_one() {
    meets_its_goals("Outage, 30 s calls");
    meets_its_goals("Outage, 90 s calls");
}

#[test]
fn requests_that_succeed_on_their_retry_open_nothing() {
    meets_its_goals("Each request succeeds on its retry");
}

#[test]
fn impatient_callers_open_nothing() {
    meets_its_goals("25 callers give up after 1 ms");
}

#[test]
fn retries_add_about_a_tenth_to_the_load_even_if_all_fail_at_one_moment() {
    let flaky = small_fleet().with(|it| it.callers.attempts = 3).always(|it| it.errors = 0.3);
    let load = measured(&flaky, Contender::Fleetbreak, Measure::Load) / 2.0;
    assert!((1.08..=1.15).contains(&load), "{load}");
    meets_its_goals("200 workers retry at one moment");
}

#[test]
fn the_workers_own_trips_hold_when_the_store_returns() {
    let hung = Scenario::new(10, 100.0)
        .during(|it| it.hangs = 1.0)
        .always(|it| it.timeout = 30.0)
        .timed(15.0..135.0, 0.0)
        .with(|it| it.store.lost = 10.0..75.0);
    let wasted = play(&hung, Contender::Fleetbreak, 0).tally(75.0..135.0).wasted;
    assert!(wasted <= 80.0, "{wasted}");
}

#[test]
fn random_incidents_cost_few_successes() {
    let kept = |seed| (harm::successes_kept(Contender::Fleetbreak, seed), harm::draw(seed).1);
    let harmed: Vec<_> = (0..36).map(kept).filter(|(kept, _)| *kept < harm::HARMLESS).collect();
    // About one scenario in a hundred still falls short: docs/protection.md has the kinds.
    assert!(harmed.len() <= 3 && harmed.iter().all(|(kept, _)| *kept >= 70.0), "{harmed:#?}");
}

/// The sum of `measure` over two seeds.
fn measured(scenario: &Scenario, contender: Contender, measure: Measure) -> f64 {
    let of_seed = |seed| {
        let unguarded = play(scenario, Contender::NoBreaker, seed);
        play(scenario, contender, seed).measure(measure, &unguarded)
    };
    (0..2).map(of_seed).sum()
}

/// Small enough for every test run.
fn small_fleet() -> Scenario {
    Scenario::new(10, 200.0).always(|it| it.service = 0.02)
}

#[test]
fn an_outage_wastes_fewer_calls_than_with_a_breaker_in_each_process() {
    let quiet = Scenario::new(50, 25.0).always(|it| it.service = 0.02);
    for (fleet, times_fewer) in [(small_fleet(), 4.0), (quiet, 20.0)] {
        let outage = fleet.during(|it| it.errors = 1.0).timed(15.0..80.0, 10.0);
        let ours = measured(&outage, Contender::Fleetbreak, Measure::Wasted);
        let theirs = measured(&outage, Contender::Hystrix, Measure::Wasted);
        assert!(ours * times_fewer <= theirs, "{ours} against {theirs}");
    }
}

#[test]
fn failures_that_are_no_outage_cost_healthy_workers_nothing() {
    let fleet = || small_fleet().timed(0.0..60.0, 0.0);
    let slow_successes = fleet().always(|it| {
        it.resets = 0.05;
        it.service = 2.0;
        it.slots = 1_000;
        it.timeout = 30.0;
    });
    let sick = fleet()
        .with(|it| it.callers.rates = [vec![120.0], vec![9.0; 9]].concat())
        .during(|it| it.sick_workers = 1);
    for (name, scenario) in [
        ("steady failures", fleet().during(|it| it.errors = 0.2)),
        ("slow successes", slow_successes),
        ("sick from the start", sick.clone()),
        ("sick later", sick.timed(15.0..60.0, 0.0)),
    ] {
        assert_eq!(measured(&scenario, Contender::Fleetbreak, Measure::Refused), 0.0, "{name}");
    }
}

#[test]
fn a_seed_of_the_search_for_harm_replays_exactly() {
    for seed in 0..2 {
        let kept = || harm::successes_kept(Contender::Fleetbreak, seed);
        assert_eq!(kept(), kept());
    }
}
