//! Where a quiet breaker's calls write down when they began and ended.
//!
//! The lanes keep no times, and few calls say too little about latency without them. The replica
//! reads each entry later as if it had been told at the time, so no caller has to drive it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::replica::{Entry, Generation, Stamp};
use crate::rules::Outcome;

/// Room for eight calls. More between two ticks make a breaker busy.
const CAPACITY: usize = 16;

/// It is closed while the replica is being driven, so no entry is ever behind a later input.
#[derive(Default)]
#[repr(C)]
pub(super) struct Timesheet {
    state: Mutex<State>,
    /// The lock guards these too. They lie outside it so that the first share its cache line.
    times: [AtomicU64; CAPACITY],
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The generation that it is open for, if it is open.
    generation: Option<Generation>,
    /// Whether a tick is coming that will read it.
    has_reader: bool,
    len: u8,
    outcomes: [Option<Outcome>; CAPACITY],
}

impl Timesheet {
    pub fn open(&self, generation: Generation, has_reader: bool) {
        *self.state.lock() = State { generation: Some(generation), has_reader, ..State::default() };
    }

    /// Takes all that has been written, in order, and refuses more until it is opened again.
    pub fn close(&self) -> impl Iterator<Item = Entry> {
        let State { len, outcomes, .. } = std::mem::take(&mut *self.state.lock());
        let written = outcomes.into_iter().zip(&self.times).take(len.into());
        written.map(|(outcome, at)| Entry { at: Stamp::from_bits(at.load(Relaxed)), outcome })
    }

    /// Writes `entry` if it can, and returns the generation that it is counted in. The end of a call
    /// must be in the one that it was `admitted_in`. `find_reader` says whether it has found one.
    #[inline]
    pub fn write(
        &self,
        entry: Entry,
        admitted_in: Option<Generation>,
        find_reader: impl FnOnce() -> bool,
    ) -> Option<Generation> {
        let State { generation, has_reader, len, outcomes } = &mut *self.state.lock();
        let generation = generation.filter(|open| admitted_in.is_none_or(|it| it == *open))?;
        let (outcome, time) = outcomes.iter_mut().zip(&self.times).nth((*len).into())?;
        *has_reader = *has_reader || find_reader();
        has_reader.then(|| {
            *outcome = entry.outcome;
            time.store(entry.at.to_bits(), Relaxed);
            *len += 1;
            generation
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_entries_only_while_it_is_open_and_has_room() {
        let timesheet = Timesheet::default();
        let write =
            || (0..100).filter_map(|_| timesheet.write(Entry::default(), None, || true)).count();
        assert_eq!(write(), 0);
        timesheet.open(7, true);
        assert_eq!((write(), timesheet.close().count()), (CAPACITY, CAPACITY));
        assert_eq!((write(), timesheet.close().count()), (0, 0));
    }

    #[test]
    fn it_refuses_the_end_of_a_call_from_another_generation() {
        let timesheet = Timesheet::default();
        timesheet.open(7, true);
        let written = [6, 7].map(|it| timesheet.write(Entry::default(), Some(it), || true));
        assert_eq!(written, [None, Some(7)]);
    }

    #[test]
    fn nothing_is_written_that_nobody_would_read_and_one_reader_is_enough() {
        let timesheet = Timesheet::default();
        timesheet.open(7, false);
        let written = [false, true, false].map(|it| timesheet.write(Entry::default(), None, || it));
        assert_eq!(written, [None, Some(7), Some(7)]);
    }
}
