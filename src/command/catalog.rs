//! From a command's name to its breaker and its limits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashSet;
use parking_lot::RwLock;

use crate::fleet::{Breaker, Error, FileOwner, Fleet};
use crate::policy::{Limits, Policy, Settings};

pub(super) struct Catalog {
    pub fleet: Fleet,
    owner: FileOwner,
    state: RwLock<State>,
    /// Until it is set, `state` is the default, and a command need not lock it.
    has_settings: AtomicBool,
    default_policy: Policy,
}

#[derive(Default)]
struct State {
    /// These commands' layer of settings in code.
    code: Settings,
    /// The file that they have given to the fleet. For them, its limits lie above any other file's.
    file: Option<Settings>,
    /// The names whose breakers have been given a policy from `code`. It holds no breakers, so that
    /// the fleet can forget idle ones.
    names: HashSet<Box<str>>,
}

impl State {
    fn limits(&self, code: Limits, breaker: &Breaker) -> Limits {
        let limits = under_fleets_settings(code, breaker);
        self.file.as_ref().map_or(limits, |it| it.get(breaker.name()).layer().limits.over(&limits))
    }
}

#[inline]
fn under_fleets_settings(code: Limits, breaker: &Breaker) -> Limits {
    breaker.overrides().map_or(code, |layer| layer.limits.over(&code))
}

impl Catalog {
    pub fn new(fleet: Fleet) -> Self {
        let (owner, state, has_settings, default_policy) = Default::default();
        Self { fleet, owner, state, has_settings, default_policy }
    }

    /// What one run of a command goes by, whatever the settings become meanwhile.
    #[inline]
    pub fn look_up(&self, name: &str) -> Result<(Breaker, Limits), Error> {
        if self.has_settings.load(Relaxed) {
            return self.look_up_in_settings(name);
        }
        let breaker = self.fleet.get_or_make(name, &self.default_policy)?;
        let limits = under_fleets_settings(Limits::OF_A_COMMAND, &breaker);
        Ok((breaker, limits))
    }

    fn look_up_in_settings(&self, name: &str) -> Result<(Breaker, Limits), Error> {
        let state = self.state.read();
        let code = state.code.get(name);
        let breaker = self.fleet.get_or_make(name, &code.layer().policy)?;
        let limits = state.limits(code.limits(), &breaker);
        if !code.layer().policy.is_default() && !state.names.contains(name) {
            drop(state);
            self.add(&breaker);
        }
        Ok((breaker, limits))
    }

    /// The limits of a command that goes through a group's `member`, which keeps its own policy.
    pub fn limits_of(&self, member: &Breaker) -> Limits {
        let state = self.state.read();
        state.limits(state.code.get(member.name()).limits(), member)
    }

    fn add(&self, breaker: &Breaker) {
        let State { code, names, .. } = &mut *self.state.write();
        breaker.set_policy(code.policy(breaker.name()).clone());
        // Rather than grow, forget the names that the fleet has forgotten.
        if names.len() == names.capacity() {
            names.retain(|name| self.fleet.get(name).is_some());
            names.reserve(names.len());
        }
        names.insert(breaker.name().into());
    }

    /// A file goes to the fleet. Settings that were built in code stay with these commands.
    pub fn replace(&self, settings: Settings) {
        let mut state = self.state.write();
        self.has_settings.store(true, Relaxed);
        let (file, code) = match settings.is_from_file() {
            true => (Some(settings), Settings::default()),
            false => (None, settings),
        };
        if file.is_some() || state.file.is_some() {
            self.fleet.set_file(Some(&self.owner), file.clone().unwrap_or_default());
        }
        for name in &state.names {
            if code.policy(name) != state.code.policy(name)
                && let Some(breaker) = self.fleet.get(name)
            {
                breaker.set_policy(code.policy(name).clone());
            }
        }
        state.code = code;
        state.file = file;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ManualClock, MemoryStore};

    #[test]
    fn names_are_forgotten_with_their_breakers() {
        let fleet = Fleet::builder(MemoryStore::new()).clock(ManualClock::new()).max_breakers(16);
        let catalog = Catalog::new(fleet.build());
        let policy = crate::Policy::builder().probes(2).build().unwrap();
        catalog.replace(
            Settings::new(crate::policy::CommandSettings::default().policy(policy)).unwrap(),
        );
        for name in 0..10_000 {
            catalog.look_up(&name.to_string()).unwrap();
        }
        assert!(catalog.state.read().names.capacity() < 200);
    }
}
