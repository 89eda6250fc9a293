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
    /// Lays the files' keys for `breaker` over the code's `limits`.
    #[inline(always)]
    fn apply_files(&self, breaker: &Breaker, limits: &mut Limits) {
        apply_fleets_files(breaker, limits);
        if let Some(file) = &self.file {
            *limits = file.get(breaker.name()).layer().limits.over(limits);
        }
    }
}

#[inline(always)]
fn apply_fleets_files(breaker: &Breaker, limits: &mut Limits) {
    if let Some(layer) = breaker.overrides() {
        *limits = layer.limits.over(limits);
    }
}

impl Catalog {
    pub fn new(fleet: Fleet) -> Self {
        let (owner, state, has_settings, default_policy) = Default::default();
        Self { fleet, owner, state, has_settings, default_policy }
    }

    /// What one run of a command goes by, whatever the settings become meanwhile. It changes the
    /// default `limits` in place, since they are costly to move.
    #[inline]
    pub fn look_up(&self, name: &str, limits: &mut Limits) -> Result<Breaker, Error> {
        let state = self.has_settings.load(Relaxed).then(|| self.state.read());
        let code = state.as_ref().map(|state| state.code.get(name));
        let policy = code.map_or(&self.default_policy, |code| &code.layer().policy);
        let breaker = self.fleet.get_or_make(name, policy)?;
        let Some((settings, code)) = state.as_ref().zip(code) else {
            apply_fleets_files(&breaker, limits);
            return Ok(breaker);
        };
        *limits = code.limits();
        settings.apply_files(&breaker, limits);
        if !policy.is_default() && !settings.names.contains(name) {
            drop(state);
            self.add(&breaker);
        }
        Ok(breaker)
    }

    /// The limits of a command that goes through a group's `member`, which keeps its own policy.
    pub fn limits_of(&self, member: &Breaker) -> Limits {
        let state = self.state.read();
        let mut limits = state.code.get(member.name()).limits();
        state.apply_files(member, &mut limits);
        limits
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
            catalog.look_up(&name.to_string(), &mut Limits::default()).unwrap();
        }
        assert!(catalog.state.read().names.capacity() < 200);
    }
}
