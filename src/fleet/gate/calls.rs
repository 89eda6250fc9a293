use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use super::lanes::{Lane, Lanes};
use super::stopwatch::Stopwatch;
use super::timesheet::Timesheet;
use super::word::{Word, store_if_changed};
use crate::clock::{Clock, Process};
use crate::fleet::anchor::ThreadAnchor;
use crate::fleet::scope::CallScope;
use crate::replica::{Allowance, Entry, Generation, Role, Stamp, Ticket};
use crate::rules::{Counts, Decision, Mix, Outcome, Priority, Refusal, Rejected, Shed};

/// The breaker, as its gate sees it.
pub(in crate::fleet) trait Gated {
    fn clock(&self) -> &dyn Clock;

    /// Sees to it that the breaker, which is idle, is soon driven. Says whether it will be.
    fn rouse(&self) -> bool;
}

/// Each way in or out may decline, and the call then goes to the replica.
///
/// Only the word guards other memory: the times that go with it. The fields are in a fixed order,
/// so that a quiet call, which finds none of them in a cache, fetches few lines.
#[repr(C)]
pub(in crate::fleet) struct Gate<B> {
    word: AtomicU64,
    stopwatch: Stopwatch,
    is_shadow: AtomicBool,
    /// In a child of `fork` no thread would ever end a rejection.
    process: Process,
    timesheet: Timesheet,
    lanes: Lanes<B>,
    /// How calls divide among the priorities, while some are shed.
    mix: AtomicU64,
    /// Every thread writes it, so it lives away from the word.
    harmless_failures: Box<AtomicI64>,
}

impl<B: Gated> Gate<B> {
    pub fn new() -> Self {
        Self {
            word: Word::Ask.pack().into(),
            stopwatch: Stopwatch::default(),
            is_shadow: false.into(),
            mix: 0.into(),
            harmless_failures: Box::default(),
            process: Process::current(),
            timesheet: Timesheet::default(),
            lanes: Lanes::new(),
        }
    }

