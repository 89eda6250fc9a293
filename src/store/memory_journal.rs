//! The journals of a [`MemoryStore`](super::MemoryStore).

use std::collections::HashMap;

use super::journal::{ENTRY_OVERHEAD, Edit, Entry, JournalReply, JournalRequest};
use crate::rules::{Millis, millis};

const MAX_JOURNALS: usize = 4_096;

#[derive(Default)]
pub(super) struct Journals(HashMap<String, Journal>);

#[derive(Default)]
struct Journal {
    /// In the order of adding, each with its expiry.
    entries: Vec<(Entry, Millis)>,
    listed_until: Millis,
}

impl Journals {
    pub fn take_in(&mut self, name: &str, request: &JournalRequest, now: Millis) -> JournalReply {
        let mut journal = self.0.remove(name).unwrap_or_default();
        let reply = journal.take_in(request, now);
        if !journal.entries.is_empty() {
            self.make_room();
            self.0.insert(name.into(), journal);
        }
        reply
    }

    pub fn listed(&self, now: Millis) -> Vec<String> {
        let listed = self.0.iter().filter(|(_, journal)| now < journal.listed_until);
        listed.map(|(name, _)| name.clone()).collect()
    }

    /// Frees the quarter that is nearest to expiry, so that the sort is rare.
    fn make_room(&mut self) {
        if self.0.len() < MAX_JOURNALS {
            return;
        }
        let mut ranked: Vec<_> =
            self.0.iter().map(|(name, it)| (it.expiry(), name.clone())).collect();
        ranked.sort_unstable();
        for (_, name) in &ranked[..MAX_JOURNALS / 4] {
            self.0.remove(name);
        }
    }
}

impl Journal {
    fn take_in(&mut self, request: &JournalRequest, now: Millis) -> JournalReply {
        self.entries.retain(|(_, expires)| now < *expires);
        let won = request.edits.iter().all(|edit| {
            let text = self.position(edit).map_or("", |found| &self.entries[found].0.text);
            edit.expected.as_ref().is_none_or(|expected| expected == text)
        });
        if won {
            if request.clear {
                *self = Self::default();
            }
            for edit in &request.edits {
                self.edit(edit, now);
            }
            if request.list {
                self.listed_until = self.expiry();
            }
        }
        let entries = request.read.iter().flat_map(|section| self.section(section)).cloned();
        JournalReply::new(now, won, entries.collect())
    }

    fn edit(&mut self, edit: &Edit, now: Millis) {
        let found = self.position(edit);
        let position = found.unwrap_or_else(|| {
            let blank = Entry { section: edit.section, key: edit.key.clone(), ..Entry::default() };
            self.entries.push((blank, now));
            self.entries.len() - 1
        });
        let (entry, expires) = &mut self.entries[position];
        *expires = now.saturating_add(millis(edit.keep_for));
        entry.edited = now;
        entry.counts.merge(&edit.counts);
        if let Some(text) = &edit.text {
            entry.text.clone_from(text);
        }
        if found.is_none() {
            self.trim(edit);
        }
    }

    /// Makes room for the entry that `edit` has just added.
    fn trim(&mut self, edit: &Edit) {
        let mut used: usize = self.section(edit.section).map(size).sum();
        self.entries.retain(|(entry, _)| {
            let goes = used > edit.room && entry.section == edit.section && entry.key != edit.key;
            if goes {
                used -= size(entry);
            }
            !goes
        });
    }

    fn position(&self, edit: &Edit) -> Option<usize> {
        self.entries.iter().position(|(it, _)| it.section == edit.section && it.key == edit.key)
    }

    fn section(&self, section: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(entry, _)| entry).filter(move |entry| entry.section == section)
    }

    fn expiry(&self) -> Millis {
        self.entries.iter().map(|(_, expires)| *expires).max().unwrap_or(0)
    }
}

fn size(entry: &Entry) -> usize {
    let counts = entry.counts.iter().map(|(name, count)| format!("{name}={count} ").len());
    ENTRY_OVERHEAD + entry.key.len() + entry.text.len() + counts.sum::<usize>()
}
