//! A breaker's facts, as people say them.

use std::fmt::{Display, Write};
use std::time::{Duration, SystemTime};

use anstyle::AnsiColor;
use fleetbreak::observe::Report;
use fleetbreak::{Counts, Incident, LimitUse, LiveChange, Snapshot, State};

use crate::table::Cell;

pub fn state(state: Option<State>) -> Cell {
    let colour = match state {
        Some(State::Closed) => AnsiColor::Green,
        Some(State::Open) | None => AnsiColor::Red,
        Some(State::HalfOpen) => AnsiColor::Yellow,
        Some(State::ForcedOpen) => AnsiColor::Magenta,
        Some(State::ForcedClosed) => AnsiColor::Cyan,
    };
    state.map_or_else(|| Cell::new("unreadable"), Cell::new).styled(colour.on_default().bold())
}

/// The state, except that a closed circuit in trouble must not look well.
pub fn status(report: &Report) -> Cell {
    match report.state() {
        Some(State::Closed) if report.snapshot().throttling.is_some() => wary("throttled"),
        Some(State::Closed) if !report.is_well() => wary(State::Closed),
        other => state(other),
    }
}

pub fn wary(text: impl Display) -> Cell {
    Cell::new(text).styled(AnsiColor::Yellow.on_default().bold())
}

pub fn why(it: &Snapshot) -> Option<String> {
    if let Some(error) = &it.error {
        return Some(error.to_string());
    }
    let (why, is_by_rule) = match (&it.cause, it.throttling) {
        (Some(cause), _) => (cause.to_string(), cause.state == State::Open),
        (None, throttling) => (throttling?.to_string(), true),
    };
    let is_shadow = is_by_rule && it.policy.shadow();
    Some(format!("{why}{}", if is_shadow { "; in shadow mode, so calls go through" } else { "" }))
}

/// What happens next to a circuit that is not closed.
pub fn next(it: &Snapshot) -> Option<String> {
    Some(match (it.state, it.forced_for.or(it.next_probe_in)) {
        (State::Closed, _) => return None,
        (State::HalfOpen, _) => "probe due".into(),
        (State::Open, left) => format!("probe in {}", time_left(left?)),
        (_, Some(left)) => format!("ends in {}", time_left(left)),
        (_, None) => "until released".into(),
    })
}

/// Such as `rates: forced open, ends in 1m: operator override: vendor upgrade`.
pub fn one_line(report: &Report) -> String {
    let it = report.snapshot();
    let next = next(it).map(|next| format!(", {next}")).unwrap_or_default();
    let why = why(it).map(|why| format!(": {}", Cell::new(why))).unwrap_or_default();
    format!("{}: {}{next}{why}", Cell::new(&it.name), status(report))
}

/// Such as `using 8 of 8 at once, 3 waiting`.
pub fn limit(it: &LimitUse) -> String {
    match it.waiting {
        0 => format!("using {it}"),
        waiting => format!("using {it}, {waiting} waiting"),
    }
}

/// Such as `live until unset: timeout = "2s"`.
pub fn live(change: &LiveChange, now: SystemTime) -> String {
    let kind = if change.is_shadow { "in shadow" } else { "live" };
    let left = change.until.map(|until| until.duration_since(now).unwrap_or_default());
    let term = left.map_or("until unset".into(), |left| format!("for {}", time_left(left)));
    format!("{kind} {term}: {}", change.keys.replace('\n', ", "))
}

pub fn all_live(it: &Snapshot) -> Option<String> {
    let changes: Vec<_> = it.live.iter().map(|change| live(change, it.at)).collect();
    (!changes.is_empty()).then(|| changes.join("; "))
}

/// Such as `by ana@web-1: vendor upgrade`.
pub fn signed(author: &str, reason: Option<&str>) -> String {
    reason.map_or_else(|| format!("by {author}"), |reason| format!("by {author}: {reason}"))
}

pub fn cause(Incident { cause, failure, .. }: &Incident) -> String {
    failure.as_ref().map_or_else(|| cause.clone(), |label| format!("{cause}; mostly {label}"))
}

pub fn share(share: f64) -> String {
    if share > 0.0 && share < 0.01 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}

pub fn failure_rate(counts: &Counts) -> String {
    match (counts.calls(), counts.failed.saturating_mul(100) / counts.calls().max(1)) {
        (0, _) => "-".into(),
        (_, 0) if counts.failed > 0 => "<1%".into(),
        (_, percent) => format!("{percent}%"),
    }
}

pub fn percentile(it: &Snapshot, percent: f64) -> String {
    match it.latency.as_ref().map(|latency| latency.percentile(percent).as_secs_f64() * 1e3) {
        None => "-".into(),
        Some(ms @ ..9.95) => format!("{ms:.1}ms"),
        Some(ms @ ..999.5) => format!("{ms:.0}ms"),
        Some(ms) => format!("{:.1}s", ms / 1e3),
    }
}

pub fn ago(then: SystemTime, now: SystemTime) -> String {
    format!("{} ago", between(then, now))
}

pub fn between(start: SystemTime, end: SystemTime) -> String {
    roughly(end.duration_since(start).unwrap_or_default().as_secs())
}

/// Rounded up, so that it reaches zero when the time does.
pub fn time_left(left: Duration) -> String {
    roughly(left.as_secs().saturating_add(u64::from(left.subsec_nanos() > 0)))
}

/// The two largest units, such as `4m 10s`.
fn roughly(s: u64) -> String {
    let units = [(s / 86_400, 'd'), (s / 3600 % 24, 'h'), (s / 60 % 60, 'm'), (s % 60, 's')];
    let largest = units.into_iter().skip_while(|(amount, _)| *amount == 0).take(2);
    let parts: Vec<_> =
        largest.filter(|(amount, _)| *amount > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
    if parts.is_empty() { "0s".into() } else { parts.join(" ") }
}

/// RFC 3339, or nothing for a time that has no such form.
pub fn timestamp(time: SystemTime) -> String {
    let mut text = String::new();
    let _ = write!(text, "{}", humantime::format_rfc3339_seconds(time));
    text
}
