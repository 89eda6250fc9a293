use std::time::Duration;

use parking_lot::Mutex;

use super::log::{CommandEvent, LogEntry};
use super::scope::RequestScope;
use crate::clock::Clock;

/// Gathers one command's events, and logs them however it ends. Outside a scope it does nothing.
pub(super) struct Recorder<'a> {
    /// The scope, and when the command started.
    scope: Option<(&'a RequestScope, Duration)>,
    clock: &'a dyn Clock,
    name: &'a str,
    /// An attempt and its hedge both add to it.
    events: Mutex<Vec<CommandEvent>>,
    is_finished: bool,
}

impl<'a> Recorder<'a> {
    #[inline]
    pub fn start(scope: Option<&'a RequestScope>, clock: &'a dyn Clock, name: &'a str) -> Self {
        let scope = scope.map(|scope| (scope, clock.now()));
        Self { scope, clock, name, events: Mutex::default(), is_finished: false }
    }

    #[inline]
    pub fn record(&self, event: CommandEvent) {
        if self.scope.is_some() {
            self.events.lock().push(event);
        }
    }

    #[inline]
    pub fn finish(&mut self) {
        self.is_finished = true;
    }
}

impl Drop for Recorder<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some((scope, started)) = self.scope else { return };
        let mut events = std::mem::take(self.events.get_mut());
        events.extend((!self.is_finished).then_some(CommandEvent::Cancelled));
        let took = self.clock.now().saturating_sub(started);
        scope.record(LogEntry { name: self.name.into(), events, took });
    }
}
