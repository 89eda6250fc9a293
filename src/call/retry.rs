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
pub(crate) fn run_along<W: Work>(
    mut route: Route<'_>,
    work: &mut W,
) -> impl Future<Output = Result<W::Output, Rejected>> {
    // All that a healthy call to one breaker does not need is boxed, so that its future stays small.
    #[inline(always)]
    async move {
        let mut attempt = match route.try_first() {
            Some(decided) => decided?,
            None => Box::pin(route.first(work)).await?,
        };
        loop {
            let (output, judgement) = match route.hedge_delay() {
                None => work.attempt(attempt, route.is_last()).await,
                Some(delay) => Box::pin(hedge::race(&mut route, work, attempt, delay)).await,
            };
            if !judgement.is_retryable || route.is_last() {
                return Ok(output);
            }
            match Box::pin(route.next(work, judgement)).await {
                Some(next) => attempt = next,
                None => return Ok(output),
            }
        }
    }
}

/// The same through one breaker.
#[cfg(any(feature = "middleware", feature = "tower"))]
pub(crate) fn run<'a, W: Work>(
    breaker: &'a crate::fleet::Breaker,
    limits: &'a crate::policy::Limits,
    work: &mut W,
) -> impl Future<Output = Result<W::Output, Rejected>> {
    run_along(Route::to(breaker, limits), work)
}
