//! What it means when a caller gives up on an attempt.

use std::time::Duration;

use super::ticket::End;
use crate::policy::Policy;
use crate::rules::{Counts, Outcome};

/// A caller that has waited this many usual latencies was not just impatient.
const FAILED_AFTER: f64 = 4.0;
/// The throttle needs less proof, since it trips nothing.
const LOST_AFTER: f64 = 1.5;
/// Shorter waits are within what a busy machine adds.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
/// Until the usual latency is known, it takes this many drops with no success between them.
const DROPS_IN_A_HANG: u64 = 8;

/// The counts for a call that was dropped after it had `waited`, and how its attempt ended for the
/// throttle. `latency` is the usual one, if it is known, and `drops` came since the last success.
pub(super) fn judge(
    waited: Duration,
    latency: Option<Duration>,
    drops: u64,
    policy: &Policy,
) -> (Counts, End) {
    let end_after = |latencies| {
        let is_long = waited > SHORTEST_WAIT
            && latency.map_or(drops >= DROPS_IN_A_HANG, |it| waited > it.mul_f64(latencies));
        if is_long { End::Reported(Outcome::Failure) } else { End::Dropped }
    };
    (end_after(FAILED_AFTER).counts(policy.slower_than().is_some()), end_after(LOST_AFTER))
}

/// The same for an attempt that a hedge has overtaken. One is only a slow call, however long it had
/// run. But a dependency that always hangs would then never fail, so a row of them does.
pub(super) fn judge_overtaken(drops: u64, policy: &Policy) -> (Counts, End) {
    let end = if drops >= DROPS_IN_A_HANG { End::Reported(Outcome::Failure) } else { End::Dropped };
    (end.counts(policy.slower_than().is_some()), end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(waited: u64, latency: Option<u64>, drops: u64) -> (bool, bool) {
        let (waited, latency) = (Duration::from_millis(waited), latency.map(Duration::from_millis));
        let (call, attempt) = judge(waited, latency, drops, &Policy::default());
        (call.failed == 1, attempt != End::Dropped)
    }

    #[test]
    fn only_a_caller_that_waited_far_longer_than_usual_has_seen_a_failure() {
        let verdicts = [1, 200, 500].map(|waited| verdict(waited, Some(100), 50));
        assert_eq!(verdicts, [(false, false), (false, true), (true, true)]);
    }

    #[test]
    fn before_anything_is_usual_it_takes_a_row_of_callers_who_waited() {
        let verdicts = [(9_000, 7), (1, 50), (50, 8)].map(|(wait, row)| verdict(wait, None, row).0);
        assert_eq!(verdicts, [false, false, true]);
    }
}
