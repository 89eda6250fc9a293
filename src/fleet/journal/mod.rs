//! What a fleet writes down for its operators: incidents, actions, traffic, failures and workers.
//!
//! It all lies in each breaker's [journal](crate::store::JournalRequest), a file here for each
//! section. No call waits for a journal, and no rule reads one. A worker gathers what it has to say
//! in a `Logbook`, and its `Scribe` writes that as seldom as its `Pacer` allows.

mod action;
mod failures;
mod history;
mod incident;
mod logbook;
mod pacer;
mod scribe;
mod section;
mod shadow;
mod spell;
mod traffic;
mod worker;

pub use action::{Action, ActionKind};
pub use failures::FailureCount;
pub use history::History;
pub use incident::Incident;
pub use shadow::ShadowReport;
pub use traffic::Minute;
pub use worker::{Worker, Workers};

pub(super) use incident::Chronicle;
pub(super) use logbook::{Report, Writer};
pub(super) use pacer::SpareWrites;
pub(super) use scribe::{Scribe, send, write};
pub(super) use section::Section;
pub(super) use spell::Spell;
