//! How a command makes one attempt, and reads its result.

use std::pin::pin;
use std::time::Duration;

use super::definition::Command;
use super::error::Cause;
use super::log::CommandEvent;
use super::recorder::Recorder;
use crate::call::{Attempt, Judgement, Label, Target, TimedOut, Work, deadline};
use crate::fleet::Breaker;
use crate::policy::Limits;
use crate::rules::Rejected;

/// A command, and the breaker that its attempts go through.
pub(super) struct Member<'a, C> {
    pub command: &'a C,
    pub breaker: &'a Breaker,
    limits: &'a mut Limits,
    /// Whether the caller gives up before the timeout would.
    is_impatient: bool,
}

impl<'a, C> Member<'a, C> {
    #[inline]
    pub fn new(command: &'a C, breaker: &'a Breaker, limits: &'a mut Limits) -> Self {
        Self { command, breaker, limits, is_impatient: false }
    }

    /// For a caller who has only `time_left`.
    pub fn shorten_to(&mut self, time_left: Duration) {
        self.is_impatient = deadline::is_impatient(time_left, self.limits);
        *self.limits = deadline::within(self.limits, time_left);
    }

    #[inline]
    pub fn target(&self) -> Target<'_> {
        Target { breaker: self.breaker, limits: self.limits }
    }
}

/// A command as the attempt loop sees it.
pub(super) struct Attempts<'a, C> {
    members: &'a [Member<'a, C>],
    /// That of the member which the next attempt goes to.
    command: &'a C,
    is_impatient: bool,
    log: &'a Recorder<'a>,
    last_failure: Option<Cause>,
}

impl<'a, C> Attempts<'a, C> {
    #[inline]
    pub fn new(members: &'a [Member<'a, C>], log: &'a Recorder<'a>) -> Self {
        let Member { command, is_impatient, .. } = members[0];
        Self { members, command, is_impatient, log, last_failure: None }
    }
}

impl<C: Command> Work for Attempts<'_, C> {
    type Output = Result<C::Output, Cause>;

    #[expect(clippy::manual_async_fn, reason = "only the polling of a block can be inlined")]
    fn attempt(
        &mut self,
        mut attempt: Attempt,
        _: bool,
    ) -> impl Future<Output = (Self::Output, Judgement)> {
        #[inline(always)]
        async move {
            // The block drops work that has timed out before the attempt is reported.
            let ended = {
                let entered = attempt.enter();
                let work = pin!(self.command.run());
                drop(entered);
                attempt.run(work).await
            };
            let mut is_unsent = false;
            let result = match ended {
                Ok(Ok(output)) => Ok(output),
                Ok(Err(error)) if self.command.is_bad_request(&error) => {
                    Err(Cause::BadRequest(error.into().into()))
                }
                Ok(Err(error)) => {
                    is_unsent = self.command.is_unsent(&error);
                    if let Some(label) = self.command.failure_label(&error) {
                        attempt.label(label);
                    }
                    Err(Cause::Failed(error.into().into()))
                }
                Err(TimedOut(limit)) => Err(Cause::TimedOut(limit)),
            };
            let mut judgement = match &result {
                Ok(_) => Judgement::SUCCESS,
                Err(Cause::TimedOut(_)) if self.is_impatient => Judgement::GAVE_UP,
                Err(cause) => cause.judge(),
            };
            attempt.finish(&mut judgement).await;
            self.log
                .record(result.as_ref().map_or_else(CommandEvent::of, |_| CommandEvent::Succeeded));

            let result = result.map_err(|cause| match self.last_failure.replace(cause.clone()) {
                // A retry that is turned away further in must not hide what the dependency last said.
                Some(failure) if judgement.label == Label::Rejected => failure,
                _ => cause,
            });
            (result, judgement.retry_only_if(is_unsent || self.command.is_idempotent()))
        }
    }

    fn aim(&mut self, member: usize, is_hurried: bool) {
        self.command = self.members[member].command;
        self.is_impatient = self.members[member].is_impatient || is_hurried;
    }

    fn fork(&mut self) -> Option<Self> {
        let is_idempotent = self.members.iter().all(|member| member.command.is_idempotent());
        is_idempotent.then(|| Self { last_failure: self.last_failure.clone(), ..*self })
    }

    fn retry_rejected(&mut self, rejected: Rejected) {
        self.log.record(CommandEvent::of(&Cause::of_rejection(rejected)));
    }
}
