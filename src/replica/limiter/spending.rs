//! What this worker has spent of one quota, and how far the store knows of it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::rules::{Millis, millis};
use crate::store::grant::Term;

#[derive(Debug, Default)]
pub(super) struct Spending {
    /// The oldest first.
    items: VecDeque<Item>,
    /// Corrections that wait for the ask that is out: when the call was charged, and how much less.
    refunds: Vec<(Duration, u64)>,
}

/// What was spent within one step of time.
#[derive(Debug)]
struct Item {
    /// When the last of it was.
    latest: Duration,
    amount: u64,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sent(Term),
    /// The store counts it until this time, and counts this much too much.
    Booked {
        until: Millis,
        excess: u64,
    },
}

impl Spending {
    /// Adds `amount`, which counts for `term`.
    pub fn add(&mut self, amount: u64, term: Term, now: Duration) {
        if amount == 0 {
            return;
        }
        self.expire(term, now);
        let step_of = |time| millis(time) / term.step;
        match self.items.back_mut() {
            Some(last) if last.stage == Stage::Unsent && step_of(last.latest) == step_of(now) => {
                last.latest = now;
                last.amount = last.amount.saturating_add(amount);
            }
            _ => self.items.push_back(Item { latest: now, amount, stage: Stage::Unsent }),
        }
    }

    /// Takes back `amount` of what a call was charged at `charged_at`.
    pub fn refund(&mut self, charged_at: Duration, amount: u64, term: Term, now: Duration) {
        // Taking it from later spending would free what has not lapsed.
        if amount > 0 && is_live(charged_at, term, now) {
            self.refunds.push((charged_at, amount));
            self.apply_refunds();
        }
    }

    fn apply_refunds(&mut self) {
        self.refunds.retain_mut(|(charged_at, left)| {
            let first = self.items.partition_point(|item| item.latest < *charged_at);
            for item in self.items.range_mut(first..) {
                let amount = item.amount.min(*left);
                match &mut item.stage {
                    Stage::Sent(_) => return true,
                    Stage::Booked { excess, .. } => *excess += amount,
                    Stage::Unsent => {}
                }
                item.amount -= amount;
                *left -= amount;
                // If an item ends at the very time of the charge, that may be in the next.
                if *left == 0 || item.latest > *charged_at {
                    break;
                }
            }
            false
        });
    }

    /// All that still counts, of what was spent from `since` on.
    pub fn total(&self, since: Duration, term: Term, now: Duration) -> u64 {
        let counts = |item: &&Item| item.latest >= since && is_live(item.latest, term, now);
        self.items.iter().rev().take_while(counts).map(|it| it.amount).fold(0, u64::saturating_add)
    }

    /// What the store has not been told of, or has not confirmed.
    pub fn unsent(&self) -> u64 {
        let unsent =
            self.items.iter().rev().take_while(|it| !matches!(it.stage, Stage::Booked { .. }));
        unsent.map(|item| item.amount).fold(0, u64::saturating_add)
    }

    /// Whether the store has yet to hear of anything.
    pub fn has_news(&self) -> bool {
        self.items.iter().rev().any(|item| match item.stage {
            Stage::Unsent => true,
            Stage::Sent(_) => false,
            Stage::Booked { excess, .. } => excess > 0,
        })
    }

    /// Takes the amounts to return, each with the time at which it would have lapsed.
    pub fn take_excess(&mut self) -> impl Iterator<Item = (Millis, u64)> {
        self.items.iter_mut().filter_map(|item| match &mut item.stage {
            Stage::Booked { until, excess: excess @ 1.. } => Some((*until, std::mem::take(excess))),
            _ => None,
        })
    }

    /// Takes the amounts to book, each with what is left of its `term`.
    pub fn send(&mut self, term: Term, now: Duration) -> impl Iterator<Item = (Term, u64)> {
        self.expire(term, now);
        self.items.iter_mut().filter(|item| item.stage == Stage::Unsent).map(move |item| {
            let age = millis(now.saturating_sub(item.latest));
            let left = Term::new(term.lasts.saturating_sub(age), term.step);
            item.stage = Stage::Sent(left);
            (left, item.amount)
        })
    }

    /// What was sent was booked at `store_time`. With `None` it may not have been, and is sent
    /// again: to count spending twice is safe, and to miss it is not.
    pub fn arrived(&mut self, store_time: Option<Millis>) {
        for item in &mut self.items {
            if let Stage::Sent(term) = item.stage {
                let booked = |time| Stage::Booked { until: term.until(time), excess: 0 };
                item.stage = store_time.map_or(Stage::Unsent, booked);
            }
        }
        self.apply_refunds();
        self.merge_booked();
    }

    /// Makes one item of those that lapse together, so that a long quota has few.
    fn merge_booked(&mut self) {
        let mut merged = VecDeque::<Item>::with_capacity(self.items.len());
        for item in self.items.drain(..) {
            match merged.back_mut() {
                Some(last)
                    if last.stage == item.stage
                        && matches!(item.stage, Stage::Booked { excess: 0, .. }) =>
                {
                    last.latest = item.latest;
                    last.amount = last.amount.saturating_add(item.amount);
                }
                _ => merged.push_back(item),
            }
        }
        self.items = merged;
    }

    /// The store has lost its books. What is put back may not include this worker's part of an
    /// entry, so nothing is returned from it.
    pub fn disown(&mut self) {
        for item in &mut self.items {
            if let Stage::Booked { until, .. } = &mut item.stage {
                *until = 0;
            }
        }
    }

    fn expire(&mut self, term: Term, now: Duration) {
        while self.items.pop_front_if(|first| !is_live(first.latest, term, now)).is_some() {}
    }
}

fn is_live(spent_at: Duration, term: Term, now: Duration) -> bool {
    millis(now.saturating_sub(spent_at)) < term.lasts
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Term = Term::new(1_000, 10);

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn spending_is_booked_for_what_is_left_of_its_term_and_again_if_its_fate_is_unknown() {
        let mut spending = Spending::default();
        spending.add(3, TERM, ms(0));
        spending.add(4, TERM, ms(40));
        let sent = |spending: &mut Spending| -> Vec<_> {
            spending.send(TERM, ms(100)).map(|(term, amount)| (term.lasts, amount)).collect()
        };
        assert_eq!(sent(&mut spending), [(900, 3), (940, 4)]);
        spending.arrived(None);
        assert_eq!(sent(&mut spending), [(900, 3), (940, 4)]);
        spending.arrived(Some(5_000));
        assert_eq!(sent(&mut spending), []);
    }

    #[test]
    fn a_refund_comes_out_of_the_entry_that_was_charged_and_never_out_of_a_later_one() {
        let mut spending = Spending::default();
        spending.add(10, TERM, ms(0));
        spending.add(10, TERM, ms(500));
        assert_eq!(spending.send(TERM, ms(500)).count(), 2);
        spending.refund(ms(0), 4, TERM, ms(501));
        spending.arrived(Some(500));
        spending.refund(ms(0), 5, TERM, ms(1_000));
        assert_eq!(spending.take_excess().collect::<Vec<_>>(), [(1_000, 4)]);
        assert_eq!(spending.total(ms(0), TERM, ms(1_000)), 10);
    }
}
