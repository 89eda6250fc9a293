//! `list` and `show`.

use anstyle::Style;
use fleetbreak::Snapshot;
use fleetbreak::observe::Report;

use crate::failure::Failure;
use crate::output::{complain, print, print_json};
use crate::select::Selection;
use crate::table::{Cell, Table};
use crate::target::Target;
use crate::words;

pub async fn list(target: &Target, selection: &Selection, json: bool) -> Result<(), Failure> {
    let reports = selection.read(&target.fleet).await?;
    if json {
        print_json(&reports)?;
    } else if reports.is_empty() {
        let that_match = if selection.is_everything() { "" } else { " match" };
        complain(format_args!("no breakers in the namespace {}{that_match}", target.namespace));
    } else {
        print(table(&reports))?;
    }
    match reports.iter().filter(|report| report.state().is_none()).count() {
        0 => Ok(()),
        count => Err(Failure::Plain(format!("{count} of the breakers could not be read"))),
    }
}

pub fn table(reports: &[Report]) -> Table<11> {
    let (text, number) = (Cell::new, Cell::number);
    let heading = [
        text("NAME"),
        text("STATE"),
        number("CALLS"),
        number("FAILED"),
        number("REJECTED"),
        number("P50"),
        number("P99"),
        number("WORKERS"),
        text("SINCE"),
        text("NEXT"),
        text("WHY"),
    ];
    Table([heading.map(Cell::dimmed)].into_iter().chain(reports.iter().map(row)).collect())
}

/// The table, with as many columns as leave room to say why.
pub fn table_within(reports: &[Report], width: usize) -> Table<11> {
    // P50, SINCE, WORKERS, P99, NEXT, CALLS and REJECTED.
    const SPARED_FIRST: [usize; 7] = [5, 8, 7, 6, 9, 2, 4];
    table(reports).within(width, &SPARED_FIRST)
}

fn row(report: &Report) -> [Cell; 11] {
    let it = report.snapshot();
    let figure = |text: String| Cell::number(if it.error.is_none() { &text } else { "-" });
    let since = it.cause.as_ref().map(|cause| words::ago(cause.at(), it.at));
    let why = words::why(it).into_iter().chain(report.warnings()).collect::<Vec<_>>().join("; ");
    [
        Cell::new(&it.name),
        words::status(report),
        figure(it.counts.calls().to_string()),
        figure(words::failure_rate(&it.counts)),
        figure(report.refused().to_string()),
        figure(words::percentile(it, 50.0)),
        figure(words::percentile(it, 99.0)),
        figure(it.workers.to_string()),
        Cell::new(since.unwrap_or_default()),
        Cell::new(words::next(it).unwrap_or_default()),
        Cell::new(why),
    ]
}

pub async fn show(target: &Target, name: &str, json: bool) -> Result<(), Failure> {
    let report = Report::from(target.find(name).await?);
    if json {
        return Ok(print_json(&report)?);
    }
    let sections = [
        (&*report.snapshot().name, facts(&report).to_string()),
        ("Policy", policy(report.snapshot())),
        ("Transitions, newest first", transitions(report.snapshot()).to_string()),
    ];
    let section = |(title, body): &(&str, String)| {
        let lines: String = body.lines().map(|line| format!("  {line}\n")).collect();
        format!("{}\n{lines}", Cell::new(title).styled(Style::new().bold()))
    };
    let sections: Vec<_> = sections.iter().filter(|it| !it.1.is_empty()).map(section).collect();
    Ok(print(sections.join("\n"))?)
}

fn facts(report: &Report) -> Table<2> {
    let it = report.snapshot();
    let since = it.cause.as_ref().map(|cause| {
        format!("{}, {}", words::timestamp(cause.at()), words::ago(cause.at(), it.at))
    });
    let calls = match it.counts.calls() {
        0 => "none in the window".into(),
        calls => format!("{calls} in the window, {} failed", words::failure_rate(&it.counts)),
    };
    let in_a_row =
        (it.consecutive_failures > 0).then(|| format!("{} failed", it.consecutive_failures));
    let latency = it.latency.as_ref().map(|_| {
        [50.0, 90.0, 99.0].map(|at| format!("p{at} {}", words::percentile(it, at))).join(", ")
    });
    let facts = [
        ("why", words::why(it)),
        ("since", since),
        ("next", words::next(it)),
        ("calls", Some(calls)),
        ("counts", counts(report)),
        ("in a row", in_a_row),
        ("latency", latency),
        ("workers", Some(it.workers.to_string())),
    ];
    let known = facts.into_iter().filter_map(|(label, fact)| Some((label, Cell::new(fact?))));
    let warnings = report.warnings().into_iter().map(|warning| ("warning", words::wary(warning)));
    let rows = [("state", words::status(report))].into_iter().chain(known).chain(warnings);
    Table(rows.map(|(label, fact)| [Cell::new(label).dimmed(), fact]).collect())
}

/// The counters of the JSON that are not zero.
fn counts(report: &Report) -> Option<String> {
    let json = serde_json::json!(report);
    let counted = json["counts"].as_object()?.iter().filter(|(_, count)| **count != 0);
    let counted: Vec<_> =
        counted.map(|(name, count)| format!("{count} {}", name.replace('_', " "))).collect();
    (!counted.is_empty()).then(|| counted.join(", "))
}

/// As TOML, which `run --policy-file` takes.
fn policy(it: &Snapshot) -> String {
    if it.policy_assumed {
        return "# not known until a worker calls".into();
    }
    let mismatch = it.policy_mismatch.then(|| "# some workers use another\n".into());
    let settings = toml::Table::try_from(&it.policy).unwrap_or_default();
    let settings = settings.iter().map(|(key, value)| format!("{key} = {value}\n"));
    mismatch.into_iter().chain(settings).collect()
}

fn transitions(it: &Snapshot) -> Table<4> {
    let rows = it.transitions.iter().rev().map(|change| {
        let at = Cell::new(words::timestamp(change.at())).dimmed();
        let ago = Cell::number(words::ago(change.at(), it.at));
        [at, ago, words::state(Some(change.state)), Cell::new(change)]
    });
    Table(rows.collect())
}
