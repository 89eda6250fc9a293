use super::attempt::Attempt;
use super::judgement::Judgement;
use crate::rules::Rejected;

/// What an interface tells the loop: how to make one attempt, and what its result means.
pub(crate) trait Work: Sized {
    type Output;

    /// Does the work under `attempt`, and reports it. If it `is_last`, nothing need be kept for
    /// another.
    async fn attempt(&mut self, attempt: Attempt, is_last: bool) -> (Self::Output, Judgement);

    /// Hears which `member` of its group the next attempt, or rejection, concerns. A lone breaker is
    /// member 0, and its first attempt may come with no word.
    ///
    /// If the attempt `is_hurried`, earlier ones have used up part of its time, so that running out
    /// says little about this member.
    fn aim(&mut self, _member: usize, _is_hurried: bool) {}

    /// Whether it is safe to repeat only at the member that has had it.
    fn must_stay(&self) -> bool {
        false
    }

    /// If it is safe to make two attempts at once, the work as it will be once the next attempt has
    /// been sent. The hedge is made with that.
    fn fork(&mut self) -> Option<Self> {
        None
    }

    /// Hears that a retry was turned away. The caller gets the last attempt's output.
    fn retry_rejected(&mut self, _rejected: Rejected) {}
}
