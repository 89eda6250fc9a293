//! One breaker in one process: its gate, its replica, and the step that keeps the two in line.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::bulkhead::Bulkhead;
use super::driver::{Driven, Driver, Input};
use super::events::{Event, EventKind};
use super::extras::{Extras, Note};
use super::gate::{Gate, Gated};
use super::grants::{GrantSlot, Grants};
use super::identity::Identity;
use super::journal::{Scribe, Writer};
use super::settings::Layers;
use crate::clock::{Clock, PerProcess};
use crate::policy::Policy;
use crate::replica::{Entry, Notice, Progress, Replica, Request, RoundId, Standing, TICK};
use crate::rules::{Counts, State, Throttling};
use crate::store::StoreErrorKind;

/// What the clones of a [`Breaker`](crate::Breaker) share.
pub(super) struct BreakerInner {
    /// Padded, so that neither the lock nor the `Arc`'s counts share a cache line with it.
    gate: CachePadded<Gate<Self>>,
    extras: Extras,
    grants: GrantSlot,
    layers: Layers,
    bulkhead: Bulkhead,
    name: Arc<str>,
    /// Its number in the driver.
    id: u64,
    identity: Arc<Identity>,
    driver: Arc<Driver<Self>>,
    this: Weak<Self>,
    /// In a child of `fork`, a thread that no longer exists may hold the parent's lock.
    locked: PerProcess<Mutex<Locked>>,
    /// Wakes those who wait for a round.
    progressed: Notify,
}

struct Locked {
    replica: Replica,
    /// The gate's totals when they were last taken in, and when that was.
    taken: (Counts, Duration),
    /// The timeout that the driver holds, while the breaker is in use.
    timeout: Option<Duration>,
    /// Whether the driver has a job that carries this breaker's requests.
    has_job: bool,
    /// Whether the driver passes announcements on to it, as it does from its first use.
    is_listener: bool,
    reported_state: Option<(Option<State>, Option<Throttling>)>,
    /// When it will be stepped although it is idle, since an override or a setting ends then.
    wake_at: Option<Duration>,
    is_reported_unreadable: bool,
    /// Boxed, and made at the first use, so that a breaker that has never been used is small.
    scribe: Option<Box<Scribe>>,
}

impl Locked {
    fn new(replica: Replica, totals: Counts, now: Duration) -> Mutex<Self> {
        let taken = (totals, now);
        Mutex::new(Self {
            replica,
            taken,
            timeout: None,
            has_job: false,
            is_listener: false,
            reported_state: None,
            wake_at: None,
            is_reported_unreadable: false,
            scribe: None,
        })
    }

    fn scribe(&mut self, now: Duration) -> (&mut Scribe, Standing<'_>) {
        let scribe = self.scribe.get_or_insert_with(|| Box::new(Scribe::new(now)));
        (scribe, self.replica.standing(now))
    }

    /// Tells the replica what the gate has seen since the last step, with times that never go back.
    fn take_in(&mut self, totals: Counts, entries: impl Iterator<Item = Entry>, now: Duration) {
        let counts = totals.without(&self.taken.0);
        let (_, since) = std::mem::replace(&mut self.taken, (totals, now));
        let time_of = |entry: &Entry| now.saturating_sub(entry.at.age(now));
        // The lanes were in use before the timesheet was, and may hold the start of a call in it.
        let mut entries = entries.peekable();
        let mut at = entries.peek().map_or(now, time_of).max(since);
        self.replica.handle_counts(&counts, since, at);
        for entry in entries {
            at = time_of(&entry).max(at);
            self.replica.handle_entry(entry.outcome, at);
        }
    }
}

