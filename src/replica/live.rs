//! The settings that operators have made while the fleet runs, as a breaker's record holds them.

use serde::{Deserialize, Serialize};

use crate::policy::WrittenKeys;
use crate::rules::{Millis, UnknownFields};
use crate::store::Memo;

/// They travel with every swap and announcement of the record.
const MAX_BYTES: usize = 1_500;
/// The store compares stamps, and Lua's numbers are exact to 15 digits.
const MAX_STAMP: u64 = 10u64.pow(14);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Live {
    /// It only grows, so that a worker can tell which of two copies to put back.
    stamp: u64,
    /// The earliest first. A later one lies over an earlier one, key by key.
    amendments: Vec<Amendment>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The keys of one order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Amendment {
    pub keys: WrittenKeys,
    /// Whether they are only tried, beside the enforced policy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shadow: bool,
    pub at: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Millis>,
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Which live settings to remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Removal {
    All,
    Shadow,
    /// These keys, enforced or not.
    Keys(Vec<String>),
}

impl Amendment {
    fn end(&self) -> Millis {
        self.until.unwrap_or(Millis::MAX)
    }
}

impl Live {
    /// One that leaves no room above it is garbled, and outranks nothing.
    pub fn stamp(&self) -> u64 {
        if self.stamp < MAX_STAMP { self.stamp } else { 0 }
    }

    pub fn in_force(&self, now: Millis) -> impl Iterator<Item = &Amendment> + Clone {
        self.amendments.iter().filter(move |it| now < it.end())
    }

    /// When the next of them ends, which is `Millis::MAX` if none will.
    pub fn next_end(&self, now: Millis) -> Millis {
        self.in_force(now).map(Amendment::end).min().unwrap_or(Millis::MAX)
    }

    /// When the last of them ends, unless one never does.
    pub fn last_end(&self) -> Option<Millis> {
        self.amendments.iter().try_fold(0, |last, it| Some(it.until?.max(last)))
    }

    /// Adds `new`. An earlier value of one of its keys stays beneath it only if it ends later.
    pub fn add(&mut self, new: Amendment) -> Result<(), String> {
        self.remove_keys(new.at, |old, key| {
            old.is_shadow == new.is_shadow && old.end() <= new.end() && new.keys.0.contains_key(key)
        });
        self.amendments.push(new);
        match self.to_backup().body.len() {
            0..=MAX_BYTES => Ok(()),
            size => Err(format!(
                "a breaker's live settings may take {MAX_BYTES} bytes with their reasons, not \
                 {size}; unset some"
            )),
        }
    }

    pub fn remove(&mut self, removal: &Removal, now: Millis) {
        self.remove_keys(now, |old, key| match removal {
            Removal::All => true,
            Removal::Shadow => old.is_shadow,
            Removal::Keys(keys) => keys.iter().any(|it| it == key),
        });
    }

    /// It is stamped even if nothing goes: the store may have lost what a worker is about to put back.
    fn remove_keys(&mut self, now: Millis, goes: impl Fn(&Amendment, &str) -> bool) {
        self.stamp = now.max(self.stamp() + 1);
        self.amendments.retain_mut(|amendment| {
            let old = amendment.clone();
            amendment.keys.0.retain(|key, _| !goes(&old, key));
            now < amendment.end() && !amendment.keys.0.is_empty()
        });
    }

    pub fn to_backup(&self) -> Memo {
        Memo::new(self.stamp(), serde_json::to_string(self).expect("settings are plain data"))
    }

    pub fn from_backup(backup: &Memo) -> Option<Self> {
        serde_json::from_str(&backup.body).ok()
    }
}
