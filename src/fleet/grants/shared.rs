//! What the callers of a breaker with limits share, and the step that drives its limiter.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::purse::Purse;
use crate::clock::{Clock, PerProcess, before};
use crate::fleet::driver::{Jobs, yield_now};
use crate::fleet::events::{Event, EventKind};
use crate::policy::Policy;
use crate::replica::TICK;
use crate::replica::limiter::{Answer, Charge, Claim, Limiter, WaiterId};
use crate::rules::{Priority, Rejected};
use crate::store::grant::{Ask, Books};
use crate::store::{StoreError, StoreErrorKind};

type Decision = Result<Grant, Rejected>;

pub(in crate::fleet) struct Grants {
    purse: CachePadded<Purse>,
    /// In a child of `fork`, a thread that no longer exists may hold the parent's lock.
    locked: PerProcess<Mutex<Locked>>,
    name: Arc<str>,
    jobs: Jobs,
    /// Wakes the job when an ask falls due sooner than it knows.
    is_due_sooner: Notify,
    flushed: Notify,
}

struct Locked {
    limiter: Limiter,
    policy: Policy,
    /// What was last put in the purse.
    lent: Charge,
    waiters: BTreeMap<WaiterId, oneshot::Sender<Decision>>,
    /// When the job will next look for an ask, if there is a job.
    job_wakes_at: Option<Duration>,
    is_reported_unshared: bool,
}

impl Locked {
    fn new(policy: Policy, now: Duration) -> Mutex<Self> {
        let mut limiter = Limiter::new(fastrand::u64(..));
        limiter.handle_policy(&policy, now);
        let (lent, waiters, job_wakes_at, is_reported_unshared) = Default::default();
        Mutex::new(Self { limiter, policy, lent, waiters, job_wakes_at, is_reported_unshared })
    }

    /// A call waits for `queue_for`, or for the `time_left` to it if that is less.
    fn claim(&self, charge: Charge, priority: Priority, time_left: Duration) -> Claim {
        let places = charge.places * u64::from(self.policy.concurrency().is_some());
        let patience = self.policy.queue_for().min(time_left);
        Claim { charge: Charge { places, ..charge }, priority, patience }
    }
}

/// For callers.
impl Grants {
    pub fn new(name: Arc<str>, jobs: Jobs) -> Arc<Self> {
        let locked = PerProcess::new(Locked::new(Policy::default(), Duration::ZERO));
        let (purse, is_due_sooner, flushed) = Default::default();
        Arc::new(Self { purse, locked, name, jobs, is_due_sooner, flushed })
    }

    pub(super) fn set_policy(self: &Arc<Self>, policy: &Policy) {
        self.step(|locked, now| {
            locked.policy = policy.clone();
            locked.limiter.handle_policy(policy, now);
        });
    }

    /// The usual way for a call of normal priority. Says whether it could pay.
    #[inline]
    pub fn try_spend(&self, cost: u64) -> bool {
        self.purse.spend(cost)
    }

    /// Takes back what a call has just paid that way, since it has not gone through after all.
    #[cold]
    pub fn unspend(self: &Arc<Self>, cost: u64) {
        self.step(|locked, now| locked.limiter.handle_refund(Charge::of(cost), now, now));
    }

