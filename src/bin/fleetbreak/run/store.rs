//! The store as `run` uses it: a job's policy is told from a worker's, and its breaker is kept from
//! one run to the next.

use std::sync::Arc;
use std::time::Duration;

use fleetbreak::store::grant::{Ask, Books};
use fleetbreak::store::{
    Announcement, Batch, BoxStream, JournalReply, JournalRequest, Reading, Record, Swap, Swapped,
    async_trait,
};
use fleetbreak::{RedisStore, Store, StoreError};
use parking_lot::Mutex;

/// Long enough for a monthly job to find its streak of failures.
pub const KEEP_FOR: Duration = Duration::from_secs(32 * 24 * 3600);

/// Whose a policy is. The store knows it by a mark after the policy's JSON: release 0.1.0 would
/// refuse another key, but reads past white space.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    /// A run's, which no later run inherits. A settings file's keys would otherwise stay in force
    /// after they had left the file.
    ThisRun,
    /// A run's, which later runs inherit.
    Jobs,
    #[default]
    Workers,
}

impl Origin {
    fn mark(self) -> &'static str {
        match self {
            Self::ThisRun => " ",
            Self::Jobs => "\t",
            Self::Workers => "",
        }
    }

    fn of(policy: &str) -> Self {
        let marked = [Self::ThisRun, Self::Jobs].into_iter().find(|it| policy.ends_with(it.mark()));
        marked.unwrap_or(Self::Workers)
    }
}

/// What the store held for a breaker, beyond what a snapshot tells.
#[derive(Clone, Default)]
pub struct Past {
    pub record: Record,
    /// Whether anything but `run` uses the breaker.
    pub has_workers: bool,
    /// While the job keeps failing, how long it usually is from one run to the next.
    pub interval: Option<Duration>,
}

impl Past {
    fn of(Reading { now, record, run: streak, policies, .. }: &Reading) -> Self {
        let since_last = policies.iter().map(|used| now.saturating_sub(used.last_used)).min();
        let mean = now.saturating_sub(streak.since).checked_div(streak.counts.failed);
        Self {
            record: record.clone(),
            has_workers: policies.iter().any(|used| Origin::of(&used.policy) == Origin::Workers),
            // One long pause does not make a job rare.
            interval: since_last.min(mean).map(Duration::from_millis),
        }
    }
}

#[derive(Clone)]
pub struct JobStore {
    store: RedisStore,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Default)]
struct Notes {
    past: Past,
    origin: Origin,
    /// The policy of the first batch, marked. An open time that the run works out later is no part
    /// of what the next one inherits.
    policy: Option<Arc<str>>,
}

impl JobStore {
    pub fn new(store: RedisStore) -> Self {
        Self { store, notes: Arc::default() }
    }

    /// What the last [`inspect`](Store::inspect) found.
    pub fn past(&self) -> Past {
        self.notes.lock().past.clone()
    }

    /// Says whose the policy is. Call it before the breaker is made.
    pub fn send_as(&self, origin: Origin) {
        self.notes.lock().origin = origin;
    }

    fn keep_for(&self, asked: Duration) -> Duration {
        if self.notes.lock().origin == Origin::Workers { asked } else { asked.max(KEEP_FOR) }
    }
}

#[async_trait]
impl Store for JobStore {
    async fn sync(&self, breaker: &str, batch: Option<&Batch>) -> Result<Reading, StoreError> {
        let batch = batch.cloned().map(|mut batch| {
            batch.keep_for = self.keep_for(batch.keep_for);
            let mut notes = self.notes.lock();
            let marked = format!("{}{}", batch.policy, notes.origin.mark());
            batch.policy = Arc::clone(notes.policy.get_or_insert(marked.into()));
            batch
        });
        self.store.sync(breaker, batch.as_ref()).await
    }

    /// Leaves only the policies that a run may inherit: the workers', or else earlier runs'.
    async fn inspect(&self, breaker: &str) -> Result<Reading, StoreError> {
        let mut reading = self.store.inspect(breaker).await?;
        let past = Past::of(&reading);
        let inherited = if past.has_workers { Origin::Workers } else { Origin::Jobs };
        reading.policies.retain(|used| Origin::of(&used.policy) == inherited);
        self.notes.lock().past = past;
        Ok(reading)
    }

    async fn swap(&self, breaker: &str, swap: &Swap) -> Result<Swapped, StoreError> {
        let mut swap = swap.clone();
        swap.keep_for = swap.keep_for.map(|asked| self.keep_for(asked));
        self.store.swap(breaker, &swap).await
    }

    async fn grant(&self, breaker: &str, ask: &Ask) -> Result<Books, StoreError> {
        self.store.grant(breaker, ask).await
    }

    async fn listen(&self) -> Result<BoxStream<'static, Announcement>, StoreError> {
        self.store.listen().await
    }

    async fn list(&self) -> Result<Vec<String>, StoreError> {
        self.store.list().await
    }

    async fn journal(
        &self,
        breaker: &str,
        request: &JournalRequest,
    ) -> Result<JournalReply, StoreError> {
        self.store.journal(breaker, request).await
    }

    async fn journals(&self) -> Result<Vec<String>, StoreError> {
        self.store.journals().await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.store.check().await
    }

    fn shard(&self, breaker: &str) -> u64 {
        self.store.shard(breaker)
    }
}
