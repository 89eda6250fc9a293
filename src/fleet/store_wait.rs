//! A caller's wait for a round with the store.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::driver::{Driven, Input};
use super::inner::BreakerInner;
use crate::clock::before;
use crate::replica::{Replica, RoundId};

/// A wait for the store to have something that the replica has been told.
pub(super) type PendingDelivery = BoxFuture<'static, ()>;

/// Gives the replica `input`, and returns the wait for the round that it names, if any.
#[cold]
pub(super) fn deliver(
    breaker: &BreakerInner,
    input: impl FnOnce(&mut Replica, Duration) -> Option<RoundId>,
) -> Option<PendingDelivery> {
    let round = breaker.step(|replica, now| {
        input(replica, now).filter(|round| !replica.progress().releases_callers_of(*round))
    })?;
    let (breaker, deadline) = (breaker.owned()?, deadline(breaker));
    Some(Box::pin(async move { wait_for(&breaker, round, deadline).await }))
}

pub(super) fn deadline(breaker: &BreakerInner) -> Duration {
    breaker.clock().now() + breaker.driver().client().wait_limit()
}

/// Waits for `round`. Once one caller has waited in vain, nobody waits until the store answers.
pub(super) async fn wait_for(breaker: &BreakerInner, round: RoundId, deadline: Duration) {
    let client = breaker.driver().client();
    let deadline = if client.is_silent(breaker.name()) { Duration::ZERO } else { deadline };
    let released = breaker.until(|progress| progress.releases_callers_of(round));
    if before(breaker.clock(), deadline, released).await.is_none() {
        client.set_silent(breaker.name(), true);
        breaker.handle(Input::Silence);
    }
}
