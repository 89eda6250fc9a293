//! The ask that is out, and how far the store has heard from this worker.

use std::time::Duration;

use super::queue::Mark;
use crate::rules::Millis;
use crate::store::grant::{Ask, Books};

#[derive(Debug, Default)]
pub(super) struct Exchange {
    /// The books that were last read.
    opened: Option<Millis>,
    stage: Stage,
    in_flight: Option<Sent>,
    heard_at: Duration,
    flush: Flush,
}

/// What the next ask has to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    InStep,
    /// The last ask failed. The next only reads, so that a frozen store does not find the same
    /// spending in many asks when it thaws.
    Doubtful,
    /// The store has lost its books, and the next ask puts back what was last read.
    Restoring,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Flush {
    #[default]
    None,
    Wanted,
    Sent,
}

#[derive(Debug)]
pub(super) struct Sent {
    pub ask: Ask,
    /// The calls that had come when it was made.
    pub mark: Mark,
    pub was_late: bool,
}

/// What a reply turned out to be.
pub(super) enum Reply {
    CarriedOut(Sent),
    /// It shows only that the store answers again.
    Read,
    /// The books are not those that were last read, and the store has done nothing.
    Lost,
}

impl Exchange {
    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// When the store last answered.
    pub fn heard_at(&self) -> Duration {
        self.heard_at
    }

    /// An empty ask. Books expire once nothing in them counts, so it names them only if the worker
    /// `knows_entries`.
    pub fn new_ask(&self, knows_entries: bool) -> Ask {
        Ask { opened: self.opened.filter(|_| knows_entries), ..Ask::default() }
    }

    pub fn send(&mut self, ask: Ask, mark: Mark) {
        self.in_flight = Some(Sent { ask, mark, was_late: false });
        if self.flush == Flush::Wanted {
            self.flush = Flush::Sent;
        }
    }

    pub fn mark_late(&mut self) {
        if let Some(sent) = &mut self.in_flight {
            sent.was_late = true;
        }
    }

    pub fn receive(&mut self, books: &Books, now: Duration) -> Option<Reply> {
        let sent = self.in_flight.take()?;
        self.heard_at = now;
        let is_lost = sent.ask.opened.is_some() && sent.ask.opened != books.opened;
        let (reply, stage, opened) = match self.stage {
            _ if is_lost => (Reply::Lost, Stage::Restoring, None),
            Stage::Doubtful => (Reply::Read, Stage::InStep, self.opened),
            _ => (Reply::CarriedOut(sent), Stage::InStep, books.opened),
        };
        self.stage = stage;
        self.opened = opened;
        if self.flush == Flush::Sent {
            let is_done = matches!(reply, Reply::CarriedOut(_));
            self.flush = if is_done { Flush::None } else { Flush::Wanted };
        }
        Some(reply)
    }

    /// The ask that is out has failed. Says whether there was one.
    pub fn fail(&mut self) -> bool {
        if self.stage == Stage::InStep {
            self.stage = Stage::Doubtful;
        }
        self.flush = Flush::None;
        self.in_flight.take().is_some()
    }

    pub fn start_flush(&mut self) {
        self.flush = Flush::Wanted;
    }

    pub fn is_flushing(&self) -> bool {
        self.flush != Flush::None
    }
}
