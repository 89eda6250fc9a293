//! How many workers share a breaker's limits. Each enters itself in a pool of its own.

use std::sync::Arc;
use std::time::Duration;

use super::balances::Balances;
use crate::store::grant::{Ask, Booking, Books, Entry, HELD, Term};

/// A worker that has been quiet for this long is no longer counted.
const TERM: Term = Term::new(60_000, 5_000);
const RENEW_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Roster {
    pool: Arc<str>,
    balances: Balances,
    workers: u64,
    /// This worker's entry, until it is returned, and when that was made.
    entry: Option<Entry>,
    entered_at: Option<Duration>,
}

impl Default for Roster {
    fn default() -> Self {
        let (pool, balances) = ("workers".into(), Balances::default());
        Self { pool, balances, workers: 1, entry: None, entered_at: None }
    }
}

impl Roster {
    pub fn workers(&self) -> u64 {
        self.workers
    }

    /// Whether the others have left a share for this worker.
    pub fn is_counted(&self, now: Duration) -> bool {
        self.entered_at.is_some_and(|at| now < at + Duration::from_millis(TERM.lasts))
    }

    pub fn known_entries(&self, now: Duration) -> impl Iterator<Item = Entry> {
        self.balances.entries(&self.pool, now)
    }

    pub fn write(&mut self, ask: &mut Ask, now: Duration) {
        if self.entered_at.is_none_or(|at| now >= at + RENEW_AFTER) {
            ask.returned.extend(self.entry.take());
            ask.booked.push(Booking {
                pool: Arc::clone(&self.pool),
                class: HELD,
                term: TERM,
                amount: 1,
            });
        }
    }

    /// The store has carried out `ask`, and left `books`.
    pub fn read(&mut self, ask: &Ask, books: &Books, now: Duration) {
        self.balances = Balances::read(&self.pool, books, now);
        self.workers = self.balances.total(HELD, now).max(1);
        if ask.booked.iter().any(|booking| booking.pool == self.pool) {
            self.entry = Some(Entry::new(Arc::clone(&self.pool), HELD, TERM.until(books.now), 1));
            self.entered_at = Some(now);
        }
    }
}
