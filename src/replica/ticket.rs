//! What an admitted call carries, and hands back when it ends.

use std::time::Duration;

use crate::rules::{Counts, Outcome};

/// Counts this worker's changes of epoch. A call is counted only in the one that admitted it.
pub(crate) type Generation = u16;

/// A [`Role`] in one word, so that it travels in a register.
///
/// | Bits | Hold |
/// |---|---|
/// | 0 to 2 | The kind. It is never 0, which the gate keeps for its own words |
/// | 3 | Whether calls made inside this one ride on it |
/// | 4 | Whether its holder takes dropping it for a failure |
/// | 5 | Whether its call has a place under the fleet's cap |
/// | 6 to 47 | The attempt's start, a probe's serial, or what a pending call's attempt was |
/// | 48 to 63 | The generation |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// An attempt whose outcome is its call's.
    Counted {
        generation: Generation,
        started: Stamp,
    },
    /// A later attempt at a call whose failure has been counted.
    Retry {
        generation: Generation,
        started: Stamp,
    },
    /// A call that is counted as admitted, but has no attempt running. It may have had one that was
    /// answered with a stream.
    Pending {
        generation: Generation,
        is_retry: bool,
        is_slow: bool,
    },
    /// A call inside a probe, or one that only shadow mode let through.
    Uncounted,
    Probe {
        serial: u32,
    },
}

const KIND: u64 = 0b111;
const COUNTED: u64 = 1;
const RETRY: u64 = 2;
const PENDING: u64 = 3;
const UNCOUNTED: u64 = 4;
const PROBE: u64 = 5;
const SCOPED: u64 = 0b1000;
const FAILS_IF_DROPPED: u64 = 0b1_0000;
const HAS_PLACE: u64 = 0b10_0000;
const DETAIL_SHIFT: u32 = 6;
const WAS_RETRY: u64 = 1 << DETAIL_SHIFT;
const WAS_SLOW: u64 = 2 << DETAIL_SHIFT;
const DETAIL: u64 = Stamp::MASK << DETAIL_SHIFT;
const GENERATION_SHIFT: u32 = 48;

impl Ticket {
    pub const UNCOUNTED: Self = Self(UNCOUNTED);

    /// It has no start until it is [stamped](Self::stamped).
    #[inline]
    pub fn counted(generation: Generation) -> Self {
        Self(COUNTED | u64::from(generation) << GENERATION_SHIFT)
    }

    pub fn retry(generation: Generation) -> Self {
        Self(RETRY | u64::from(generation) << GENERATION_SHIFT)
    }

    pub fn pending(generation: Generation) -> Self {
        Self(PENDING | u64::from(generation) << GENERATION_SHIFT)
    }

    pub fn probe(serial: u32) -> Self {
        Self(PROBE | u64::from(serial) << DETAIL_SHIFT).scoped_if(true)
    }

    #[inline]
    pub fn stamped(self, started: Stamp) -> Self {
        Self(self.0 | started.0 << DETAIL_SHIFT)
    }

    /// A call that got one of few places lets the calls inside it through too. Otherwise they would
    /// be turned away, and it would fail for no fault of the dependency's.
    #[inline]
    pub fn scoped_if(self, is_scoped: bool) -> Self {
        Self(self.0 | if is_scoped { SCOPED } else { 0 })
    }

    #[inline]
    pub fn is_scoped(self) -> bool {
        self.0 & SCOPED != 0
    }

    #[inline]
    pub fn failing_if_dropped(self) -> Self {
        Self(self.0 | FAILS_IF_DROPPED)
    }

    /// Calls inside one that has a place share it, or they could wait for it for ever.
    pub fn with_place(self) -> Self {
        Self(self.0 | HAS_PLACE).scoped_if(true)
    }

    /// Says whether it had a place, which is then the caller's to return.
    #[inline]
    pub fn take_place(&mut self) -> bool {
        let had_place = self.0 & HAS_PLACE != 0;
        self.0 &= !HAS_PLACE;
        had_place
    }

    /// How its call ends if it is not reported.
    pub fn end_if_dropped(self) -> End {
        if self.0 & FAILS_IF_DROPPED == 0 { End::Dropped } else { End::Reported(Outcome::Failure) }
    }

    pub fn is_probe(self) -> bool {
        self.0 & KIND == PROBE
    }

