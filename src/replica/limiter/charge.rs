//! What calls take from the limits.

use std::ops::{Add, AddAssign, SubAssign};

/// What one call takes, or the sum for several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Charge {
    pub calls: u64,
    pub cost: u64,
    pub places: u64,
}

impl Charge {
    pub const PLACE: Self = Self { calls: 0, cost: 0, places: 1 };

    /// Of an ordinary call.
    pub const fn of(cost: u64) -> Self {
        Self { calls: 1, cost, places: 1 }
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            calls: combine(self.calls, other.calls),
            cost: combine(self.cost, other.cost),
            places: combine(self.places, other.places),
        }
    }
}

impl Add for Charge {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Charge {
    fn sub_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_sub);
    }
}
