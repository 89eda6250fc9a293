//! What one worker has yet to write to one breaker's journal. It does no I/O.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use super::failures::Failures;
use super::pacer::{Pacer, SpareWrites, Urgency};
use super::section::Section;
use super::shadow::Trial;
use super::spell::Spell;
use super::traffic::Minutes;
use super::worker::{Description, MAX_LISTED};
use crate::fleet::origin::OwnKeys;
use crate::fleet::settings::Layers;
use crate::replica::Standing;
use crate::rules::{Counts, LINGER};
use crate::store::{Edit, Reading};

/// Failures are news if none have been written for this long.
const FAILURES_ARE_NEWS_AFTER: Duration = Duration::from_secs(60);
/// A worker stays listed for three times as long as it goes between writes, and at least this long.
const SHORTEST_LISTING: Duration = Duration::from_secs(60);
const REPEAT_KEYS_EVERY: Duration = Duration::from_secs(10 * 60);

/// One write.
pub(in crate::fleet) struct Report {
    pub edits: Vec<Edit>,
    /// The incident that the worker has seen, with its counts for that.
    pub spell: Option<(Spell, Counts)>,
    /// Whether the edits add to the breaker's history.
    pub is_history: bool,
}

/// The worker that writes, and the breaker that it writes of.
pub(in crate::fleet) struct Writer<'a> {
    pub breaker: &'a Arc<str>,
    pub host: &'a str,
    pub spare: &'a Arc<SpareWrites>,
    pub layers: &'a Layers,
}

#[derive(Debug)]
pub(super) struct Logbook {
    pacer: Pacer,
    /// Counts from before the store's time was known.
    early: Counts,
    minutes: Minutes,
    failures: Failures,
    /// The latest incident, until its end has been written.
    spell: Option<Spell>,
    /// This worker's calls in that incident.
    in_spell: Counts,
    /// Those since then, of which the last may have led to the next incident.
    since_spell: Counts,
    trial: Option<Box<Trial>>,
    written: Written,
}

/// What the journal was last told.
#[derive(Debug, Default)]
struct Written {
    /// Whether the worker was in trouble. `None` before its first write.
    has_trouble: Option<bool>,
    failures_at: Option<Duration>,
    /// The hash of its own keys, and when.
    keys: Option<(u64, Duration)>,
}

impl Logbook {
    pub fn new(now: Duration) -> Self {
        let (early, minutes, failures, in_spell, since_spell, written) = Default::default();
        let (pacer, spell, trial) = (Pacer::new(now), None, None);
        Self { pacer, early, minutes, failures, spell, in_spell, since_spell, trial, written }
    }

    pub fn add_label(&mut self, label: &str) {
        self.failures.add_label(label);
    }

    /// Takes in this worker's latest counts.
    pub fn count(&mut self, counts: &Counts, standing: &Standing<'_>) {
        self.failures.add_failed(counts.failed);
        let tally = if self.spell.is_some() { &mut self.in_spell } else { &mut self.since_spell };
        tally.failed += counts.failed;
        tally.rejected += counts.rejected;
        if !standing.has_view() {
            return self.early.merge(counts);
        }
        let now = standing.context().now;
        self.minutes.add(&std::mem::take(&mut self.early), now);
        self.minutes.add(counts, now);
        if let Some(trial) = self.trial_for(standing) {
            trial.count(counts, now);
        }
    }

    /// Takes in a reply that the replica has read. Only then is its view known to be current.
    pub fn observe(&mut self, reading: &Reading, standing: &Standing<'_>) {
        self.pacer.count_reply();
        if let Some(trial) = self.trial_for(standing) {
            trial.read(reading, standing.grace());
        }
        // A worker in shadow mode refuses nothing.
        let cx = standing.context();
        let found = Spell::find(standing.circuit(), standing.throttling(), cx.now);
        if self.follow(found.filter(|_| !cx.policy.shadow()), standing) {
            self.pacer.note_edge(cx.worker, standing.workers(), standing.now());
        }
    }

    /// Says whether an incident has begun or ended.
    fn follow(&mut self, found: Option<Spell>, standing: &Standing<'_>) -> bool {
        let is_going_on = self.spell.as_ref().is_some_and(|spell| spell.ended.is_none());
        let Some(mut found) = found else {
            if let Some(spell) = &mut self.spell {
                spell.end(standing.circuit(), standing.context().now);
            }
            return is_going_on;
        };
        found.failure = self.failures.commonest().map(Into::into);
        let is_new = match &mut self.spell {
            Some(spell) if spell.goes_on_as(&found) => {
                spell.merge(found);
                !is_going_on
            }
            other => {
                *other = Some(found);
                self.in_spell = Counts::default();
                true
            }
        };
        if is_new {
            // The failures that led to it, and the calls that were refused before this reply.
            let (before, window) = (std::mem::take(&mut self.since_spell), standing.own_window());
            self.in_spell.failed += before.failed.min(window.failed);
            self.in_spell.rejected += before.rejected.min(window.rejected);
        }
        is_new
    }

