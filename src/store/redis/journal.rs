//! The arguments and the reply of `lua/journal.lua`.

use redis::ToRedisArgs;

use super::hash::read_counts;
use super::request::Operation;
use crate::rules::millis;
use crate::store::{Edit, Entry, JournalRequest};

/// The keys and values of one section.
pub(super) type Section = Vec<(Vec<u8>, Vec<u8>)>;

pub(super) fn operation(request: &JournalRequest) -> Operation {
    if request.clear || !request.edits.is_empty() { Operation::Write } else { Operation::Read }
}

pub(super) fn arguments(request: &JournalRequest) -> impl ToRedisArgs {
    let optional =
        |text: &Option<String>| text.as_ref().map_or(String::new(), |it| format!("={it}"));
    let edit = |edit: &Edit| {
        let counts: Vec<_> = edit.counts.iter().map(|(name, it)| format!("{name}={it}")).collect();
        let (expected, text) = (optional(&edit.expected), optional(&edit.text));
        let keep_for = millis(edit.keep_for);
        (edit.section, edit.room, edit.key.clone(), expected, text, counts.join(" "), keep_for)
    };
    (request.read.join(" "), request.clear, request.edits.iter().map(edit).collect::<Vec<_>>())
}

/// An entry that is garbled is passed over.
pub(super) fn entries(request: &JournalRequest, sections: &[Section]) -> Vec<Entry> {
    let all = request.read.iter().zip(sections).flat_map(|(name, section)| {
        section.iter().filter_map(|(key, value)| read_entry(name, key, value))
    });
    all.collect()
}

fn read_entry(section: &'static str, key: &[u8], value: &[u8]) -> Option<Entry> {
    let (head, text) = str::from_utf8(value).ok()?.split_once('|')?;
    let (edited, counts) = head.split_once(' ')?.1.split_once(' ')?;
    let counts = read_counts(counts.as_bytes())?;
    Some(Entry::new(section, str::from_utf8(key).ok()?, edited.parse().ok()?, text, counts))
}
