//! The limiter itself: it takes each input to the parts that it concerns.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::cadence::Cadence;
use super::charge::Charge;
use super::exchange::{Exchange, Reply, Sent, Stage};
use super::pool::Pool;
use super::pools::Pools;
use super::queue::{Mark, Queue, Waiter, WaiterId};
use super::roster::Roster;
use crate::policy::Policy;
use crate::replica::link::Link;
use crate::replica::pace::TICK;
use crate::rules::{Priority, Rejected, millis};
use crate::store::grant::{Ask, Books};

/// A place that another worker waits for is kept this long, for a caller that comes straight back.
const GRACE: Duration = Duration::from_millis(1);
/// For how long after its last call a worker keeps trying a store that is not up.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// A call that asks for its part of the limits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub charge: Charge,
    pub priority: Priority,
    /// How long it will wait.
    pub patience: Duration,
}

/// What a call is told at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// With `Ok` it has been given its charge, which it must [spend](Limiter::handle_start) or
    /// [put back](Limiter::handle_return).
    Decided(Result<(), Rejected>),
    /// Its answer will come from [`Limiter::poll_answer`].
    Wait(WaiterId),
}

/// One breaker's limits as one worker knows them. See the [module](super).
#[derive(Debug, Default)]
pub(crate) struct Limiter {
    pools: Pools,
    queue: Queue,
    cadence: Cadence,
    roster: Roster,
    exchange: Exchange,
    /// The calls that the store has found no room for.
    turned_down: Mark,
    /// When a call last came or ended.
    used_at: Duration,
    answers: VecDeque<(WaiterId, Result<Charge, Rejected>)>,
    rng: Rng,
}

