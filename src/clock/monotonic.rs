//! The system's monotonic time, since a moment of its own choosing.

pub(super) use platform::{coarse_lag, coarse_micros, precise};

#[cfg(target_os = "linux")]
mod platform {
    use std::time::Duration;

    use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

    #[inline]
    pub fn precise() -> Duration {
        duration(clock_gettime(ClockId::Monotonic))
    }

    /// The time as the kernel last noted it, which is several times cheaper to read.
    #[inline]
    pub fn coarse_micros() -> u64 {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000
    }

    /// How far [`coarse_micros`] runs behind. The kernel notes the time once a tick, in whole ticks.
    pub fn coarse_lag() -> Duration {
        2 * duration(clock_getres(ClockId::MonotonicCoarse))
    }

    #[inline]
    fn duration(time: Timespec) -> Duration {
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    pub fn coarse_micros() -> u64 {
        precise().as_micros() as u64
    }

    pub fn precise() -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed()
    }

    pub fn coarse_lag() -> Duration {
        Duration::ZERO
    }
}