impl BreakerInner {
    pub fn new(
        name: &str,
        layers: Layers,
        identity: &Arc<Identity>,
        driver: &Arc<Driver<Self>>,
    ) -> Arc<Self> {
        let replica = identity.replica(layers.policy());
        let inner = Arc::new_cyclic(|this| Self {
            gate: CachePadded::new(Gate::new()),
            extras: Extras::default(),
            grants: GrantSlot::default(),
            layers,
            bulkhead: Bulkhead::default(),
            name: name.into(),
            id: driver.next_id(),
            identity: Arc::clone(identity),
            driver: Arc::clone(driver),
            this: Weak::clone(this),
            locked: PerProcess::new(Locked::new(replica, Counts::default(), driver.clock().now())),
            progressed: Notify::new(),
        });
        inner.set_limits(&inner.layers.policy());
        inner
    }

    #[inline]
    pub fn gate(&self) -> &Gate<Self> {
        &self.gate
    }

    #[inline]
    pub fn extras(&self) -> &Extras {
        &self.extras
    }

    #[inline]
    pub fn grants(&self) -> &GrantSlot {
        &self.grants
    }

    #[inline]
    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    #[inline]
    pub fn bulkhead(&self) -> &Bulkhead {
        &self.bulkhead
    }

    #[inline]
    pub fn driver(&self) -> &Driver<Self> {
        &self.driver
    }

    #[inline]
    pub fn clock(&self) -> &dyn Clock {
        self.driver.clock()
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// An owned handle. There is always one, since `self` is borrowed from it.
    pub fn owned(&self) -> Option<Arc<Self>> {
        self.this.upgrade()
    }

    /// Gives the replica one input, and acts on all that follows from it.
    pub fn step<T>(&self, input: impl FnOnce(&mut Replica, Duration) -> T) -> T {
        self.step_locked(|locked, now| input(&mut locked.replica, now))
    }

    /// Reads the replica as it stands.
    pub fn peek<T>(&self, read: impl FnOnce(&Replica) -> T) -> T {
        read(&self.lock().replica)
    }

    /// Waits until the replica's rounds have come far enough.
    pub async fn until(&self, is_enough: impl Fn(Progress) -> bool) {
        loop {
            let progressed = self.progressed.notified();
            if is_enough(self.peek(Replica::progress)) {
                return;
            }
            progressed.await;
        }
    }

    /// Counts something that happened around a call, for operators.
    pub fn note(&self, note: Note) {
        self.extras.note(note);
        // A busy breaker's next tick takes it, but an idle one has none coming.
        if self.gate.is_off() {
            self.step(|replica, now| replica.handle_notes(&self.extras.drain(), now));
        }
    }

    /// Tells operators how an attempt has failed.
    #[cold]
    pub fn label(&self, label: &str) {
        self.lock().scribe(self.clock().now()).0.add_label(label);
    }

    /// Writes what the journal has yet to hear, as far as that is allowed.
    pub async fn flush_journal(&self) {
        let draft = self.step_locked(|locked, now| {
            self.report_counts(locked, now);
            let (scribe, standing) = locked.scribe(now);
            scribe.flush(&standing, &self.writer())
        });
        // It fails only after a shutdown.
        let _ = self.driver.run(|client| draft.write(client).map(Ok)).await;
    }

    fn writer(&self) -> Writer<'_> {
        let (host, spare) = (self.identity.host(), self.identity.spare_writes());
        Writer { breaker: &self.name, host, spare, layers: &self.layers }
    }

    pub fn set_policy(&self, policy: Policy) {
        self.step(|replica, now| {
            replica.handle_policy(policy, now);
            self.set_limits(replica.policy());
        });
    }

    fn set_limits(&self, policy: &Policy) {
        self.grants.set_policy(policy, || Grants::new(Arc::clone(&self.name), self.driver.jobs()));
    }

    /// Asks for a round at once, if the breaker is in use, and returns it.
    pub fn flush(&self) -> Option<RoundId> {
        self.step_locked(|locked, now| {
            self.report_counts(locked, now);
            locked.replica.handle_flush(now)
        })
    }

    /// How much the breaker is worth keeping, unless it has owners beside its driver and `anchors`.
    pub fn worth_if_spare(self: &Arc<Self>, anchors: usize) -> Option<(bool, Duration)> {
        // The list of roused breakers is one more owner, and their last use is not known yet.
        self.driver.sweep();
        let locked = self.lock();
        let ours = anchors + usize::from(locked.timeout.is_some()) + usize::from(locked.has_job);
        (Arc::strong_count(self) <= ours).then(|| locked.replica.worth())
    }