/// Inputs from callers.
impl Limiter {
    /// It has no limits yet. `seed` is the source of all its randomness.
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), ..Self::default() }
    }

    pub fn handle_policy(&mut self, policy: &Policy, now: Duration) {
        self.pools.set_policy(policy);
        self.start_rations(now);
        self.refuse_hopeless(self.turned_down, now);
    }

    /// A call has come. A limiter that was idle has not been trying the store, so it finds out afresh.
    pub fn handle_use(&mut self, now: Duration) {
        if !self.is_in_use(now) && !self.exchange.is_in_flight() {
            self.cadence.end_idling();
        }
        self.used_at = now;
    }

    pub fn handle_call(&mut self, claim: Claim, now: Duration) -> Answer {
        let Claim { charge, priority, patience } = claim;
        if let Err(rejected) = self.handle_offer(claim, now) {
            return Answer::Decided(Err(rejected));
        }
        self.count_demand(claim, now);
        if self.can_serve_at_once(claim, now) {
            self.serve(charge, priority, now);
            return Answer::Decided(Ok(()));
        }
        if let Some(last) = self.queue.last_if_full() {
            self.refuse(last, now);
        }
        if self.queue.would_lead(charge, priority) {
            self.cadence.hurry();
        }
        Answer::Wait(self.queue.push(charge, priority, now + patience, now))
    }

    /// A call asks whether it would be turned away at once. If so, it counts as demand.
    pub fn handle_offer(&mut self, claim: Claim, now: Duration) -> Result<(), Rejected> {
        let Claim { charge, priority, patience } = claim;
        if let Some(rejected) = self.pools.too_costly(charge) {
            return Err(rejected);
        }
        if self.can_serve_at_once(claim, now) {
            return Ok(());
        }
        let (_, least) = self.pools.least_wait(self.queue.up_to(charge, priority), now);
        let likely = self.queue.likely_wait(priority, now).unwrap_or_default();
        let is_hopeless = least > millis(patience)
            || (likely > patience && !self.queue.would_lead(charge, priority))
            || self.queue.last_if_full().is_some_and(|last| last.priority() >= priority)
            || (patience.is_zero() && !self.cadence.link().is_up());
        if !is_hopeless {
            return Ok(());
        }
        self.count_demand(claim, now);
        Err(self.rejection(charge, priority, now))
    }

    /// A waiting call looks at the time. It waits past its deadline only for the store's first
    /// answer, so that no call is refused while there is room. That should take `store_timeout`.
    pub fn handle_waiter(&mut self, id: WaiterId, store_timeout: Duration, now: Duration) {
        let Some(waiter) = self.queue.get(id).copied() else { return };
        // A store that blocks its thread cannot even be found late by the task that asks it.
        let is_silent =
            now >= waiter.since.max(self.exchange.heard_at()) + store_timeout + 2 * TICK;
        if is_silent && self.cadence.link().is_up() {
            return self.handle_silence(now);
        }
        if now >= waiter.deadline && (id.came_by(self.turned_down) || !self.cadence.link().is_up())
        {
            self.queue.measure(&waiter, false, now);
            self.refuse(id, now);
        }
    }

    /// A waiting call has left.
    pub fn handle_leave(&mut self, id: WaiterId) {
        self.queue.remove(id);
    }

    /// A call that was given `charge` begins. It keeps its place until it returns that.
    pub fn handle_start(&mut self, charge: Charge, now: Duration) {
        self.handle_return(Charge { places: 0, ..charge }, now);
        self.pools.spend(charge, now);
    }

    /// A call has no more use for `charge`.
    pub fn handle_return(&mut self, charge: Charge, now: Duration) {
        self.used_at = now;
        self.pools.put_back(charge);
    }

    /// Calls of normal priority have spent this much of the [allowance](Self::poll_allowance).
    pub fn handle_spending(&mut self, charge: Charge, now: Duration) {
        if charge != Charge::default() {
            self.used_at = now;
            self.pools.offer(charge, Priority::Normal, now);
            self.pools.spend(charge, now);
        }
    }

    /// A call has not needed this much of what it spent at `charged_at`.
    pub fn handle_refund(&mut self, charge: Charge, charged_at: Duration, now: Duration) {
        self.used_at = now;
        for pool in self.pools.iter_mut() {
            pool.refund(charge, charged_at, now);
        }
    }

    /// A call has turned out to cost `more` than it was charged.
    pub fn handle_surcharge(&mut self, more: u64, now: Duration) {
        self.used_at = now;
        for pool in self.pools.iter_mut() {
            // More than a whole quota would block it no longer, and could overflow the books.
            pool.spend(Charge { cost: more.min(pool.limit().size()), ..Charge::default() }, now);
        }
    }

    /// The program may exit next, so the store should have all that this worker has spent and can
    /// spare. It has once [`is_flushing`](Self::is_flushing) is false.
    pub fn handle_flush(&mut self, now: Duration) {
        let has_work = self.exchange.is_in_flight() || self.pools.renewal(now).is_some();
        if has_work && self.cadence.link() != Link::Stopped {
            self.exchange.start_flush();
        }
    }

    /// The worker has left the fleet.
    pub fn handle_stop(&mut self, now: Duration) {
        if self.cadence.link() != Link::Stopped {
            self.exchange = Exchange::default();
            self.set_link(Link::Stopped, now);
        }
    }
}

/// Inputs from the store and the clock.
impl Limiter {
    pub fn handle_reply(&mut self, books: &Books, now: Duration) {
        match self.exchange.receive(books, now) {
            Some(Reply::CarriedOut(sent)) => self.take_in(&sent, books, now),
            Some(Reply::Read) => self.cadence.follow_up(),
            Some(Reply::Lost) => {
                // Until every worker has put back what it knows, each keeps to its share.
                self.set_link(self.cadence.link().after_silence(), now);
                self.cadence.follow_up();
                self.pools.iter_mut().for_each(Pool::disown);
            }
            None => {}
        }
    }

    /// The last ask has failed.
    pub fn handle_error(&mut self, now: Duration) {
        if self.exchange.fail() {
            self.pools.iter_mut().for_each(Pool::ask_failed);
            self.set_link(self.cadence.link().after_failure(), now);
        }
    }

    /// The store has kept a caller or an ask waiting for too long.
    pub fn handle_silence(&mut self, now: Duration) {
        self.exchange.mark_late();
        if self.cadence.link().is_up() {
            self.set_link(Link::Slow, now);
        }
    }

    /// Serves the calls that can be served. It comes last in every step.
    pub fn advance(&mut self, now: Duration) {
        self.serve_waiters(|limiter, it| limiter.can_serve(it.charge, it.id.priority(), now), now);
    }
}

