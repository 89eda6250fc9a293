//! A breaker's quotas and its cap on concurrency, in one process: the lock around its
//! [`Limiter`](crate::replica::limiter::Limiter), the calls that wait, and the job that asks the store.

mod purse;
mod shared;
mod slot;
mod usage;

pub(crate) use shared::Grant;
pub(super) use shared::{Grants, Receipt};
pub(super) use slot::GrantSlot;
pub use usage::LimitUse;
pub(super) use usage::read_limits;
