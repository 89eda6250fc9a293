//! Picks breakers by pattern and by state, and puts them in order.

use std::cmp::Reverse;

use clap::ValueEnum;
use fleetbreak::observe::{Report, matches};
use fleetbreak::{Fleet, State, StoreError};

#[derive(clap::Args)]
pub struct Selection {
    /// Only the breakers that match any of these; * stands for any text
    #[arg(value_name = "PATTERN")]
    pub patterns: Vec<String>,
    /// Only the breakers in any of these states
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    pub states: Vec<Status>,
    /// The order of the rows; figures go from the highest down
    #[arg(long, value_name = "KEY", default_value = "trouble")]
    pub sort: Sort,
}

impl Selection {
    pub async fn read(&self, fleet: &Fleet) -> Result<Vec<Report>, StoreError> {
        let Self { patterns, states, sort } = self;
        let mut reports = Report::all(fleet).await?;
        reports.retain(|report| {
            (patterns.is_empty()
                || patterns.iter().any(|it| matches(it.trim(), &report.snapshot().name)))
                && (states.is_empty() || states.iter().any(|status| status.holds_for(report)))
        });
        sort.apply(&mut reports);
        Ok(reports)
    }

    pub fn is_everything(&self) -> bool {
        self.patterns.is_empty() && self.states.is_empty()
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Status {
    /// Closed, and not throttled
    Closed,
    Throttled,
    /// Tripped: open or half-open
    Open,
    #[value(alias = "half_open")]
    HalfOpen,
    #[value(alias = "forced_open")]
    ForcedOpen,
    #[value(alias = "forced_closed")]
    ForcedClosed,
    /// Forced open or forced closed
    Forced,
    Unreadable,
    /// Anything but well
    Troubled,
}

impl Status {
    fn holds_for(self, report: &Report) -> bool {
        let (state, is_throttled) = (report.state(), report.snapshot().throttling.is_some());
        match self {
            Self::Closed => state == Some(State::Closed) && !is_throttled,
            Self::Throttled => is_throttled,
            // A tripped circuit goes back and forth between the two.
            Self::Open => matches!(state, Some(State::Open | State::HalfOpen)),
            Self::HalfOpen => state == Some(State::HalfOpen),
            Self::ForcedOpen => state == Some(State::ForcedOpen),
            Self::ForcedClosed => state == Some(State::ForcedClosed),
            Self::Forced => matches!(state, Some(State::ForcedOpen | State::ForcedClosed)),
            Self::Unreadable => state.is_none(),
            Self::Troubled => !report.is_well(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Sort {
    Trouble,
    Name,
    Calls,
    Failed,
    Rejected,
    P99,
    Workers,
}

impl Sort {
    /// `reports` come in order of trouble, which also breaks ties.
    fn apply(self, reports: &mut [Report]) {
        let figure: fn(&Report) -> u64 = match self {
            Self::Trouble => return,
            Self::Name => return reports.sort_by(|a, b| a.snapshot().name.cmp(&b.snapshot().name)),
            Self::Calls => |it| it.snapshot().counts.calls(),
            Self::Failed => |it| (it.snapshot().counts.failure_rate() * 1e9) as u64,
            Self::Rejected => Report::refused,
            Self::P99 => |it| {
                let latency = it.snapshot().latency.as_ref();
                latency.map_or(0, |it| it.percentile(99.0).as_micros() as u64)
            },
            Self::Workers => |it| it.snapshot().workers,
        };
        reports.sort_by_cached_key(|report| Reverse(figure(report)));
    }
}
