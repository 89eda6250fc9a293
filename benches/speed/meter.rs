//! What Redis and this process spend.

use std::time::{Duration, Instant};

use fleetbreak::Breaker;
use redis::InfoDict;

use crate::support::redis::{Redis, try_query};

const SHRINK_VARIABLE: &str = "FLEETBREAK_BENCH_SHRINK";

/// `full`, or the part of it that the environment asks for.
pub fn size(full: usize) -> usize {
    let divisor = std::env::var(SHRINK_VARIABLE).map_or(1, |text| text.parse().unwrap());
    full.div_ceil(divisor)
}

/// How many files a process may have open.
pub fn descriptor_limit() -> usize {
    let limits = std::fs::read_to_string("/proc/self/limits").unwrap();
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    limit.split_whitespace().next().unwrap().parse().unwrap_or(usize::MAX)
}

/// What a Redis has spent since it started.
#[derive(Clone, Copy)]
pub struct Usage {
    at: Instant,
    pub cpu_seconds: f64,
    scripts: f64,
    /// The time spent running scripts, which leaves out the network.
    pub script_micros: f64,
}

impl Usage {
    pub fn of(url: &str) -> Self {
        let info = |section| try_query::<InfoDict>(url, &["INFO", section]).unwrap();
        let (commands, cpu) = (info("commandstats"), info("cpu"));
        let of_scripts = |field: &str| {
            let of = |command| {
                let stats: String = commands.get(command)?;
                stats.split(',').find_map(|stat| stat.strip_prefix(field)?.parse::<f64>().ok())
            };
            ["cmdstat_eval", "cmdstat_evalsha"].into_iter().filter_map(of).sum()
        };
        let seconds = ["used_cpu_user", "used_cpu_sys"].map(|it| cpu.get::<f64>(it).unwrap());
        Self {
            at: Instant::now(),
            cpu_seconds: seconds.iter().sum(),
            scripts: of_scripts("calls="),
            script_micros: of_scripts("usec="),
        }
    }

    /// In percent of one core.
    pub fn cpu_percent_since(self, before: Self) -> f64 {
        100.0 * (self.cpu_seconds - before.cpu_seconds) / (self.at - before.at).as_secs_f64()
    }

    pub fn scripts_a_second_since(self, before: Self) -> f64 {
        (self.scripts - before.scripts) / (self.at - before.at).as_secs_f64()
    }
}

/// Spending for each second of some stretch of time. CPU is in percent of one core.
#[derive(Clone, Copy)]
pub struct Rates {
    pub scripts: f64,
    pub redis_cpu: f64,
    pub syncer_cpu: f64,
}

impl Rates {
    pub fn during(redis: &Redis, act: impl FnOnce()) -> Self {
        let (before, syncer_before) = (Usage::of(&redis.url), syncer_cpu());
        act();
        let (after, syncer_after) = (Usage::of(&redis.url), syncer_cpu());
        Self {
            scripts: after.scripts_a_second_since(before),
            redis_cpu: after.cpu_percent_since(before),
            syncer_cpu: 100.0 * (syncer_after - syncer_before)
                / (after.at - before.at).as_secs_f64(),
        }
    }

    pub fn micros_a_script(self) -> f64 {
        self.redis_cpu * 1e4 / self.scripts
    }
}

pub fn info(redis: &Redis, field: &str) -> f64 {
    let info: String = redis.query(&["INFO"]);
    info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok()).unwrap()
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
