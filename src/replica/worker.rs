use crate::policy::Policy;
use crate::rules::{Context, Millis};

/// Who judges, and by what. It is apart from the circuits, so that they can change under a context.
#[derive(Debug)]
pub(super) struct Worker {
    pub id: u32,
    pub policy: Policy,
}

impl Worker {
    pub fn at(&self, store_time: Millis) -> Context<'_> {
        Context { now: store_time, policy: &self.policy, worker: self.id }
    }
}
