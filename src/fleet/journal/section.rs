//! The sections of a journal, and the room that each has.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Edit, Entry, JournalReply};

pub(super) const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// Together they have 55 kB, which keeps a breaker and its journal under 64 kB.
#[derive(Clone, Copy, Debug)]
pub(in crate::fleet) struct Section {
    pub name: &'static str,
    room: usize,
}

impl Section {
    pub const MINUTES: Self = Self { name: "minute", room: 21_000 };
    pub const INCIDENTS: Self = Self { name: "incident", room: 13_000 };
    /// A copy of the newest incident, on which workers agree before they add to it.
    pub const LATEST: Self = Self { name: "latest", room: 500 };
    pub const ACTIONS: Self = Self { name: "action", room: 6_000 };
    pub const WORKERS: Self = Self { name: "worker", room: 6_500 };
    pub const FAILURES: Self = Self { name: "failure", room: 2_500 };
    pub const OWN_KEYS: Self = Self { name: "keys", room: 1_300 };
    pub const SHADOW: Self = Self { name: "shadow", room: 200 };
    pub const CLAIMS: Self = Self { name: "claim", room: 4_000 };

    pub fn edit(self, key: impl ToString, keep_for: Duration) -> Edit {
        Edit::new(self.name, self.room, key.to_string(), keep_for)
    }

    /// An edit that stores `value` as its entry's text.
    pub fn put(self, key: impl ToString, value: &impl Serialize, keep_for: Duration) -> Edit {
        Edit { text: serde_json::to_string(value).ok(), ..self.edit(key, keep_for) }
    }

    /// An edit that only the first to make it wins.
    pub fn claim(self, key: &str) -> Edit {
        Edit { expected: Some(String::new()), ..self.put(key, &true, WEEK) }
    }

    pub fn entries(self, reply: &JournalReply) -> impl Iterator<Item = &Entry> {
        reply.entries.iter().filter(move |entry| entry.section == self.name)
    }

    /// The values that were [`put`](Self::put), but for those that this release cannot read.
    pub fn values<T: DeserializeOwned>(
        self,
        reply: &JournalReply,
    ) -> impl Iterator<Item = (T, &Entry)> {
        self.entries(reply).filter_map(|it| Some((serde_json::from_str(&it.text).ok()?, it)))
    }
}
