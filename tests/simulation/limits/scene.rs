//! A fleet whose workers make calls under limits, with the store 1 ms away.

use std::sync::Arc;
use std::time::Duration;

use fleetbreak::{Breaker, Clock, ManualClock, Outcome, PolicyBuilder, Priority};
use parking_lot::Mutex;

use super::referee::{Call, Calls};
use crate::rig::{Rig, Worker};
use crate::support::{ms, secs};

/// What a call is like.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub priority: Priority,
    pub cost: u64,
    pub takes: Duration,
}

impl Work {
    pub const USUAL: Self = Self { priority: Priority::Normal, cost: 1, takes: ms(20) };

    /// High, normal and low alike.
    pub fn of_any_priority(self) -> Self {
        let priorities = [Priority::High, Priority::Normal, Priority::Low];
        Self { priority: priorities[fastrand::usize(..3)], ..self }
    }
}

pub struct Scene {
    pub rig: Rig,
    pub workers: Vec<Worker>,
    pub upstream: Arc<Mutex<Upstream>>,
    calls: Arc<Mutex<Calls>>,
}

/// A dependency that serves one call at a time, and queues the rest. By default it takes no time.
#[derive(Default)]
pub struct Upstream {
    pub time_for_each: Duration,
    busy_until: Duration,
}

impl Upstream {
    /// How long a call that comes `now` waits.
    fn serve(&mut self, now: Duration) -> Duration {
        self.busy_until = self.busy_until.max(now) + self.time_for_each;
        self.busy_until - now
    }
}

/// How long a caller waits in the upstream's queue.
const TIMEOUT: Duration = secs(1);

impl Scene {
    pub fn new(policy: PolicyBuilder, workers: usize, seed: u64) -> Self {
        let mut scene = Self {
            rig: Rig::new(policy),
            workers: Vec::new(),
            upstream: Arc::default(),
            calls: Arc::default(),
        };
        fastrand::seed(seed);
        for _ in 0..workers {
            scene.add_worker();
        }
        scene
    }

    pub fn add_worker(&mut self) -> usize {
        let worker = self.rig.worker();
        worker.wire.line().delay = Duration::from_micros(500);
        self.workers.push(worker);
        self.workers.len() - 1
    }

    pub fn now(&self) -> Duration {
        self.rig.clock.now()
    }

    fn caller(&self, worker: usize) -> Caller {
        let (clock, calls) = (self.rig.clock.clone(), Arc::clone(&self.calls));
        Caller {
            worker,
            breaker: self.workers[worker].breaker.clone(),
            clock,
            upstream: Arc::clone(&self.upstream),
            calls,
        }
    }

    /// Starts one call.
    pub fn start(&self, worker: usize, work: Work) {
        let caller = self.caller(worker);
        self.rig.clock.spawn(Box::pin(async move { caller.call(work).await.unwrap_or(()) }));
    }

    /// Starts a caller that makes one call after another until `end`, and waits when it is told to.
    pub fn keep_calling(&self, worker: usize, end: Duration, work: fn() -> Work) {
        let caller = self.caller(worker);
        self.rig.clock.spawn(Box::pin(async move {
            while caller.clock.now() < end {
                if let Err(wait) = caller.call(work()).await {
                    caller.clock.sleep_until(caller.clock.now() + wait).await;
                }
            }
        }));
    }

    /// For `time`, calls come at random at `rate` a second in all. The busiest worker gets twice as
    /// many as the second, three times as many as the third, and so on, in a new random order.
    pub fn offer(&self, rate: f64, time: Duration, work: impl Fn() -> Work) {
        let mut order: Vec<_> = (0..self.workers.len()).collect();
        fastrand::shuffle(&mut order);
        let weights = (1..=order.len()).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        let weights: Vec<f64> = weights.collect();
        let end = self.now() + time;
        loop {
            let gap = Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
            if self.now() + gap >= end {
                return self.rig.advance(end - self.now());
            }
            self.rig.advance(gap);
            let pick = fastrand::f64() * weights[weights.len() - 1];
            self.start(order[weights.partition_point(|sum| *sum < pick)], work());
        }
    }

    pub fn requests(&self) -> u64 {
        self.workers.iter().map(Worker::requests).sum()
    }

    /// All the calls, once those that wait have been decided.
    pub fn finish(&self) -> Calls {
        self.rig.advance(secs(3));
        self.calls.lock().clone()
    }
}

struct Caller {
    worker: usize,
    breaker: Breaker,
    clock: ManualClock,
    upstream: Arc<Mutex<Upstream>>,
    calls: Arc<Mutex<Calls>>,
}

impl Caller {
    /// If it is turned away, gives the time after which to come back.
    async fn call(&self, Work { priority, cost, takes }: Work) -> Result<(), Duration> {
        let asked_at = self.clock.now();
        let permit = self.breaker.with(priority).cost(cost).acquire().await;
        let (worker, decided_at) = (self.worker, self.clock.now());
        let queued = if permit.is_ok() { self.upstream.lock().serve(decided_at) } else { ms(0) };
        let (takes, has_timed_out) = (takes + queued.min(TIMEOUT), queued > TIMEOUT);
        let end = permit.as_ref().map(|_| decided_at + takes).map_err(|why| why.refusal());
        self.calls.lock().0.push(Call {
            worker,
            priority,
            cost,
            asked_at,
            decided_at,
            end,
            has_timed_out,
        });
        let permit = permit.map_err(|why| why.retry_after())?;
        self.clock.sleep_until(decided_at + takes).await;
        permit.report(if has_timed_out { Outcome::Failure } else { Outcome::Success }).await;
        Ok(())
    }
}