/// Outputs.
impl Limiter {
    /// When the next ask is due, if there is to be one.
    pub fn poll_timeout(&self, now: Duration) -> Option<Duration> {
        let link = self.cadence.link();
        if link == Link::Stopped || self.exchange.is_in_flight() {
            return None;
        }
        if self.exchange.is_flushing() {
            return Some(now);
        }
        if !link.is_up() {
            return (self.is_in_use(now) && !self.pools.is_empty())
                .then(|| self.cadence.rest_until());
        }
        let soon = self.cadence.soon();
        let for_calls = self.queue.first().map(|_| self.cadence.poll_at().max(soon));
        let has_wanted_spare = self.pools.iter().any(|pool| pool.has_wanted_spare(now));
        let for_others = has_wanted_spare.then(|| soon.max(self.used_at + GRACE));
        let routine = self.pools.renewal(now).map(|period| self.cadence.after(period));
        [for_calls, for_others, routine].into_iter().flatten().min()
    }

    /// The next ask, if it is due. There is no other until it has had its reply or its error.
    pub fn poll_ask(&mut self, now: Duration) -> Option<Ask> {
        self.poll_timeout(now).filter(|due| *due <= now)?;
        let knows_entries = self.roster.known_entries(now).next().is_some()
            || self.pools.iter().any(|pool| pool.known_entries(now).next().is_some());
        let mut ask = self.exchange.new_ask(knows_entries);
        if self.exchange.stage() == Stage::Restoring {
            ask.restored.extend(self.pools.iter().flat_map(|pool| pool.known_entries(now)));
            ask.restored.extend(self.roster.known_entries(now));
        }
        if self.exchange.stage() != Stage::Doubtful {
            self.write(&mut ask, now);
        }
        self.cadence.asked(self.roster.workers(), now);
        self.exchange.send(ask.clone(), self.queue.mark());
        Some(ask)
    }

    /// The answer to a call that waited. With `Ok` it has been given that charge.
    pub fn poll_answer(&mut self) -> Option<(WaiterId, Result<Charge, Rejected>)> {
        self.answers.pop_front()
    }

    /// What calls of normal priority may spend by themselves until the next step.
    pub fn poll_allowance(&self, now: Duration) -> Charge {
        if self.queue.first().is_some() { Charge::default() } else { self.pools.spare_quota(now) }
    }

    pub fn is_flushing(&self) -> bool {
        self.exchange.is_flushing()
    }
}

impl Limiter {
    fn is_in_use(&self, now: Duration) -> bool {
        self.queue.first().is_some() || self.pools.are_in_use() || now < self.used_at + IDLE_AFTER
    }

    fn count_demand(&mut self, Claim { charge, priority, .. }: Claim, now: Duration) {
        if self.pools.offer(charge, priority, now) {
            self.queue.earn(priority, self.pools.share_of_calls(priority, now));
        }
    }

    /// Whether this worker has what `charge` takes: from the store or, without that, in its share.
    fn covers(&self, charge: Charge, now: Duration) -> bool {
        (!self.cadence.link().is_up() || self.pools.cover(charge, now))
            && self.pools.are_within_rations(charge, Charge::default(), now)
    }

    fn can_serve(&self, charge: Charge, priority: Priority, now: Duration) -> bool {
        let may_yield = charge.places > 0 && self.cadence.link().is_up();
        self.covers(charge, now)
            && !(may_yield && self.pools.iter().any(|pool| pool.must_yield(priority, now)))
    }

    fn can_serve_at_once(&self, Claim { charge, priority, .. }: Claim, now: Duration) -> bool {
        let is_first = self.pools.ignore(charge) || self.queue.would_lead(charge, priority);
        is_first && self.can_serve(charge, priority, now)
    }

    fn serve(&mut self, charge: Charge, priority: Priority, now: Duration) {
        self.queue.count_served(priority, now);
        self.pools.take(charge);
    }

    fn serve_waiters(&mut self, can_serve: impl Fn(&Self, &Waiter) -> bool, now: Duration) {
        while let Some(first) = self.queue.first().copied().filter(|it| can_serve(self, it)) {
            self.queue.remove(first.id);
            self.serve(first.charge, first.id.priority(), now);
            self.queue.measure(&first, true, now);
            self.answers.push_back((first.id, Ok(first.charge)));
        }
    }

