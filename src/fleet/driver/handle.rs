//! Starts a fleet's background tasks, hands them work, and ends them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join3};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::agenda::{Agenda, Driven};
use super::client::{StoreClient, Timeouts};
use super::jobs::Jobs;
use super::latch::Latch;
use super::listeners::Listeners;
use super::reporter::Reporter;
use super::{rounds, upkeep};
use crate::clock::{Clock, Process, before};
use crate::store::{Store, StoreError, StoreErrorKind};

/// Room for the last requests of breakers that have just been evicted.
const SPARE_JOBS: usize = 256;

type Job = BoxFuture<'static, ()>;

/// Starts a task that needs no runtime, and gives it a name.
pub(in crate::fleet) type Spawn = fn(&dyn Clock, &str, Job);

/// The tasks run until the fleet is shut down, or this is dropped with the last of its handles.
pub(in crate::fleet) struct Driver<B> {
    client: Arc<StoreClient>,
    agenda: Arc<Agenda<B>>,
    listeners: Arc<Listeners<B>>,
    reporter: Arc<Reporter>,
    jobs: mpsc::UnboundedSender<Job>,
    /// How many more breakers may have a request out. It bounds what a frozen store holds on to.
    free_jobs: Arc<AtomicUsize>,
    stopped: Arc<Latch>,
    /// The reporter goes on after a shutdown, since the local circuits do. It ends with this.
    _reporting: oneshot::Sender<()>,
    process: Process,
    last_id: AtomicU64,
}

impl<B: Driven> Driver<B> {
    pub fn start(
        store: Box<dyn Store>,
        clock: Arc<dyn Clock>,
        timeouts: Timeouts,
        max_breakers: usize,
        name: Option<Arc<str>>,
        spawn: Spawn,
    ) -> Self {
        let reporter = Arc::new(Reporter::new(name));
        let client = StoreClient::new(store, Arc::clone(&clock), timeouts, Arc::clone(&reporter));
        let (jobs, inbox) = mpsc::unbounded_channel();
        let (reporting, dropped) = oneshot::channel();
        let driver = Self {
            client: Arc::new(client),
            agenda: Arc::new(Agenda::new()),
            listeners: Arc::new(Listeners::new()),
            reporter,
            jobs,
            free_jobs: Arc::new(max_breakers.saturating_add(SPARE_JOBS).into()),
            stopped: Arc::default(),
            _reporting: reporting,
            process: Process::current(),
            last_id: AtomicU64::new(0),
        };

        let (client, listeners) = (Arc::clone(&driver.client), Arc::clone(&driver.listeners));
        clock.spawn(driver.until_stopped(async move {
            let announcements = upkeep::pass_on_announcements(&client, &listeners);
            join3(run_jobs(inbox), announcements, upkeep::recheck(&client)).await;
        }));

        let (time, agenda) = (Arc::clone(&clock), Arc::clone(&driver.agenda));
        let ticker = driver.until_stopped(async move { agenda.tick(&*time).await });
        spawn(&*clock, "fleetbreak-tick", ticker);

        let reporter = Arc::clone(&driver.reporter);
        let reports = async move {
            tokio::select! { biased; () = reporter.run() => {}, _ = dropped => reporter.report() }
        };
        spawn(&*clock, "fleetbreak-log", Box::pin(reports));
        driver
    }

