//! What Redis and this process spend.

use std::time::{Duration, Instant};

use fleetbreak::Breaker;

use crate::support::redis::Redis;

/// Spending for each second of some stretch of time. CPU is in percent of one core.
#[derive(Clone, Copy)]
pub struct Rates {
    pub scripts: f64,
    pub redis_cpu: f64,
    pub syncer_cpu: f64,
}

impl Rates {
    pub fn during(redis: &Redis, act: impl FnOnce()) -> Self {
        let read = || [redis.scripts_run() as f64, 100.0 * redis_cpu(redis), 100.0 * syncer_cpu()];
        let (before, started) = (read(), Instant::now());
        act();
        let (seconds, after) = (started.elapsed().as_secs_f64(), read());
        let [scripts, redis_cpu, syncer_cpu] =
            [0, 1, 2].map(|it| (after[it] - before[it]) / seconds);
        Self { scripts, redis_cpu, syncer_cpu }
    }

    pub fn micros_a_script(self) -> f64 {
        self.redis_cpu * 1e4 / self.scripts
    }
}

pub fn info(redis: &Redis, field: &str) -> f64 {
    let info: String = redis.query(&["INFO"]);
    info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok()).unwrap()
}

fn redis_cpu(redis: &Redis) -> f64 {
    info(redis, "used_cpu_user") + info(redis, "used_cpu_sys")
}

/// Seconds that the library's own threads have run for.
fn syncer_cpu() -> f64 {
    let nanos = |thread: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| name.starts_with("fleetbreak"))?;
        read("schedstat")?.split(' ').next()?.parse::<f64>().ok()
    };
    std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(nanos).sum::<f64>() / 1e9
}

/// This process's resident memory, in kB.
pub fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    kibibytes.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1.024
}

/// Makes 50 successful calls a second on each breaker, which keeps it busy.
pub fn keep_busy(breakers: &[Breaker], time: Duration) {
    let started = Instant::now();
    for round in (1..).take_while(|_| started.elapsed() < time) {
        for breaker in breakers {
            breaker.acquire_blocking().unwrap().success();
        }
        std::thread::sleep((Duration::from_millis(20) * round).saturating_sub(started.elapsed()));
    }
}
