//! `workers`.

use std::time::SystemTime;

use fleetbreak::{Worker, Workers};

use crate::failure::Failure;
use crate::output::{print, print_json};
use crate::table::{Cell, Table};
use crate::target::Target;
use crate::words;

pub async fn workers(target: &Target, name: &str, json: bool) -> Result<(), Failure> {
    let breaker = target.find(name).await?;
    let workers = target.fleet.workers(&breaker.name).await?;
    if json {
        return Ok(print_json(&workers)?);
    }
    let Workers { listed, others, .. } = workers;
    if listed.is_empty() {
        return Ok(print(format_args!("{others} in the window, and none reports trouble\n"))?);
    }
    let (text, number) = (Cell::new, Cell::number);
    let heading = [
        text("HOST"),
        number("PID"),
        text("VERSION"),
        number("CALLS"),
        number("FAILED"),
        text("STATE"),
        text("SEEN"),
        text("TROUBLE"),
    ];
    let table = Table::headed(heading, listed.iter().map(|worker| row(worker, breaker.at)));
    let rest = if others > 0 { format!("and {others} more\n") } else { String::new() };
    Ok(print(format_args!("{table}{rest}"))?)
}

fn row(it: &Worker, now: SystemTime) -> [Cell; 8] {
    [
        Cell::new(&it.host),
        Cell::number(it.pid),
        Cell::new(&it.version),
        Cell::number(it.calls),
        Cell::number(it.failures),
        words::state(Some(it.state)),
        Cell::new(words::ago(it.seen, now)),
        words::wary(it.trouble.as_deref().unwrap_or_default()),
    ]
}
