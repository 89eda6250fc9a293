//! `history`.

use std::time::SystemTime;

use anstyle::AnsiColor;
use fleetbreak::{Action, History, Incident, observe};

use crate::failure::Failure;
use crate::output::{complain, print, print_json};
use crate::table::{Cell, Table};
use crate::target::Target;
use crate::words;

pub async fn history(target: &Target, name: Option<&str>, json: bool) -> Result<(), Failure> {
    let histories = match name.map(str::trim) {
        Some(name) if !name.contains('*') => {
            let history = target.fleet.history(name).await?;
            // A history outlasts its breaker, so only an empty one may be a typo.
            if history.incidents.is_empty() && history.actions.is_empty() {
                target.find(name).await?;
            }
            if json {
                return Ok(print_json(&history)?);
            }
            vec![history]
        }
        pattern => {
            let mut all = target.fleet.histories().await?;
            all.retain(|it| pattern.is_none_or(|pattern| observe::matches(pattern, &it.name)));
            all
        }
    };
    if json {
        return Ok(print_json(&histories)?);
    }
    let rows = rows(&histories);
    if rows.is_empty() {
        complain("no incidents or actions in the last seven days");
        return Ok(());
    }
    Ok(print(table(rows))?)
}

pub fn table(rows: impl IntoIterator<Item = [Cell; 8]>) -> Table<8> {
    let (text, number) = (Cell::new, Cell::number);
    let heading = [
        text("WHEN"),
        text("NAME"),
        text("WHAT"),
        number("FOR"),
        number("FAILED"),
        number("REFUSED"),
        number("LOWEST"),
        text("WHY"),
    ];
    Table::headed(heading, rows)
}

/// The oldest first. An action goes before the incident that it begins.
pub fn rows(histories: &[History]) -> Vec<[Cell; 8]> {
    let mut rows = Vec::new();
    for History { name, incidents, actions, .. } in histories {
        rows.extend(actions.iter().map(|it| (it.at, action_row(name, it))));
        rows.extend(incidents.iter().map(|it| (it.began, incident_row(name, it))));
    }
    rows.sort_by_key(|(at, _)| *at);
    rows.into_iter().map(|(_, row)| row).collect()
}

fn incident_row(name: &str, it: &Incident) -> [Cell; 8] {
    let length = words::between(it.began, it.ended.unwrap_or_else(SystemTime::now));
    [
        Cell::new(words::timestamp(it.began)),
        Cell::new(name),
        Cell::new("incident").styled(AnsiColor::Red.on_default().bold()),
        Cell::number(if it.ended.is_some() { length } else { length + " so far" }),
        Cell::number(it.failed),
        Cell::number(it.refused),
        Cell::number(words::share(it.lowest_share)),
        Cell::new(words::cause(it)),
    ]
}

fn action_row(name: &str, it: &Action) -> [Cell; 8] {
    let keys = it.keys.as_ref().map(|keys| keys.replace('\n', ", ") + " ").unwrap_or_default();
    [
        Cell::new(words::timestamp(it.at)),
        Cell::new(name),
        Cell::new(it.kind),
        Cell::number(it.until.map(|until| words::between(it.at, until)).unwrap_or_default()),
        Cell::new(""),
        Cell::new(""),
        Cell::new(""),
        Cell::new(keys + &words::signed(&it.by, it.reason.as_deref())),
    ]
}
