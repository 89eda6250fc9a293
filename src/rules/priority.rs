//! Which calls go first when not all can.

/// How much a call matters. The throttle, a quota, a cap on concurrency and a bulkhead all turn
/// away the lowest first. See [`Breaker::with`](crate::Breaker::with).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Work that can wait, such as a batch job or a prefetch.
    Low = -1,
    /// What a call has unless it says otherwise.
    #[default]
    Normal = 0,
    /// Work that should be the last to go, such as a checkout.
    High = 1,
}

impl Priority {
    /// The highest first.
    pub(crate) const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    /// Its place in [`ALL`](Self::ALL), which is also how many priorities are above it.
    #[inline]
    pub(crate) const fn index(self) -> usize {
        (Self::High as isize - self as isize) as usize
    }
}

/// The parts of a breaker's calls that are high and low, in 65,535ths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mix {
    high: u16,
    low: u16,
}

impl Mix {
    /// The counters of the calls that are high and low.
    pub const COUNTERS: [&str; 2] = ["high_priority", "low_priority"];

    /// Of `all` calls, among which are these.
    pub fn new([high, low]: [f64; 2], all: f64) -> Self {
        let part = |calls: f64| (calls / all.max(high + low).max(1.0) * f64::from(u16::MAX)) as u16;
        Self { high: part(high), low: part(low) }
    }

    /// The part of the calls of `priority` to turn away, so that `part` of all calls are.
    pub fn share_out(self, part: f64, priority: Priority) -> f64 {
        let [high, low] = [self.high, self.low].map(|it| f64::from(it) / f64::from(u16::MAX));
        let (below, own) = match priority {
            Priority::Low => (0.0, low),
            Priority::Normal => (low, 1.0 - low - high),
            Priority::High => (1.0 - high, high),
        };
        ((part - below) / own.max(f64::EPSILON)).clamp(0.0, 1.0)
    }

    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.high) << u16::BITS | u64::from(self.low)
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self { high: (bits >> u16::BITS) as u16, low: bits as u16 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_calls_go_first_and_the_whole_is_what_was_asked() {
        let mix = Mix::new([20.0, 30.0], 100.0);
        let percents = |part| Priority::ALL.map(|it| (100.0 * mix.share_out(part, it)).round());
        assert_eq!(percents(0.15), [0.0, 0.0, 50.0]);
        assert_eq!(percents(0.55), [0.0, 50.0, 100.0]);
        assert_eq!(percents(0.95), [75.0, 100.0, 100.0]);
        assert_eq!(Mix::default().share_out(0.4, Priority::Normal), 0.4);
    }
}
