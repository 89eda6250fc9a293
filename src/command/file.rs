//! Settings as they are written, before they are laid over one another and checked.

use std::collections::BTreeMap;
use std::time::Duration;

use humantime_serde::Serde;
use serde::Deserialize;

use super::{CommandSettings, Settings, SettingsError};
use crate::{Consistency, Trip, Window};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    default: Table,
    breakers: BTreeMap<String, Table>,
}

/// The policy's keys are spelt out, since serde cannot refuse unknown keys in a flattened struct.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of settings")]
struct Table {
    timeout: Option<Serde<Duration>>,
    deadline: Option<Serde<Duration>>,
    max_concurrent: Option<usize>,
    attempts: Option<u32>,
    first_wait: Option<Serde<Duration>>,
    max_wait: Option<Serde<Duration>>,
    trip: Option<Trip>,
    window: Option<Window>,
    open_for: Option<Serde<Duration>>,
    max_open_for: Option<Serde<Duration>>,
    probes: Option<u32>,
    successes_to_close: Option<u32>,
    probe_timeout: Option<Serde<Duration>>,
    ramp: Option<Serde<Duration>>,
    outage_rule: Option<bool>,
    retry_budget: Option<f64>,
    consistency: Option<Consistency>,
    shadow: Option<bool>,
}

impl Table {
    fn over(self, base: &CommandSettings) -> Result<CommandSettings, SettingsError> {
        let (mut limits, mut policy) = (base.limits, base.policy.to_builder());
        let time = |written: Option<Serde<Duration>>| written.map(Serde::into_inner);
        lay(time(self.timeout), &mut limits.timeout);
        lay(time(self.deadline).map(Some), &mut limits.deadline);
        lay(self.attempts, &mut limits.retry.attempts);
        lay(time(self.first_wait), &mut limits.retry.first_wait);
        lay(time(self.max_wait), &mut limits.retry.max_wait);
        lay(self.trip, &mut policy.trip);
        lay(self.window, &mut policy.window);
        lay(time(self.open_for), &mut policy.open_for);
        lay(time(self.max_open_for), &mut policy.max_open_for);
        lay(self.probes, &mut policy.probes);
        lay(self.successes_to_close, &mut policy.successes_to_close);
        lay(time(self.probe_timeout), &mut policy.probe_timeout);
        lay(time(self.ramp), &mut policy.ramp);
        lay(self.outage_rule, &mut policy.outage_rule);
        lay(self.retry_budget, &mut policy.retry_budget);
        lay(self.consistency, &mut policy.consistency);
        lay(self.shadow, &mut policy.shadow);

        let settings = CommandSettings {
            limits,
            max_concurrent: self.max_concurrent.unwrap_or(base.max_concurrent),
            policy: policy.build().map_err(SettingsError::new)?,
        };
        settings.check().map(|()| settings)
    }
}

fn lay<T>(written: Option<T>, setting: &mut T) {
    if let Some(value) = written {
        *setting = value;
    }
}

impl TryFrom<File> for Settings {
    type Error = SettingsError;

    fn try_from(file: File) -> Result<Self, SettingsError> {
        let default = file.default.over(&CommandSettings::default());
        let default = default.map_err(|error| error.within("in [default]"))?;
        file.breakers.into_iter().try_fold(Self::new(default.clone())?, |all, (name, table)| {
            let place = |error: SettingsError| error.within(format_args!("in [breakers.{name:?}]"));
            let settings = table.over(&default).map_err(place)?;
            all.with(name, settings)
        })
    }
}
