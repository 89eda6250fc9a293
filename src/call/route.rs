//! Where each attempt of one call goes, and whether there is to be another.
//!
//! A call to one breaker has one target. A call to a [`Group`](super::Group) first makes a tour of
//! the members, and is a first attempt at each: it counts in that member's window, and needs no wait
//! and no retry budget. Only when it comes back to a member is it a retry.

use std::collections::VecDeque;
use std::time::Duration;

use super::admission::Admission;
use super::alarm::Moment;
use super::attempt::Attempt;
use super::judgement::Judgement;
use super::order::Order;
use super::work::Work;
use crate::clock::Clock;
use crate::fleet::Breaker;
use crate::policy::{Hedge, Limits};
use crate::rules::Rejected;

/// A breaker, and the limits of an attempt that goes through it.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub breaker: &'a Breaker,
    pub limits: &'a Limits,
}

impl Target<'_> {
    /// What a first attempt would be turned away with now. That is not counted as a rejection.
    fn would_reject(self, time_left: Duration) -> Option<Rejected> {
        let is_full =
            |limit| self.breaker.bulkhead().enter(limit, self.breaker.terms().priority).is_none();
        match self.limits.max_concurrent.is_some_and(is_full) {
            true => Some(Rejected::BULKHEAD_FULL),
            false => self.breaker.would_reject(time_left),
        }
    }

    async fn admit(self, time_left: Duration) -> Result<Admission, Rejected> {
        match Admission::try_first(self.breaker, self.limits) {
            Some(decided) => decided,
            None => Admission::first(self.breaker, self.limits, time_left).await,
        }
    }
}

pub(crate) struct Route<'a> {
    /// Where the latest attempt went.
    target: Target<'a>,
    /// Boxed, so that a call to one breaker stays small.
    tour: Option<Box<Tour<'a>>>,
    /// When the first attempt began, or began to queue.
    began: Option<Moment>,
    made: u32,
}

/// A call's way through a group. A member is known by its place in the group's list.
struct Tour<'a> {
    members: Vec<Target<'a>>,
    /// The limits on all attempts together, which are those of the member that is listed first.
    limits: Limits,
    /// The members that have not been asked yet, in the order in which they will be.
    ahead: VecDeque<usize>,
    /// The members that have had an attempt and could have another, the longest ago first.
    behind: Vec<usize>,
    current: usize,
}

/// A member that has not taken a call.
#[derive(Clone, Copy)]
struct Declined {
    member: usize,
    rejected: Rejected,
    was_asked: bool,
}

impl Declined {
    /// Keeps whichever member says to come back sooner.
    fn keep_sooner(self, soonest: &mut Option<Self>) {
        if soonest.is_none_or(|it| self.rejected.retry_after() < it.rejected.retry_after()) {
            *soonest = Some(self);
        }
    }
}

impl<'a> Route<'a> {
    #[inline(always)]
    pub fn to(breaker: &'a Breaker, limits: &'a Limits) -> Self {
        let target = Target { breaker, limits };
        Self { target, tour: None, began: None, made: 0 }
    }

    /// Through a group, which is never empty.
    #[inline(always)]
    pub fn among(order: &Order, members: impl Iterator<Item = Target<'a>>) -> Self {
        let tour = Tour::new(order, members.collect());
        let Target { breaker, limits } = tour.members[0];
        Self { tour: Some(tour), ..Self::to(breaker, limits) }
    }

    /// Asks for the first attempt at a lone breaker, if its answer is known without a wait.
    #[inline(always)]
    pub(super) fn try_first(&self) -> Option<Result<Admission, Rejected>> {
        match self.tour {
            None => Admission::try_first(self.target.breaker, self.target.limits),
            Some(_) => None,
        }
    }

    /// The same in any other case.
    pub(super) async fn first(&mut self, work: &mut impl Work) -> Result<Admission, Rejected> {
        self.began = Some(self.clock().now().into());
        let admission = match self.move_on().await {
            Ok(admission) => Ok(admission),
            // The call is rejected by the member that will be back first, and counts there.
            Err(declined) => {
                self.turn_to(declined.map_or(0, |it| it.member));
                match declined {
                    Some(Declined { was_asked: true, rejected, .. }) => Err(rejected),
                    _ => self.target.admit(self.time_left()).await,
                }
            }
        };
        // A wait for the store is the breaker's own, but a wait in a queue is part of the call.
        let members = self.tour.iter().flat_map(|tour| &tour.members);
        if !members.chain([&self.target]).any(|target| target.breaker.has_limits()) {
            self.began = None;
        }
        work.aim(self.member(), self.is_hurried());
        admission
    }

