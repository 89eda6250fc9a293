use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::grant::{Ask, Books};
use super::journal::{JournalReply, JournalRequest};
use super::memory_books::AllBooks;
use super::memory_journal::Journals;
use super::{
    Announcement, Batch, Change, MAX_POLICIES, Memo, PolicyUse, Reading, Record, Store, StoreError,
    Swap, Swapped,
};
use crate::clock::{Clock, SystemClock};
use crate::rules::{Counts, Ledger, Millis, millis};

const MAX_BREAKERS: usize = 32_768;
const MAX_UNREAD: usize = 256;

/// A store in this process's memory, for a service with one instance and for tests.
///
/// Clones are the same store, so fleets built on them share their breakers as they would through
/// Redis. It holds 32,768 breakers; past that it forgets those nearest to expiry, beginning with
/// the ones that never changed state. It holds the journals of 4,096.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

struct Inner {
    clock: Box<dyn Clock>,
    breakers: Mutex<HashMap<String, Entry>>,
    journals: Mutex<Journals>,
    books: Mutex<AllBooks>,
    announcements: broadcast::Sender<Announcement>,
}

#[derive(Default)]
struct Entry {
    record: Record,
    backup: Option<Memo>,
    ledger: Ledger,
    policies: Vec<PolicyUse>,
    memo: Option<Memo>,
    expires: Millis,
}

impl MemoryStore {
    /// An empty store on the system's clock.
    pub fn new() -> Self {
        Self::with_clock(SystemClock)
    }

    /// An empty store that takes its time from `clock`.
    pub fn with_clock(clock: impl Clock) -> Self {
        let announcements = broadcast::Sender::new(MAX_UNREAD);
        let (breakers, journals, books) = Default::default();
        Self(Arc::new(Inner { clock: Box::new(clock), breakers, journals, books, announcements }))
    }

    /// Runs `act` on a breaker. An entry that it leaves without an expiry is not kept.
    fn with_entry<T>(&self, name: &str, act: impl FnOnce(&mut Entry, Millis) -> T) -> T {
        let mut breakers = self.0.breakers.lock();
        let now = millis(self.0.clock.now());
        if let Some(entry) = breakers.get_mut(name).filter(|entry| now < entry.expires) {
            return act(entry, now);
        }
        let mut entry = Entry::default();
        let result = act(&mut entry, now);
        if now < entry.expires {
            make_room(&mut breakers, now);
            breakers.insert(name.into(), entry);
        }
        result
    }
}

/// Frees a quarter of a full store at a time, so that the sort is rare.
fn make_room(breakers: &mut HashMap<String, Entry>, now: Millis) {
    if breakers.len() < MAX_BREAKERS {
        return;
    }
    let worth = |entry: &Entry| (now < entry.expires && entry.record.version > 0, entry.expires);
    let mut ranked: Vec<_> = breakers.iter().map(|(name, it)| (worth(it), name.clone())).collect();
    ranked.sort_unstable();
    for (_, name) in &ranked[..MAX_BREAKERS / 4] {
        breakers.remove(name);
    }
}

impl Entry {
    fn add(&mut self, batch: &Batch, now: Millis) {
        self.note_policy(batch, now);
        let mut spans: Vec<_> = self.policies.iter().map(|used| millis(used.window)).collect();
        spans.sort_unstable();
        if self.record.version == 0 || self.record.epoch == batch.epoch {
            self.ledger.add(now, &spans, &batch.counts);
            self.ledger.run.add(now, &batch.counts, &batch.tail);
        } else {
            self.ledger.add(now, &spans, &Counts::default());
        }
        let serial = self.memo.as_ref().map_or(0, |stored| stored.serial);
        if let Some(memo) = batch.memo.as_ref().filter(|memo| memo.serial == serial) {
            self.memo = Some(Memo::new(serial + 1, memo.body.clone()));
        }
        self.expires = self.expires.max(now.saturating_add(millis(batch.keep_for)));
    }

    fn note_policy(&mut self, batch: &Batch, now: Millis) {
        self.policies.retain(|used| {
            used.policy != batch.policy && now.saturating_sub(used.last_used) < millis(used.window)
        });
        self.policies.sort_unstable();
        self.policies.drain(..self.policies.len().saturating_sub(MAX_POLICIES - 1));
        self.policies.push(PolicyUse::new(now, Arc::clone(&batch.policy), batch.window));
    }

    fn swap(&mut self, swap: &Swap, now: Millis) -> bool {
        if self.record.version != swap.expected {
            return false;
        }
        if self.record.epoch != swap.epoch {
            self.ledger = Ledger::default();
        }
        let version = now.max(self.record.version.saturating_add(1));
        self.record = Record { version, epoch: swap.epoch, body: swap.body.clone() };
        let serial = |backup: &Option<Memo>| backup.as_ref().map(|it| it.serial);
        if serial(&swap.backup) >= serial(&self.backup) {
            self.backup.clone_from(&swap.backup);
        }
        self.expires = swap.keep_for.map_or(Millis::MAX, |keep| now.saturating_add(millis(keep)));
        true
    }

    fn read(&self, now: Millis) -> Reading {
        let Ledger { buckets, run } = self.ledger.clone();
        let (policies, memo) = (self.policies.clone(), self.memo.clone());
        Reading {
            now,
            record: self.record.clone(),
            backup: self.backup.clone(),
            buckets,
            run,
            policies,
            memo,
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        Ok(self.with_entry(breaker, |entry, now| {
            if let Some(batch) = batch {
                entry.add(batch, now);
            }
            entry.read(now)
        }))
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        let swapped = self.with_entry(breaker, |entry, now| {
            let won = entry.swap(swap, now);
            Swapped { won, reading: entry.read(now) }
        });
        if swapped.won && swap.announce {
            let change = Change::new(swapped.reading.now, swapped.reading.record.clone());
            // It fails only when nobody is listening.
            let _ = self.0.announcements.send(Announcement::new(breaker, Some(change)));
        }
        Ok(swapped)
    }

    async fn grant(&self, breaker: &str, ask: &Ask) -> Result<Books, StoreError> {
        let mut books = self.0.books.lock();
        Ok(books.grant(breaker, ask, millis(self.0.clock.now())))
    }

    async fn watch(&self) -> Result<BoxStream<'static, String>, StoreError> {
        Ok(self.listen().await?.map(|announcement| announcement.breaker).boxed())
    }

    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        // A listener that falls behind gets an error, which ends its stream.
        Ok(Box::pin(stream::unfold(self.0.announcements.subscribe(), |mut unread| async move {
            Some((unread.recv().await.ok()?, unread))
        })))
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        let now = millis(self.0.clock.now());
        let breakers = self.0.breakers.lock();
        Ok(breakers
            .iter()
            .filter(|(_, it)| now < it.expires)
            .map(|(name, _)| name.clone())
            .collect())
    }

    async fn journal(
        &self,
        breaker: &str,
        request: &JournalRequest,
    ) -> Result<JournalReply, StoreError> {
        Ok(self.0.journals.lock().take_in(breaker, request, millis(self.0.clock.now())))
    }

    async fn journals(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.0.journals.lock().listed(millis(self.0.clock.now())))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("breakers", &self.0.breakers.lock().len()).finish()
    }
}
