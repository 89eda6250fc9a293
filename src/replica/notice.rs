use std::sync::Arc;

use super::throttler::ThrottleChange;
use super::tuning::Tuned;
use crate::rules::Transition;
use crate::store::StoreError;

/// Something that a replica has to report.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The fleet's circuit has changed.
    Transition(Transition),
    LocalTransition(Transition),
    Throttle(ThrottleChange),
    /// Another worker has this policy, as text.
    PolicyMismatch(Arc<str>),
    /// The live settings have changed, and come to this.
    Tuned(Arc<Tuned>),
    /// This many outcomes may not have reached the store.
    OutcomesDropped(u64),
    RoundSucceeded,
    RoundFailed(StoreError),
}
