//! Runs the throttle on the fleet's load or, without the store, on this worker's.
//!
//! Each worker works out the next step for itself, from the stored state and the counts since, and
//! acts on it at once. It sends the result with its next batch, and the first to arrive becomes the
//! stored state. So the fleet moves as one, with no request of its own and no write to the record,
//! where it would compete with trips and operators.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::priorities::Priorities;
use crate::policy::Policy;
use crate::rules::{
    Bucket, Circuit, Context, Counts, Cursor, Grace, Load, Millis, Mix, Shed, State, Throttle,
    ThrottleCause, Throttling, UnknownFields, bucket_width,
};
use crate::store::{Memo, Reading};

/// How often a state with no news is stored, so that new workers know the usual latency.
const SHARE_EVERY: Millis = 5_000;

#[derive(Debug, Default)]
pub(crate) struct Throttler {
    /// Boxed, so that a breaker that has never been used is small.
    state: Option<Box<Progress>>,
    source: Source,
    priorities: Priorities,
    reported: Option<ThrottleCause>,
    unreported: Option<ThrottleChange>,
}

/// The body of the memo.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    throttle: Throttle,
    cursor: Cursor,
    /// The epoch of the circuit that the throttle last ran under.
    epoch: u64,
    /// The worker that stored it.
    by: u32,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    /// The fleet's counts, on top of the memo with this serial.
    Fleet { serial: u64, shared_at: Millis, has_news: bool },
    /// This worker's, which were last taken at this time.
    Own { taken_at: Duration },
}

impl Default for Source {
    fn default() -> Self {
        Self::Fleet { serial: 0, shared_at: 0, has_news: false }
    }
}

/// The throttle has begun, ended, or found another cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThrottleChange {
    pub throttling: Option<Throttling>,
    pub caused_here: bool,
}

impl Throttler {
    pub fn status(&self) -> Option<Throttling> {
        self.state.as_ref()?.throttle.status()
    }

    /// The usual length of a call, once that is known.
    pub(super) fn latency(&self) -> Option<Duration> {
        self.state.as_ref()?.throttle.latency()
    }

    pub(super) fn shed(&self, policy: &Policy) -> Shed {
        let state = self.state.as_ref().filter(|_| policy.throttle());
        state.map_or(Shed::NONE, |state| Shed::throttle(1.0 - state.throttle.share()))
    }

    pub(super) fn mix(&self) -> Mix {
        self.priorities.mix()
    }

    /// Takes in counts of this worker's that may say which of its calls were high and low.
    pub(super) fn add_notes(&mut self, notes: &Counts) {
        if self.is_alone() {
            self.priorities.add_marks(notes);
        }
    }

    pub(super) fn grace(&self, policy: &Policy) -> Grace {
        match &self.state {
            _ if !policy.throttle() => Grace::NONE,
            Some(state) => state.throttle.grace(policy.window().length()),
            None => Throttle::default().grace(policy.window().length()),
        }
    }

    pub(super) fn is_calm(&self) -> bool {
        self.state.as_ref().is_none_or(|state| state.throttle.is_calm())
    }

    /// Whether it goes by this worker's own load.
    pub(super) fn is_alone(&self) -> bool {
        matches!(self.source, Source::Own { .. })
    }

    /// Whether the other workers need this one's state.
    pub(super) fn has_news(&self) -> bool {
        matches!(self.source, Source::Fleet { has_news: true, .. })
    }

    /// Takes in a reading, of which `buckets` are those that `circuit` sees.
    pub fn read(&mut self, reading: &Reading, buckets: &[Bucket], circuit: &Circuit, cx: Context) {
        let state = self.state.get_or_insert_default();
        let (mut serial, mut shared_at, mut has_news) = match self.source {
            Source::Fleet { serial, shared_at, has_news } => (serial, shared_at, has_news),
            Source::Own { .. } => {
                **state =
                    Progress { throttle: state.throttle.share_of(1.0), ..Progress::default() };
                (0, 0, false)
            }
        };
        let memo = reading.memo.as_ref().filter(|_| shares(cx.policy));
        let mut adopted = None;
        // A state that cannot be read is replaced by this worker's next one.
        if let Some(memo) = memo.filter(|memo| memo.serial != serial)
            && let Ok(stored) = serde_json::from_str(&memo.body)
        {
            **state = stored;
            adopted = Some((state.throttle.status(), state.by == cx.worker));
            shared_at = state.cursor.at();
            has_news = false;
        }
        serial = memo.map_or(0, |memo| memo.serial);

        let is_shadow = cx.policy.shadow();
        self.priorities.read(buckets, is_shadow);
        let loads: Vec<_> =
            buckets.iter().map(|it| (it.start, Load::read(&it.counts, is_shadow))).collect();
        let width = bucket_width(cx.policy.window().span());
        let fresh = state.cursor.read(cx.now, circuit.epoch(), width, &loads);
        has_news = (state.advance(fresh, circuit, cx) || has_news) && shares(cx.policy);
        self.source = Source::Fleet { serial, shared_at, has_news };

        // Only stored states are reported, so that all workers tell the same story.
        match adopted {
            Some((throttling, caused_here)) => self.report(throttling, caused_here),
            // The store has kept none, although one may have been offered.
            None if memo.is_none() && (shared_at > 0 || !has_news) => {
                self.report(self.status(), false);
            }
            None => {}
        }
    }

