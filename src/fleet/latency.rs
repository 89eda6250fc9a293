use std::time::Duration;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::rules::Counts;

/// Each bin is √2 times as wide as the last. The first ends at [`FLOOR`]; the last has no end and
/// starts at about three minutes.
pub(super) const BINS: usize = 41;
const FLOOR: Duration = Duration::from_micros(250);
const PREFIX: char = 't';

#[inline]
pub(super) fn bin(duration: Duration) -> usize {
    if duration < FLOOR {
        return 0;
    }
    let floors = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX) as f32 / 250.0;
    // The exponent of the square counts half octaves, with no logarithm to compute.
    let squared = (floors * floors) as u64;
    (squared.max(1).ilog2() as usize + 1).min(BINS - 1)
}

pub(super) fn counter_name(bin: usize) -> String {
    format!("{PREFIX}{bin}")
}

/// The bin that the counter called `name` counts, if it counts one.
pub(super) fn bin_of(name: &str) -> Option<usize> {
    name.strip_prefix(PREFIX)?.parse().ok()
}

/// How long the fleet's commands and HTTP calls took.
///
/// Workers add to one histogram in the store, so these are percentiles of all their calls, not
/// averages of each worker's. Its bins are 41% apart, and a percentile is interpolated within one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latency([u64; BINS]);

impl Latency {
    pub(super) fn from_counts(counts: &Counts) -> Option<Self> {
        let mut bins = [0; BINS];
        for (name, count) in counts.iter() {
            if let Some(bin) = bin_of(name).and_then(|bin| bins.get_mut(bin)) {
                *bin = count;
            }
        }
        (bins != [0; BINS]).then_some(Self(bins))
    }

    /// The time within which `percent` of the calls ended. `percent` is held to 0 to 100.
    pub fn percentile(&self, percent: f64) -> Duration {
        let mut rank = self.calls() * (percent / 100.0).clamp(0.0, 1.0);
        let mut reached = Duration::ZERO;
        for (bin, count) in self.bins() {
            reached = within(bin, (rank / count).min(1.0));
            if rank <= count {
                break;
            }
            rank -= count;
        }
        reached
    }

    /// The end of the bin that holds the p95, unless the calls are too few to have one. No more than
    /// 5% of them took longer, which a figure from within the bin cannot promise.
    pub(super) fn p95_bound(&self) -> Option<Duration> {
        let calls = Some(self.calls()).filter(|calls| *calls >= 20.0)?;
        let mut ended = 0.0;
        let (bin, _) = self.bins().find(|(_, count)| {
            ended += count;
            ended >= calls * 0.95
        })?;
        Some(within(bin, 1.0))
    }

    /// The mean time.
    pub fn mean(&self) -> Duration {
        self.bins().map(|(bin, count)| within(bin, 0.5).mul_f64(count / self.calls())).sum()
    }

    fn calls(&self) -> f64 {
        self.bins().map(|(_, count)| count).sum()
    }

    fn bins(&self) -> impl Iterator<Item = (usize, f64)> {
        self.0.iter().map(|&count| count as f64).enumerate().filter(|(_, count)| *count > 0.0)
    }
}

/// As `mean`, `p50`, `p90` and `p99`, in milliseconds.
impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        let mut fields = serializer.serialize_struct("Latency", 4)?;
        fields.serialize_field("mean", &millis(self.mean()))?;
        for (name, percent) in [("p50", 50.0), ("p90", 90.0), ("p99", 99.0)] {
            fields.serialize_field(name, &millis(self.percentile(percent)))?;
        }
        fields.end()
    }
}

/// The duration that lies `fraction` of the way through `bin`.
fn within(bin: usize, fraction: f64) -> Duration {
    match bin {
        0 => FLOOR.mul_f64(fraction),
        _ => FLOOR.mul_f64((((bin - 1) as f64 + fraction) / 2.0).exp2()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn latency(millis: impl Iterator<Item = u64>) -> Latency {
        let mut counts = Counts::default();
        millis.for_each(|ms| counts.add(&counter_name(bin(Duration::from_millis(ms))), 1));
        Latency::from_counts(&counts).unwrap()
    }

    #[test]
    fn percentiles_of_an_even_spread_are_close() {
        let latency = latency(1..=1000);
        for (percent, expected) in [(10.0, 0.1), (50.0, 0.5), (90.0, 0.9), (99.0, 0.99)] {
            let found = latency.percentile(percent).as_secs_f64();
            assert!((found / expected - 1.0).abs() < 0.05, "p{percent} is {found}");
        }
        assert!((latency.mean().as_secs_f64() - 0.5).abs() < 0.025);
    }

    #[test]
    fn extremes_do_not_panic() {
        assert_eq!((bin(Duration::ZERO), bin(Duration::MAX)), (0, BINS - 1));
        let latency = latency([0, u64::MAX].into_iter());
        for percent in [f64::NAN, -1.0, 0.0, 100.0, f64::INFINITY] {
            assert!(latency.percentile(percent) < Duration::from_secs(300));
        }
    }
}
