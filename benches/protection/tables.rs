//! The named cases, as Markdown tables. Each figure is the median over the seeds.

use std::ops::Range;

use crate::model::cases::{Case, Goal};
use crate::model::{Contender, Log, Measure, play};

/// The rules were tuned on seeds under 1,000.
pub const SEEDS: Range<u64> = 1000..1005;

const CONTENDERS: [(&str, Contender); 7] = [
    ("fleetbreak", Contender::Fleetbreak),
    ("Unshared", Contender::Unshared),
    ("No breaker", Contender::NoBreaker),
    ("Hystrix", Contender::Hystrix),
    ("Envoy", Contender::Envoy),
    ("Google", Contender::Google),
    ("AIMD", Contender::Aimd),
];

/// Successes beside calls wasted, for every contender.
pub fn compare(cases: &[Case]) {
    println!("| Case | {} |", CONTENDERS.map(|(name, _)| name).join(" | "));
    println!("|---|{}", "--:|".repeat(CONTENDERS.len()));
    for case in cases {
        let cells = CONTENDERS.map(|(_, contender)| {
            let totals: Vec<_> = logs(case, contender).map(|log| log.total()).collect();
            let succeeded = median(&sorted(totals.iter().map(|it| it.succeeded)));
            let wasted = median(&sorted(totals.iter().map(|it| it.wasted)));
            format!("{succeeded} / {wasted}")
        });
        println!("| {} | {} |", case.name, cells.join(" | "));
    }
}

/// Each goal, and how near `subject` comes.
pub fn goals(subject: Contender, cases: &[Case]) {
    println!("| Case | Measure | Goal | Median | Worst seed | Met |\n|---|---|--:|--:|--:|---|");
    for case in cases {
        let runs: Vec<_> = logs(case, subject).zip(logs(case, Contender::NoBreaker)).collect();
        for (nth, &(measure, goal)) in case.goals.iter().enumerate() {
            let values = sorted(runs.iter().map(|(log, bare)| log.measure(measure, bare)));
            let median = median(&values);
            let (sign, bound, worst) = match goal {
                Goal::AtLeast(least) => ('≥', least, values[0]),
                Goal::AtMost(most) => ('≤', most, values[values.len() - 1]),
            };
            let (title, digits, unit) = style(measure);
            let show = |value: f64| match value.is_finite() {
                true => format!("{value:.digits$}{unit}"),
                false => "never".into(),
            };
            println!(
                "| {} | {title} | {sign} {bound}{unit} | {} | {} | {} |",
                if nth == 0 { case.name } else { "" },
                show(median),
                show(worst),
                if goal.is_met_by(median) { "yes" } else { "**no**" },
            );
        }
    }
}

/// A measure's title, decimal places and unit.
fn style(measure: Measure) -> (&'static str, usize, &'static str) {
    match measure {
        Measure::CapacityUsed => ("capacity used", 0, "%"),
        Measure::Slowdown => ("p99 over usual", 1, "x"),
        Measure::SuccessesKept => ("successes kept", 0, "%"),
        Measure::Refused => ("refused", 1, "%"),
        Measure::Wasted => ("wasted", 0, ""),
        Measure::Recovery => ("recovery", 1, " s"),
        Measure::Load => ("attempts a request", 2, ""),
    }
}

fn logs(case: &Case, contender: Contender) -> impl Iterator<Item = Log> {
    SEEDS.map(move |seed| play(&case.scenario, contender, seed))
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn median(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}