    fn rejection(&self, charge: Charge, priority: Priority, now: Duration) -> Rejected {
        let (refusal, wait) = self.pools.least_wait(self.queue.up_to(charge, priority), now);
        let waits = self.pools.iter().map(|pool| pool.time_to_ceiling(charge, priority, now));
        let wait = waits.chain([wait]).fold(millis(TICK), u64::max);
        self.pools.too_costly(charge).unwrap_or(Rejected::new(refusal, wait))
    }

    fn refuse(&mut self, id: WaiterId, now: Duration) {
        if let Some(waiter) = self.queue.remove(id) {
            self.answers.push_back((id, Err(self.rejection(waiter.charge, id.priority(), now))));
        }
    }

    /// Turns away the calls that can never be served, and those that cannot be in time among the
    /// ones that have been turned down since `earlier`.
    fn refuse_hopeless(&mut self, earlier: Mark, now: Duration) {
        let (mut ahead, mut hopeless) = (Charge::default(), Vec::new());
        for Waiter { id, charge, deadline, .. } in self.queue.waiters().copied() {
            let is_late = id.came_by(self.turned_down) && !id.came_by(earlier) && {
                let (_, wait) = self.pools.least_wait(ahead + charge, now);
                now + Duration::from_millis(wait) >= deadline
            };
            if is_late || self.pools.too_costly(charge).is_some() {
                hopeless.push(id);
            } else {
                ahead += charge;
            }
        }
        for id in hopeless {
            self.refuse(id, now);
        }
    }

    fn write(&mut self, ask: &mut Ask, now: Duration) {
        self.roster.write(ask, now);
        let is_up = self.cadence.link().is_up();
        if is_up {
            ask.wants = self.pools.wants(&self.queue, now);
        }
        let looks_ahead = is_up && !self.exchange.is_flushing();
        // Waiting calls want all that they need afresh, so that two workers never each hold half.
        let may_keep = looks_ahead && ask.wants.is_empty();
        for pool in self.pools.iter_mut() {
            let ahead = pool.write(ask, may_keep, now);
            ask.wants.extend(ahead.filter(|_| looks_ahead));
        }
    }

    /// The store has carried out what was `sent`.
    fn take_in(&mut self, Sent { ask, mark, was_late }: &Sent, books: &Books, now: Duration) {
        let mut spoke_for_calls = self.cadence.link().is_up();
        self.roster.read(ask, books, now);
        for pool in self.pools.iter_mut() {
            pool.read(ask, books, self.roster.workers(), now);
        }
        self.set_link(self.cadence.link().after_answer(*was_late), now);
        for pool in self.pools.iter_mut().filter(|_| self.cadence.is_settled(now)) {
            spoke_for_calls &= !pool.end_ration();
        }
        // What the store has just granted is this worker's, whoever else waits.
        self.serve_waiters(|limiter, waiter| limiter.covers(waiter.charge, now), now);

        // If every want was granted, any calls that are left have yet to be spoken for.
        let mut wants = ask.wants.iter().zip(&books.granted).filter(|(it, _)| it.line.is_some());
        let had_wants = wants.clone().next().is_some();
        if !spoke_for_calls || (had_wants && wants.all(|(want, granted)| *granted >= want.calls)) {
            return;
        }
        let earlier = std::mem::replace(&mut self.turned_down, *mark);
        self.refuse_hopeless(earlier, now);
        if let Some(first) = self.queue.first().filter(|first| first.id.came_by(*mark)) {
            let rivals = self.pools.iter().map(|pool| pool.rivals(now));
            let wait = Duration::from_millis(self.pools.least_wait(first.charge, now).1);
            self.cadence.fell_short(rivals.fold(1.0, f64::max), wait, self.rng.f64(), now);
        }
    }

    fn set_link(&mut self, link: Link, now: Duration) {
        self.cadence.set_link(link, self.rng.f64(), now);
        self.start_rations(now);
    }

    /// Unless the store is up, holds this worker to its share of each limit.
    fn start_rations(&mut self, now: Duration) {
        for pool in self.pools.iter_mut().filter(|_| !self.cadence.link().is_up()) {
            pool.start_ration(self.roster.is_counted(now), self.rng.f64(), now);
        }
    }
}
