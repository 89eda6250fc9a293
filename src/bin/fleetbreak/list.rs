//! `list`.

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
    Table::headed(heading, reports.iter().map(row))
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
    let why = words::why(it).into_iter().chain(report.warnings());
    let failure = report.main_failure().map(|label| format!("mostly {label}"));
    let why: Vec<_> = why
        .chain(failure)
        .chain(it.limits.iter().map(words::limit))
        .chain(words::all_live(it))
        .collect();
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
        Cell::new(why.join("; ")),
    ]
}
