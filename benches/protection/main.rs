//! Prints the table in docs/protection.md. The figures are the same on any machine.

mod model;

use model::{Load, Scenario};

const SEEDS: u64 = 10;

fn main() {
    let load = |workers, calls_a_second| Load { workers, calls_a_second };
    let busy = [load(50, 20.0), load(5, 20.0), load(10, 200.0), load(200, 5.0)];
    let quiet = [load(50, 0.5), load(10, 0.5), load(1, 0.3)];
    let with_sick = [load(10, 20.0), load(10, 200.0), load(10, 1.0), load(3, 20.0)];
    let rows: [(&str, Scenario, &[Load]); 12] = [
        ("Total outage, busy: calls wasted", Scenario::OutageWasted, &busy),
        ("Total outage, quiet: calls wasted", Scenario::OutageWasted, &quiet),
        ("Outage of 1 s timeouts: calls wasted", Scenario::HangWasted, &busy[..1]),
        ("After the outage, busy: calls refused", Scenario::RefusedAfterOutage, &busy),
        ("After the outage, quiet: calls refused", Scenario::RefusedAfterOutage, &quiet[..1]),
        ("Steady 20% failures: calls refused", Scenario::SteadyFailures, &busy),
        ("200 ms blips: calls refused", Scenario::Blips, &busy),
        ("5% instant failures, 2 s successes: calls refused", Scenario::SlowSuccesses, &busy),
        (
            "Sick worker, warm window: refused on others",
            Scenario::SickWorker { from_start: false },
            &with_sick,
        ),
        (
            "Sick worker, empty window: refused on others",
            Scenario::SickWorker { from_start: true },
            &with_sick,
        ),
        ("Sick worker: its calls wasted", Scenario::SickWorkerWasted, &with_sick[..1]),
        ("30% failures, 3 attempts: load on the upstream", Scenario::RetryLoad, &busy),
    ];

    println!(
        "| Scenario | Workers | Calls/s each | fleetbreak | Baseline | Baseline ÷ fleetbreak |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (title, scenario, loads) in rows {
        for (nth, &load) in loads.iter().enumerate() {
            let [ours, theirs] = scenario.measure(load, SEEDS);
            let title = if nth == 0 { title } else { "" };
            let digits = if scenario == Scenario::RetryLoad { 3 } else { 1 };
            let ratio = if ours > 0.0 { format!("{:.2}", theirs / ours) } else { String::new() };
            let Load { workers, calls_a_second } = load;
            println!(
                "| {title} | {workers} | {calls_a_second} | {ours:.digits$} | {theirs:.digits$} | {ratio} |"
            );
        }
    }
}
