//! A stretch of time in which a breaker turned calls away, and how two views of one are joined.

use serde::{Deserialize, Serialize};

use crate::rules::{Circuit, Millis, Reason, State, ThrottleCause, Throttling, millis};

/// Trouble that comes back within this time is the same incident.
pub(super) const RELAPSE: Millis = 5_000;
/// The same, where nobody saw the trouble end.
const SILENCE: Millis = 60_000;
/// Workers see an incident end at slightly different times, which is not worth a write.
const SAME_END: Millis = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::fleet) struct Spell {
    pub began: Millis,
    /// When the trouble was last seen. In the journal, that is when its entry was edited.
    #[serde(skip)]
    pub seen: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Millis>,
    /// When it will end by itself, as an override with a deadline does.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Millis>,
    pub cause: String,
    /// Of several causes, the one with the highest rank is told.
    rank: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The lowest share of calls that was admitted, in thousandths.
    pub lowest: u16,
}

impl Spell {
    /// The trouble that there is `now`, if any.
    pub fn find(circuit: &Circuit, throttling: Option<Throttling>, now: Millis) -> Option<Self> {
        let (began, cause, rank, share) = match circuit.state(now) {
            State::ForcedClosed => return None,
            State::Closed => {
                let throttling = throttling.filter(|it| it.share() < 1.0)?;
                let rank = match throttling.cause() {
                    ThrottleCause::Recovering => 0,
                    ThrottleCause::Testing => 1,
                    ThrottleCause::Stalled => 2,
                    ThrottleCause::Overloaded => 3,
                };
                (now, format!("throttled: {}", throttling.cause()), rank, throttling.share())
            }
            State::Open | State::HalfOpen | State::ForcedOpen => {
                let cause = circuit.cause(now)?;
                (cause.at.min(now), cause.to_string(), 4, 0.0)
            }
        };
        let has_deadline = circuit.is_paused(now)
            || circuit.cause(now).is_some_and(|it| it.reason == Reason::Forced);
        let left = circuit.time_left(now).filter(|_| has_deadline);
        let until = left.map(|left| now.saturating_add(millis(left)));
        let lowest = (1000.0 * share).round() as u16;
        Some(Self { began, seen: now, ended: None, until, cause, rank, failure: None, lowest })
    }

    /// Whether `later` is the same incident.
    pub fn goes_on_as(&self, later: &Self) -> bool {
        let unseen_until = self.seen.saturating_add(SILENCE);
        later.began <= self.ended.map_or(unseen_until, |ended| ended.saturating_add(RELAPSE))
    }

    pub fn is_long_before(&self, other: &Self) -> bool {
        self.ended.unwrap_or(self.seen).saturating_add(RELAPSE) < other.began
    }

    /// Takes in another view of the same incident. Its beginning stays, and so serves as its id.
    pub fn merge(&mut self, other: Self) {
        if other.rank > self.rank {
            self.rank = other.rank;
            self.cause = other.cause;
        }
        self.lowest = self.lowest.min(other.lowest);
        self.failure = self.failure.take().or(other.failure);
        self.ended = match (self.ended, other.ended) {
            (None, Some(theirs)) => Some(theirs.max(self.seen)),
            (Some(ours), Some(theirs)) if theirs > ours.saturating_add(SAME_END) => Some(theirs),
            (Some(ours), None) if other.seen >= ours => None,
            (ours, _) => ours,
        };
        self.until = other.until.filter(|_| self.ended.is_none());
        self.seen = self.seen.max(other.seen);
    }

    /// Notes that `circuit` is out of trouble `now`.
    pub fn end(&mut self, circuit: &Circuit, now: Millis) {
        if self.ended.is_none() {
            let last_change = circuit.history_after(0).last().map_or(0, |it| it.at);
            let deadline = self.until.take().filter(|until| *until <= now);
            self.ended = Some(deadline.unwrap_or(last_change).min(now).max(self.seen));
        }
    }
}