    fn until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) -> Job {
        let stopped = Arc::clone(&self.stopped);
        Box::pin(async move {
            tokio::select! { biased; () = stopped.wait() => {}, () = task => {} }
        })
    }

    #[inline]
    pub fn client(&self) -> &StoreClient {
        &self.client
    }

    #[inline]
    pub fn clock(&self) -> &dyn Clock {
        &**self.client.clock()
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn jobs(&self) -> Jobs {
        Jobs {
            client: Arc::clone(&self.client),
            reporter: Arc::clone(&self.reporter),
            inbox: self.jobs.clone(),
            stopped: Arc::clone(&self.stopped),
            process: self.process.clone(),
        }
    }

    /// A number for a new breaker.
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    /// Whether the running code is in a child of `fork`, which has none of the tasks. Any of their
    /// locks may be held there for ever.
    pub fn has_forked(&self) -> bool {
        self.process.has_forked()
    }

    /// The same as an error, which says what to do.
    pub fn check_process(&self) -> Result<(), StoreError> {
        if self.has_forked() {
            return Err(unavailable(
                "the fleet was made before a fork; make a new one in the child",
            ));
        }
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_set() || self.has_forked()
    }

    pub fn stop(&self) {
        if !self.has_forked() {
            self.agenda.close();
        }
        self.stopped.set();
    }

    /// The breakers that are in use.
    pub fn active(&self) -> Vec<Arc<B>> {
        if self.has_forked() { Vec::new() } else { self.agenda.all() }
    }

    /// Passes announcements on to `breaker` from now on, and says whether they are being heard.
    pub fn add_listener(&self, id: u64, breaker: &Arc<B>) -> bool {
        self.listeners.add(id, breaker)
    }

    pub fn remove_listener(&self, id: u64, name: &Arc<str>) {
        if !self.has_forked() {
            self.listeners.remove(id, name);
        }
    }

    /// Sets when `breaker`, whose number is `id`, gets its next timeout.
    pub fn set_timeout(&self, id: u64, breaker: Arc<B>, deadline: Duration) {
        self.agenda.set(id, breaker, deadline);
    }

    /// Gives an idle `breaker` a timeout within a tick, as a rule with no thread woken. Says whether
    /// it will.
    pub fn rouse(&self, breaker: Arc<B>) -> bool {
        self.agenda.rouse(breaker)
    }

    /// Gives the breakers that have been roused their timeouts now.
    pub fn sweep(&self) {
        if !self.has_forked() {
            self.agenda.sweep();
        }
    }

    /// Forgets a breaker that has gone idle.
    pub fn forget(&self, id: u64, name: &Arc<str>) {
        self.agenda.remove(id);
        self.client.monitor().forget(name);
    }

    /// Starts carrying the requests of `breaker`, and says whether there was room to.
    pub fn start_rounds(&self, breaker: Arc<B>) -> bool {
        if self.free_jobs.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).is_err() {
            return false;
        }
        let (client, free_jobs) = (Arc::clone(&self.client), Arc::clone(&self.free_jobs));
        self.send(Box::pin(async move {
            rounds::run(&client, &*breaker).await;
            free_jobs.fetch_add(1, Relaxed);
        }));
        true
    }

    /// Starts `job` on the store's task, and does not wait for it.
    pub fn start_job<F>(&self, job: impl FnOnce(Arc<StoreClient>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.send(Box::pin(job(Arc::clone(&self.client))));
    }

    /// Runs `job` on the store's task, so that the store is only ever used from one runtime.
    pub async fn run<T, F>(&self, job: impl FnOnce(Arc<StoreClient>) -> F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        self.check_process()?;
        let (done, result) = oneshot::channel();
        let job = job(Arc::clone(&self.client));
        self.send(Box::pin(async move { drop(done.send(job.await)) }));
        // Each of a job's requests has its own limit. Waiting on the clock lets a manual one run it.
        let result = before(self.clock(), Duration::MAX, result).await;
        result.and_then(Result::ok).unwrap_or_else(|| Err(unavailable("the fleet is shut down")))
    }

    fn send(&self, job: Job) {
        // It fails only after a shutdown, when there is nothing more to do.
        let _ = self.jobs.send(job);
    }
}

impl<B> Drop for Driver<B> {
    fn drop(&mut self) {
        self.stopped.set();
    }
}

fn unavailable(why: &str) -> StoreError {
    StoreError::new(why).with_kind(StoreErrorKind::Unavailable)
}

/// The jobs are independent, so a dead shard holds up only its own breakers.
async fn run_jobs(mut inbox: mpsc::UnboundedReceiver<Job>) {
    let mut jobs = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(job) = inbox.recv() => jobs.push(job),
            Some(()) = jobs.next() => {}
            else => return,
        }
    }
}
