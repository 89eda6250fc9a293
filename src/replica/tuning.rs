//! Lays the live settings over a worker's own policy.

use std::sync::Arc;

use super::live::{Amendment, Live};
use crate::policy::{Layer, Policy};
use crate::rules::Millis;

/// What the live settings come to, over one policy and at one time.
#[derive(Debug, Default, Clone)]
pub(crate) struct Tuned {
    /// The policy to enforce.
    pub policy: Policy,
    /// All the keys that are enforced.
    pub layer: Layer,
    /// The policy to try beside it, and when that was last set.
    pub shadow: Option<(Policy, Millis)>,
    /// Why some of the settings are left out, if they are.
    pub misfit: Option<String>,
}

impl Tuned {
    pub fn new(base: &Policy, live: Option<&Live>, now: Millis) -> Self {
        let mut tuned = Self { policy: base.clone(), ..Self::default() };
        let all = live.into_iter().flat_map(|live| live.in_force(now));
        let (tried, enforced): (Vec<_>, Vec<_>) = all.partition(|it| it.is_shadow);
        for amendment in enforced.into_iter().chain(tried) {
            if let Err(misfit) = tuned.add(amendment) {
                tuned.misfit = Some(misfit);
            }
        }
        // Workers know each other by their own policies, so that an order does not look like a
        // difference between them. But the store ages the counts by the window in each label.
        if tuned.policy != *base {
            let window = tuned.policy.window();
            let known = base.to_builder().window(window).build().unwrap_or_else(|_| base.clone());
            tuned.policy = tuned.policy.known_as(&known);
        }
        tuned
    }

    fn add(&mut self, amendment: &Amendment) -> Result<(), String> {
        let layer = amendment.keys.to_layer()?;
        let below = self.shadow.as_ref().map_or(&self.policy, |(policy, _)| policy);
        let policy = layer.policy.to_builder().over(&below.to_builder()).build();
        let policy = policy.map_err(|error| error.to_string())?;
        if !amendment.is_shadow {
            self.policy = policy;
            self.layer = layer.over(&self.layer);
        } else if policy.slower_than().is_none_or(|it| Some(it) == self.policy.slower_than()) {
            self.shadow = Some((policy, amendment.at));
        } else {
            return Err("a shadow policy can use only the enforced limit for slow calls".into());
        }
        Ok(())
    }
}

/// Keeps one worker's policy in line with the live settings, as they change and end.
#[derive(Debug)]
pub(super) struct Tuning {
    /// The policy from the code and the file.
    base: Policy,
    tuned: Option<Arc<Tuned>>,
    /// The stamp of the settings that were laid over it, and the time until which that holds.
    stamp: u64,
    holds_until: Millis,
    is_reported: bool,
}

impl Tuning {
    pub fn new(base: Policy) -> Self {
        Self { base, tuned: None, stamp: 0, holds_until: Millis::MAX, is_reported: true }
    }

    pub fn tuned(&self) -> Option<&Tuned> {
        self.tuned.as_deref()
    }

    pub fn base(&self) -> &Policy {
        &self.base
    }

    /// When the policy will change with no word from the store, since a setting ends.
    pub fn deadline(&self) -> Option<Millis> {
        Some(self.holds_until).filter(|until| *until != Millis::MAX)
    }

    pub fn set_base(&mut self, base: Policy) {
        self.base = base;
        self.holds_until = 0;
    }

    /// The policy to go by, unless nothing has changed since the last time.
    pub fn follow(&mut self, live: Option<&Live>, now: Millis) -> Option<Policy> {
        let stamp = live.map_or(0, Live::stamp);
        if stamp == self.stamp && now < self.holds_until {
            return None;
        }
        self.stamp = stamp;
        self.holds_until = live.map_or(Millis::MAX, |live| live.next_end(now));
        let tuned = live.map(|_| Arc::new(Tuned::new(&self.base, live, now)));
        self.is_reported &= tuned.is_none() && self.tuned.is_none();
        self.tuned = tuned;
        Some(self.tuned().map_or(&self.base, |tuned| &tuned.policy).clone())
    }

    /// What the settings have come to, once after each change.
    pub fn poll_change(&mut self) -> Option<Arc<Tuned>> {
        let is_reported = std::mem::replace(&mut self.is_reported, true);
        (!is_reported).then(|| self.tuned.clone().unwrap_or_default())
    }
}
