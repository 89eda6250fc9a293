//! A breaker's journal: what is kept for operators, apart from all that a sync reads.

use std::time::Duration;

use crate::rules::Counts;

/// What an entry is taken to cost a store, in bytes, beyond its key, text and counts.
pub const ENTRY_OVERHEAD: usize = 120;

/// A request to edit a breaker's journal, to read it, or both.
///
/// A journal has sections, and a section has entries by key. Each entry has a text, counts and an
/// expiry of its own; once that has passed, the entry is absent. The journal is independent of its
/// breaker, and can outlive it. A store takes a request in by these steps, as one:
///
/// 1. If any edit does not find what it [expects](Edit::expected), goes on to step 4.
/// 2. Empties the journal, if asked to `clear` it.
/// 3. Carries out the `edits`, in order.
/// 4. Reads the sections in `read`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalRequest {
    /// Whether to remove every entry first.
    pub clear: bool,
    /// The changes to make: all of them, or none.
    pub edits: Vec<Edit>,
    /// The sections to read afterwards.
    pub read: Vec<&'static str>,
    /// Whether [`journals`](crate::Store::journals) is to name this one, until all that it holds
    /// afterwards has expired.
    pub list: bool,
}

impl JournalRequest {
    /// A request that makes these `edits`, and reads these sections.
    pub fn new(edits: Vec<Edit>, read: Vec<&'static str>) -> Self {
        Self { clear: false, edits, read, list: false }
    }
}

/// A change to one entry, which is added to the end of its section if it is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edit {
    /// The section: lower-case ASCII letters.
    pub section: &'static str,
    /// About how many bytes the section may hold. If adding this entry takes it past that, the
    /// earliest of the others go. Each counts for [`ENTRY_OVERHEAD`] more than its content.
    pub room: usize,
    /// The entry's key: any text but control characters, and not empty.
    pub key: String,
    /// The text that the entry must have, if that matters. An absent entry's is empty.
    pub expected: Option<String>,
    /// The entry's new text, unless that stays.
    pub text: Option<String>,
    /// What to add to its counts.
    pub counts: Counts,
    /// How long to keep it from now, in place of any earlier expiry.
    pub keep_for: Duration,
}

impl Edit {
    /// An edit that only keeps the entry, and expects nothing.
    pub fn new(
        section: &'static str,
        room: usize,
        key: impl Into<String>,
        keep_for: Duration,
    ) -> Self {
        Self { section, room, key: key.into(), keep_for, ..Self::default() }
    }
}

/// The reply to a [`JournalRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalReply {
    /// The store's time, in milliseconds since the Unix epoch.
    pub now: u64,
    /// Whether every edit found what it expected.
    pub won: bool,
    /// The entries of the sections that were asked for, each section's in the order of adding.
    pub entries: Vec<Entry>,
}

impl JournalReply {
    /// A reply with these fields, in the order in which they are declared.
    pub fn new(now: u64, won: bool, entries: Vec<Entry>) -> Self {
        Self { now, won, entries }
    }
}

/// One entry of a journal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its section.
    pub section: &'static str,
    /// Its key.
    pub key: String,
    /// When it was last edited, in milliseconds on the store's clock.
    pub edited: u64,
    /// Text that the store does not read.
    pub text: String,
    /// The sum of the counts of its edits.
    pub counts: Counts,
}

impl Entry {
    /// An entry with these fields, in the order in which they are declared.
    pub fn new(
        section: &'static str,
        key: impl Into<String>,
        edited: u64,
        text: impl Into<String>,
        counts: Counts,
    ) -> Self {
        Self { section, key: key.into(), edited, text: text.into(), counts }
    }
}