    fn lock(&self) -> MutexGuard<'_, Locked> {
        let after_fork = |parents: &Mutex<Locked>| {
            let mut replica = self.identity.replica(self.layers.try_policy().unwrap_or_default());
            if let Some(mut parents) = parents.try_lock() {
                std::mem::swap(&mut replica, &mut parents.replica);
            }
            Locked::new(replica, self.gate.totals(), self.clock().now())
        };
        self.locked.get(after_fork).lock()
    }

    /// The one place where the replica is driven, in the order that its module gives.
    fn step_locked<T>(&self, input: impl FnOnce(&mut Locked, Duration) -> T) -> T {
        let mut locked = self.lock();
        let entries = self.gate.close_timesheet();
        let now = self.clock().now();
        let before = locked.replica.progress();

        locked.take_in(self.gate.totals(), entries, now);
        locked.replica.handle_timeout(now);
        if self.driver.is_stopped() {
            locked.replica.handle_stop(now);
        }
        let output = input(&mut locked, now);

        self.gate.set(locked.replica.poll_allowance(now), locked.replica.policy().shadow());
        if self.driver.has_forked() {
            while locked.replica.poll_notice().is_some() {}
            return output;
        }
        while let Some(notice) = locked.replica.poll_notice() {
            self.report(notice, &mut locked);
        }
        self.schedule(&mut locked, now);
        let has_progressed = locked.replica.progress() != before;
        drop(locked);
        if has_progressed {
            self.progressed.notify_waiters();
        }
        output
    }

    /// Tells the driver what the replica needs of it next.
    fn schedule(&self, locked: &mut Locked, now: Duration) {
        if !locked.is_listener
            && locked.replica.is_active()
            && let Some(this) = self.owned()
        {
            locked.is_listener = true;
            locked.replica.handle_subscription(self.driver.add_listener(self.id, &this), now);
        }
        let needs = locked.replica.poll_needs(now);
        if !locked.has_job && needs.is_sync_due {
            // Without room, the next tick tries again.
            locked.has_job = self.owned().is_some_and(|this| self.driver.start_rounds(this));
        }
        match (needs.timeout, locked.timeout) {
            // A timeout that comes early does no harm.
            (Some(wanted), Some(held)) if now < held && held <= wanted => {}
            (Some(wanted), _) => {
                locked.timeout = Some(wanted);
                if let Some(this) = self.owned() {
                    self.driver.set_timeout(self.id, this, wanted);
                }
                self.report_counts(locked, now);
            }
            (None, Some(_)) => {
                locked.timeout = None;
                self.driver.forget(self.id, &self.name);
                self.report_counts(locked, now);
            }
            // An announcement may have changed an idle breaker's state.
            (None, None) if locked.is_listener => self.report_counts(locked, now),
            (None, None) => {}
        }
    }

    fn report(&self, notice: Notice, locked: &mut Locked) {
        let monitor = self.driver.client().monitor();
        let (kind, caused_here) = match notice {
            Notice::Transition(it) => {
                let caused_here = it.by == self.identity.worker();
                (EventKind::Transition(it), caused_here)
            }
            Notice::LocalTransition(it) => (EventKind::OwnTransition(it), true),
            Notice::Throttle(it) => (EventKind::Throttle(it.throttling), it.caused_here),
            Notice::PolicyMismatch(it) => {
                (EventKind::PolicyMismatch(Policy::from_label(&it)), false)
            }
            Notice::Tuned(tuned) => {
                self.layers.set_live(&tuned.layer);
                self.set_limits(locked.replica.policy());
                let Some(misfit) = &tuned.misfit else { return };
                (EventKind::SettingsIgnored(misfit.clone()), true)
            }
            Notice::OutcomesDropped(outcomes) => return monitor.count_dropped(outcomes),
            Notice::RoundSucceeded => {
                locked.is_reported_unreadable = false;
                return monitor.succeeded(Some(&self.name));
            }
            Notice::RoundFailed(error) if error.kind() != StoreErrorKind::Corrupt => {
                // An evicted breaker will never be the one to find that the store is back.
                let is_in_use = locked.replica.is_active();
                return monitor.failed(is_in_use.then_some(&self.name), &error);
            }
            Notice::RoundFailed(error) => {
                // The store itself is well.
                monitor.succeeded(Some(&self.name));
                if std::mem::replace(&mut locked.is_reported_unreadable, true) {
                    return;
                }
                (EventKind::Unreadable(error), false)
            }
        };
        self.driver.reporter().event(Event {
            breaker: Some(Arc::clone(&self.name)),
            kind,
            caused_here,
        });
    }

    /// Nothing announces a deadline. So an idle breaker's gauge would otherwise stay forced, and its
    /// next call would read a timeout that is no longer set.
    fn wake_at_deadline(&self, locked: &mut Locked, now: Duration) {
        let standing = locked.replica.standing(now);
        let Some(left) = standing.next_deadline_in().filter(|_| !standing.is_in_use) else {
            return;
        };
        // Each reading puts the same deadline a little elsewhere on this worker's clock.
        if locked.wake_at.is_some_and(|at| now < at && at <= now + left + TICK) {
            return;
        }
        locked.wake_at = Some(now + left);
        let (deadline, this) = (self.clock().sleep_until(now + left), Weak::clone(&self.this));
        self.driver.start_job(async move |_| {
            deadline.await;
            if let Some(this) = this.upgrade() {
                this.handle(Input::Timeout);
            }
        });
    }

    /// Passes the state and the new counts on to the metrics and the journal, once a tick.
    fn report_counts(&self, locked: &mut Locked, now: Duration) {
        let counts = locked.replica.poll_counts();
        let state = locked.replica.standing(now).known_state();
        self.wake_at_deadline(locked, now);
        // An idle breaker refuses nothing, and would never correct its last figure.
        let throttling = locked.replica.throttling(now).filter(|_| locked.timeout.is_some());
        let reported = locked.reported_state.replace((state, throttling));
        if reported != Some((state, throttling)) || !counts.is_empty() {
            self.driver.reporter().breaker(&self.name, state, throttling, &counts);
        }
        let (scribe, standing) = locked.scribe(now);
        if let Some(draft) = scribe.tick(&counts, &standing, &self.writer()) {
            self.driver.start_job(|client| draft.write(client));
        }
    }
}

