//! The last hour's calls, a minute at a time.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::section::Section;
use crate::fleet::latency::{self, Latency};
use crate::fleet::serialize;
use crate::rules::{Counts, Millis, system_time};
use crate::store::{Edit, JournalReply};

const MINUTE: Millis = 60_000;
const KEPT_FOR: Millis = 60 * MINUTE;
/// A worker that cannot write keeps only its latest minutes.
const MAX_UNWRITTEN: usize = 20;

/// The whole fleet's calls through a breaker in one minute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Minute {
    /// When it began, by the store's clock.
    #[serde(serialize_with = "serialize::timestamp")]
    pub start: SystemTime,
    /// Calls that succeeded.
    pub succeeded: u64,
    /// Calls that failed.
    pub failed: u64,
    /// Calls that were turned away.
    pub rejected: u64,
    /// How long its commands and HTTP calls took, if there were any.
    #[serde(rename = "latency_ms")]
    pub latency: Option<Latency>,
}

impl Minute {
    /// The oldest first.
    pub(in crate::fleet) fn all_in(reply: &JournalReply) -> Vec<Self> {
        let minutes = Section::MINUTES.entries(reply).filter_map(|entry| {
            let Counts { succeeded, failed, rejected, .. } = entry.counts;
            let start = system_time(entry.key.parse::<Millis>().ok()?.checked_mul(MINUTE)?);
            let latency = Latency::from_counts(&entry.counts);
            Some(Self { start, succeeded, failed, rejected, latency })
        });
        let mut minutes: Vec<_> = minutes.collect();
        minutes.sort_by_key(|minute| minute.start);
        minutes
    }
}

/// One worker's calls since it last wrote, by the number of their minute.
#[derive(Debug, Default)]
pub(super) struct Minutes(BTreeMap<u64, Counts>);

impl Minutes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, counts: &Counts, now: Millis) {
        let is_charted = |name: &str| {
            matches!(name, "succeeded" | "failed" | "rejected") || latency::bin_of(name).is_some()
        };
        for (name, count) in counts.iter().filter(|(name, _)| is_charted(name)) {
            self.0.entry(now / MINUTE).or_default().add(name, count);
        }
        if self.0.len() > MAX_UNWRITTEN {
            self.0.pop_first();
        }
    }

    pub fn take_edits(&mut self, now: Millis) -> impl Iterator<Item = Edit> + use<> {
        std::mem::take(&mut self.0).into_iter().filter_map(move |(minute, counts)| {
            let left = (minute * MINUTE).saturating_add(KEPT_FOR).checked_sub(now)?;
            Some(Edit { counts, ..Section::MINUTES.edit(minute, Duration::from_millis(left)) })
        })
    }
}