    /// The usual way in.
    #[inline]
    pub fn pass(&self) -> Option<Ticket> {
        let ticket = Ticket::plain_from_bits(self.word.load(Acquire))?;
        self.lanes.existing()?.admitted.increment();
        Some(ticket.stamped(self.stopwatch.next_tick()))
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
    pub fn admit(&self, priority: Priority, breaker: &B) -> Option<Result<Ticket, Rejected>> {
        let rejected = match self.word() {
            Word::Ask => return None,
            Word::Timesheet => return self.write_start(breaker).map(Ok),
            Word::Reject(_) if self.process.has_forked() => return None,
            Word::Reject(it) if it.refusal() == Refusal::Probing && self.scope().is_entered() => {
                return Some(Ok(Ticket::UNCOUNTED));
            }
            Word::Reject(rejected) => rejected,
            Word::Pass { generation, shed, is_timed } => {
                let lane = self.lanes.mine()?;
                if !self.sheds(shed, priority, lane)
                    || self.scope().is_entered()
                    || self.process.has_forked()
                {
                    lane.admitted.increment();
                    let started = if is_timed {
                        self.stopwatch.read(breaker.clock())
                    } else {
                        self.stopwatch.next_tick()
                    };
                    let ticket = Ticket::counted(generation).stamped(started);
                    return Some(Ok(ticket.scoped_if(shed.is_some())));
                }
                Decision::ask_again(shed.refusal())
            }
        };
        self.lanes.mine()?.rejected.increment();
        Some(self.unless_shadow(rejected))
    }

    /// Says what [`admit`](Self::admit) would, if that is plain. A call that it would reject is
    /// counted as skipped, and any other not at all.
    pub fn offer(&self, priority: Priority) -> Option<Result<(), Rejected>> {
        if self.is_shadow.load(Relaxed) || self.process.has_forked() || self.scope().is_entered() {
            return None;
        }
        let rejected = match self.word() {
            Word::Reject(rejected) => rejected,
            Word::Pass { shed, .. } if self.sheds(shed, priority, self.lanes.mine()?) => {
                Decision::ask_again(shed.refusal())
            }
            Word::Pass { .. } => return Some(Ok(())),
            _ => return None,
        };
        self.lanes.mine()?.skipped.increment();
        Some(Err(rejected))
    }

    /// Whether the next call of this `lane` is among those that are shed.
    fn sheds(&self, shed: Shed, priority: Priority, lane: &Lane<B>) -> bool {
        let nth = lane.admitted.get() + lane.rejected.get() + lane.skipped.get();
        shed.for_priority(priority, Mix::from_bits(self.mix.load(Relaxed))).takes(nth)
    }

    /// Counts an outcome, and says whether it could.
    pub fn report(&self, ticket: Ticket, outcome: Outcome, breaker: &B) -> bool {
        let started = match (ticket.role(), self.word()) {
            (Role::Counted { generation: admitted_in, started }, Word::Pass { generation, .. })
                if admitted_in == generation =>
            {
                started
            }
            (Role::Counted { generation, started }, Word::Timesheet) => {
                return self.write_end(generation, started, outcome, breaker);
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
        if outcome != Outcome::Ignored && self.stopwatch.is_slow(started, breaker.clock()) {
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
        matches!(self.word(), Word::Timesheet | Word::Pass { shed: Shed::NONE, .. })
    }

    /// Whether the breaker is other than busy, and so may have no tick coming.
    pub fn is_off(&self) -> bool {
        matches!(self.word(), Word::Ask | Word::Timesheet)
    }

    /// Takes the timesheet's entries, if it is open. It takes no more until the gate is next set.
    pub fn close_timesheet(&self) -> impl Iterator<Item = Entry> {
        let is_open = self.word() == Word::Timesheet && !self.process.has_forked();
        is_open.then(|| self.timesheet.close()).into_iter().flatten()
    }

    /// Everything ever counted here.
    pub fn totals(&self) -> Counts {
        self.lanes.totals()
    }

    pub fn set(&self, allowance: Allowance, is_shadow: bool) {
        let word = match allowance {
            Allowance::Ask => Word::Ask,
            Allowance::Reject(rejected) => Word::Reject(rejected),
            Allowance::Timesheet { generation, slower_than, is_exact, is_idle } => {
                self.stopwatch.set(slower_than, is_exact);
                self.timesheet.open(generation, !is_idle);
                Word::Timesheet
            }
            Allowance::Pass {
                generation,
                shed,
                mix,
                next_tick,
                is_exact,
                slower_than,
                harmless_failures,
            } => {
                self.stopwatch.set(slower_than, is_exact);
                store_if_changed(&self.mix, mix.to_bits());
                self.stopwatch.set_next_tick(next_tick);
                self.harmless_failures
                    .store(harmless_failures.try_into().unwrap_or(i64::MAX), Relaxed);
                Word::Pass { generation, shed, is_timed: is_exact || slower_than.is_some() }
            }
        };
        if self.is_shadow.load(Relaxed) != is_shadow {
            self.is_shadow.store(is_shadow, Relaxed);
        }
        store_if_changed(&self.word, word.pack());
    }

    #[inline(never)]
    fn write_start(&self, breaker: &B) -> Option<Ticket> {
        let at = self.stopwatch.read(breaker.clock());
        let generation = self.write(Entry { at, outcome: None }, None, breaker)?;
        Some(Ticket::counted(generation).stamped(at))
    }

    #[inline(never)]
    fn write_end(
        &self,
        admitted_in: Generation,
        started: Stamp,
        outcome: Outcome,
        breaker: &B,
    ) -> bool {
        let at = self.stopwatch.read(breaker.clock());
        // A fault may have to be sent at once.
        let is_fault = outcome == Outcome::Failure || self.stopwatch.is_over_limit(started, at);
        let entry = Entry { at, outcome: Some(outcome) };
        !is_fault && self.write(entry, Some(admitted_in), breaker).is_some()
    }

    #[inline]
    fn write(
        &self,
        entry: Entry,
        admitted_in: Option<Generation>,
        breaker: &B,
    ) -> Option<Generation> {
        // In a child of `fork`, a thread that no longer exists may hold the timesheet's lock.
        if self.process.has_forked() {
            return None;
        }
        self.timesheet.write(entry, admitted_in, || breaker.rouse())
    }

    #[inline]
    fn word(&self) -> Word {
        Word::unpack(self.word.load(Acquire))
    }
}
