//! One breaker's quotas and cap on concurrency, as one worker knows them.
//!
//! Each limit is a *pool* in the store's [books](crate::store::grant). A worker holds part of a pool
//! on a short lease, and gives that to calls with no round trip. With each *ask* it returns what it
//! holds, books what it has spent, and wants more: for the calls that wait, and for those to come.
//! What is held counts as if it were spent, so the books are never below the truth.
//!
//! ```text
//! Limiter
//! ├─ Queue       the calls that wait, and their Rank in the fleet
//! ├─ Cadence     when to ask, and how the store stands
//! ├─ Exchange    the ask that is out, and what the next must do
//! ├─ Roster      how many workers share the limits
//! └─ Pools       a Pool for each limit, with:
//!    ├─ Balances  the fleet's entries, as last read
//!    ├─ Spending  this worker's, for booking and for corrections
//!    ├─ Demand    what its calls ask for, so that it can hold enough ahead
//!    └─ Ration    its share, while it is without the store
//! ```
//!
//! It is driven as a [`Replica`](super::Replica) is, but apart from it: grants are due when counts
//! are not, and a breaker with no limits pays nothing for them.

mod balances;
mod cadence;
mod charge;
mod demand;
mod exchange;
mod limit;
mod machine;
mod pool;
mod pools;
mod queue;
mod rank;
mod ration;
mod roster;
mod spending;

pub(crate) use charge::Charge;
pub(crate) use limit::Limit;
pub(crate) use machine::{Answer, Claim, Limiter};
pub(crate) use queue::WaiterId;
pub(crate) use rank::LINES;
