//! Where a breaker keeps its grants, once it has had a limit.

use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
use std::sync::{Arc, OnceLock};

use super::shared::Grants;
use crate::policy::Policy;

#[derive(Default)]
pub(in crate::fleet) struct GrantSlot {
    /// Most calls read only this.
    has_limits: AtomicBool,
    /// They outlive the limits, since calls may still have places.
    grants: OnceLock<Arc<Grants>>,
}

impl GrantSlot {
    #[inline]
    pub fn has_limits(&self) -> bool {
        self.has_limits.load(Acquire)
    }

    /// The grants, if the policy has limits now.
    #[inline]
    pub fn in_force(&self) -> Option<&Arc<Grants>> {
        self.get().filter(|_| self.has_limits())
    }

    #[inline]
    pub fn get(&self) -> Option<&Arc<Grants>> {
        self.grants.get()
    }

    pub fn set_policy(&self, policy: &Policy, make: impl FnOnce() -> Arc<Grants>) {
        if policy.has_limits() || self.get().is_some() {
            self.grants.get_or_init(make).set_policy(policy);
            self.has_limits.store(policy.has_limits(), Release);
        }
    }
}
