//! Incidents, and how the workers that see one agree on it.
//!
//! Each worker adds its own counts to the incident. All else is changed only by one who has seen
//! the latest incident as it stands, so exactly one worker begins each.

use std::time::SystemTime;

use serde::Serialize;

use super::section::{Section, WEEK};
use super::spell::{RELAPSE, Spell};
use crate::fleet::serialize;
use crate::rules::{Circuit, Counts, Millis, system_time};
use crate::store::{Edit, Entry, JournalReply, JournalRequest};

const LATEST_KEY: &str = "incident";

/// A stretch of time in which a breaker was open, forced open or throttling.
///
/// Probes and relapses are part of it, and so is the climb back to full traffic.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Incident {
    /// It never changes, and no other incident of this breaker has it.
    pub id: u64,
    /// When the first call could be refused, by the store's clock.
    #[serde(serialize_with = "serialize::timestamp")]
    pub began: SystemTime,
    /// When every call was admitted again, or the callers of a throttle went away.
    #[serde(serialize_with = "serialize::optional_timestamp")]
    pub ended: Option<SystemTime>,
    /// Whether it ended 5 s ago or more. Until then, trouble that comes back continues it.
    pub is_over: bool,
    /// The trip or the override, or else why the throttle acted.
    pub cause: String,
    /// The [label](crate::FailureCount::label) of the commonest failure as it began, if one is known.
    pub failure: Option<String>,
    /// Calls that failed, those that led to it included.
    pub failed: u64,
    /// Calls that were turned away.
    pub refused: u64,
    /// The lowest share of calls that was admitted. It is 0 if the circuit opened.
    pub lowest_share: f64,
}

impl Incident {
    /// The oldest first. `calm` is the breaker's circuit, if it is out of trouble.
    pub(super) fn all_in(reply: &JournalReply, calm: Option<&Circuit>) -> Vec<Self> {
        let mut spells: Vec<_> = Section::INCIDENTS.values(reply).map(seen_when_edited).collect();
        spells.sort_by_key(|(spell, _)| spell.began);
        // Nobody writes the end of an incident whose callers have all gone.
        let mut next_began = None;
        for (spell, _) in spells.iter_mut().rev() {
            match (next_began.replace(spell.began), calm) {
                (Some(next_began), _) => spell.end(&Circuit::default(), next_began),
                (None, Some(circuit)) => spell.end(circuit, reply.now),
                (None, None) => {}
            }
        }
        spells
            .into_iter()
            .map(|(spell, entry)| Self::new(spell, &entry.counts, reply.now))
            .collect()
    }

    fn new(spell: Spell, counts: &Counts, now: Millis) -> Self {
        Self {
            id: spell.began,
            began: system_time(spell.began),
            ended: spell.ended.map(system_time),
            is_over: spell.ended.is_some_and(|ended| now.saturating_sub(ended) > RELAPSE),
            cause: spell.cause,
            failure: spell.failure,
            failed: counts.failed,
            refused: counts.rejected,
            lowest_share: f64::from(spell.lowest) / 1000.0,
        }
    }
}

fn seen_when_edited((mut spell, entry): (Spell, &Entry)) -> (Spell, &Entry) {
    spell.seen = entry.edited;
    (spell, entry)
}

/// The latest incident as one writer last saw it.
#[derive(Debug, Default)]
pub(in crate::fleet) struct Chronicle {
    latest: Option<Entry>,
}

impl Chronicle {
    /// Adds to `request` what records `spell` and its `counts`. If that loses, try again.
    pub fn record(&self, spell: &Spell, counts: &Counts, request: &mut JournalRequest) {
        let latest = self.latest.as_ref().and_then(|entry| {
            Some(seen_when_edited((serde_json::from_str(&entry.text).ok()?, entry)).0)
        });
        let merged = match latest {
            // A later one has begun. To guess the id of this one could make one up.
            Some(latest) if spell.is_long_before(&latest) => return,
            Some(mut latest) if latest.goes_on_as(spell) => {
                latest.merge(spell.clone());
                latest
            }
            _ => spell.clone(),
        };
        let known = self.latest.as_ref().map(|entry| entry.text.clone()).unwrap_or_default();
        let incident = Section::INCIDENTS.put(merged.began, &merged, WEEK);
        let latest = Section::LATEST.put(LATEST_KEY, &merged, WEEK);
        request.list |= latest.text.as_ref() != Some(&known);
        request.edits.push(Edit { counts: counts.clone(), ..incident });
        request.edits.push(Edit { expected: Some(known), ..latest });
        request.read.push(Section::LATEST.name);
    }

    /// Takes in the reply to any write.
    pub fn read(&mut self, reply: &JournalReply) {
        self.latest = Section::LATEST.entries(reply).next().cloned();
    }
}
