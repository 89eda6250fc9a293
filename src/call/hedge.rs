//! Two attempts at once: one that is slow, and a hedge that may overtake it.

use std::time::Duration;

use futures_util::future::{Either, select};

use super::attempt::Attempt;
use super::judgement::{Judgement, Label};
use super::route::Route;
use super::work::Work;
use crate::clock::before;
use crate::fleet::Loser;
use crate::rules::Outcome;

type Ended<W> = (<W as Work>::Output, Judgement);

/// Makes `attempt`, and a hedge beside it if it outlasts `delay`.
///
/// The first to succeed wins, and the other is cancelled. If neither does, the hedge is the call's
/// latest attempt, so the loop goes on from that.
pub(super) async fn race<W: Work>(
    route: &mut Route<'_>,
    work: &mut W,
    attempt: Attempt,
    delay: Duration,
) -> Ended<W> {
    let (breaker, member) = (route.breaker(), route.member());
    let (clock, started) = (&**breaker.clock(), breaker.clock().now());
    let fork = work.fork();
    let mut first = Box::pin(work.attempt(attempt, false));
    let Some(mut fork) = fork else { return first.await };
    if let Some(ended) = before(clock, started.saturating_add(delay), &mut first).await {
        return ended;
    }

    let hedge = Box::pin(async {
        let attempt = route.hedge(&mut fork).await?;
        Some(fork.attempt(attempt, route.is_last()).await)
    });
    let (first, hedged) = match select(first, hedge).await {
        Either::Left((first, hedge)) if is_success::<W>(&first) => {
            Loser::Hedge.cancel(hedge);
            return first;
        }
        Either::Right((Some(hedged), first)) if is_success::<W>(&hedged) => {
            Loser::Overtaken.cancel(first);
            // Without the slowest attempts, the p95 would sink with every hedge.
            breaker.took(clock.now().saturating_sub(started));
            return hedged;
        }
        Either::Left((first, hedge)) => (first, hedge.await),
        Either::Right((hedged, first)) => (first.await, hedged),
    };

    let Some((output, mut judgement)) = hedged.filter(|_| !is_success::<W>(&first)) else {
        return first;
    };
    *work = fork;
    route.heard(member, &first.1);
    if route.member() == member {
        judgement.retry_after = judgement.retry_after.max(first.1.retry_after);
    }
    // A hedge that is turned away further in must not hide what the dependency has said.
    (if judgement.label == Label::Rejected { first.0 } else { output }, judgement)
}

fn is_success<W: Work>((_, judgement): &Ended<W>) -> bool {
    judgement.outcome == Outcome::Success && !judgement.is_retryable
}
