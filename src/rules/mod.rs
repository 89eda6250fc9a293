//! The rules: when calls are throttled, and when a circuit trips, probes and closes.
//!
//! They are written once, here, and serve the fleet's shared circuit and each worker's local one. Nothing
//! in this module does I/O, reads a clock or takes a lock: it is handed the time and the counts.

mod account;
mod circuit;
mod counts;
pub(crate) mod judge;
mod ledger;
mod lenient;
mod outcome;
mod priority;
mod rejected;
mod roll;
mod shed;
mod throttle;
mod time;
mod transition;

pub(crate) use account::Account;
pub(crate) use circuit::{Circuit, Context, Decision, LEASE, LINGER, ProbeResult};
pub use counts::Counts;
pub use ledger::{Bucket, Run};
pub(crate) use ledger::{Evidence, Ledger, bucket_start, bucket_width};
pub(crate) use lenient::{Lenient, UnknownFields};
pub use outcome::Outcome;
pub(crate) use priority::Mix;
pub use priority::Priority;
pub use rejected::{Refusal, Rejected};
pub(crate) use roll::Roll;
pub(crate) use shed::Shed;
pub(crate) use throttle::{Cursor, Grace, Load, Throttle};
pub use throttle::{ThrottleCause, Throttling};
pub(crate) use time::{Millis, millis, system_time};
pub use transition::{Reason, State, Transition};