    /// Gets a call its `charge`, after a wait if it needs one.
    pub async fn claim(
        self: &Arc<Self>,
        charge: Charge,
        priority: Priority,
        time_left: Duration,
    ) -> Decision {
        let is_silent = !self.jobs.is_stopped() && self.jobs.client().is_silent(&self.name);
        let (tell, mut told) = oneshot::channel();
        let (answer, claim, since) = self.step(|locked, now| {
            locked.limiter.handle_use(now);
            if is_silent {
                locked.limiter.handle_silence(now);
            }
            let claim = locked.claim(charge, priority, time_left);
            let answer = locked.limiter.handle_call(claim, now);
            if let Answer::Wait(id) = answer {
                locked.waiters.insert(id, tell);
            }
            (answer, claim, now)
        });
        let id = match answer {
            Answer::Decided(decided) => return decided.map(|()| self.grant(claim.charge)),
            Answer::Wait(id) => id,
        };
        let waiting = Waiting { grants: self, id };
        loop {
            // Each looks at the time for itself, so that none depends on the store's thread.
            let (now, deadline) = (self.clock().now(), since + claim.patience);
            let look_at = if now < deadline { deadline.min(now + TICK) } else { now + TICK };
            if let Some(Ok(decision)) = before(self.clock(), look_at, &mut told).await {
                std::mem::forget(waiting);
                return decision;
            }
            let timeout = self.wait_limit();
            self.step(|locked, now| locked.limiter.handle_waiter(id, timeout, now));
        }
    }

    /// Whether a call would be turned away at once, if it waited for no longer than `time_left`.
    pub fn offer(
        self: &Arc<Self>,
        charge: Charge,
        priority: Priority,
        time_left: Duration,
    ) -> Result<(), Rejected> {
        self.step(|locked, now| {
            let claim = locked.claim(charge, priority, time_left);
            locked.limiter.handle_use(now);
            locked.limiter.handle_offer(claim, now)
        })
    }

    /// Stands for `charge`, which the limiter has given out.
    pub fn grant(self: &Arc<Self>, charge: Charge) -> Grant {
        Grant { grants: Arc::clone(self), charge }
    }

    /// Completes once the store has all that this worker has spent and can spare, or has failed.
    pub async fn flush(self: Arc<Self>) {
        self.step(|locked, now| locked.limiter.handle_flush(now));
        loop {
            let flushed = self.flushed.notified();
            if !self.lock().limiter.is_flushing() {
                return;
            }
            flushed.await;
        }
    }

    fn clock(&self) -> &dyn Clock {
        &**self.jobs.client().clock()
    }

    fn wait_limit(&self) -> Duration {
        if self.jobs.is_stopped() { Duration::ZERO } else { self.jobs.client().wait_limit() }
    }

    fn lock(&self) -> MutexGuard<'_, Locked> {
        let after_fork = |parents: &Mutex<Locked>| {
            let policy = parents.try_lock().map(|parents| parents.policy.clone());
            Locked::new(policy.unwrap_or_default(), self.clock().now())
        };
        self.locked.get(after_fork).lock()
    }

    /// The one place where the limiter is driven.
    fn step<T>(self: &Arc<Self>, input: impl FnOnce(&mut Locked, Duration) -> T) -> T {
        let mut locked = self.lock();
        let mut spent = locked.lent;
        spent -= self.purse.empty();
        let now = self.clock().now();
        locked.limiter.handle_spending(spent, now);
        if self.jobs.is_stopped() {
            locked.limiter.handle_stop(now);
        }
        let output = input(&mut locked, now);
        locked.limiter.advance(now);

        locked.lent = self.purse.fill(locked.limiter.poll_allowance(now));
        self.schedule(&mut locked, now);
        let mut answers = Vec::new();
        while let Some((id, answer)) = locked.limiter.poll_answer() {
            answers.push((locked.waiters.remove(&id), answer));
        }
        drop(locked);
        for (waiter, answer) in answers {
            // A grant that finds its caller gone is dropped, which puts it back.
            let decision = answer.map(|charge| self.grant(charge));
            drop(waiter.map(|waiter| waiter.send(decision)));
        }
        output
    }
}

/// The job.
impl Grants {
    fn schedule(self: &Arc<Self>, locked: &mut Locked, now: Duration) {
        let Some(due) = locked.limiter.poll_timeout(now) else { return };
        match locked.job_wakes_at {
            None => self.jobs.start(Arc::clone(self).ask_store()),
            Some(wakes_at) if due.max(now) < wakes_at => self.is_due_sooner.notify_one(),
            Some(_) => return,
        }
        locked.job_wakes_at = Some(Duration::ZERO);
    }

