//! One breaker in one process: the lock-free path for busy calls, and the way in to the rest.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::events::Event;
use super::extras::{Extras, Note};
use super::gate::{Gate, Sign, sheds};
use super::lanes::Lanes;
use super::link::Link;
use super::permit::Held;
use super::syncer::Syncer;
use super::worker::{Admission, Attempt, End, Ticket, Wake, Worker, micros};
use super::{Outcome, Snapshot};
use crate::circuit::{Policy, Refusal, Rejected, Ruling, State};
use crate::clock::{before, block_on};

pub(super) struct Core {
    gate: Gate,
    lanes: Lanes,
    /// Two settings of the policy, where the lock-free path can read them.
    shadow: AtomicBool,
    slower_than_micros: AtomicU64,
    pub extras: Extras,
    pub name: Arc<str>,
    pub syncer: Syncer,
    pub wake: Notify,
    this: Weak<Self>,
    /// Padded, so that neither it nor the `Arc`'s counts share a cache line with the gate.
    worker: CachePadded<Mutex<Worker>>,
}

impl Core {
    pub fn new(name: &str, policy: Policy, syncer: Syncer) -> Arc<Self> {
        let worker = Worker::new(syncer.link().worker, policy.clone(), syncer.link().clock.now());
        let core = Arc::new_cyclic(|this| Self {
            gate: Gate::default(),
            lanes: Lanes::default(),
            shadow: AtomicBool::default(),
            slower_than_micros: AtomicU64::default(),
            extras: Extras::default(),
            name: name.into(),
            syncer,
            wake: Notify::new(),
            this: Weak::clone(this),
            worker: CachePadded::new(Mutex::new(worker)),
        });
        core.set_policy(policy);
        core
    }

    /// Decides a first attempt from the gate, if the gate knows.
    #[inline]
    pub fn try_admit(&self) -> Option<Result<Ticket, Rejected>> {
        if let Some(generation) = self.gate.plain_pass()
            && let Some(lane) = self.lanes.existing()
        {
            lane.admitted.bump();
            return Some(Ok(Ticket::Counted { generation }));
        }
        self.try_admit_by_sign()
    }

    fn try_admit_by_sign(&self) -> Option<Result<Ticket, Rejected>> {
        let rejected = match self.gate.get() {
            Sign::Ask => return None,
            Sign::Reject(it) if it.refusal() == Refusal::Probing && self.is_inside_probe() => {
                return Some(Ok(Ticket::Uncounted));
            }
            Sign::Reject(rejected) => rejected,
            Sign::Pass { generation, shed, timed } => {
                let lane = self.lanes.mine();
                if !sheds(shed, lane.admitted.get() + lane.rejected.get()) {
                    lane.admitted.bump();
                    let started = timed.then(|| self.link().clock.now());
                    return Some(Ok(Ticket::counted(generation, started)));
                }
                Ruling::ask_again(Refusal::Ramp)
            }
        };
        self.lanes.mine().rejected.bump();
        Some(self.unless_shadow(rejected))
    }

    /// Counts a success without the lock, if the gate allows.
    #[inline]
    pub fn try_succeed(&self, ticket: Ticket) -> bool {
        match (ticket, self.lanes.existing()) {
            (Ticket::Counted { generation }, Some(lane)) if self.gate.passes(generation) => {
                lane.succeeded.bump();
                true
            }
            _ => self.try_succeed_otherwise(ticket),
        }
    }

    fn try_succeed_otherwise(&self, ticket: Ticket) -> bool {
        if !ticket.generation().is_some_and(|generation| self.gate.passes(generation)) {
            return ticket == Ticket::Uncounted;
        }
        let lane = self.lanes.mine();
        lane.succeeded.bump();
        if let Ticket::Timed { started, .. } = ticket {
            let took = micros(self.link().clock.now()).saturating_sub(started);
            if took > self.slower_than_micros.load(Relaxed) {
                lane.slow.bump();
            }
        }
        true
    }

