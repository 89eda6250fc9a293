//! Where each of a breaker's settings comes from.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::policy::{Policy, WrittenKeys};

/// One key that is in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// Its name, such as `open_for`.
    pub key: String,
    /// Its value, as TOML.
    pub value: String,
    /// The highest layer that sets it.
    pub origin: Origin,
}

/// A layer of settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// The library's default.
    Default,
    /// The worker's code.
    Code,
    /// The worker's [settings file](crate::Settings).
    File,
    /// Its code or its file: no worker has said which.
    Worker,
    /// An operator's [live settings](crate::LiveSettings).
    Live,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Code => "code",
            Self::File => "file",
            Self::Worker => "code or file",
            Self::Live => "live",
        })
    }
}

/// The keys that a worker's own layers set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct OwnKeys {
    pub code: WrittenKeys,
    pub file: WrittenKeys,
}

impl OwnKeys {
    /// The policy that they add up to, if this release can read them.
    pub fn policy(&self) -> Option<Policy> {
        Some(self.code.clone().under(self.file.clone()).to_layer().ok()?.policy)
    }
}

/// Every key of the policy `base` with `live` over it. `own` are the keys that made `base`.
pub(super) fn settings(base: &Policy, own: Option<&OwnKeys>, live: &WrittenKeys) -> Vec<Setting> {
    static DEFAULTS: LazyLock<WrittenKeys> = LazyLock::new(|| WrittenKeys::of(Policy::default()));

    let defaults = &*DEFAULTS;
    let mut changed = WrittenKeys::of(base);
    changed.0.retain(|key, value| defaults.0.get(key) != Some(value));

    let mut layers = vec![(Origin::Default, defaults)];
    match own {
        Some(own) => layers.extend([(Origin::Code, &own.code), (Origin::File, &own.file)]),
        None => layers.push((Origin::Worker, &changed)),
    }
    layers.push((Origin::Live, live));

    let mut settings = Vec::new();
    for (origin, keys) in layers.into_iter().rev() {
        let setting = |(key, value): (&str, _)| Setting { key: key.into(), value, origin };
        settings.extend(keys.values().into_iter().map(setting));
    }
    // The sort is stable, so the highest layer's value is the one that stays.
    settings.sort_by(|a, b| a.key.cmp(&b.key));
    settings.dedup_by(|a, b| a.key == b.key);
    settings
}
