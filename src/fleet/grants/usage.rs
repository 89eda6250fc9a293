//! How much of its limits a fleet is using, for operators.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use crate::fleet::driver::StoreClient;
use crate::policy::{Policy, Quota};
use crate::replica::limiter::{LINES, Limit};
use crate::store::grant::{Ask, Books, HELD, SPENT};

/// How much of one quota, or of the cap on concurrency, the whole fleet is using.
///
/// It prints as `812 of 1000 per 1s`, or `6 of 8 at once`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LimitUse {
    /// The quota, or `None` for the cap.
    pub quota: Option<Quota>,
    /// The quota's limit, or the number of places.
    pub limit: u64,
    /// What has been spent in the quota's window, or the places that workers hold.
    pub used: u64,
    /// The part of a quota that workers hold for calls to come, or held when they were killed. No
    /// other worker can spend it. For the cap it is 0.
    pub held: u64,
    /// What the calls that are waiting their turn would add to that.
    pub waiting: u64,
}

impl LimitUse {
    fn read(limit: Limit, books: &Books) -> Self {
        let pool = limit.pool();
        let total = |classes: Range<u8>| {
            let live = books.entries.iter().filter(|it| it.pool == pool && it.until > books.now);
            let counted = live.filter(|entry| classes.contains(&entry.class));
            counted.map(|entry| entry.amount).fold(0, u64::saturating_add)
        };
        let [spent, held] = [SPENT, HELD].map(|class| total(class..class + 1));
        let (quota, used, held) = match limit {
            Limit::Quota(quota) => (Some(quota), spent, held),
            Limit::Concurrency(_) => (None, held, 0),
        };
        Self { quota, limit: limit.size(), used, held, waiting: total(LINES) }
    }
}

impl fmt::Display for LimitUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.quota {
            Some(quota) => write!(f, "{} of {quota}", self.used),
            None => write!(f, "{} of {} at once", self.used, self.limit),
        }
    }
}

/// The use of each limit in `policy`. It is empty if the store cannot tell.
pub(in crate::fleet) async fn read_limits(
    client: &StoreClient,
    breaker: &str,
    policy: &Policy,
) -> Vec<LimitUse> {
    if !policy.has_limits() {
        return Vec::new();
    }
    let books = client.request(client.store().grant(breaker, &Ask::default())).await;
    let read = |books| Limit::all_in(policy).map(|limit| LimitUse::read(limit, &books)).collect();
    books.map(read).unwrap_or_default()
}