    /// Asks for the attempt that follows one which has ended with this `judgement`, if one may.
    pub(super) async fn next(
        &mut self,
        work: &mut impl Work,
        judgement: Judgement,
    ) -> Option<Admission> {
        if self.time_left().is_zero() {
            return None;
        }
        let last = self.member();
        self.heard(last, &judgement);
        self.end_tour_if(work.must_stay());
        if let Ok(admission) = self.move_on().await {
            work.aim(self.member(), self.is_hurried());
            return Some(admission);
        }

        let member = self.member_to_retry()?;
        let asked = if member == last { judgement.retry_after } else { Duration::ZERO };
        let wait = self.limits().retry().wait(self.made, asked);
        // An attempt that comes sooner than the dependency asked would only be refused again.
        if wait < asked || wait >= self.time_left() {
            return None;
        }
        self.turn_to(member);
        let Target { breaker, limits } = self.target;
        tracing::debug!(breaker = breaker.name(), after = %judgement.label, ?wait, "retrying");
        self.clock().sleep_until(self.clock().now().saturating_add(wait)).await;

        work.aim(member, false);
        let admission = Admission::retry(breaker, limits, self.time_left()).await;
        admission.inspect_err(|it| work.retry_rejected(*it)).ok()
    }

    /// Asks for an attempt beside the one that is running, at another member if one will have it.
    ///
    /// The slow one's budget pays for it, since a member that is only a spare has earned none.
    pub(super) async fn hedge(&mut self, work: &mut impl Work) -> Option<Admission> {
        // A hedge that has to queue would come too late, and take another call's turn.
        let (slow, no_wait) = (self.target, Duration::ZERO);
        self.end_tour_if(work.must_stay());
        // A member that cannot take the hedge may still take the call later.
        let mut ahead = self.tour.iter().flat_map(|tour| tour.ahead.iter().copied());
        let other = ahead.find(|member| self.target_of(*member).would_reject(no_wait).is_none());
        drop(ahead);
        let is_possible = other.is_some() || slow.would_reject(no_wait).is_none();
        if !is_possible || self.time_left().is_zero() || !slow.breaker.spend_on_hedge() {
            return None;
        }
        let member = other.unwrap_or(self.member());
        let admission = self.target_of(member).admit(no_wait).await.ok()?;
        self.turn_to(member);
        tracing::debug!(breaker = self.target.breaker.name(), "hedging");
        work.aim(member, self.is_hurried());
        Some(admission)
    }

    /// Begins the attempt that has been admitted.
    #[inline(always)]
    pub(super) fn begin(&mut self, admission: Admission) -> Attempt {
        let now = self.clock().now();
        let began = *self.began.get_or_insert(now.into());
        self.made += 1;
        Attempt::starting(now, self.time_limit(now.saturating_sub(began.into())), admission)
    }

    /// Hears how an attempt at `member` has gone. A call does not come back to one that has asked
    /// for a pause, unless it has nowhere else to go.
    pub(super) fn heard(&mut self, member: usize, judgement: &Judgement) {
        if let Some(tour) = self.tour.as_mut().filter(|_| !judgement.retry_after.is_zero()) {
            tour.behind.retain(|other| *other != member);
        }
    }

    /// Whether no attempt may follow the latest.
    #[inline(always)]
    pub(super) fn is_last(&self) -> bool {
        self.limits().retry().is_last(self.made)
    }

    /// Whether the attempt that has been admitted is to be hedged if it is slow.
    #[inline(always)]
    pub(super) fn may_hedge(&self) -> bool {
        !matches!(self.target.limits.hedge_after, None | Some(Hedge::Never))
    }

    /// How long the latest attempt may run before its hedge, if it can have one.
    pub(super) fn hedge_delay(&self) -> Option<Duration> {
        match self.target.limits.hedge_after.filter(|_| !self.is_last())? {
            Hedge::Never => None,
            Hedge::AtP95 => self.target.breaker.p95(),
            Hedge::After(delay) => Some(delay),
        }
    }

