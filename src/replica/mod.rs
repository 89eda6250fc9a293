//! One breaker as one worker knows it: a state machine with no I/O, channel, lock or clock.
//!
//! Its driver hands it the time with each input, and then asks it what follows:
//!
//! 1. `handle_counts` and `handle_entry`, with what the gate has seen, and then `handle_timeout`.
//! 2. Any other `handle_*`: a call, its end, a reply, an error, a hint.
//! 3. `poll_allowance`, `poll_notice`, `poll_needs` and `progress`; and, once a sync is due,
//!    `poll_request` until it gives no more.
//!
//! ```text
//! Replica
//! ├─ Syncer         when the store is asked
//! │  ├─ Link        up, slow, down or stopped
//! │  ├─ Traffic     idle, quiet or busy
//! │  ├─ Schedule    reasons and a Pace in, a deadline out
//! │  └─ Rounds      the request that is out, and who waits for it
//! ├─ Tuning         the live settings, over this worker's own policy
//! └─ Circuits       what calls meet; an Arbiter reads it
//!    ├─ SharedCircuit
//!    │  ├─ View          the record, as last read, with its Alert
//!    │  ├─ SharedWindow  the fleet's counts, and this worker's part
//!    │  ├─ Outbox        counts on their way
//!    │  ├─ RollCall      how many workers call, and how many ail
//!    │  └─ Mismatch      other workers' policies
//!    ├─ LocalCircuit     for when the store is lost, or this worker fails alone
//!    ├─ Throttler        the share of calls to admit
//!    ├─ Attempts         this worker's load, which feeds it
//!    └─ Probes           leases wanted, held and owed
//! ```

mod admission;
mod alert;
mod arbiter;
mod attempts;
mod circuits;
mod dropped;
pub(crate) mod limiter;
mod link;
mod live;
mod local;
mod machine;
mod mismatch;
mod notice;
mod outbox;
mod pace;
mod priorities;
mod probe_result;
mod probes;
mod record;
mod roll_call;
mod rounds;
mod schedule;
mod shadow;
mod shared;
mod standing;
mod syncer;
#[cfg(test)]
mod tests;
mod throttler;
mod ticket;
mod traffic;
mod tuning;
mod view;
mod window;
mod worker;

pub(crate) use admission::{Admission, Allowance, Call, Entry, Wait};
pub(crate) use live::{Amendment, Removal};
pub(crate) use machine::Replica;
pub(crate) use notice::Notice;
pub(crate) use outbox::workers_in;
pub(crate) use pace::TICK;
pub(crate) use record::{Objection, Order, RecordBody};
pub(crate) use rounds::{MAX_SWAPS, Progress, Request, RoundId};
pub(crate) use standing::Standing;
pub(crate) use throttler::Throttler;
pub(crate) use ticket::{End, Generation, Role, Stamp, Ticket};
pub(crate) use tuning::Tuned;
