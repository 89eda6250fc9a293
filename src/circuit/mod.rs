//! The rules: when a circuit trips, probes and closes.
//!
//! They are written once, here, and serve the fleet's shared circuit and each worker's own. Nothing
//! in this module does I/O, reads a clock or takes a lock: it is handed the time and the counts.

mod counts;
mod history;
pub(crate) mod judge;
mod ledger;
mod machine;
mod policy;
mod rejected;
mod trip;
mod window;

use std::time::{Duration, SystemTime};

pub use counts::Counts;
pub use history::{Reason, State, Transition};
pub use ledger::{Bucket, Run};
pub(crate) use ledger::{Evidence, Ledger};
pub(crate) use machine::{Circuit, LEASE, LINGER, Ruling, Turn, Verdict};
pub(crate) use policy::check_duration;
pub use policy::{Consistency, Policy, PolicyBuilder, PolicyError};
pub use rejected::{Refusal, Rejected};
pub use trip::Trip;
pub use window::Window;
pub(crate) use window::{bucket_start, bucket_width};

/// A time on the store's clock, or a length of time, in milliseconds.
pub(crate) type Millis = u64;

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub(crate) fn system_time(time: Millis) -> SystemTime {
    let epoch = SystemTime::UNIX_EPOCH;
    epoch.checked_add(Duration::from_millis(time)).unwrap_or(epoch)
}
