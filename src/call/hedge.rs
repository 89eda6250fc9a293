//! Two attempts at once: one that is slow, and a hedge that may overtake it.

use futures_util::future::{Either, select};

use super::admission::Admission;
use super::judgement::{Judgement, Label};
use super::route::Route;
use super::work::Work;
use crate::clock::before;
use crate::fleet::Loser;
use crate::rules::Outcome;

type Ended<W> = (<W as Work>::Output, Judgement);

/// Makes the attempt that has been admitted, and a hedge beside it if it is slow.
///
/// The first to succeed wins, and the other is cancelled. If neither does, the hedge is the call's
/// latest attempt, so the loop goes on from that.
pub(super) async fn race<W: Work>(
    route: &mut Route<'_>,
    work: &mut W,
    admission: Admission,
) -> Ended<W> {
    let (breaker, member) = (route.breaker(), route.member());
    let (clock, started) = (&**breaker.clock(), breaker.clock().now());
    let attempt = route.begin(admission);
    let plan = route.hedge_delay().and_then(|delay| Some((delay, work.fork()?)));
    let mut first = Box::pin(work.attempt(attempt, route.is_last()));
    let Some((delay, mut fork)) = plan else { return first.await };
    if let Some(ended) = before(clock, started.saturating_add(delay), &mut first).await {
        return ended;
    }

    let hedge = Box::pin(async {
        let admission = route.hedge(&mut fork).await?;
        Some(fork.attempt(route.begin(admission), route.is_last()).await)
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
