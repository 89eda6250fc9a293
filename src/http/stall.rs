//! Notices a body that keeps its reader waiting, for the layer, which cannot end one.

use std::task::Context;
use std::time::Duration;

use parking_lot::Mutex;

#[cfg(feature = "tower")]
use super::judge::Judge;
#[cfg(feature = "tower")]
use crate::call::Admission;
use crate::call::Alarm;
use crate::clock::Clock;

pub(super) struct StallWatch {
    limit: Duration,
    /// Set while the reader waits. Never locked: the mutex only lets a body be `Sync`.
    alarm: Mutex<Option<Alarm>>,
}

impl StallWatch {
    /// The watch that the body of this call needs, if any.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub fn of(judge: &Judge, admission: &Admission) -> Option<Box<Self>> {
        /// A call that is going to fail after its headers mostly does so at once.
        const QUIET_PROBE: Duration = Duration::from_secs(1);

        let limit = match judge.is_grpc {
            true => admission.probe_sequel().map(|_| QUIET_PROBE),
            false => judge.limits().timeout,
        };
        limit.map(|limit| Box::new(Self { limit, alarm: Mutex::new(None) }))
    }

    /// Hears whether the reader `is_waiting` after a poll, and says whether it has for too long.
    pub fn has_stalled(
        &mut self,
        is_waiting: bool,
        clock: &dyn Clock,
        cx: &mut Context<'_>,
    ) -> bool {
        let alarm = self.alarm.get_mut();
        if !is_waiting {
            *alarm = None;
            return false;
        }
        alarm.get_or_insert_with(|| Alarm::at(clock.now() + self.limit)).poll(clock, cx).is_ready()
    }
}