    fn trial_for(&mut self, standing: &Standing<'_>) -> Option<&mut Trial> {
        let set = standing.tuned.and_then(|tuned| tuned.shadow.as_ref());
        self.trial.take_if(|trial| set.is_none_or(|set| !trial.is_of(set)));
        let new = |set: &(_, _)| Box::new(Trial::new(set.clone(), standing.context().worker));
        let set = set?;
        Some(self.trial.get_or_insert_with(|| new(set)))
    }

    /// What to write, if a write is due. `chance` says whether another will come.
    pub fn poll_report(
        &mut self,
        chance: Chance,
        standing: &Standing<'_>,
        writer: &Writer<'_>,
    ) -> Option<Report> {
        let (urgency, now) = (self.urgency(chance, standing), standing.now());
        let waited = self.pacer.try_write(urgency, chance != Chance::Tick, writer.spare, now)?;

        let cx = standing.context();
        let mut edits: Vec<_> = self.minutes.take_edits(cx.now).collect();
        if self.has_failures() {
            self.written.failures_at = Some(now);
        }
        edits.extend(self.failures.take_edits(cx.policy.window().span(), cx.now));
        edits.extend(self.trial.as_mut().map(|trial| trial.take_edit()));
        edits.extend(self.describe_worker(standing, writer.host, waited));
        edits.extend(writer.layers.try_keys().and_then(|keys| self.describe_keys(&keys, standing)));

        let spell = self.spell.clone().map(|spell| (spell, std::mem::take(&mut self.in_spell)));
        self.spell.take_if(|spell| spell.ended.is_some());
        Some(Report { edits, spell, is_history: false })
    }

    fn has_failures(&self) -> bool {
        !self.failures.is_empty() || self.trial.as_ref().is_some_and(|trial| trial.has_refusals())
    }

    fn urgency(&self, chance: Chance, standing: &Standing<'_>) -> Urgency {
        if self.pacer.has_edge() {
            return Urgency::Edge;
        }
        let is_long_ago = |at| standing.now().saturating_sub(at) >= FAILURES_ARE_NEWS_AFTER;
        let has_trouble_to_tell = self.has_failures() || !self.in_spell.is_empty();
        let is_news = self.written.has_trouble != Some(Description::has_trouble(standing))
            || (self.has_failures() && self.written.failures_at.is_none_or(is_long_ago))
            || match chance {
                Chance::Tick => false,
                Chance::GoingIdle => has_trouble_to_tell,
                Chance::Flush => has_trouble_to_tell || !self.minutes.is_empty(),
            };
        if is_news { Urgency::News } else { Urgency::Routine }
    }

    fn describe_worker(
        &mut self,
        standing: &Standing<'_>,
        host: &str,
        waited: Duration,
    ) -> Option<Edit> {
        let has_trouble = Description::has_trouble(standing);
        let had_trouble = self.written.has_trouble.replace(has_trouble) == Some(true);
        let keep_for = waited.saturating_mul(3).clamp(SHORTEST_LISTING, LINGER);
        (has_trouble || had_trouble || standing.workers() <= MAX_LISTED)
            .then(|| Description::new(host, standing).to_edit(standing.context().worker, keep_for))
    }

    fn describe_keys(&mut self, keys: &OwnKeys, standing: &Standing<'_>) -> Option<Edit> {
        let hash =
            BuildHasherDefault::<DefaultHasher>::new().hash_one(serde_json::to_vec(keys).ok()?);
        let now = standing.now();
        if self.written.keys.is_some_and(|(old, at)| old == hash && now < at + REPEAT_KEYS_EVERY) {
            return None;
        }
        self.written.keys = Some((hash, now));
        let keep_for = standing.context().policy.window().length() + LINGER;
        let edit = Section::OWN_KEYS.put(format!("{hash:x}"), keys, keep_for);
        edit.text.as_ref().is_some_and(|text| text.len() < edit.room).then_some(edit)
    }
}

/// An occasion to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chance {
    Tick,
    GoingIdle,
    Flush,
}
