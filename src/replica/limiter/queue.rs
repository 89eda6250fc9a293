//! The calls that wait for a quota or a place: by priority, and then in the order that they came.

use std::collections::BTreeMap;
use std::time::Duration;

use super::charge::Charge;
use super::rank::Standing;
use crate::rules::Priority;

const MAX_WAITERS: usize = 10_000;
/// How long a worker's calls may go unserved before they go ahead of other workers'.
const STARVED_AFTER: Duration = Duration::from_millis(150);
/// The least time for which a measured pace is believed.
const PACE_LASTS: Duration = Duration::from_secs(1);

/// It sorts as the calls are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WaiterId {
    /// A call inside another has that one's place, so it must not wait behind those who want it.
    needs_place: bool,
    priority_index: usize,
    serial: u64,
}

impl WaiterId {
    pub(super) fn priority(self) -> Priority {
        Priority::ALL[self.priority_index]
    }

    pub(super) fn came_by(self, mark: Mark) -> bool {
        self.serial <= mark.0
    }
}

/// Tells the calls that had come at some moment from later ones.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark(u64);

#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    pub id: WaiterId,
    pub charge: Charge,
    pub deadline: Duration,
    pub since: Duration,
    /// How many calls of its priority had been served when it came.
    served_before: u64,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    waiters: BTreeMap<WaiterId, Waiter>,
    lines: [Line; Priority::ALL.len()],
    last_serial: u64,
    /// When a call was last served, or the first came.
    moved_at: Duration,
}

/// The calls of one priority.
#[derive(Debug, Default)]
struct Line {
    length: u64,
    charge: Charge,
    served: u64,
    /// How many more calls are within this worker's share. Each call that comes adds the part of
    /// the fleet's that there is room for, so every worker gets that part of its own.
    credit: f64,
    /// Calls served in a second, and until when to believe that. It is measured only once a call has
    /// waited in vain, since a line that is short says little about how fast a long one would move.
    pace: Option<(f64, Duration)>,
}

impl Queue {
    pub fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    pub fn get(&self, id: WaiterId) -> Option<&Waiter> {
        self.waiters.get(&id)
    }

    /// The last in the queue, if it is full.
    pub fn last_if_full(&self) -> Option<WaiterId> {
        self.waiters.keys().next_back().copied().filter(|_| self.waiters.len() >= MAX_WAITERS)
    }

    /// Whether a new call would be the first.
    pub fn would_lead(&self, charge: Charge, priority: Priority) -> bool {
        self.first().is_none_or(|first| self.next_id(charge, priority) < first.id)
    }

    fn next_id(&self, charge: Charge, priority: Priority) -> WaiterId {
        let (needs_place, priority_index) = (charge.places > 0, priority.index());
        WaiterId { needs_place, priority_index, serial: self.last_serial + 1 }
    }

    /// What a new call needs, together with the calls ahead of it.
    pub fn up_to(&self, charge: Charge, priority: Priority) -> Charge {
        let ahead = if self.would_lead(charge, priority) { 0 } else { priority.index() + 1 };
        self.lines[..ahead].iter().fold(charge, |sum, line| sum + line.charge)
    }

    /// How long a new call of `priority` would wait at the pace of its line, if that is known.
    pub fn likely_wait(&self, priority: Priority, now: Duration) -> Option<Duration> {
        let line = &self.lines[priority.index()];
        let (pace, _) = line.pace.filter(|(_, until)| now < *until && line.length > 0)?;
        Some(Duration::try_from_secs_f64(line.length as f64 / pace).unwrap_or(Duration::MAX))
    }

    /// A call has come, at a time when there is room for `share` of the fleet's.
    pub fn earn(&mut self, priority: Priority, share: f64) {
        let line = &mut self.lines[priority.index()];
        line.credit = (line.credit + share).min(line.length as f64 + 1.0);
    }

    /// A call has been served, whether or not it waited.
    pub fn count_served(&mut self, priority: Priority, now: Duration) {
        let line = &mut self.lines[priority.index()];
        line.served += 1;
        // One that was beyond the share took nothing that another worker wanted.
        if line.credit > 0.0 {
            line.credit -= 1.0;
        }
        self.moved_at = now;
    }

    pub fn push(
        &mut self,
        charge: Charge,
        priority: Priority,
        deadline: Duration,
        now: Duration,
    ) -> WaiterId {
        if self.waiters.is_empty() {
            self.moved_at = now;
        }
        let id = self.next_id(charge, priority);
        self.last_serial = id.serial;
        let line = &mut self.lines[id.priority_index];
        line.length += 1;
        line.charge += charge;
        let waiter = Waiter { id, charge, deadline, since: now, served_before: line.served };
        self.waiters.insert(id, waiter);
        id
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        let line = &mut self.lines[id.priority_index];
        line.length -= 1;
        line.charge -= waiter.charge;
        Some(waiter)
    }

    /// Learns from a `waiter` that has been served, or has waited in vain.
    pub fn measure(&mut self, waiter: &Waiter, is_served: bool, now: Duration) {
        let line = &mut self.lines[waiter.id.priority_index];
        let waited = now.saturating_sub(waiter.since);
        let patience = waiter.deadline.saturating_sub(waiter.since);
        let is_measuring = line.pace.is_some_and(|(_, until)| now < until);
        if is_served && !(is_measuring && waited > patience / 2) {
            line.pace = None;
        } else if waited >= STARVED_AFTER {
            let served = line.served - waiter.served_before;
            line.pace =
                Some((served as f64 / waited.as_secs_f64(), now + patience.max(PACE_LASTS)));
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.last_serial)
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.values()
    }

    /// Each call in order, with its standing. All are within the share of a priority that `has_room`.
    pub fn ranked(
        &self,
        has_room: [bool; Priority::ALL.len()],
        now: Duration,
    ) -> impl Iterator<Item = (&Waiter, Standing)> {
        let mut credits = self.lines.each_ref().map(|line| line.credit);
        // The degree grows each time that the wait has grown fourfold.
        let waits = now.saturating_sub(self.moved_at).as_millis() / STARVED_AFTER.as_millis();
        let mut starved = waits.checked_ilog(4).map(|degree| degree as u8);
        self.waiters().map(move |waiter| {
            let index = waiter.id.priority_index;
            let standing = match starved.take() {
                _ if !has_room[index] && credits[index] <= 0.0 => Standing::BeyondShare,
                // Only a costly call needs others to stand back while room gathers for it.
                Some(degree) => Standing::Starved(if waiter.charge.cost > 1 { degree } else { 0 }),
                None => Standing::WithinShare,
            };
            credits[index] -= 1.0;
            (waiter, standing)
        })
    }
}
