use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::journal::SpareWrites;
use crate::policy::Policy;
use crate::replica::{Replica, TICK};
use crate::rules::millis;

const MAX_NAME_BYTES: usize = 64;

/// What sets this worker apart from the others.
pub(super) struct Identity {
    worker: u32,
    tick_offset: Duration,
    host: String,
    spare_writes: Arc<SpareWrites>,
}

impl Identity {
    /// A new worker on `host`, or on the host that the system names.
    pub fn random(host: Option<String>) -> Self {
        Self {
            // A program may have given `fastrand` the same seed on every worker.
            worker: RandomState::new().hash_one(std::process::id()) as u32,
            tick_offset: Duration::from_millis(fastrand::u64(..millis(TICK))),
            host: one_line(host.or_else(host_name)),
            spare_writes: Arc::default(),
        }
    }

    /// It marks this worker's transitions and leases as its own.
    pub fn worker(&self) -> u32 {
        self.worker
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// Who gives the orders that name no author.
    pub fn author(&self) -> String {
        format!("{}@{}", one_line(variable(["USER", "LOGNAME", "USERNAME"])), self.host)
    }

    pub fn spare_writes(&self) -> &Arc<SpareWrites> {
        &self.spare_writes
    }

    pub fn replica(&self, policy: Policy) -> Replica {
        Replica::new(self.worker, policy, self.tick_offset, fastrand::u64(..))
    }
}

fn host_name() -> Option<String> {
    let from_kernel = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    from_kernel.or_else(|| variable(["HOSTNAME", "COMPUTERNAME", "HOST"]))
}

fn variable(names: [&str; 3]) -> Option<String> {
    names.into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
}

fn one_line(name: Option<String>) -> String {
    let name = name.unwrap_or_default().replace(char::is_control, " ");
    match name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim() {
        "" => "unknown".into(),
        name => name.into(),
    }
}
