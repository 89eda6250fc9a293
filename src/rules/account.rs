//! Amounts that each count until a time of their own. Quotas and places are kept in these.

use std::collections::BTreeMap;

use super::time::Millis;

/// Amounts, by the time at which they lapse.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account(BTreeMap<Millis, u64>);

impl Account {
    pub fn add(&mut self, until: Millis, amount: u64) {
        self.change(until, |had| had.saturating_add(amount));
    }

    /// Takes out up to `amount` of what lapses at `until`.
    pub fn remove(&mut self, until: Millis, amount: u64) {
        self.change(until, |had| had.saturating_sub(amount));
    }

    /// Makes what lapses at `until` at least `amount`.
    pub fn raise(&mut self, until: Millis, amount: u64) {
        self.change(until, |had| had.max(amount));
    }

    fn change(&mut self, until: Millis, change: impl FnOnce(u64) -> u64) {
        let amount = change(self.0.remove(&until).unwrap_or(0));
        if amount > 0 {
            self.0.insert(until, amount);
        }
    }

    /// Forgets what has lapsed by `now`.
    pub fn expire(&mut self, now: Millis) {
        while let Some(lapsed) = self.0.first_entry().filter(|first| *first.key() <= now) {
            lapsed.remove();
        }
    }

    /// Each time and amount that still counts at `now`, the soonest first.
    pub fn entries(&self, now: Millis) -> impl DoubleEndedIterator<Item = (Millis, u64)> {
        self.0.range(now.saturating_add(1)..).map(|(until, amount)| (*until, *amount))
    }

    pub fn total(&self, now: Millis) -> u64 {
        self.entries(now).map(|(_, amount)| amount).fold(0, u64::saturating_add)
    }

    /// How long from `now` until the total is `level` or less.
    pub fn time_to_fall_to(&self, level: u64, now: Millis) -> Millis {
        let mut staying = 0_u64;
        let last_to_go = self.entries(now).rfind(|(_, amount)| {
            staying = staying.saturating_add(*amount);
            staying > level
        });
        last_to_go.map_or(0, |(until, _)| until - now)
    }

    /// The room that a steady `flow`, in each millisecond, needs now, if for the next `span` it is
    /// never to run ahead of what lapses.
    pub fn room_for(&self, flow: f64, span: Millis, now: Millis) -> u64 {
        let (mut lapsed, mut room) = (0.0, 0.0_f64);
        let soon = self.entries(now).map(|(until, amount)| (until - now, amount));
        for (wait, amount) in soon.take_while(|(wait, _)| *wait < span).chain([(span, 0)]) {
            room = room.max(flow * wait as f64 - lapsed);
            lapsed += amount as f64;
        }
        room.round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(entries: &[(Millis, u64)]) -> Account {
        Account(entries.iter().copied().collect())
    }

    #[test]
    fn an_amount_counts_until_its_time_and_no_longer() {
        let account = account(&[(100, 3), (200, 4)]);
        assert_eq!([99, 100, 199, 200].map(|now| account.total(now)), [7, 4, 4, 0]);
        assert_eq!([7, 6, 4, 3].map(|level| account.time_to_fall_to(level, 50)), [0, 50, 50, 150]);
    }

    #[test]
    fn a_flow_needs_room_only_for_the_time_in_which_too_little_lapses() {
        let even: Vec<_> = (1..=10).map(|nth| (100 * nth, 10)).collect();
        assert_eq!(account(&even).room_for(0.05, 1_000, 0), 5);
        assert_eq!(account(&[(900, 100)]).room_for(0.05, 1_000, 0), 45);
        assert_eq!(Account::default().room_for(0.05, 1_000, 0), 50);
    }
}
