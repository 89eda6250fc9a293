//! All the keys that one source sets for one breaker.

use std::sync::Arc;
use std::time::Duration;

use super::breaker::Policy;
use super::http::HttpKeys;
use super::limits::{Limits, Retry};

#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub policy: Policy,
    pub limits: Limits,
    pub http: HttpKeys,
}

impl Layer {
    /// These keys, and those of `base` that are not set here.
    pub fn over(&self, base: &Self) -> Self {
        Self {
            policy: self.policy.over(&base.policy),
            limits: self.limits.over(&base.limits),
            http: self.http.over(&base.http),
        }
    }

    /// Whether it sets anything that a call has to read. The policy reaches a call by other ways.
    pub fn affects_calls(&self) -> bool {
        self.limits != Limits::UNSET || self.http != HttpKeys::UNSET
    }
}

/// The settings of the commands that share one name.
///
/// Two are equal if every key has the same value, whether it was set or is the default.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CommandSettings(Arc<Layer>);

impl CommandSettings {
    /// How long each attempt may take. A timeout is a failure. Default: 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.change(|layer| layer.limits.timeout = Some(timeout))
    }

    /// How long all attempts and the waits between them may take. Default: 60 s, or the timeout if
    /// that is longer.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.change(|layer| layer.limits.deadline = Some(deadline))
    }

    /// How [idempotent](crate::command::Command::is_idempotent) commands are retried. Default: 3
    /// attempts.
    pub fn retry(self, retry: Retry) -> Self {
        self.change(|layer| layer.limits = layer.limits.with_retry(retry))
    }

    /// The bulkhead: an attempt is turned away, not queued, if this many are running through its
    /// breaker in this process. Default: no limit.
    pub fn max_concurrent(self, max_concurrent: usize) -> Self {
        self.change(|layer| layer.limits.max_concurrent = Some(max_concurrent))
    }

    /// The breaker's policy. Left at its default, a breaker that exists already keeps its own.
    pub fn policy(self, policy: Policy) -> Self {
        self.change(|layer| layer.policy = policy)
    }

    fn change(mut self, change: impl FnOnce(&mut Layer)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn layer(&self) -> &Arc<Layer> {
        &self.0
    }

    /// Its limits, over the defaults of a command.
    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.0.limits.over(&Limits::OF_A_COMMAND)
    }
}

impl From<Layer> for CommandSettings {
    fn from(layer: Layer) -> Self {
        Self(Arc::new(layer))
    }
}

impl PartialEq for CommandSettings {
    fn eq(&self, other: &Self) -> bool {
        let limits = |it: &Self| it.limits().with_retry(it.limits().retry());
        limits(self) == limits(other)
            && self.0.policy == other.0.policy
            && self.0.http == other.0.http
    }
}

impl Eq for CommandSettings {}
