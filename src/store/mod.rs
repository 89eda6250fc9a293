//! Where a fleet keeps what it shares, and what it takes to write another such place.
//!
//! A store is small on purpose. For each breaker it keeps counters in time buckets, one
//! versioned record and one memo, and never reads their bodies. It holds no rule about when to trip: workers read
//! the counters, decide, and replace the record if nobody else got there first. Beside each
//! breaker it may keep a [journal](JournalRequest) for operators, on which no call depends.

mod announcement;
#[cfg(feature = "conformance")]
pub mod conformance;
mod contract;
mod error;
pub mod grant;
#[cfg(feature = "conformance")]
mod grant_conformance;
mod journal;
#[cfg(feature = "conformance")]
mod journal_conformance;
mod memory;
mod memory_books;
mod memory_journal;
#[cfg(feature = "redis")]
pub mod redis;
mod reply;
mod request;

pub use announcement::{Announcement, Change};
/// The attribute that an `impl Store` needs.
#[doc(no_inline)]
pub use async_trait::async_trait;
pub use contract::Store;
pub use error::{StoreError, StoreErrorKind};
#[doc(no_inline)]
pub use futures_util::{future::BoxFuture, stream::BoxStream};
pub use journal::{ENTRY_OVERHEAD, Edit, Entry, JournalReply, JournalRequest};
pub use memory::MemoryStore;
pub use reply::{Memo, PolicyUse, Reading, Record, Swapped};
pub use request::{Batch, MAX_POLICIES, Swap};

pub use crate::rules::{Bucket, Run};
