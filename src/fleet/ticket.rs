//! What an admitted call carries, and hands back when it ends.

use std::time::Duration;

/// Counts this worker's changes of epoch. A call is counted only in the one that admitted it.
pub(super) type Generation = u16;

/// A [`Role`] in one word, so that it travels in a register.
///
/// The ticket of a plainly counted call is the very word that an open [gate](super::gate) holds,
/// so one comparison tells whether its success may be counted without the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has a start only under a slow-call rule.
    Counted {
        generation: Generation,
        started: Option<Stamp>,
    },
    /// A retry, a call inside a probe, or one that only shadow mode let through.
    Uncounted,
    Probe {
        lease: u32,
    },
}

/// The lowest bits. No other word of a gate has one of these kinds.
pub(super) const KIND: u64 = 0b111;
pub(super) const COUNTED: u64 = 1;
const TIMED: u64 = 5;
const UNCOUNTED: u64 = 6;
const PROBE: u64 = 7;
const DETAIL_SHIFT: u32 = 3;
pub(super) const GENERATION_SHIFT: u32 = 48;

impl Ticket {
    pub const UNCOUNTED: Self = Self(UNCOUNTED);

    #[inline]
    pub fn counted(generation: Generation, started: Option<Duration>) -> Self {
        let kind = started.map_or(COUNTED, |at| TIMED | Stamp::of(at).0 << DETAIL_SHIFT);
        Self(kind | u64::from(generation) << GENERATION_SHIFT)
    }

    pub fn probe(lease: u32) -> Self {
        Self(PROBE | u64::from(lease) << DETAIL_SHIFT)
    }

    #[inline]
    pub fn is_probe(self) -> bool {
        self.0 & KIND == PROBE
    }

    #[inline]
    pub fn role(self) -> Role {
        let (generation, detail) = ((self.0 >> GENERATION_SHIFT) as u16, self.0 >> DETAIL_SHIFT);
        match self.0 & KIND {
            COUNTED => Role::Counted { generation, started: None },
            TIMED => Role::Counted { generation, started: Some(Stamp(detail & Stamp::MASK)) },
            PROBE => Role::Probe { lease: detail as u32 },
            _ => Role::Uncounted,
        }
    }

    pub fn generation(self) -> Option<Generation> {
        match self.role() {
            Role::Counted { generation, .. } => Some(generation),
            Role::Uncounted | Role::Probe { .. } => None,
        }
    }
}

/// A time in microseconds, which wraps after more than a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp(u64);

impl Stamp {
    const MASK: u64 = (1 << (GENERATION_SHIFT - DETAIL_SHIFT)) - 1;

    #[inline]
    fn of(time: Duration) -> Self {
        Self(time.as_micros() as u64 & Self::MASK)
    }

    #[inline]
    pub fn micros_until(self, now: Duration) -> u64 {
        Self::of(now).0.wrapping_sub(self.0) & Self::MASK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_right_across_the_wrap() {
        let started = Duration::from_micros(50 * (Stamp::MASK + 1) - 3);
        let Role::Counted { generation, started: Some(stamp) } =
            Ticket::counted(Generation::MAX, Some(started)).role()
        else {
            panic!("it is not timed")
        };
        assert_eq!(generation, Generation::MAX);
        assert_eq!(stamp.micros_until(started + Duration::from_micros(10)), 10);
        assert_eq!(Ticket::probe(u32::MAX).role(), Role::Probe { lease: u32::MAX });
    }
}
