//! What a probe's end means, and how long it may take to come.

use std::time::Duration;

use super::attempts::overdue_after;
use crate::policy::Policy;
use crate::rules::{Counts, ProbeResult};

/// A probe that takes this long is conclusive if it passes, and may be overdue if it has not.
const LONG_PROBE: Duration = Duration::from_secs(2);

/// The result of a probe that `took` this long, and ended with these `counts`.
pub(super) fn judge(counts: &Counts, took: Duration, policy: &Policy) -> ProbeResult {
    match counts {
        Counts { failed: 1.., .. } | Counts { slow: 1.., .. } => ProbeResult::Failed,
        Counts { dropped: 1.., .. } => ProbeResult::Dropped,
        Counts { succeeded: 0, .. } => ProbeResult::Void,
        _ if took >= LONG_PROBE && policy.fixed_successes_to_close().is_none() => {
            ProbeResult::Conclusive
        }
        _ => ProbeResult::Passed,
    }
}

/// How long a probe keeps its slot, unless the policy fails it first. `latency` is the usual one.
pub(super) fn due_within(latency: Option<Duration>, policy: &Policy) -> Option<Duration> {
    // A user who has set the open time expects no more probes than that allows.
    let least = match (latency, policy.fixed_open_for()) {
        (Some(_), None) => LONG_PROBE,
        _ => policy.probe_timeout(),
    };
    let limit = overdue_after(latency.unwrap_or_default()).max(least);
    policy.fixed_probe_timeout().is_none().then_some(limit)
}