    /// Takes in a change of `circuit` that came with no counts.
    pub(super) fn follow(&mut self, circuit: &Circuit, cx: Context<'_>) {
        if let (Source::Fleet { has_news, .. }, Some(state)) = (&mut self.source, &mut self.state) {
            *has_news |= state.advance([], circuit, cx) && shares(cx.policy);
        }
    }

    /// The state to send with the next batch, if one is due.
    pub(super) fn take_memo(&mut self, cx: Context<'_>) -> Option<Memo> {
        let Source::Fleet { serial, shared_at, has_news } = &mut self.source else { return None };
        let has_news = std::mem::take(has_news);
        let state = self.state.as_mut().filter(|_| shares(cx.policy))?;
        let is_stale = state.cursor.at().abs_diff(*shared_at) >= SHARE_EVERY;
        let is_due = has_news || (is_stale && state.throttle.latency().is_some());
        if !is_due {
            return None;
        }
        *shared_at = state.cursor.at();
        state.by = cx.worker;
        Some(Memo::new(*serial, serde_json::to_string(state).ok()?))
    }

    /// The store is lost, so this worker, which is one of `workers`, goes on from `circuit` alone.
    pub(super) fn go_alone(&mut self, workers: u64, circuit: &Circuit, now: Duration) {
        if !self.is_alone() {
            let state = self.state.get_or_insert_default();
            state.throttle = state.throttle.share_of(1.0 / workers.max(1) as f64);
            state.epoch = circuit.epoch();
            self.source = Source::Own { taken_at: now };
        }
    }

    /// Takes in this worker's own load since the last time.
    pub(super) fn add_own(&mut self, load: Load, circuit: &Circuit, cx: Context, now: Duration) {
        if let (Source::Own { taken_at }, Some(state)) = (&mut self.source, &mut self.state) {
            let seconds = now.saturating_sub(std::mem::replace(taken_at, now)).as_secs_f64();
            self.priorities.add_own(load.offered);
            state.advance([Load { seconds, ..load }], circuit, cx);
            self.report(self.status(), true);
        }
    }

    pub(super) fn poll_change(&mut self) -> Option<ThrottleChange> {
        self.unreported.take()
    }

    fn report(&mut self, throttling: Option<Throttling>, caused_here: bool) {
        let cause = throttling.map(|it| it.cause());
        if std::mem::replace(&mut self.reported, cause) != cause {
            self.unreported = Some(ThrottleChange { throttling, caused_here });
        }
    }
}

impl Progress {
    /// Takes in `fresh` counts from under `circuit`, and says whether that is news to others.
    fn advance(
        &mut self,
        fresh: impl IntoIterator<Item = Load>,
        circuit: &Circuit,
        cx: Context<'_>,
    ) -> bool {
        let before = self.throttle.cause();
        let state = circuit.state(cx.now);
        let is_new_epoch = std::mem::replace(&mut self.epoch, circuit.epoch()) != circuit.epoch();
        let is_forced = state.is_forced();
        // A dependency that names its pauses says itself how much it will take.
        let has_no_say = is_forced || circuit.is_paused(cx.now) || !cx.policy.throttle();
        if is_new_epoch && circuit.wants_climb(cx, self.throttle.suspects_overload()) {
            self.throttle.start_climb();
        } else if is_new_epoch || has_no_say {
            self.throttle.lift();
        }
        let mut is_news = false;
        for mut load in fresh {
            // A count rule says how many failures to bear, so the throttle minds only the queue.
            if cx.policy.has_count_rule() {
                load.served += std::mem::take(&mut load.failed);
            }
            if state == State::Closed && cx.policy.throttle() {
                is_news |= self.throttle.advance(load);
            } else {
                self.throttle.observe(load);
            }
        }
        is_news || self.throttle.cause() != before
    }
}

/// A worker that throttles nothing must not steer those that do.
fn shares(policy: &Policy) -> bool {
    policy.throttle() && !policy.shadow()
}