    /// The breaker of the latest attempt.
    pub(super) fn breaker(&self) -> &'a Breaker {
        self.target.breaker
    }

    /// Its place in its group.
    pub(super) fn member(&self) -> usize {
        self.tour.as_ref().map_or(0, |tour| tour.current)
    }

    /// Turns to the next member that admits the call. Failing that, gives the one that says to come
    /// back soonest.
    async fn move_on(&mut self) -> Result<Admission, Option<Declined>> {
        let mut soonest = None;
        while let time_left = self.time_left()
            && let Some(tour) = &mut self.tour
            && let Some(member) = tour.next_willing(time_left, &mut soonest)
        {
            tour.ahead.pop_front();
            match tour.members[member].admit(time_left).await {
                Ok(admission) => {
                    self.turn_to(member);
                    return Ok(admission);
                }
                Err(rejected) => {
                    Declined { member, rejected, was_asked: true }.keep_sooner(&mut soonest);
                }
            }
        }
        Err(soonest)
    }

    /// Of the members that would take a retry, the one whose attempt was longest ago.
    fn member_to_retry(&self) -> Option<usize> {
        let latest = self.member();
        let behind = self.tour.iter().flat_map(|tour| tour.behind.iter().copied());
        let mut members = behind.filter(|member| *member != latest).chain([latest]);
        members.find(|member| !self.target_of(*member).breaker.would_reject_retry())
    }

    fn end_tour_if(&mut self, must_stay: bool) {
        if let Some(tour) = self.tour.as_mut().filter(|_| must_stay) {
            tour.ahead.clear();
            tour.behind.clear();
        }
    }

    fn turn_to(&mut self, member: usize) {
        self.target = self.target_of(member);
        if let Some(tour) = &mut self.tour {
            tour.ahead.retain(|other| *other != member);
            tour.behind.retain(|other| *other != member);
            tour.behind.push(member);
            tour.current = member;
        }
    }

    /// Whether the deadline leaves an attempt that begins now less time than a first one has.
    fn is_hurried(&self) -> bool {
        self.time_limit(self.spent()) < self.time_limit(Duration::ZERO)
    }

    #[inline(always)]
    fn time_limit(&self, spent: Duration) -> Option<Duration> {
        match &self.tour {
            None => self.target.limits.time_limit(spent),
            // Work that has no time limit of ours gets none from the default deadline.
            Some(tour) => self.target.limits.time_limit(Duration::ZERO).and_then(|_| {
                Limits { deadline: tour.limits.deadline, ..*self.target.limits }.time_limit(spent)
            }),
        }
    }

    fn time_left(&self) -> Duration {
        self.limits().deadline().saturating_sub(self.spent())
    }

    fn spent(&self) -> Duration {
        self.began.map_or(Duration::ZERO, |began| self.clock().now().saturating_sub(began.into()))
    }

    /// The limits on all attempts together.
    #[inline(always)]
    fn limits(&self) -> &Limits {
        self.tour.as_ref().map_or(self.target.limits, |tour| &tour.limits)
    }

    fn target_of(&self, member: usize) -> Target<'a> {
        self.tour.as_ref().map_or(self.target, |tour| tour.members[member])
    }

    #[inline(always)]
    fn clock(&self) -> &'a dyn Clock {
        &**self.target.breaker.clock()
    }
}

impl<'a> Tour<'a> {
    fn new(order: &Order, members: Vec<Target<'a>>) -> Box<Self> {
        let first = members[0].limits;
        // A deadline that is not set leaves room for the longest timeout.
        let deadline = first.deadline.or(members.iter().map(|it| it.limits.deadline()).max());
        Box::new(Self {
            limits: Limits { deadline, ..*first },
            ahead: order.next_call(members.len()).into(),
            behind: Vec::new(),
            current: 0,
            members,
        })
    }

    /// Skips the members ahead that would turn the call away, and gives the first that would not.
    fn next_willing(
        &mut self,
        time_left: Duration,
        soonest: &mut Option<Declined>,
    ) -> Option<usize> {
        loop {
            let member = *self.ahead.front()?;
            let Some(rejected) = self.members[member].would_reject(time_left) else {
                return Some(member);
            };
            Declined { member, rejected, was_asked: false }.keep_sooner(soonest);
            self.ahead.pop_front();
        }
    }
}
