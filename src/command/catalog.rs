//! From a command's name to its breaker, its bulkhead and its settings.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Settings;
use super::bulkhead::Bulkhead;
use super::retry::Limits;
use crate::{Breaker, Error, Fleet, Policy};

/// What one run of a command goes by, whatever the settings become meanwhile.
pub(super) struct Entry {
    pub breaker: Breaker,
    pub bulkhead: Arc<Bulkhead>,
    pub max_concurrent: usize,
    pub limits: Limits,
}

pub(super) struct Catalog {
    pub fleet: Fleet,
    state: RwLock<State>,
}

struct State {
    settings: Settings,
    /// Every name in use. It holds no breakers, so that the fleet can forget idle ones.
    bulkheads: HashMap<Box<str>, Arc<Bulkhead>>,
}

impl Catalog {
    pub fn new(fleet: Fleet, settings: Settings) -> Self {
        Self { fleet, state: RwLock::new(State { settings, bulkheads: HashMap::default() }) }
    }

    pub fn look_up(&self, name: &str) -> Result<Entry, Error> {
        let state = self.state.read();
        if let Some(bulkhead) = state.bulkheads.get(name) {
            return self.entry(name, &state.settings, Arc::clone(bulkhead));
        }
        drop(state);
        self.add(name)
    }

    fn add(&self, name: &str) -> Result<Entry, Error> {
        let State { settings, bulkheads } = &mut *self.state.write();
        let entry = self.entry(name, settings, bulkheads.get(name).cloned().unwrap_or_default())?;
        let policy = &settings.get(name).policy;
        if *policy != Policy::default() {
            entry.breaker.set_policy(policy.clone());
        }
        // Rather than grow, forget the names that the fleet has. None of them has a call running.
        if bulkheads.len() == bulkheads.capacity() {
            bulkheads.retain(|name, _| self.fleet.get(name).is_some());
            bulkheads.reserve(bulkheads.len());
        }
        bulkheads.insert(name.into(), Arc::clone(&entry.bulkhead));
        Ok(entry)
    }

    fn entry(&self, name: &str, all: &Settings, bulkhead: Arc<Bulkhead>) -> Result<Entry, Error> {
        let settings = all.get(name);
        let breaker = self.fleet.get_or_make(name, &settings.policy)?;
        let (max_concurrent, limits) = (settings.max_concurrent, settings.limits);
        Ok(Entry { breaker, bulkhead, max_concurrent, limits })
    }

    pub fn replace(&self, settings: Settings) {
        let mut state = self.state.write();
        for name in state.bulkheads.keys() {
            let policy = &settings.get(name).policy;
            if *policy != state.settings.get(name).policy
                && let Some(breaker) = self.fleet.get(name)
            {
                breaker.set_policy(policy.clone());
            }
        }
        state.settings = settings;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ManualClock, MemoryStore};

    #[test]
    fn names_are_forgotten_with_their_breakers_but_not_while_in_use() {
        let fleet = Fleet::builder(MemoryStore::new()).clock(ManualClock::new()).max_breakers(16);
        let catalog = Catalog::new(fleet.build(), Settings::default());
        let in_use = catalog.look_up("in use").unwrap();
        for name in 0..10_000 {
            catalog.look_up(&name.to_string()).unwrap();
        }
        assert!(catalog.state.read().bulkheads.capacity() < 200);
        assert!(Arc::ptr_eq(&in_use.bulkhead, &catalog.look_up("in use").unwrap().bulkhead));
    }
}
