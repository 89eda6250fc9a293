//! What operators have done to a breaker.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::section::{Section, WEEK};
use crate::fleet::serialize;
use crate::replica::{Order, Removal};
use crate::rules::{Millis, State, millis, system_time};
use crate::store::{Edit, JournalReply};

/// An operator's order that was carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Action {
    /// When, by the store's clock.
    #[serde(serialize_with = "serialize::timestamp")]
    pub at: SystemTime,
    /// Who gave it, in their own words: see [`Operator::by`](crate::Operator::by).
    pub by: String,
    /// What it was.
    pub kind: ActionKind,
    /// The deadline of an override or of live settings, if they had one.
    #[serde(serialize_with = "serialize::optional_timestamp")]
    pub until: Option<SystemTime>,
    /// Why.
    pub reason: Option<String>,
    /// The keys that were set, as TOML with one a line. Or the names of those that were unset,
    /// unless all were.
    pub keys: Option<String>,
}

/// Which of an [`Operator`](crate::Operator)'s orders an [`Action`] was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActionKind {
    /// An override that rejects every call.
    ForceOpen,
    /// An override that lets every call through.
    ForceClosed,
    /// The end of an override.
    Release,
    /// A reset.
    Reset,
    /// Live settings.
    Set,
    /// Live settings that are only tried.
    SetShadow,
    /// The removal of live settings.
    Unset,
    /// The removal of the breaker. It is only logged, since the history goes too.
    Delete,
}

impl fmt::Display for ActionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ForceOpen => "forced open",
            Self::ForceClosed => "forced closed",
            Self::Release => "released",
            Self::Reset => "reset",
            Self::Set => "set",
            Self::SetShadow => "set in shadow",
            Self::Unset => "unset",
            Self::Delete => "deleted",
        })
    }
}

/// One line, such as `forced open for 10m by ana@web-1: vendor upgrade`.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(keys) = &self.keys {
            write!(f, " {}", keys.replace('\n', ", "))?;
        }
        if let Some(lasting) = self.until.and_then(|until| until.duration_since(self.at).ok()) {
            write!(f, " for {}", humantime::format_duration(lasting))?;
        }
        write!(f, " by {}", self.by)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    at: Millis,
    by: String,
    kind: ActionKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<String>,
}

impl Action {
    /// The action that `order` was, and the edit that records it. `version` is the record's that it
    /// made, which no other order has.
    pub(in crate::fleet) fn of(order: &Order, by: &str, at: Millis, version: u64) -> (Self, Edit) {
        let (kind, lasting, reason, keys) = match order {
            Order::Force { state: State::ForcedClosed, lasting, note, .. } => {
                (ActionKind::ForceClosed, *lasting, note.clone(), None)
            }
            Order::Force { lasting, note, .. } => {
                (ActionKind::ForceOpen, *lasting, note.clone(), None)
            }
            Order::Release => (ActionKind::Release, None, None, None),
            Order::Reset => (ActionKind::Reset, None, None, None),
            Order::Set { amendment, lasting } => {
                let kind =
                    if amendment.is_shadow { ActionKind::SetShadow } else { ActionKind::Set };
                (kind, *lasting, amendment.reason.clone(), Some(amendment.keys.to_toml()))
            }
            Order::Unset(removal) => {
                let keys = match removal {
                    Removal::All => None,
                    Removal::Shadow => Some("the shadow policy".into()),
                    Removal::Keys(keys) => Some(keys.join("\n")),
                };
                (ActionKind::Unset, None, None, keys)
            }
            Order::Delete => (ActionKind::Delete, None, None, None),
        };
        let until = lasting.map(|lasting| at.saturating_add(millis(lasting)));
        let stored = Stored { at, by: by.into(), kind, until, reason, keys };
        let edit = Section::ACTIONS.put(version, &stored, WEEK);
        (Self::from_stored(stored), edit)
    }

    pub(super) fn all_in(reply: &JournalReply) -> Vec<Self> {
        Section::ACTIONS.values(reply).map(|(stored, _)| Self::from_stored(stored)).collect()
    }

    fn from_stored(Stored { at, by, kind, until, reason, keys }: Stored) -> Self {
        Self { at: system_time(at), by, kind, until: until.map(system_time), reason, keys }
    }
}
