//! The layers of settings that one breaker goes by in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::origin::OwnKeys;
use crate::policy::{Layer, Policy, WrittenKeys};
use crate::store::MAX_POLICIES;

/// How many of the policies that `set_policy` has replaced are remembered, the first among them.
const FORMER_POLICIES: usize = 8;

pub(super) struct Layers {
    sources: Mutex<Sources>,
    /// Live settings change under the breaker's lock, so no other is taken under this one.
    above_code: Mutex<AboveCode>,
    /// Those layers as one, if calls have anything to read in them.
    for_calls: ArcSwapOption<Layer>,
    /// Whether `for_calls` is set. Most calls read only this.
    affects_calls: AtomicBool,
}

struct AboveCode {
    file: Arc<Layer>,
    live: Option<Box<Layer>>,
}

/// From the lowest layer to the highest. The replica lays the live settings over their policy.
struct Sources {
    code: Policy,
    file: Arc<Layer>,
    former: Vec<Policy>,
    /// The labels of the last policies that were in force, as many as a store remembers.
    past_labels: Vec<Arc<str>>,
}

impl Sources {
    fn policy(&self) -> Policy {
        self.file.policy.over(&self.code)
    }

    /// Makes a change, and returns the new policy if it is another.
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> Option<Policy> {
        let before = self.policy();
        change(self);
        let after = Some(self.policy()).filter(|after| *after != before)?;
        if self.past_labels.len() == MAX_POLICIES {
            self.past_labels.remove(0);
        }
        self.past_labels.push(Arc::clone(before.label()));
        Some(after)
    }
}

impl Layers {
    pub fn new(code: Policy, file: Arc<Layer>) -> Self {
        let for_calls = file.affects_calls().then(|| Arc::clone(&file));
        Self {
            affects_calls: for_calls.is_some().into(),
            for_calls: for_calls.into(),
            above_code: Mutex::new(AboveCode { file: Arc::clone(&file), live: None }),
            sources: Mutex::new(Sources {
                code,
                file,
                former: Vec::new(),
                past_labels: Vec::new(),
            }),
        }
    }

    /// The policy that the code and the file add up to.
    pub fn policy(&self) -> Policy {
        self.sources.lock().policy()
    }

    /// The same, unless that would take a wait.
    pub fn try_policy(&self) -> Option<Policy> {
        self.sources.try_lock().map(|sources| sources.policy())
    }

    #[cfg(feature = "http")]
    pub fn code(&self) -> Policy {
        self.sources.lock().code.clone()
    }

    /// Whether a program that asks for the breaker with `policy` means this one.
    pub fn accepts(&self, policy: &Policy) -> bool {
        let sources = self.sources.lock();
        sources.code == *policy || sources.former.contains(policy) || sources.policy() == *policy
    }

    /// Replaces the code's layer. `apply` gets the new policy under the lock, so that changes reach
    /// the breaker in order.
    pub fn set_code(&self, policy: Policy, apply: impl FnOnce(Policy)) {
        let mut sources = self.sources.lock();
        let replaced = sources.code.clone();
        sources.change(|sources| sources.code = policy);
        if !sources.former.contains(&replaced) {
            if sources.former.len() == FORMER_POLICIES {
                sources.former.remove(1);
            }
            sources.former.push(replaced);
        }
        apply(sources.policy());
    }

    /// Replaces the file's layer. `apply` is called only if that changes the policy.
    pub fn set_file(&self, file: Arc<Layer>, apply: impl FnOnce(Policy)) {
        let mut sources = self.sources.lock();
        self.change_above_code(|layers| layers.file = Arc::clone(&file));
        if let Some(policy) = sources.change(|sources| sources.file = file) {
            apply(policy);
        }
    }

    /// Replaces the live keys that calls read.
    pub fn set_live(&self, live: &Layer) {
        self.change_above_code(|it| it.live = live.affects_calls().then(|| live.clone().into()));
    }

    fn change_above_code(&self, change: impl FnOnce(&mut AboveCode)) {
        let mut layers = self.above_code.lock();
        change(&mut layers);
        let merged = match &layers.live {
            Some(live) => Arc::new(live.over(&layers.file)),
            None => Arc::clone(&layers.file),
        };
        let affects_calls = merged.affects_calls();
        self.for_calls.store(affects_calls.then_some(merged));
        self.affects_calls.store(affects_calls, Relaxed);
    }

    /// The keys that the code and the file set, unless that would take a wait.
    pub fn try_keys(&self) -> Option<OwnKeys> {
        let sources = self.sources.try_lock()?;
        let code = WrittenKeys::of_policy(&sources.code);
        Some(OwnKeys { code, file: WrittenKeys::of_layer(&sources.file) })
    }

    /// The labels of this worker's last few policies before its present one.
    pub fn past_labels(&self) -> Vec<Arc<str>> {
        self.sources.lock().past_labels.clone()
    }

    /// What lies above a call's settings in code, if anything does. It takes no lock.
    #[inline]
    pub fn overrides(&self) -> Option<Arc<Layer>> {
        if self.affects_calls.load(Relaxed) { self.load_for_calls() } else { None }
    }

    /// Apart, so that those who call [`overrides`](Self::overrides) stay small enough to inline.
    #[inline(never)]
    fn load_for_calls(&self) -> Option<Arc<Layer>> {
        self.for_calls.load_full()
    }
}
