use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use super::lanes::Lanes;
use super::word::Word;
use crate::clock::{Clock, Process};
use crate::fleet::anchor::ThreadAnchor;
use crate::fleet::scope::CallScope;
use crate::replica::{Allowance, Role, Stamp, Ticket};
use crate::rules::{Counts, Decision, Mix, Outcome, Priority, Refusal, Rejected};

/// A slow-call rule may miss a call that is over its limit by less than one part in this many.
const SLACK_PARTS: u32 = 100;

/// Each way in or out may decline, and the call then goes to the replica.
///
/// Only the word guards other memory: the start that goes with it.
pub(in crate::fleet) struct Gate<B> {
    word: AtomicU64,
    /// What a call takes for its start, unless it is timed.
    started: AtomicU64,
    is_shadow: AtomicBool,
    /// How calls divide among the priorities, while some are shed.
    mix: AtomicU64,
    slower_than_micros: AtomicU64,
    /// How late a timed call may take its start to be.
    slack_nanos: AtomicU64,
    /// Every thread writes it, so it lives away from the word.
    harmless_failures: Box<AtomicI64>,
    /// In a child of `fork` no thread would ever end a rejection.
    process: Process,
    lanes: Lanes<B>,
}

impl<B> Gate<B> {
    pub fn new() -> Self {
        Self {
            word: Word::Ask.pack().into(),
            started: 0.into(),
            is_shadow: false.into(),
            mix: 0.into(),
            slower_than_micros: u64::MAX.into(),
            slack_nanos: 0.into(),
            harmless_failures: Box::default(),
            process: Process::current(),
            lanes: Lanes::new(),
        }
    }

    /// The usual way in.
    #[inline]
    pub fn pass(&self) -> Option<Ticket> {
        let ticket = Ticket::plain_from_bits(self.word.load(Acquire))?;
        self.lanes.existing()?.admitted.increment();
        Some(ticket.stamped(self.started()))
    }

    /// The usual way out. Says whether it could count the success.
    #[inline]
    pub fn succeed(&self, ticket: Ticket) -> bool {
        self.word.load(Relaxed) == ticket.unstamped_bits()
            && self.lanes.existing().inspect(|lane| lane.succeeded.increment()).is_some()
    }

    /// The usual way of being turned away.
    #[inline]
    pub fn reject(&self) -> Option<Rejected> {
        let rejected = Word::plain_rejection(self.word.load(Relaxed))?;
        if self.is_shadow.load(Relaxed) || self.process.has_forked() {
            return None;
        }
        self.lanes.existing()?.rejected.increment();
        Some(rejected)
    }

    /// Decides any first attempt that the gate can.
    pub fn admit(&self, priority: Priority, clock: &dyn Clock) -> Option<Result<Ticket, Rejected>> {
        let rejected = match self.word() {
            Word::Ask => return None,
            Word::Reject(_) if self.process.has_forked() => return None,
            Word::Reject(it) if it.refusal() == Refusal::Probing && self.scope().is_entered() => {
                return Some(Ok(Ticket::UNCOUNTED));
            }
            Word::Reject(rejected) => rejected,
            Word::Pass { generation, shed, is_timed } => {
                let lane = self.lanes.mine()?;
                let nth = lane.admitted.get() + lane.rejected.get();
                let own = shed.for_priority(priority, Mix::from_bits(self.mix.load(Relaxed)));
                if !own.takes(nth) || self.scope().is_entered() || self.process.has_forked() {
                    lane.admitted.increment();
                    let started =
                        if is_timed { Stamp::of(self.now_or_later(clock)) } else { self.started() };
                    let ticket = Ticket::counted(generation).stamped(started);
                    return Some(Ok(ticket.scoped_if(shed.is_some())));
                }
                Decision::ask_again(shed.refusal())
            }
        };
        self.lanes.mine()?.rejected.increment();
        Some(self.unless_shadow(rejected))
    }

