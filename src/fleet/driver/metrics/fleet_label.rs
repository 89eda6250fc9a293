//! Tells apart the metrics of fleets that share a process.

use std::sync::{Arc, LazyLock, Weak};
use std::thread::{self, ThreadId};

use metrics::{Label, Recorder};
use parking_lot::Mutex;

use crate::clock::PerProcess;

const KEY: &str = "fleet";
const REPORTER_THREAD: &str = "fleetbreak-log";

/// A number that a living fleet has on one recorder.
struct Seat {
    recorder: usize,
    /// On a program's own clock a fleet reports from the program's thread. A recorder that is local
    /// to that may have the address that another thread's once had.
    thread: Option<ThreadId>,
    number: u32,
}

/// The label of one fleet: its name, or else the lowest number that no other has. Number 1 is
/// left out, so that the usual program, with one fleet, has no such label.
#[derive(Default)]
pub(super) struct FleetLabel {
    name: Option<Arc<str>>,
    seat: Option<Arc<Seat>>,
}

impl FleetLabel {
    pub fn named(name: Option<Arc<str>>) -> Self {
        Self { name, seat: None }
    }

    /// The label for the recorder that is installed now.
    pub fn get(&mut self) -> Option<Label> {
        if let Some(name) = &self.name {
            return Some(Label::new(KEY, Arc::clone(name)));
        }
        let recorder = metrics::with_recorder(|it| std::ptr::from_ref::<dyn Recorder>(it).addr());
        self.seat.take_if(|seat| seat.recorder != recorder);
        let number = self.seat.get_or_insert_with(|| take_seat(recorder)).number;
        (number > 1).then(|| Label::new(KEY, number.to_string()))
    }
}

fn take_seat(recorder: usize) -> Arc<Seat> {
    static SEATS: LazyLock<PerProcess<Mutex<Vec<Weak<Seat>>>>> =
        LazyLock::new(|| PerProcess::new(Mutex::default()));

    let mut seats = SEATS.get(|_| Mutex::default()).lock();
    seats.retain(|seat| seat.strong_count() > 0);
    let current = thread::current();
    let thread = (current.name() != Some(REPORTER_THREAD)).then(|| current.id());
    let living = seats.iter().filter_map(Weak::upgrade);
    let on_recorder = living.filter(|it| (it.recorder, it.thread) == (recorder, thread));
    let mut taken: Vec<_> = on_recorder.map(|seat| seat.number).collect();
    taken.sort_unstable();
    let number = taken.iter().fold(1, |free, number| free + u32::from(*number == free));
    let seat = Arc::new(Seat { recorder, thread, number });
    seats.push(Arc::downgrade(&seat));
    seat
}
