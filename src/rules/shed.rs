//! Turning away a part of the calls.

use super::priority::{Mix, Priority};
use super::rejected::Refusal;

/// The part of a closed circuit's calls to turn away, in 32,768ths, above one bit that says whether
/// a ramp or the throttle wants that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shed(u16);

const RAMP: u16 = 1;

impl Shed {
    pub const NONE: Self = Self(0);

    pub fn throttle(part: f64) -> Self {
        // The cast saturates.
        Self((part * 65_536.0) as u16 & !RAMP)
    }

    pub fn ramp(part: f64) -> Self {
        let shed = Self::throttle(part);
        if shed == Self::NONE { shed } else { Self(shed.0 | RAMP) }
    }

    #[inline]
    pub fn is_some(self) -> bool {
        self != Self::NONE
    }

    /// What calls of `priority` bear of it, in this `mix`.
    #[inline]
    pub fn for_priority(self, priority: Priority, mix: Mix) -> Self {
        if !self.is_some() || (priority == Priority::Normal && mix == Mix::default()) {
            return self;
        }
        let part = mix.share_out(f64::from(self.0 & !RAMP) / 65_536.0, priority);
        Self(Self::throttle(part).0 | self.0 & RAMP)
    }

    /// Whether the `nth` call is turned away. The golden ratio spreads those that are.
    #[inline]
    pub fn takes(self, nth: u64) -> bool {
        ((nth.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16) < self.0 & !RAMP
    }

    #[inline]
    pub fn refusal(self) -> Refusal {
        if self.0 & RAMP == 0 { Refusal::Throttled } else { Refusal::Ramp }
    }

    #[inline]
    pub fn to_bits(self) -> u16 {
        self.0
    }

    #[inline]
    pub fn from_bits(bits: u16) -> Self {
        Self(bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_run_of_calls_is_shed_in_proportion() {
        for (part, first) in [(0.0, 0), (0.25, 7), (0.6, u64::MAX / 3), (0.999, 12_345)] {
            let taken = (first..first + 1_000).filter(|nth| Shed::throttle(part).takes(*nth));
            assert!((taken.count() as f64 - 1_000.0 * part).abs() <= 2.0, "{part}");
        }
    }
}
