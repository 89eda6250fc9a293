//! The whole fleet's figures, in Prometheus's text format.
//!
//! The store keeps each breaker's window and no running totals, so every metric is a gauge. Each
//! name begins with `fleetbreak_fleet_`, so that no sum mixes them with the workers' own.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::Report;
use super::feed::Frame;
use super::report::LIMITS;
use crate::fleet::Note;
use crate::{LimitUse, Snapshot, State};

pub(super) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const PERCENTILES: [(&str, f64); 3] = [("50", 50.0), ("90", 90.0), ("99", 99.0)];

/// While the store is lost there are no figures, since old ones would pass for new.
pub(super) fn render(frame: &Frame) -> String {
    let is_up = frame.error.is_none();
    let all = frame.breakers.values().map(|entry| &entry.report).filter(|_| is_up);
    let (reports, unreadable): (Vec<_>, Vec<_>) = all.partition(|it| it.state().is_some());
    let mut page = Page { text: String::new(), reports };

    page.single("store_up", "1 if the store could be read", u8::from(is_up).into());
    page.single("unreadable_breakers", "Breakers that could not be read", unreadable.len());
    page.split("state", "1 for the circuit's state", "state", |it| {
        State::LABELS.map(|(state, label)| (label, f64::from(it.state == state)))
    });
    page.plain("admitted_share", "The share of calls that the throttle admits", |it| {
        it.throttling.map_or(1.0, |it| it.share())
    });
    page.plain("window_seconds", "The length of the window", |it| {
        it.policy.window().length().as_secs_f64()
    });
    page.split("window_calls", "First attempts that ended in the window", "outcome", |it| {
        let it = &it.counts;
        let outcomes = [
            ("success", it.succeeded),
            ("failure", it.failed),
            ("ignored", it.ignored),
            ("dropped", it.dropped),
        ];
        outcomes.map(|(label, count)| (label, count as f64))
    });
    page.split("window_refusals", "Calls that were turned away in the window", "by", |it| {
        let by_limits = LIMITS.map(|(note, name, _)| (name, it.counts.get(note.counter())));
        let all = [("circuit", it.counts.rejected)].into_iter().chain(by_limits);
        all.map(|(name, count)| (name, count as f64))
    });
    page.plain("window_retries", "Later attempts in the window", |it| it.counts.retried as f64);
    page.plain("window_timeouts", "Attempts that timed out in the window", |it| {
        it.counts.get(Note::TimedOut.counter()) as f64
    });
    page.plain("consecutive_failures", "Failures since the last success", |it| {
        it.consecutive_failures as f64
    });
    page.split("call_duration_seconds", "How long the window's calls took", "percentile", |it| {
        let at = |percent| Some(it.latency.as_ref()?.percentile(percent).as_secs_f64());
        PERCENTILES.map(|(label, percent)| Some((label, at(percent)?))).into_iter().flatten()
    });
    page.plain("workers", "Workers that called in the window", |it| it.workers as f64);
    page.plain("troubled_workers", "Workers with trouble of their own", |it| {
        it.troubled_workers.len() as f64
    });
    page.plain("live_settings", "Live changes of settings that hold", |it| it.live.len() as f64);
    page.split("limit_size", "What a quota or the cap allows", "limit", |it| {
        limits(it, |it| it.limit)
    });
    page.split("limit_used", "How much of that is in use", "limit", |it| limits(it, |it| it.used));
    page.split("limit_waiting", "What waiting calls would add", "limit", |it| {
        limits(it, |it| it.waiting)
    });
    page.text
}

/// A `figure` of each limit, by its label. Prometheus refuses a page that repeats a series.
fn limits(it: &Snapshot, figure: fn(&LimitUse) -> u64) -> BTreeMap<String, f64> {
    let label = |it: &LimitUse| it.quota.map_or("concurrency".into(), |quota| quota.to_string());
    it.limits.iter().map(|it| (label(it), figure(it) as f64)).collect()
}

struct Page<'a> {
    text: String,
    reports: Vec<&'a Report>,
}

impl<'a> Page<'a> {
    /// A metric of the fleet as a whole.
    fn single(&mut self, name: &str, help: &str, value: usize) {
        self.family(name, help, [(String::new(), value as f64)]);
    }

    /// A metric with one series for each breaker.
    fn plain(&mut self, name: &str, help: &str, value: impl Fn(&Snapshot) -> f64) {
        let series = self.breakers().map(|(breaker, it)| (format!("{{{breaker}}}"), value(it)));
        self.family(name, help, series);
    }

    /// A metric with a series for each breaker and each value of `label`.
    fn split<I, L>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl Fn(&'a Snapshot) -> I,
    ) where
        I: IntoIterator<Item = (L, f64)>,
        L: Display,
    {
        let series = self.breakers().flat_map(|(breaker, it)| {
            let labelled =
                move |(part, value)| (format!("{{{breaker},{label}=\"{part}\"}}"), value);
            values(it).into_iter().map(labelled)
        });
        self.family(name, help, series);
    }

    /// Each breaker, after its label.
    fn breakers(&self) -> impl Iterator<Item = (String, &'a Snapshot)> + use<'a> {
        let labelled = |it: &'a Snapshot| (format!("breaker=\"{}\"", escaped(&it.name)), it);
        self.reports.clone().into_iter().map(Report::snapshot).map(labelled)
    }

    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (String, f64)>) {
        let name = format!("fleetbreak_fleet_{name}");
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} gauge");
        for (labels, value) in series {
            let _ = writeln!(self.text, "{name}{labels} {value}");
        }
    }
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
