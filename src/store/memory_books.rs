//! The breakers' books, as the memory store keeps them. `lua/grant.lua` does the same in Redis.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::grant::{Ask, Books, Entry, HELD, Need, Term, Want};
use crate::rules::{Account, Millis};

#[derive(Debug, Default)]
pub(super) struct AllBooks {
    by_breaker: HashMap<String, BreakerBooks>,
    /// How many books were left by the last sweep.
    swept_to: usize,
}

impl AllBooks {
    pub fn grant(&mut self, breaker: &str, ask: &Ask, now: Millis) -> Books {
        // Only books that have expired go, since to forget others would grant a window twice.
        if self.by_breaker.len() > 2 * self.swept_to {
            self.by_breaker.retain(|_, books| now < books.expires);
            self.swept_to = self.by_breaker.len();
        }
        let books = self.by_breaker.entry(breaker.into()).or_default();
        if now >= books.expires {
            *books = BreakerBooks::default();
        }
        books.grant(ask, now)
    }
}

#[derive(Debug, Default)]
struct BreakerBooks {
    opened: Option<Millis>,
    expires: Millis,
    accounts: BTreeMap<(Arc<str>, u8), Account>,
}

impl BreakerBooks {
    /// Takes the steps that [`Ask`] describes.
    fn grant(&mut self, ask: &Ask, now: Millis) -> Books {
        self.accounts.retain(|_, account| {
            account.expire(now);
            account.total(now) > 0
        });
        let goes_on = ask.opened.is_none() || ask.opened == self.opened;
        let granted = if goes_on { self.take_in(ask, now) } else { Vec::new() };

        let mut entries = Vec::new();
        for ((pool, class), account) in &self.accounts {
            for (until, amount) in account.entries(now) {
                self.expires = self.expires.max(until);
                self.opened.get_or_insert(now);
                entries.push(Entry::new(Arc::clone(pool), *class, until, amount));
            }
        }
        Books { now, opened: self.opened, granted, entries }
    }

    fn take_in(&mut self, ask: &Ask, now: Millis) -> Vec<u64> {
        for entry in &ask.restored {
            self.account(&entry.pool, entry.class).raise(entry.until, entry.amount);
        }
        for entry in &ask.returned {
            self.account(&entry.pool, entry.class).remove(entry.until, entry.amount);
        }
        for booking in &ask.booked {
            self.account(&booking.pool, booking.class).add(booking.term.until(now), booking.amount);
        }
        let mut has_line = false;
        let grant = |want: &Want| {
            let fitting = want.needs.iter().map(|need| self.calls_that_fit(need, want.class, now));
            let is_behind = has_line && want.line.is_some();
            let granted = if is_behind { 0 } else { fitting.fold(want.calls, u64::min) };
            for need in &want.needs {
                self.enter(need, HELD, need.term, granted, now);
                if let Some(line) = want.line {
                    self.enter(need, want.class, line, want.calls - granted, now);
                }
            }
            has_line |= want.line.is_some() && granted < want.calls;
            granted
        };
        ask.wants.iter().map(grant).collect()
    }

    fn calls_that_fit(&self, need: &Need, class: u8, now: Millis) -> u64 {
        let of_pool = |class| (Arc::clone(&need.pool), class);
        let counted = self.accounts.range(of_pool(0)..of_pool(class));
        let used = counted.map(|(_, account)| account.total(now)).fold(0, u64::saturating_add);
        need.ceiling.saturating_sub(used) / need.amount.max(1)
    }

    fn enter(&mut self, need: &Need, class: u8, term: Term, calls: u64, now: Millis) {
        self.account(&need.pool, class).add(term.until(now), need.amount.saturating_mul(calls));
    }

    fn account(&mut self, pool: &Arc<str>, class: u8) -> &mut Account {
        self.accounts.entry((Arc::clone(pool), class)).or_default()
    }
}
