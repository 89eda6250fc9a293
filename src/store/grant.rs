//! How a store grants quotas and places: what a worker asks, and what it gets back.
//!
//! A breaker's *books* hold *entries*, each an amount that counts until a time. An entry belongs to
//! a *pool*, such as one quota, and to a *class* there. The store knows nothing else about limits.

use std::sync::Arc;

use serde::Serialize;

/// The class of what has been spent. It is the first, so every [`Want`] counts it.
pub const SPENT: u8 = 0;
/// The class in which grants are entered. Later classes are lines of calls that wait.
pub const HELD: u8 = 1;

/// One worker's request of a breaker's books. A store takes it in by these steps:
///
/// 1. Forgets the entries that have lapsed. If `opened` is set and is not the books' own, it goes
///    no further.
/// 2. Raises each entry in `restored` to at least that amount.
/// 3. Takes each entry in `returned` out, as far as there is that much.
/// 4. Adds each of `booked`.
/// 5. Grants each of `wants` in turn, as [`Want`] describes.
/// 6. Keeps the books until every entry that an ask has left in them has lapsed, or would have.
///
/// An ask with nothing in its lists only reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ask {
    /// The [`opened`](Books::opened) of the books that the worker last read, if it relies on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened: Option<u64>,
    /// Entries of books that the store has lost.
    pub restored: Vec<Entry>,
    /// Entries that this worker made, and no longer needs.
    pub returned: Vec<Entry>,
    /// New entries, which need no room.
    pub booked: Vec<Booking>,
    /// Calls that need room.
    pub wants: Vec<Want>,
}

impl Ask {
    /// Whether it changes nothing.
    pub fn is_read(&self) -> bool {
        self.restored.is_empty()
            && self.returned.is_empty()
            && self.booked.is_empty()
            && self.wants.is_empty()
    }
}

/// An amount that counts until a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its pool: ASCII letters, digits and `:`.
    pub pool: Arc<str>,
    /// Its class in that pool.
    pub class: u8,
    /// When it lapses, in milliseconds on the store's clock. Entries of one class that lapse
    /// together are one entry.
    pub until: u64,
    /// How much it counts.
    pub amount: u64,
}

impl Entry {
    /// An entry with these fields.
    pub fn new(pool: impl Into<Arc<str>>, class: u8, until: u64, amount: u64) -> Self {
        Self { pool: pool.into(), class, until, amount }
    }
}

/// How long a new entry counts, in milliseconds. Rounding keeps the entries of a class few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Term {
    /// The least time.
    pub lasts: u64,
    /// It lapses at a multiple of this, which is at least 1.
    pub step: u64,
}

impl Term {
    /// A term with these fields.
    pub const fn new(lasts: u64, step: u64) -> Self {
        Self { lasts, step }
    }

    /// When an entry that is made at `now` lapses.
    pub fn until(self, now: u64) -> u64 {
        now.saturating_add(self.lasts).checked_next_multiple_of(self.step).unwrap_or(u64::MAX)
    }
}

/// An entry to be made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Booking {
    /// Its pool.
    pub pool: Arc<str>,
    /// Its class.
    pub class: u8,
    /// How long it counts.
    pub term: Term,
    /// How much it counts.
    pub amount: u64,
}

impl Booking {
    /// A booking with these fields.
    pub fn new(pool: impl Into<Arc<str>>, class: u8, term: Term, amount: u64) -> Self {
        Self { pool: pool.into(), class, term, amount }
    }
}

/// A number of like calls, each of which gets all that it needs or nothing.
///
/// A store grants as many as fit in every pool, and enters what they need there as [`HELD`]. In
/// each pool it counts the classes before `class`, so a want yields to the lines of earlier classes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Want {
    /// How many calls.
    pub calls: u64,
    /// Their class.
    pub class: u8,
    /// If they wait: what the calls that are not granted need is entered in their own class, for
    /// this term. Later wants of the ask that also wait then get nothing, so none jumps the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<Term>,
    /// What each call needs.
    pub needs: Vec<Need>,
}

impl Want {
    /// A want with these fields.
    pub fn new(calls: u64, class: u8, line: Option<Term>, needs: Vec<Need>) -> Self {
        Self { calls, class, line, needs }
    }
}

/// What one call needs of one pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Need {
    /// The pool.
    pub pool: Arc<str>,
    /// How much, which is at least 1.
    pub amount: u64,
    /// The most that the classes counted may add up to, with the grant.
    pub ceiling: u64,
    /// How long the grant is held.
    pub term: Term,
}

impl Need {
    /// A need with these fields.
    pub fn new(pool: impl Into<Arc<str>>, amount: u64, ceiling: u64, term: Term) -> Self {
        Self { pool: pool.into(), amount, ceiling, term }
    }
}

/// The reply to an [`Ask`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Books {
    /// The store's time, in milliseconds since the Unix epoch.
    pub now: u64,
    /// The store's time when these books got their first entry, if there are any books. A worker
    /// sees by it that earlier ones were lost.
    pub opened: Option<u64>,
    /// How many calls of each want were granted. It is empty if the ask went no further than step 1.
    pub granted: Vec<u64>,
    /// All the entries afterwards, in any order. Some may have lapsed.
    pub entries: Vec<Entry>,
}

impl Books {
    /// A reply with these fields.
    pub fn new(now: u64, opened: Option<u64>, granted: Vec<u64>, entries: Vec<Entry>) -> Self {
        Self { now, opened, granted, entries }
    }
}
