//! When counts travel.
//!
//! A quiet breaker sends each count at once, so that calls made one after another trip it exactly.
//! A busy one sends a batch each tick, so that the store's load does not grow with traffic. Small
//! budgets tell them apart, and bound every other reason to sync early.

use std::time::Duration;

use super::TICK;

/// Each call is two counts: its admission and its end.
const PROMPT_COUNTS: u32 = 2 * FEW;
const FEW: u32 = 8;
/// A slow store is left alone for this many times as long as its last round took, up to a limit
/// that keeps views fresh.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(50);

/// Allows a few at once, and one more each tick.
#[derive(Default)]
pub(super) struct Budget {
    /// When all that has been taken will have been made up.
    full_at: Duration,
}

impl Budget {
    pub fn has_room(&self, now: Duration) -> bool {
        self.full_at + TICK <= now + TICK * FEW
    }

    pub fn take(&mut self, now: Duration) -> bool {
        let has_room = self.has_room(now);
        if has_room {
            self.full_at = self.full_at.max(now) + TICK;
        }
        has_room
    }
}

#[derive(Default)]
pub(super) struct Pace {
    /// Counts sent at once that quiet time has not yet made up for.
    prompts_spent: u32,
    ran_out: bool,
    last_call: Duration,
    calls: u64,
    outcomes: u32,
    pub failures: Budget,
    pub bids: Budget,
    pub hints: Budget,
    early_spent: bool,
    is_hurried: bool,
    /// A hint came that the budget did not allow for; it waits for the tick.
    pub is_hinted: bool,
    pub next_tick: Duration,
    rests_until: Duration,
    /// While the store is failing: how many rounds have, and when to try the next.
    retry: Option<(u32, Duration)>,
}

impl Pace {
    pub fn is_busy(&self, now: Duration) -> bool {
        self.ran_out && now < self.last_call + TICK
    }

    pub fn has_prompts(&self) -> bool {
        self.prompts_spent < PROMPT_COUNTS
    }

    /// Whether a count made now is sent at once.
    pub fn take_prompt(&mut self, now: Duration) -> bool {
        let quiet = now.saturating_sub(std::mem::replace(&mut self.last_call, now));
        let quiet_ticks = (quiet.as_millis() / TICK.as_millis()).min(FEW.into()) as u32;
        self.prompts_spent = self.prompts_spent.saturating_sub(2 * quiet_ticks);
        let is_prompt = self.has_prompts();
        self.prompts_spent += u32::from(is_prompt);
        self.ran_out = !is_prompt || (self.ran_out && quiet_ticks == 0);
        is_prompt
    }

    /// Rejections are never sent at once, but many of them make a breaker busy.
    pub fn saw_rejection(&mut self, now: Duration) {
        if self.is_busy(now) {
            self.saw_calls(now);
        } else {
            self.take_prompt(now);
        }
    }

    pub fn saw_calls(&mut self, now: Duration) {
        self.last_call = now;
    }

    /// A number that is new each time.
    pub fn next_call(&mut self) -> u64 {
        self.calls += 1;
        self.calls
    }

    pub fn take_first_outcome(&mut self) -> bool {
        self.outcomes = self.outcomes.saturating_add(1);
        self.outcomes <= FEW
    }

    /// Whether to sync now because the counts look like a trip: once a tick at most.
    pub fn take_early(&mut self) -> bool {
        !std::mem::replace(&mut self.early_spent, true)
    }

    /// An empty window needs its first counts promptly, as at a cold start.
    pub fn start_epoch(&mut self) {
        (self.prompts_spent, self.early_spent) = (0, false);
        self.failures = Budget::default();
    }

    /// Asks for a round at once, and says whether that is news to the syncer.
    pub fn hurry(&mut self) -> bool {
        !std::mem::replace(&mut self.is_hurried, true) && self.retry.is_none()
    }

    pub fn is_failing(&self) -> bool {
        self.retry.is_some()
    }

    /// Whether a round is due. `has_work` says that there is something for the tick to send.
    pub fn is_due(&mut self, now: Duration, tick_offset: Duration, has_work: bool) -> bool {
        let has_ticked = now >= self.next_tick;
        if has_ticked {
            let into_tick = (now + tick_offset).as_nanos() % TICK.as_nanos();
            self.next_tick = now + TICK - Duration::from_nanos(into_tick as u64);
            self.early_spent = false;
        }
        match self.retry {
            Some((_, at)) => now >= at,
            None if self.is_hurried => true,
            None => has_ticked && now >= self.rests_until && (has_work || self.is_hinted),
        }
    }

    pub fn start_round(&mut self) {
        (self.is_hurried, self.is_hinted) = (false, false);
    }

    pub fn round_succeeded(&mut self, started: Duration, now: Duration) {
        let rest = (now.saturating_sub(started) * REST_FACTOR).min(LONGEST_REST);
        // A rest shorter than a tick must not cost a whole one.
        self.rests_until = (started + rest).saturating_sub(TICK);
        self.retry = None;
    }

    pub fn round_failed(&mut self, now: Duration) {
        let failures = self.retry.map_or(0, |(failures, _)| failures + 1).min(8);
        let wait = (FIRST_RETRY * (1 << failures)).min(LONGEST_REST);
        self.retry = Some((failures, now + wait.mul_f64(0.5 + fastrand::f64() / 2.0)));
    }

    /// When there is next something to do, if nobody calls.
    pub fn next_wake(&self) -> Duration {
        self.retry.map_or(self.next_tick, |(_, at)| at.min(self.next_tick))
    }

    /// A breaker that goes idle starts afresh with the store.
    pub fn stop(&mut self) {
        self.retry = None;
    }
}