impl Drop for BreakerInner {
    fn drop(&mut self) {
        self.driver.remove_listener(self.id, &self.name);
    }
}

impl Gated for BreakerInner {
    #[inline]
    fn clock(&self) -> &dyn Clock {
        self.driver.clock()
    }

    fn rouse(&self) -> bool {
        self.owned().is_some_and(|this| self.driver.rouse(this))
    }
}

impl Driven for BreakerInner {
    #[inline]
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn handle(&self, input: Input) {
        self.step_locked(|locked, now| {
            let replica = &mut locked.replica;
            match input {
                // Every step begins with the timeout itself.
                Input::Timeout => replica.handle_notes(&self.extras.drain(), now),
                Input::Announcement(Some(change)) => replica.handle_change(change, now),
                Input::Announcement(None) => replica.handle_hint(now),
                Input::Subscription(is_live) => replica.handle_subscription(is_live, now),
                Input::Reply(reading) => {
                    self.extras.read(&reading.buckets);
                    replica.handle_reply(reading, now);
                    let (scribe, standing) = locked.scribe(now);
                    scribe.observe(reading, &standing);
                }
                Input::Error(error) => replica.handle_error(error, now),
                Input::Silence => replica.handle_silence(now),
            }
        });
    }

    fn next_request(&self) -> Option<Request> {
        self.step_locked(|locked, now| {
            if locked.replica.poll_needs(now).is_sync_due {
                locked.replica.handle_notes(&self.extras.drain(), now);
            }
            let request = locked.replica.poll_request(now);
            locked.has_job = request.is_some();
            request
        })
    }
}
