//! Quotas, the cap on concurrency and priorities, for whole fleets.

mod concurrency;
mod faults;
mod priorities;
mod quota;
mod referee;
mod scene;
