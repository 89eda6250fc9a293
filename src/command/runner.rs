use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::{Catalog, Entry};
use super::log::Recorder;
use super::retry::Attempts;
use super::timeout::within;
use super::{Cause, Command, CommandError, CommandEvent, RequestScope, Settings, fallback};
use crate::fleet::Note;
use crate::{Clock, Fleet, Outcome};

/// Runs [`Command`]s. Make one for each process and clone it: clones share settings and bulkheads.
///
/// It needs no particular runtime. Its timeouts and waits follow the fleet's clock.
#[derive(Clone)]
pub struct Commands(Arc<Catalog>);

impl Commands {
    /// With the default settings: a 10 s timeout, and 3 attempts for commands that are idempotent.
    pub fn new(fleet: &Fleet) -> Self {
        Self::with_settings(fleet, Settings::default())
    }

    /// With settings of your own.
    pub fn with_settings(fleet: &Fleet, settings: Settings) -> Self {
        Self(Arc::new(Catalog::new(fleet.clone(), settings)))
    }

    /// Replaces the settings. Circuits, windows and places in bulkheads stay as they are, and commands
    /// that are running keep their limits.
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
        let result = match self.0.look_up(command.name()) {
            Ok(entry) => {
                let mut run = Run { command: &command, entry, clock, log: &mut log };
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
}

impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commands").finish_non_exhaustive()
    }
}

/// One command on its way in. Each method is a layer, and calls the next.
struct Run<'a, 'log, C> {
    command: &'a C,
    entry: Entry,
    clock: &'a dyn Clock,
    log: &'a mut Recorder<'log>,
}

impl<C: Command> Run<'_, '_, C> {
    async fn cached(&mut self, scope: Option<&RequestScope>) -> Result<C::Output, CommandError> {
        let command = self.command;
        let Some((scope, key)) = scope.and_then(|scope| Some((scope, command.cache_key()?))) else {
            return self.with_fallback().await;
        };
        // Boxed, so that the future of a command with no key is not twice the size.
        let run = Box::pin(self.with_fallback());
        let (result, is_hit) = scope.cache().share(command.name(), key, run).await;
        if is_hit {
            self.entry.breaker.note(Note::CacheHit);
            self.log.record(CommandEvent::CacheHit);
        }
        result
    }

    async fn with_fallback(&mut self) -> Result<C::Output, CommandError> {
        let cause = match self.with_retries().await {
            Ok(output) => return Ok(output),
            Err(cause) => cause,
        };
        let answer = match cause {
            Cause::BadRequest(_) => None,
            _ => self.command.fallback(&cause).await,
        };
        let fallback_error = match answer.map(|it| fallback::settle(&self.entry.breaker, it)) {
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
        Err(CommandError::new(self.command.name(), cause, fallback_error))
    }

    async fn with_retries(&mut self) -> Result<C::Output, Cause> {
        let mut attempts = Attempts::start(&self.entry.breaker, self.clock, self.entry.limits);
        let mut last_failure = None;
        loop {
            let cause = match self.attempt(&attempts, last_failure.is_some()).await {
                Ok(output) => {
                    self.log.record(CommandEvent::Succeeded);
                    return Ok(output);
                }
                Err(cause) => cause,
            };
            self.log.record(CommandEvent::of(&cause));
            if matches!(cause, Cause::BadRequest(_)) {
                return Err(cause);
            }
            // A retry that is turned away must not hide what the dependency last said.
            if !cause.is_failure() {
                return Err(last_failure.unwrap_or(cause));
            }
            if !(self.command.is_idempotent() && attempts.pause(Duration::ZERO).await) {
                return Err(cause);
            }
            last_failure = Some(cause);
        }
    }

    async fn attempt(&self, attempts: &Attempts<'_>, is_retry: bool) -> Result<C::Output, Cause> {
        let Entry { breaker, bulkhead, max_concurrent, .. } = &self.entry;
        let Some(place) = bulkhead.enter(*max_concurrent) else {
            breaker.note(Note::BulkheadFull);
            return Err(Cause::BulkheadFull);
        };
        let permit = if is_retry { breaker.acquire_retry().await } else { breaker.acquire().await };
        let permit = permit.map_err(Cause::Rejected)?;

        let started = self.clock.now();
        let result = permit.scope(self.timed(started, attempts.allowance(started))).await;
        drop(place);
        let outcome = match &result {
            Ok(_) => Outcome::Success,
            Err(cause) if cause.is_failure() => Outcome::Failure,
            Err(_) => Outcome::Ignored,
        };
        if outcome != Outcome::Ignored {
            permit.took(self.clock.now().saturating_sub(started));
        }
        permit.report(outcome).await;
        result
    }

    async fn timed(&self, started: Duration, allowance: Duration) -> Result<C::Output, Cause> {
        match within(self.clock, started + allowance, pin!(self.command.run())).await {
            Some(Ok(output)) => Ok(output),
            Some(Err(error)) if self.command.is_bad_request(&error) => {
                Err(Cause::BadRequest(error.into().into()))
            }
            Some(Err(error)) => Err(Cause::Failed(error.into().into())),
            None => {
                self.entry.breaker.note(Note::TimedOut);
                Err(Cause::TimedOut(allowance))
            }
        }
    }
}