    /// Counts an outcome, and says whether it could.
    pub fn report(&self, ticket: Ticket, outcome: Outcome, clock: &dyn Clock) -> bool {
        let started = match (ticket.role(), self.word()) {
            (Role::Counted { generation: admitted_in, started }, Word::Pass { generation, .. })
                if admitted_in == generation =>
            {
                started
            }
            (role, _) => return role == Role::Uncounted,
        };
        let Some(lane) = self.lanes.mine() else { return false };
        match outcome {
            Outcome::Success => lane.succeeded.increment(),
            Outcome::Failure if self.harmless_failures.fetch_sub(1, Relaxed) > 0 => {
                lane.failed.increment();
            }
            Outcome::Failure => return false,
            Outcome::Ignored => lane.ignored.increment(),
        }
        let limit = self.slower_than_micros.load(Relaxed);
        if limit != u64::MAX
            && outcome != Outcome::Ignored
            && started.micros_until(self.now_or_later(clock)) > limit
            && started.micros_until(clock.now()) > limit
        {
            lane.slow.increment();
        }
        true
    }

    /// In shadow mode the circuit turns nothing away. An operator and the retry budget still do.
    #[inline]
    pub fn unless_shadow(&self, rejected: Rejected) -> Result<Ticket, Rejected> {
        let always_holds = matches!(rejected.refusal(), Refusal::Forced | Refusal::RetryBudget);
        if self.is_shadow.load(Relaxed) && !always_holds {
            Ok(Ticket::UNCOUNTED)
        } else {
            Err(rejected)
        }
    }

    #[inline]
    pub fn scope(&self) -> CallScope {
        CallScope::of(self)
    }

    /// There is one for each thread that has come through the gate.
    #[inline]
    pub fn thread_anchor(&self) -> Option<&OnceLock<ThreadAnchor<B>>> {
        self.lanes.existing().map(|lane| &lane.anchor)
    }

    /// Whether it would let any call through.
    #[inline]
    pub fn passes_all(&self) -> bool {
        matches!(self.word(), Word::Pass { shed, .. } if !shed.is_some())
    }

    /// Whether every call is going to the replica.
    pub fn is_off(&self) -> bool {
        self.word() == Word::Ask
    }

    /// Everything ever counted here.
    pub fn totals(&self) -> Counts {
        self.lanes.totals()
    }

    pub fn set(&self, allowance: Allowance, is_shadow: bool) {
        let word = match allowance {
            Allowance::Ask => Word::Ask,
            Allowance::Reject(rejected) => Word::Reject(rejected),
            Allowance::Pass { generation, shed, mix, started, slower_than, harmless_failures } => {
                store_if_changed(&self.mix, mix.to_bits());
                if let Some(started) = started {
                    store_if_changed(&self.started, started.to_bits());
                }
                let micros = slower_than.map_or(u64::MAX, |limit| limit.as_micros() as u64);
                store_if_changed(&self.slower_than_micros, micros);
                let slack = started.and(slower_than).unwrap_or_default() / SLACK_PARTS;
                store_if_changed(&self.slack_nanos, slack.as_nanos() as u64);
                self.harmless_failures
                    .store(harmless_failures.try_into().unwrap_or(i64::MAX), Relaxed);
                Word::Pass {
                    generation,
                    shed,
                    is_timed: started.is_none() || slower_than.is_some(),
                }
            }
        };
        if self.is_shadow.load(Relaxed) != is_shadow {
            self.is_shadow.store(is_shadow, Relaxed);
        }
        store_if_changed(&self.word, word.pack());
    }

    #[inline]
    fn started(&self) -> Stamp {
        Stamp::from_bits(self.started.load(Relaxed))
    }

    #[inline]
    fn now_or_later(&self, clock: &dyn Clock) -> Duration {
        clock.now_or_later(Duration::from_nanos(self.slack_nanos.load(Relaxed)))
    }

    #[inline]
    fn word(&self) -> Word {
        Word::unpack(self.word.load(Acquire))
    }
}

/// Even a store of an equal value would take the cache line from every reader.
fn store_if_changed(atomic: &AtomicU64, value: u64) {
    if atomic.load(Relaxed) != value {
        atomic.store(value, Release);
    }
}