    #[inline]
    pub fn admit_blocking(&self) -> Result<Ticket, Rejected> {
        self.try_admit().unwrap_or_else(|| block_on(self.admit(Attempt::First)))
    }

    /// Decides an attempt under the lock, after one wait for the store if that is needed.
    pub async fn admit(&self, attempt: Attempt) -> Result<Ticket, Rejected> {
        let attempt = if self.is_inside_probe() { Attempt::InsideProbe } else { attempt };
        let is_silent = || self.link().is_silent(&self.name);
        let decided = match self.with_worker(|worker, now| worker.admit(attempt, now, is_silent)) {
            Admission::Decided(decided) => decided,
            Admission::Wait { lease, counted } => {
                let early = counted.map(|ticket| Held::unused(self, ticket));
                if let Some(probe) = self.wait(lease, self.deadline()).await {
                    return Ok(probe.into_ticket());
                }
                let counted_in = counted.and_then(Ticket::generation);
                let decided =
                    self.with_worker(|worker, now| worker.decide(attempt, counted_in, now));
                if decided.is_ok_and(|ticket| ticket.generation() == counted_in) {
                    early.map(Held::into_ticket);
                }
                decided
            }
        };
        decided.or_else(|rejected| self.unless_shadow(rejected))
    }

    pub fn would_reject_retry(&self) -> bool {
        let refusal = self.with_worker(|worker, now| worker.retry_refusal(now));
        refusal.is_some_and(|rejected| self.unless_shadow(rejected).is_err())
    }

    #[inline]
    fn unless_shadow(&self, rejected: Rejected) -> Result<Ticket, Rejected> {
        if self.shadow.load(Relaxed) && rejected.refusal() != Refusal::Forced {
            return Ok(Ticket::Uncounted);
        }
        Err(rejected)
    }