    /// Carries the limiter's asks to the store, one at a time, until it has none to come.
    async fn ask_store(self: Arc<Self>) {
        loop {
            let (ask, wakes_at) = self.step(|locked, now| {
                let ask = locked.limiter.poll_ask(now);
                let is_asking = ask.as_ref().map(|_| Duration::ZERO);
                locked.job_wakes_at = is_asking.or_else(|| locked.limiter.poll_timeout(now));
                (ask, locked.job_wakes_at)
            });
            match (ask, wakes_at) {
                (Some(ask), _) => self.send(&ask).await,
                (None, Some(at)) => {
                    before(self.clock(), at, self.is_due_sooner.notified()).await;
                }
                (None, None) => return,
            }
        }
    }

    async fn send(self: &Arc<Self>, ask: &Ask) {
        let client = self.jobs.client();
        let when_late = || self.step(|locked, now| locked.limiter.handle_silence(now));
        let reply = client.request_with(client.store().grant(&self.name, ask), when_late).await;
        self.step(|locked, now| self.take_in(reply, locked, now));
        self.flushed.notify_waiters();
        // A store that answers at once would otherwise let one breaker keep the others waiting.
        yield_now().await;
    }

    fn take_in(&self, reply: Result<Books, StoreError>, locked: &mut Locked, now: Duration) {
        let was_reported = std::mem::replace(&mut locked.is_reported_unshared, reply.is_err());
        let error = match reply {
            Ok(books) => return locked.limiter.handle_reply(&books, now),
            Err(error) => error,
        };
        locked.limiter.handle_error(now);
        // The loss of the whole store is reported once for the worker.
        let is_outage =
            matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::TimedOut);
        if !(was_reported || is_outage) {
            let (breaker, kind) = (Some(Arc::clone(&self.name)), EventKind::LimitsUnshared(error));
            self.jobs.reporter().event(Event { breaker, kind, caused_here: false });
        }
    }
}

/// Takes a caller that leaves out of the queue.
struct Waiting<'a> {
    grants: &'a Arc<Grants>,
    id: WaiterId,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.grants.step(|locked, _| {
            locked.waiters.remove(&self.id);
            locked.limiter.handle_leave(self.id);
        });
    }
}

/// What a call has been given and has not spent. Dropping it puts that back.
pub(crate) struct Grant {
    grants: Arc<Grants>,
    charge: Charge,
}

impl Grant {
    /// Spends the quota, as the call begins. If the call has a place, the receipt says so, and the
    /// caller must make a new grant of that and drop it when the call ends.
    pub(in crate::fleet) fn spend(mut self) -> Receipt {
        let charge = std::mem::take(&mut self.charge);
        let at = self.grants.step(|locked, now| {
            locked.limiter.handle_start(charge, now);
            now
        });
        Receipt { grants: Arc::downgrade(&self.grants), charge, at }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if self.charge != Charge::default() {
            self.grants.step(|locked, now| locked.limiter.handle_return(self.charge, now));
        }
    }
}

/// What one attempt was charged, and when.
pub(in crate::fleet) struct Receipt {
    grants: Weak<Grants>,
    charge: Charge,
    at: Duration,
}

impl Receipt {
    pub fn has_place(&self) -> bool {
        self.charge.places > 0
    }

    pub fn cost(&self) -> u64 {
        self.charge.cost
    }

    pub fn correct(self, actual: u64) {
        if let Some(grants) = self.grants.upgrade() {
            grants.step(|locked, now| match self.charge.cost.checked_sub(actual) {
                Some(cost) => {
                    locked.limiter.handle_refund(
                        Charge { cost, ..Charge::default() },
                        self.at,
                        now,
                    );
                }
                None => locked.limiter.handle_surcharge(actual - self.charge.cost, now),
            });
        }
    }
}
