//! One pool of the store's books, as this worker last read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::rules::{Account, Millis, millis};
use crate::store::grant::{Books, Entry, HELD, SPENT};

#[derive(Clone, Debug, Default)]
pub(super) struct Balances {
    classes: BTreeMap<u8, Account>,
    /// The store's time when they were read, and this worker's.
    read_at: Option<(Millis, Duration)>,
}

impl Balances {
    pub fn read(pool: &str, books: &Books, now: Duration) -> Self {
        let mut classes = BTreeMap::<_, Account>::new();
        for entry in books.entries.iter().filter(|entry| *entry.pool == *pool) {
            classes.entry(entry.class).or_default().add(entry.until, entry.amount);
        }
        Self { classes, read_at: Some((books.now, now)) }
    }

    /// How long ago they were read, if ever.
    pub fn age(&self, now: Duration) -> Option<Duration> {
        self.read_at.map(|(_, at)| now.saturating_sub(at))
    }

    /// The store's time, never ahead of the truth while its clock runs steadily.
    pub fn store_time(&self, now: Duration) -> Millis {
        let (time, at) = self.read_at.unwrap_or_default();
        time.saturating_add(millis(now.saturating_sub(at)))
    }

    pub fn total(&self, class: u8, now: Duration) -> u64 {
        self.classes.get(&class).map_or(0, |account| account.total(self.store_time(now)))
    }

    /// What is spent or held.
    pub fn used(&self, now: Duration) -> u64 {
        self.total(SPENT, now).saturating_add(self.total(HELD, now))
    }

    /// The same at the time when they were read.
    pub fn used_as_read(&self) -> u64 {
        self.used(self.read_at.unwrap_or_default().1)
    }

    /// How long until no more than `level` counts as spent.
    pub fn time_to_fall_to(&self, level: u64, now: Duration) -> Millis {
        self.classes.get(&SPENT).map_or(0, |it| it.time_to_fall_to(level, self.store_time(now)))
    }

    /// See [`Account::room_for`].
    pub fn room_for(&self, flow: f64, span: Millis, now: Duration) -> u64 {
        let nothing = Account::default();
        self.classes.get(&SPENT).unwrap_or(&nothing).room_for(flow, span, self.store_time(now))
    }

    /// What is spent or held, as entries of `pool`.
    pub fn entries(&self, pool: &Arc<str>, now: Duration) -> impl Iterator<Item = Entry> {
        self.classes.range(SPENT..=HELD).flat_map(move |(class, account)| {
            let entries = account.entries(self.store_time(now));
            entries.map(|(until, amount)| Entry::new(Arc::clone(pool), *class, until, amount))
        })
    }
}
