//! The half of a replica that knows when the store is asked, and who waits for it. It reads the
//! [`Circuits`] to see how urgent their counts are, and never changes them.

use std::time::Duration;

use super::admission::Call;
use super::attempts::overdue_after;
use super::circuits::Circuits;
use super::link::Link;
use super::notice::Notice;
use super::pace::Pace;
use super::rounds::{Progress, Round, RoundId, Rounds};
use super::schedule::{Reason, Schedule};
use super::traffic::Traffic;
use crate::rules::{Counts, Decision};
use crate::store::{Batch, StoreError};

#[derive(Debug)]
pub(super) struct Syncer {
    link: Link,
    schedule: Schedule,
    traffic: Traffic,
    rounds: Rounds,
    /// How the last round ended, until that is polled.
    notice: Option<Notice>,
}

/// What a replica needs of its driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Needs {
    /// Whether `poll_request` would start a round.
    pub is_sync_due: bool,
    /// When to call `handle_timeout`. `None` while the breaker is idle.
    pub timeout: Option<Duration>,
}

impl Syncer {
    pub fn new(tick_offset: Duration) -> Self {
        let (link, traffic, rounds, notice) = Default::default();
        Self { link, schedule: Schedule::new(tick_offset), traffic, rounds, notice }
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    pub fn traffic_mut(&mut self) -> &mut Traffic {
        &mut self.traffic
    }

    pub fn rounds(&self) -> &Rounds {
        &self.rounds
    }

    pub fn rounds_mut(&mut self) -> &mut Rounds {
        &mut self.rounds
    }

    pub fn progress(&self) -> Progress {
        self.rounds.progress(self.link)
    }

    pub fn is_active(&self) -> bool {
        !self.traffic.is_idle() && self.link != Link::Stopped
    }

    pub fn tick_after(&self, now: Duration) -> Duration {
        self.schedule.tick_after(now)
    }

    /// Asks for a sync, and returns the round that it will begin.
    pub fn request(&mut self, reason: Reason, now: Duration) -> RoundId {
        self.schedule.request(reason, now);
        self.rounds.next()
    }

    /// Asks for a round that will probably change the state, and has new callers wait for it too.
    pub fn expect_change(&mut self, now: Duration) -> RoundId {
        self.rounds.expect_change();
        self.request(Reason::Decision, now)
    }

    /// A request for a probe's lease has decided nothing.
    pub fn bid_wasted(&mut self, now: Duration) {
        self.schedule.bid_wasted(now);
    }

    pub fn trusts_view(&self, circuits: &Circuits, now: Duration) -> bool {
        circuits.knows_enough(now)
            && !circuits.policy().is_strict()
            && !self.rounds.is_change_pending()
    }

    /// Whether `call` must wait for a round: for a view that can be trusted, or for a lease.
    pub fn must_wait(&self, call: Call, circuits: &Circuits, now: Duration) -> bool {
        if !self.link.is_up() || call.is_nested {
            return false;
        }
        let arbiter = circuits.arbiter(self.link, now);
        let may_bid = self.rounds.callers() < circuits.policy().probes() as usize
            && self.schedule.allows_bid(circuits.shared().pace_in_trouble(), now);
        !self.trusts_view(circuits, now)
            || (may_bid && !arbiter.is_local() && arbiter.decide(call) == Decision::Probe)
    }

    /// The `circuits` have counted an admission. It goes as promptly as a failure, or a near-empty
    /// window would hold little else.
    pub fn count_admission(&mut self, circuits: &Circuits, now: Duration) {
        let is_quiet = self.traffic.count(now) || circuits.policy().is_strict();
        if is_quiet && self.pace(circuits, now) == Pace::Prompt {
            self.schedule.request(Reason::QuietCount, now);
        }
    }

    /// The `circuits` have counted the end of a call. Says whether its caller should wait for the
    /// store to have it.
    pub fn count_end(&mut self, counts: &Counts, circuits: &Circuits, now: Duration) -> bool {
        let is_failure = counts.failed > 0;
        let is_strict = circuits.policy().is_strict();
        let is_quiet = self.traffic.count(now) || is_strict;
        let pace = self.pace(circuits, now);
        let is_prompt = match pace {
            Pace::Prompt if is_quiet => self.schedule.request(Reason::QuietCount, now),
            Pace::Prompt => is_failure && self.schedule.request(Reason::Failure, now),
            Pace::Calm | Pace::Rationed(_) => false,
        };
        // A process that makes a few calls and exits is counted only if it waits for them.
        let is_among_first = self.traffic.is_new();
        self.traffic.count_outcomes(1);
        let trips = !matches!(pace, Pace::Rationed(_))
            && circuits.would_trip(now)
            && (is_prompt || self.schedule.request(Reason::LikelyTrip, now));
        if trips {
            self.expect_change(now);
        }
        trips || (is_prompt && (is_strict || is_failure || is_among_first))
    }

    /// Whether all is well with the breaker and the store, so that no success is to be sent at once.
    pub fn is_calm(&self, circuits: &Circuits, now: Duration) -> bool {
        self.link.is_up() && self.pace(circuits, now) == Pace::Calm
    }

    /// How many failures need not be sent at once, and so need not come through the replica.
    pub fn unhurried_failures(&self, circuits: &Circuits, now: Duration) -> u64 {
        if !self.schedule.hurries_failures(now) {
            return u64::MAX;
        }
        // A few among many successes are not odd.
        let unsent = circuits.shared().outbox().unsent();
        unsent.filter(|_| self.pace(circuits, now) == Pace::Calm).map_or(0, |it| it.succeeded / 8)
    }

    /// When the next round should start, if there is to be one.
    pub fn next_sync(&self, circuits: &Circuits, now: Duration) -> Option<Duration> {
        if !self.is_active() {
            return None;
        }
        let (shared, throttler) = (circuits.shared(), circuits.throttler());
        let renews_lease = circuits.probes().any_for_fleet() && shared.view().is_half_stale(now);
        let has_news = throttler.has_news() || shared.roll_call().is_spreading();
        let pace = self.pace(circuits, now);
        let for_outcomes = match pace {
            Pace::Calm => overdue_after(throttler.latency().unwrap_or_default()).max(pace.period()),
            Pace::Prompt | Pace::Rationed(_) => Duration::ZERO,
        };
        let work = (renews_lease || has_news).then_some(now);
        let work = work.or_else(|| shared.outbox().ready_at(for_outcomes));
        self.schedule.deadline(self.link, pace, work)
    }

    pub fn needs(&self, circuits: &Circuits, now: Duration) -> Needs {
        if !self.is_active() {
            return Needs::default();
        }
        let sync = self.next_sync(circuits, now);
        let change = circuits.arbiter(self.link, now).time_left().map(|left| now + left);
        let timeouts = [Some(self.tick_after(now)), sync.filter(|at| *at > now), change];
        Needs {
            is_sync_due: !self.rounds.is_in_flight() && sync.is_some_and(|at| at <= now),
            timeout: timeouts.into_iter().flatten().min(),
        }
    }

    /// Whether the breaker has been out of use for long enough, and has nothing left to do.
    pub fn can_go_idle(&self, circuits: &Circuits, now: Duration) -> bool {
        // A store that is down is not retried for the sake of a breaker that nobody uses.
        let is_work = |at| !self.link.is_down() || at <= now;
        self.is_active()
            && now >= self.traffic.used_until()
            && !self.rounds.is_in_flight()
            && circuits.probes().is_empty()
            && !self.next_sync(circuits, now).is_some_and(is_work)
    }

    pub fn go_idle(&mut self) {
        self.traffic.go_idle();
        self.schedule.clear();
        self.link = self.link.after_idling();
    }

    pub fn start_round(&mut self, batch: Batch, now: Duration) {
        self.schedule.clear();
        self.rounds.start(batch, now);
    }

    /// Ends the round that is out, and returns it. `jitter` is a random number from 0 to 1.
    pub fn end_round(
        &mut self,
        result: Result<(), StoreError>,
        jitter: f64,
        now: Duration,
    ) -> Option<Round> {
        let round = self.rounds.end()?;
        self.link = match result {
            Ok(()) => self.link.after_answer(round.was_late),
            Err(_) => self.link.after_failure(),
        };
        self.notice = Some(result.map_or_else(Notice::RoundFailed, |()| Notice::RoundSucceeded));
        self.schedule.round_ended(self.link, round.started, now, jitter);
        Some(round)
    }

    /// The store has kept a caller or a request waiting for too long.
    pub fn mark_silent(&mut self) {
        self.rounds.mark_late();
        // No round would bring the link of an idle breaker up again.
        if self.is_active() {
            self.link = self.link.after_silence();
        }
    }

    pub fn stop(&mut self) {
        self.link = Link::Stopped;
    }

    pub fn start_epoch(&mut self) {
        self.traffic.start_epoch();
        self.schedule.start_epoch();
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.notice.take()
    }

    fn pace(&self, circuits: &Circuits, now: Duration) -> Pace {
        // With no announcements to go by, only syncs keep the view fresh.
        let must_poll = self.link.is_up() && !circuits.shared().view().is_current();
        if self.traffic.is_new() || circuits.policy().is_strict() {
            Pace::Prompt
        } else if !must_poll && circuits.is_calm(now) {
            Pace::Calm
        } else {
            circuits.shared().pace_in_trouble()
        }
    }
}
