//! The commonest recent failures, by label.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::section::Section;
use crate::rules::{Counts, Millis};
use crate::store::{Edit, JournalReply};

const MAX_LABELS: usize = 8;
const MAX_LABEL_BYTES: usize = 48;
/// Failures are counted in slices of this length, or of the window's, and the last two are kept.
const SLICE: Millis = 5 * 60_000;
/// A label is out of date once others have gone on for this long without it.
const OUT_OF_DATE: Millis = 30_000;

/// How often calls have lately failed in one way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FailureCount {
    /// A word or two, such as `status 503`, or the program's [own](crate::Permit::failure_as). It is
    /// `error` if nothing more is known, and never an error's text.
    pub label: String,
    /// How many attempts, in the whole fleet.
    pub count: u64,
}

impl FailureCount {
    /// The label of failures that were given none, and of those whose label found no room.
    pub(crate) const UNLABELLED: &str = "error";

    /// The commonest first, but those that have stopped go after those that have gone on, so that
    /// an earlier incident does not explain this one.
    pub(in crate::fleet) fn all_in(reply: &JournalReply) -> Vec<Self> {
        let mut totals = BTreeMap::<&str, (u64, Millis)>::new();
        for entry in Section::FAILURES.entries(reply) {
            if let Some((_slice, label)) = entry.key.split_once(' ') {
                let (count, seen) = totals.entry(label).or_default();
                *count = count.saturating_add(entry.counts.failed);
                *seen = entry.edited.max(*seen);
            }
        }
        let latest = totals.values().map(|&(_, seen)| seen).max().unwrap_or(0);
        let mut all = Vec::from_iter(totals);
        all.sort_by_key(|&(_, (count, seen))| (latest - seen > OUT_OF_DATE, Reverse(count)));
        all.truncate(MAX_LABELS);
        all.into_iter().map(|(label, (count, _))| Self { label: label.into(), count }).collect()
    }
}

/// One worker's failures since it last wrote.
#[derive(Debug, Default)]
pub(super) struct Failures {
    by_label: Vec<FailureCount>,
    /// Failed calls, less labels. A label comes a moment before its failure, so it can be negative.
    unlabelled: i64,
}

impl Failures {
    pub fn is_empty(&self) -> bool {
        self.by_label.is_empty() && self.unlabelled <= 0
    }

    pub fn add_label(&mut self, label: &str) {
        let label = label[..label.floor_char_boundary(MAX_LABEL_BYTES)].trim();
        let label = label.replace(char::is_control, " ");
        if let Some(known) = self.by_label.iter_mut().find(|it| it.label == label) {
            known.count += 1;
        } else if self.by_label.len() < MAX_LABELS && !label.is_empty() {
            self.by_label.push(FailureCount { label, count: 1 });
        } else {
            return;
        }
        self.unlabelled -= 1;
    }

    pub fn add_failed(&mut self, calls: u64) {
        self.unlabelled = self.unlabelled.saturating_add_unsigned(calls);
    }

    pub fn commonest(&self) -> Option<&str> {
        self.by_label.iter().max_by_key(|it| it.count).map(|it| &*it.label)
    }

    pub fn take_edits(&mut self, window: Millis, now: Millis) -> Vec<Edit> {
        let Self { mut by_label, unlabelled } = std::mem::take(self);
        // Retries have labels but are not failed calls, so only this write's may be owed.
        let labelled: u64 = by_label.iter().map(|it| it.count).sum();
        self.unlabelled = unlabelled.clamp(0i64.saturating_sub_unsigned(labelled), 0);
        if unlabelled > 0 {
            by_label.push(FailureCount {
                label: FailureCount::UNLABELLED.into(),
                count: unlabelled as u64,
            });
        }
        let length = window.max(SLICE);
        let keep_for = Duration::from_millis(2 * length - now % length);
        let edit = |FailureCount { label, count }| Edit {
            counts: Counts::with(|counts| counts.failed = count),
            ..Section::FAILURES.edit(format!("{} {label}", now / length), keep_for)
        };
        by_label.into_iter().map(edit).collect()
    }
}
