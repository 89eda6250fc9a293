use std::fmt;
use std::slice;
use std::sync::Arc;

use super::attempts::{Attempts, Member};
use super::catalog::Catalog;
use super::definition::Command;
use super::error::{Cause, CommandError};
use super::log::CommandEvent;
use super::recorder::Recorder;
use super::scope::RequestScope;
use crate::call::{self, Group, Order, Route};
use crate::fleet::{Breaker, Fleet, Note, Terms};
use crate::policy::{Limits, Settings};

/// Runs [`Command`]s. Make one for each process and clone it: clones share settings.
///
/// It needs no particular runtime. Its timeouts and waits follow the fleet's clock.
#[derive(Clone)]
pub struct Commands(Arc<Catalog>);

impl Commands {
    /// With the default settings: a 10 s timeout, and 3 attempts for commands that are idempotent.
    /// The fleet's [settings](crate::FleetBuilder::settings) lie above these.
    pub fn new(fleet: &Fleet) -> Self {
        Self(Arc::new(Catalog::new(fleet.clone())))
    }

    /// With settings of your own. Those that were built in code are for these commands alone. Those
    /// that were read from a file apply to the whole fleet, over any files that it has already.
    pub fn with_settings(fleet: &Fleet, settings: Settings) -> Self {
        let commands = Self::new(fleet);
        commands.set_settings(settings);
        commands
    }

    /// Replaces the settings that these commands were given. Circuits, windows and places in
    /// bulkheads stay as they are, and commands that are running keep their limits.
    pub fn set_settings(&self, settings: Settings) {
        self.0.replace(settings);
    }

    /// Runs `command` inside, from the outside in: the cache, its fallback, retries, the bulkhead,
    /// the breaker and the timeout.
    ///
    /// # Errors
    ///
    /// If neither the work nor a fallback gave a value.
    pub async fn run<C: Command>(&self, command: C) -> Result<C::Output, CommandError> {
        let (scope, clock) = (RequestScope::current(), &**self.0.fleet.clock());
        let mut log = Recorder::start(scope.as_ref(), clock, command.name());
        let mut limits = Limits::OF_A_COMMAND;
        let result = match self.0.look_up(command.name(), &mut limits) {
            Ok(ref mut breaker) => {
                breaker.set_terms(&terms_of(&command));
                let member = &mut Member::new(&command, breaker, &mut limits);
                let mut run = Run { members: slice::from_mut(member), order: None, log: &log };
                run.cached(scope.as_ref()).await
            }
            Err(error) => {
                log.record(CommandEvent::Failed);
                Err(CommandError::new(command.name(), Cause::NoBreaker(error), None))
            }
        };
        log.finish();
        result
    }

    /// Runs a command on a [`Group`]. `command` makes one for each member, and only those of the
    /// members that are tried run.
    ///
    /// An attempt goes through its member's breaker, under the settings for that breaker's name. The
    /// first member's command speaks for the whole run: it gives the name in logs and errors, the
    /// cache key, the deadline and the fallback.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_on<'a, T, C>(
        &self,
        group: &'a Group<T>,
        command: impl Fn(&'a T) -> C,
    ) -> impl Future<Output = Result<C::Output, CommandError>> + Send
    where
        C: Command<Output: Send, Error: Send> + Send + Sync,
    {
        let part = |(breaker, member): (Breaker, &'a T)| {
            let (command, limits) = (command(member), self.0.limits_of(&breaker));
            let breaker = breaker.on(&terms_of(&command));
            (command, breaker, limits)
        };
        let mut parts: Vec<_> = group.handles().map(part).collect();
        let (order, clock) = (Some(group.order()), &**self.0.fleet.clock());
        async move {
            let members =
                parts.iter_mut().map(|(it, breaker, limits)| Member::new(&*it, breaker, limits));
            let mut members: Vec<_> = members.collect();
            let scope = RequestScope::current();
            let mut log = Recorder::start(scope.as_ref(), clock, members[0].command.name());
            let result =
                Run { members: &mut members, order, log: &log }.cached(scope.as_ref()).await;
            log.finish();
            result
        }
    }
}

impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commands").finish_non_exhaustive()
    }
}

#[inline]
fn terms_of(command: &impl Command) -> Terms {
    Terms { priority: command.priority(), cost: command.cost() }
}

/// One command on its way in. Each method is a layer, and calls the next.
struct Run<'a, 'm, C> {
    /// One, unless it is run on a group. The first speaks for all.
    members: &'a mut [Member<'m, C>],
    order: Option<&'a Order>,
    log: &'a Recorder<'a>,
}

impl<C: Command> Run<'_, '_, C> {
    #[expect(clippy::manual_async_fn, reason = "only the polling of a block can be inlined")]
    fn cached(
        &mut self,
        scope: Option<&RequestScope>,
    ) -> impl Future<Output = Result<C::Output, CommandError>> {
        #[inline(always)]
        async move {
            let command = self.members[0].command;
            let Some((scope, key)) = scope.and_then(|scope| Some((scope, command.cache_key()?)))
            else {
                return self.with_fallback().await;
            };
            // Boxed, so that the future of a command with no key is not twice the size.
            let run = Box::pin(self.with_fallback());
            let (result, is_hit) = scope.cache().share(command.name(), key, run).await;
            if is_hit {
                self.members[0].breaker.note(Note::CacheHit);
                self.log.record(CommandEvent::CacheHit);
            }
            result
        }
    }

    async fn with_fallback(&mut self) -> Result<C::Output, CommandError> {
        let cause = match self.attempts().await {
            Ok(output) => return Ok(output),
            Err(cause) => cause,
        };
        let Member { command, breaker, .. } = self.members[0];
        let answer = match cause {
            Cause::BadRequest(_) => None,
            _ => command.fallback(&cause).await,
        };
        let fallback_error = match answer.map(|it| call::count_fallback(breaker, it)) {
            None => None,
            Some(Ok(output)) => {
                self.log.record(CommandEvent::FallbackSucceeded);
                return Ok(output);
            }
            Some(Err(error)) => {
                self.log.record(CommandEvent::FallbackFailed);
                Some(error)
            }
        };
        Err(CommandError::new(command.name(), cause, fallback_error))
    }

    async fn attempts(&mut self) -> Result<C::Output, Cause> {
        if let Some(time_left) = self.members[0].command.deadline() {
            if time_left.is_zero() {
                self.log.record(CommandEvent::TimedOut);
                return Err(Cause::TimedOut(time_left));
            }
            for member in &mut *self.members {
                member.shorten_to(time_left);
            }
        }
        let mut work = Attempts::new(self.members, self.log);
        call::run(self.route(), &mut work).await.unwrap_or_else(|rejected| {
            let cause = Cause::of_rejection(rejected);
            self.log.record(CommandEvent::of(&cause));
            Err(cause)
        })
    }

    #[inline(always)]
    fn route(&self) -> Route<'_> {
        match self.order {
            None => Route::to(self.members[0].breaker, self.members[0].target().limits),
            Some(order) => Route::among(order, self.members.iter().map(Member::target)),
        }
    }
}