    /// Takes a ticket back. If the caller should wait for the store to know, returns that wait.
    #[cold]
    pub fn end(&self, ticket: Ticket, end: End) -> Option<BoxFuture<'static, ()>> {
        self.change_and_deliver(|worker, now| worker.end(ticket, end, now))
    }

    /// Takes back a ticket whose holder was dropped.
    #[cold]
    pub fn abandon(&self, ticket: Ticket, end: End) {
        let panicked = end == End::Dropped && std::thread::panicking();
        let end = if panicked { End::Reported(Outcome::Failure) } else { end };
        self.with_worker(|worker, now| worker.end(ticket, end, now));
    }

    pub fn back_off(&self, pause: Duration) -> Option<BoxFuture<'static, ()>> {
        self.change_and_deliver(|worker, now| worker.back_off(pause, now))
    }

    /// `change` says whether its caller should wait for the next sync.
    fn change_and_deliver(
        &self,
        change: impl FnOnce(&mut Worker, Duration) -> bool,
    ) -> Option<BoxFuture<'static, ()>> {
        let is_silent = || self.link().is_silent(&self.name);
        let delivered = self.with_worker(|worker, now| {
            change(worker, now).then(|| worker.delivery(now, is_silent)).flatten()
        })?;
        let (core, deadline) = (self.this.upgrade()?, self.deadline());
        Some(Box::pin(async move { core.wait(delivered, deadline).await.unwrap_or(()) }))
    }

    fn deadline(&self) -> Duration {
        self.link().clock.now() + self.link().patience()
    }

    /// Waits for a sync, which ends the wait by answering or by dropping the sender.
    async fn wait<T>(&self, answer: oneshot::Receiver<T>, deadline: Duration) -> Option<T> {
        let answer = before(&*self.link().clock, deadline, answer).await;
        if answer.is_none() {
            self.give_up();
        }
        answer?.ok()
    }

    /// The store is too slow: nobody waits for it until it answers.
    pub fn give_up(&self) {
        self.link().note_silence(&self.name);
        self.with_worker(Worker::go_alone);
    }

    /// Runs `act` on the worker, with the lanes taken in before and the gate set after.
    pub fn with_worker<T>(&self, act: impl FnOnce(&mut Worker, Duration) -> T) -> T {
        let mut worker = self.worker.lock();
        let now = self.link().clock.now();
        worker.catch_up(self.lanes.totals(), now);
        if self.link().is_stopped() {
            worker.go_alone(now);
        }
        let result = act(&mut worker, now);
        self.gate.set(worker.sign(now));
        match worker.take_wake() {
            Wake::Nothing => {}
            Wake::Loop => self.wake.notify_one(),
            Wake::Start => {
                self.this.upgrade().into_iter().for_each(|it| self.syncer.start_loop(it))
            }
        }
        result
    }

    /// Logs and publishes what the worker has gathered. Only the syncer calls it.
    pub fn publish_news(&self) {
        let news = self.worker.lock().take_news(self.link().clock.now());
        if news.outcomes_dropped > 0 {
            self.link().monitor.lock().health.outcomes_dropped += news.outcomes_dropped;
        }
        #[cfg(feature = "metrics")]
        super::metrics::breaker(&self.name, &news);
        for (kind, caused_here) in news.events {
            self.link().emit(Event { breaker: Some(Arc::clone(&self.name)), kind, caused_here });
        }
    }

    pub fn note(&self, note: Note) {
        self.extras.note(note);
        if self.gate.get() == Sign::Ask {
            self.with_worker(Worker::touch);
        }
    }

    /// Asks for a sync, if the breaker is in use, and returns the wait for it.
    pub fn flush(&self) -> Option<oneshot::Receiver<()>> {
        self.with_worker(|worker, _| worker.flush()).filter(|_| !self.link().is_stopped())
    }

    /// Ends the breaker's loop as soon as it has nothing to send.
    pub fn retire(&self) {
        self.with_worker(|worker, _| worker.retire());
    }

    /// If only the registry holds this breaker, how much it is worth keeping.
    pub fn worth_if_spare(self: &Arc<Self>) -> Option<(bool, Duration)> {
        let worker = self.worker.lock();
        let is_spare = Arc::strong_count(self) <= 1 + usize::from(worker.is_running());
        is_spare.then(|| worker.worth())
    }

    pub fn policy(&self) -> Policy {
        self.worker.lock().policy().clone()
    }

    pub fn has_policy(&self, policy: &Policy) -> bool {
        self.worker.lock().policy() == policy
    }

    pub fn set_policy(&self, policy: Policy) {
        self.with_worker(|worker, _| {
            self.shadow.store(policy.settings().shadow, Relaxed);
            self.slower_than_micros.store(policy.slower_than().map_or(u64::MAX, micros), Relaxed);
            worker.set_policy(policy);
        });
    }

    /// Whether a caller would not wait for the store now.
    pub fn is_alone(&self) -> bool {
        self.with_worker(|worker, _| worker.has_given_up()) || self.link().is_silent(&self.name)
    }

    pub fn own_state(&self) -> Option<State> {
        self.with_worker(|worker, now| worker.own_state(now))
    }

    pub fn own_snapshot(&self) -> Snapshot {
        self.with_worker(|worker, now| worker.own_snapshot(&self.name, now))
    }

    #[inline]
    pub fn link(&self) -> &Link {
        self.syncer.link()
    }

    pub fn probe_scope(&self) -> ProbeScope {
        ProbeScope(std::ptr::from_ref(self).addr())
    }

    fn is_inside_probe(&self) -> bool {
        PROBING.try_with(|scopes| scopes.contains(&self.probe_scope())).unwrap_or(false)
    }
}

tokio::task_local! {
    /// The breakers whose probe the running code is part of.
    static PROBING: Vec<ProbeScope>;
}

/// Marks code as part of one breaker's probe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ProbeScope(usize);

impl ProbeScope {
    pub async fn around<F: Future>(self, work: F) -> F::Output {
        PROBING.scope(self.with_outer(), work).await
    }

    pub fn around_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        PROBING.sync_scope(self.with_outer(), work)
    }

    fn with_outer(self) -> Vec<Self> {
        let mut scopes = PROBING.try_with(Vec::clone).unwrap_or_default();
        scopes.push(self);
        scopes
    }
}
