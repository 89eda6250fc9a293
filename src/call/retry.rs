//! The one loop over a call's attempts.

use super::hedge;
use super::route::Route;
use super::work::Work;
use crate::rules::Rejected;

/// Makes attempts until one need not or may not be repeated, and gives that one's output.
///
/// # Errors
///
/// If the first attempt is turned away.
#[expect(clippy::manual_async_fn, reason = "only the polling of a block can be inlined")]
pub(crate) fn run<W: Work>(
    mut route: Route<'_>,
    work: &mut W,
) -> impl Future<Output = Result<W::Output, Rejected>> {
    // All that a healthy call to one breaker does not need is boxed, so that its future stays small.
    #[inline(always)]
    async move {
        let mut admission = match route.try_first() {
            Some(decided) => decided?,
            None => Box::pin(route.first(work)).await?,
        };
        loop {
            let (output, judgement) = match route.may_hedge() {
                false => work.attempt(route.begin(admission), route.is_last()).await,
                true => Box::pin(hedge::race(&mut route, work, admission)).await,
            };
            if !judgement.is_retryable || route.is_last() {
                return Ok(output);
            }
            match Box::pin(route.next(work, judgement)).await {
                Some(next) => admission = next,
                None => return Ok(output),
            }
        }
    }
}
