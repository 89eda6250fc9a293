//! The names of a namespace's keys and of its channel.

use std::ops::RangeInclusive;

use super::discovery::slot_of;
use crate::store::StoreError;

/// It is in every key, so that a later format can live beside this one.
const FORMAT: u32 = 1;
const MAX_NAMESPACE: usize = 64;
/// This many are enough for one of them to land in any given slot.
const MAX_SCRATCH_KEYS: u32 = 1 << 20;

/// The keys of one namespace.
#[derive(Clone, Debug)]
pub(super) struct Keys {
    prefix: String,
}

impl Keys {
    pub fn new(namespace: &str) -> Result<Self, StoreError> {
        // A `/` would let one namespace be a prefix of another, a `{` would put all its breakers on
        // one shard, and an ACL pattern would read some other characters as wildcards.
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        if !(1..=MAX_NAMESPACE).contains(&namespace.len()) || !namespace.chars().all(allowed) {
            return Err(StoreError::invalid(format_args!(
                "a namespace is 1 to {MAX_NAMESPACE} ASCII letters, digits, `.`, `_`, `-` or `:`"
            )));
        }
        Ok(Self { prefix: format!("fleetbreak:{FORMAT}:{namespace}/") })
    }

    pub fn breaker(&self, name: &str) -> String {
        format!("{}breaker/{name}", self.prefix)
    }

    pub fn books(&self, name: &str) -> String {
        format!("{}books/{name}", self.prefix)
    }

    pub fn index(&self) -> String {
        format!("{}index", self.prefix)
    }

    pub fn journal(&self, name: &str) -> String {
        format!("{}journal/{name}", self.prefix)
    }

    pub fn journal_index(&self) -> String {
        format!("{}journals", self.prefix)
    }

    /// A key in one of `slots` that holds nothing, for trying out a server.
    pub fn scratch_in(&self, slots: &RangeInclusive<u16>) -> Option<String> {
        let mut keys = (0..MAX_SCRATCH_KEYS).map(|nth| format!("{}check/{nth}", self.prefix));
        keys.find(|key| slots.contains(&slot_of(key)))
    }

    pub fn channel(&self) -> String {
        format!("{}changes", self.prefix)
    }
}
