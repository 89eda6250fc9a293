//! `show`.

use anstyle::Style;
use fleetbreak::observe::Report;
use fleetbreak::{History, Origin, Policy, Setting, ShadowReport, Snapshot};

use crate::failure::Failure;
use crate::output::{print, print_json, printable};
use crate::table::{Cell, Table};
use crate::target::Target;
use crate::{history, words};

const HISTORY_ROWS: usize = 5;

pub async fn show(target: &Target, name: &str, json: bool) -> Result<(), Failure> {
    let report = Report::from(target.find(name).await?);
    if json {
        return Ok(print_json(&report)?);
    }
    let it = report.snapshot();
    let (in_policy, others): (Vec<_>, Vec<_>) = it.settings.iter().partition(|it| is_in_policy(it));
    let history = target.fleet.history(&it.name).await;
    let sections = [
        (&*it.name, facts(&report).to_string()),
        ("Recent failures", failures(it).to_string()),
        ("Live settings", live(it)),
        ("Other settings", settings(others)),
        ("Other workers' policies, where they differ", other_policies(it)),
        ("Policy", policy(it, in_policy)),
        ("Transitions, newest first", transitions(it).to_string()),
        ("History, newest first", history.map_or_else(|it| printable(&it.to_string()), latest)),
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
    let limits = it.limits.iter().map(|it| ("limit", Cell::new(words::limit(it))));
    let warnings = report.warnings().into_iter().map(|warning| ("warning", words::wary(warning)));
    let rows =
        [("state", words::status(report))].into_iter().chain(known).chain(limits).chain(warnings);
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

fn failures(it: &Snapshot) -> Table<2> {
    Table(it.failures.iter().map(|it| [Cell::number(it.count), Cell::new(&it.label)]).collect())
}

fn live(it: &Snapshot) -> String {
    let changes = it.live.iter().map(|change| {
        let signed = words::signed(&change.by, change.reason.as_deref());
        format!("{}, set {} {signed}", words::live(change, it.at), words::ago(change.at, it.at))
    });
    let tried =
        it.shadow.iter().map(|ShadowReport { calls, refused, refused_successes, .. }| {
            format!(
                "the shadow policy would have refused {refused} of {calls} calls, \
             of which {refused_successes} succeeded"
            )
        });
    changes.chain(tried).map(|line| printable(&line) + "\n").collect()
}

fn is_in_policy(Setting { key, value, .. }: &Setting) -> bool {
    toml::from_str::<Policy>(&format!("{key} = {value}")).is_ok()
}

/// As TOML, which `run --policy-file` takes.
fn policy(it: &Snapshot, mut keys: Vec<&Setting>) -> String {
    keys.retain(|key| !it.policy_assumed || key.origin == Origin::Live);
    let unknown = if it.policy_assumed { "# not known until a worker calls\n" } else { "" };
    settings(keys) + unknown
}

fn settings(keys: Vec<&Setting>) -> String {
    let row = |Setting { key, value, origin, .. }: &Setting| {
        let source = format_args!("# {origin}");
        let is_live = *origin == Origin::Live;
        let source = if is_live { words::wary(source) } else { Cell::new(source).dimmed() };
        [Cell::new(format_args!("{key} = {value}")), source]
    };
    Table(keys.into_iter().map(row).collect()).to_string()
}

/// A line for each, with the keys in which it differs.
fn other_policies(it: &Snapshot) -> String {
    let keys = |policy| toml::Table::try_from(policy).unwrap_or_default();
    let ours = keys(&it.policy);
    let line = |other| {
        let theirs = keys(other);
        let changed = theirs.iter().filter(|(key, value)| ours.get(*key) != Some(value));
        let changed = changed.map(|(key, value)| format!("{key} = {value}"));
        let unset = ours.keys().filter(|key| !theirs.contains_key(*key));
        let differences: Vec<_> = changed.chain(unset.map(|key| format!("no {key}"))).collect();
        differences.join(", ") + "\n"
    };
    it.other_policies.iter().map(line).collect()
}

fn transitions(it: &Snapshot) -> Table<4> {
    let rows = it.transitions.iter().rev().map(|change| {
        let at = Cell::new(words::timestamp(change.at())).dimmed();
        let ago = Cell::number(words::ago(change.at(), it.at));
        [at, ago, words::state(Some(change.state)), Cell::new(change)]
    });
    Table(rows.collect())
}

fn latest(history: History) -> String {
    let rows = history::rows(&[history]);
    if rows.is_empty() {
        return String::new();
    }
    history::table(rows.into_iter().rev().take(HISTORY_ROWS)).to_string()
}
