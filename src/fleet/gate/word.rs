//! The part of an allowance that every call reads, in one word.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::replica::{Generation, Ticket};
use crate::rules::{Refusal, Rejected, Shed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    Ask,
    /// Go ahead, if the timesheet takes the entry.
    Timesheet,
    /// Go ahead, unless shed. If `is_timed`, the call reads the clock for its start.
    Pass {
        generation: Generation,
        shed: Shed,
        is_timed: bool,
    },
    Reject(Rejected),
}

// The lowest byte gives the kind, and no ticket begins with any of these. A pass with no conditions
// has none: its word is the ticket that it gives out, less the start, so one comparison tells
// whether that call's success may be counted here.
const ASK: u8 = 0;
const OPEN: u8 = 0x10;
const PASS_IF: u8 = 0x20;
const PROBING: u8 = 0x30;
const FORCED: u8 = 0x40;
const TIMESHEET: u8 = 0x50;

const DETAIL_SHIFT: u32 = 8;
const TIMED: u64 = 1 << 24;
const GENERATION_SHIFT: u32 = 48;

impl Word {
    pub fn pack(self) -> u64 {
        match self {
            Self::Ask => ASK.into(),
            Self::Timesheet => TIMESHEET.into(),
            Self::Pass { generation, shed: Shed::NONE, is_timed: false } => {
                Ticket::counted(generation).unstamped_bits()
            }
            Self::Pass { generation, shed, is_timed } => {
                u64::from(PASS_IF)
                    | u64::from(shed.to_bits()) << DETAIL_SHIFT
                    | if is_timed { TIMED } else { 0 }
                    | u64::from(generation) << GENERATION_SHIFT
            }
            Self::Reject(rejected) => {
                let kind = match rejected.refusal() {
                    Refusal::Probing => PROBING,
                    Refusal::Forced => FORCED,
                    _ => OPEN,
                };
                u64::from(kind) | rejected.wait().min(u64::MAX >> DETAIL_SHIFT) << DETAIL_SHIFT
            }
        }
    }

    #[inline]
    pub fn unpack(bits: u64) -> Self {
        let reject = |refusal| Self::Reject(Rejected::new(refusal, bits >> DETAIL_SHIFT));
        match bits as u8 {
            ASK => Self::Ask,
            TIMESHEET => Self::Timesheet,
            OPEN => reject(Refusal::Open),
            PROBING => reject(Refusal::Probing),
            FORCED => reject(Refusal::Forced),
            _ => Self::Pass {
                generation: (bits >> GENERATION_SHIFT) as Generation,
                shed: Shed::from_bits((bits >> DETAIL_SHIFT) as u16),
                is_timed: bits & TIMED != 0,
            },
        }
    }

    /// The rejection, if `bits` say that the circuit is simply open.
    #[inline]
    pub fn plain_rejection(bits: u64) -> Option<Rejected> {
        (bits as u8 == OPEN).then_some(Rejected::new(Refusal::Open, bits >> DETAIL_SHIFT))
    }
}

/// Even a store of an equal value would take the cache line from every reader.
pub(super) fn store_if_changed(atomic: &AtomicU64, value: u64) {
    if atomic.load(Relaxed) != value {
        atomic.store(value, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_reads_back_and_only_a_plain_pass_is_a_ticket() {
        let year = 366 * 24 * 3_600_000;
        let rejections = [Refusal::Open, Refusal::Probing, Refusal::Forced]
            .map(|refusal| Word::Reject(Rejected::new(refusal, year)));
        let passes =
            [(7, 0, false), (Generation::MAX, u16::MAX, true), (7, 0, true), (7, 1, false)].map(
                |(generation, shed, is_timed)| Word::Pass {
                    generation,
                    shed: Shed::from_bits(shed),
                    is_timed,
                },
            );
        let tickets = [Ticket::retry(7), Ticket::pending(7), Ticket::UNCOUNTED, Ticket::probe(0)];
        for word in rejections.into_iter().chain(passes).chain([Word::Ask, Word::Timesheet]) {
            let bits = word.pack();
            assert_eq!(Word::unpack(bits), word);
            assert_eq!(Ticket::plain_from_bits(bits).is_some(), word == passes[0]);
            assert_eq!(Word::plain_rejection(bits).is_some(), word == rejections[0]);
            for ticket in tickets.into_iter().flat_map(|it| [it, it.scoped_if(true)]) {
                assert_ne!(ticket.unstamped_bits() as u8, bits as u8);
            }
        }
    }
}