    #[inline]
    pub fn role(self) -> Role {
        let generation = (self.0 >> GENERATION_SHIFT) as Generation;
        let detail = (self.0 & DETAIL) >> DETAIL_SHIFT;
        match self.0 & KIND {
            COUNTED => Role::Counted { generation, started: Stamp(detail) },
            RETRY => Role::Retry { generation, started: Stamp(detail) },
            PENDING => Role::Pending {
                generation,
                is_retry: self.0 & WAS_RETRY != 0,
                is_slow: self.0 & WAS_SLOW != 0,
            },
            PROBE => Role::Probe { serial: detail as u32 },
            _ => Role::Uncounted,
        }
    }

    /// The ticket for the rest of a call whose attempt has been answered.
    #[cfg(any(feature = "http", feature = "tower"))]
    pub(super) fn answered(self, is_slow: bool) -> Self {
        let was_retry = if self.0 & KIND == RETRY { WAS_RETRY } else { 0 };
        let was_slow = if is_slow { WAS_SLOW } else { 0 };
        Self(self.0 & !(KIND | DETAIL) | PENDING | was_retry | was_slow)
    }

    /// The generation of a first attempt.
    pub fn generation(self) -> Option<Generation> {
        match self.role() {
            Role::Counted { generation, .. } => Some(generation),
            _ => None,
        }
    }

    /// The word without the start, or what its holder has added.
    #[inline]
    pub fn unstamped_bits(self) -> u64 {
        self.0 & !(DETAIL | FAILS_IF_DROPPED)
    }

    /// The ticket that `bits` are, if that is a counted one with no start and no scope.
    #[inline]
    pub fn plain_from_bits(bits: u64) -> Option<Self> {
        (bits as u32 == COUNTED as u32).then_some(Self(bits))
    }
}

/// A time in microseconds, which wraps after 50 days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

impl Stamp {
    const MASK: u64 = (1 << (GENERATION_SHIFT - DETAIL_SHIFT)) - 1;

    #[inline]
    pub fn of(time: Duration) -> Self {
        Self::from_micros(time.as_micros() as u64)
    }

    #[inline]
    pub fn from_micros(micros: u64) -> Self {
        Self(micros & Self::MASK)
    }

    /// For what [`to_bits`](Self::to_bits) gave.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Zero if it is ahead of `later`, as the gate's may be.
    #[inline]
    pub fn micros_until(self, later: Self) -> u64 {
        let micros = later.0.wrapping_sub(self.0) & Self::MASK;
        if micros > Self::MASK / 2 { 0 } else { micros }
    }

    pub fn age(self, now: Duration) -> Duration {
        Duration::from_micros(self.micros_until(Self::of(now)))
    }
}

/// How a ticket came back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Reported(Outcome),
    /// Its caller left before the call had a result.
    Dropped,
    /// A hedge that began later has succeeded first.
    Overtaken,
    /// The dependency is up, but asked for fewer calls. Only the throttle takes that for a failure.
    Overloaded,
}

impl End {
    pub(super) fn counts(self, is_slow: bool) -> Counts {
        Counts::with(|counts| {
            match self {
                Self::Reported(Outcome::Success) => counts.succeeded = 1,
                Self::Reported(Outcome::Failure) => counts.failed = 1,
                Self::Reported(Outcome::Ignored) | Self::Overloaded => counts.ignored = 1,
                Self::Dropped | Self::Overtaken => counts.dropped = 1,
            }
            counts.slow = if is_slow { counts.finished() } else { 0 };
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_right_across_the_wrap() {
        let started = Duration::from_micros(50 * (Stamp::MASK + 1) - 3);
        let ticket = Ticket::counted(Generation::MAX).stamped(Stamp::of(started));
        let Role::Counted { generation, started: stamp } = ticket.role() else {
            panic!("it is not timed")
        };
        assert_eq!((generation, ticket.is_scoped()), (Generation::MAX, false));
        assert_eq!(stamp.age(started + Duration::from_micros(10)).as_micros(), 10);
    }

    #[test]
    fn a_scope_changes_no_role_but_is_not_plain() {
        assert_eq!(Ticket::probe(u32::MAX).role(), Role::Probe { serial: u32::MAX });
        let plain = Ticket::counted(7);
        assert_eq!(plain.scoped_if(true).role(), plain.role());
        assert_eq!(Ticket::plain_from_bits(plain.unstamped_bits()), Some(plain));
        assert_eq!(Ticket::plain_from_bits(plain.scoped_if(true).unstamped_bits()), None);
    }
}
