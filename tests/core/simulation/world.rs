//! One simulated run: a stormy spell, and then a calm one in which the fleet must close.

use std::sync::Arc;
use std::time::Duration;

use fastrand::{bool as coin, choice};
use fleetbreak::{
    Breaker, Clock, Consistency, Fleet, Force, ManualClock, Outcome, Policy, Trip, Window,
};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, select};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::referee::{Coverage, Referee};
use super::tell;
use crate::rig::NAME;
use crate::support::{ms, secs};
use crate::wire::{Fault, Hub, Wire};

const STORM: Duration = secs(10);
/// For calls in flight to end, leases to lapse, open times to pass, and probes to succeed.
const RECOVERY: Duration = secs(16);
const LONGEST_CALL: Duration = secs(4);

fn between(least_ms: u64, most_ms: u64) -> Duration {
    ms(fastrand::u64(least_ms..=most_ms))
}

fn one_of<T: Clone>(options: &[T]) -> T {
    choice(options).unwrap().clone()
}

fn random_policy() -> (Policy, usize, bool) {
    let trips = [
        Trip::failure_rate(0.5, fastrand::u32(2..=20)),
        Trip::failure_count(fastrand::u32(1..=10)),
        Trip::consecutive_failures(fastrand::u32(1..=10)),
        Trip::failure_rate(0.3, 10).or(Trip::slow_call_rate(0.5, secs(1), 5)),
    ];
    let length = one_of(&[secs(1), secs(3)]);
    let (probes, is_strict) = (fastrand::u32(1..=3), fastrand::u8(..6) == 0);
    let policy = Policy::builder()
        .trip(one_of(&trips))
        .window(if coin() { Window::sliding(length) } else { Window::fixed(length) })
        .open_for(between(100, 1_500))
        .max_open_for(secs(2))
        .ramp(ms(500))
        .probes(probes)
        .successes_to_close(fastrand::u32(1..=3))
        .consistency(if is_strict { Consistency::Strict } else { Consistency::Cached });
    (policy.build().unwrap(), probes as usize, is_strict)
}

/// The shares of calls that fail, and that take long.
#[derive(Clone, Copy)]
struct Upstream {
    fails: f64,
    lingers: f64,
}

const HEALTHY: Upstream = Upstream { fails: 0.0, lingers: 0.0 };

#[derive(Clone)]
struct World {
    clock: ManualClock,
    hub: Hub,
    policy: Policy,
    upstream: Arc<Mutex<Upstream>>,
    referee: Arc<Mutex<Referee>>,
}

/// A process's clock: all that was spawned on it ends when the process does.
#[derive(Clone)]
struct Process {
    clock: ManualClock,
    ended: Shared<oneshot::Receiver<()>>,
}

impl Clock for Process {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.clock.sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.clock.spawn(select(self.ended.clone(), task).map(drop).boxed());
    }
}

/// Dropping it is a crash.
struct Worker {
    id: usize,
    wire: Wire,
    fleet: Fleet,
    breaker: Breaker,
    process: Process,
    born: Duration,
    _alive: oneshot::Sender<()>,
}

impl World {
    fn start_process(&self) -> Worker {
        let (alive, ended) = oneshot::channel();
        let process = Process { clock: self.clock.clone(), ended: ended.shared() };
        let wire = self.hub.wire();
        wire.line().delay = between(0, 2);
        let fleet = Fleet::builder(wire.clone()).clock(process.clone()).build();
        let breaker = fleet.breaker(NAME, self.policy.clone()).unwrap();
        let id = self.referee.lock().add_worker();
        tell(self.clock.now(), format_args!("worker {id} starts"));
        Worker { id, wire, fleet, breaker, process, born: self.clock.now(), _alive: alive }
    }

    fn start_worker(&self) -> Worker {
        let worker = self.start_process();
        let (world, process) = (self.clone(), worker.process.clone());
        let (id, fleet, breaker) = (worker.id, worker.fleet.clone(), worker.breaker.clone());
        let longest_gap = one_of(&[10, 60, 60, 400, 1_500]);
        worker.process.spawn(Box::pin(async move {
            while world.clock.now() < STORM + RECOVERY + secs(1) {
                process.spawn(world.clone().call(id, fleet.clone(), breaker.clone()).boxed());
                // Recovery needs only a trickle, which keeps a run short.
                let in_storm = world.clock.now() < STORM;
                world
                    .sleep(if in_storm { between(1, longest_gap) } else { between(400, 900) })
                    .await;
            }
        }));
        worker
    }

    async fn sleep(&self, time: Duration) {
        self.clock.sleep_until(self.clock.now() + time).await;
    }

    async fn timed<T>(&self, fleet: &Fleet, wait: impl Future<Output = T>) -> T {
        let (asked_at, had_connected) = (self.clock.now(), fleet.health().connected_once);
        let output = wait.await;
        self.referee.lock().waited(self.clock.now() - asked_at, had_connected);
        output
    }

    async fn call(self, id: usize, fleet: Fleet, breaker: Breaker) {
        let asked_at = self.clock.now();
        let permit = match self.timed(&fleet, breaker.acquire()).await {
            Ok(permit) => permit,
            Err(why) => return self.referee.lock().rejected(id, why, self.clock.now()),
        };
        let began = self.clock.now();
        self.referee.lock().admitted(id, permit.is_probe(), asked_at, began);

        let upstream = *self.upstream.lock();
        let outcome = match fastrand::u8(..40) {
            0 if began < STORM => None,
            1 => Some(Outcome::Ignored),
            _ if fastrand::f64() < upstream.fails => Some(Outcome::Failure),
            _ => Some(Outcome::Success),
        };
        let lingers = fastrand::f64() < upstream.lingers;
        self.sleep(if lingers { LONGEST_CALL.mul_f64(fastrand::f64()) } else { between(0, 30) })
            .await;
        self.referee.lock().ending(id, outcome, began);
        if let Some(outcome) = outcome {
            self.timed(&fleet, permit.report(outcome)).await;
        }
    }

    /// Forces the circuit open and releases it, now and then; last of all, a release that succeeds.
    async fn operate(self, breaker: Breaker) {
        for days in (1..).take_while(|_| self.clock.now() + secs(5) < STORM) {
            self.sleep(between(0, 4_000)).await;
            let lasting = secs(86_400) * days;
            let is_forced = breaker.force(Force::open().lasting(lasting)).await.is_ok();
            self.referee.lock().force = is_forced.then_some(lasting);
            self.sleep(between(0, 2_500)).await;
            self.referee.lock().releasing();
            let _ = if coin() { breaker.reset().await } else { Ok(()) };
            let _ = breaker.release().await;
            // Until every worker can have heard, one may still put the old override back.
            self.sleep(secs(1)).await;
        }
        self.clock.sleep_until(STORM + secs(2)).await;
        breaker.release().await.unwrap();
    }

    fn strike(&self, workers: &[Worker]) {
        let victim = fastrand::usize(..workers.len());
        let faults = [
            Fault::LosesHints,
            Fault::Refuses,
            Fault::RefusesWrites,
            Fault::Drops,
            Fault::LosesReplies,
        ];
        let kind = fastrand::u8(..12);
        match kind {
            0 | 1 => workers[victim].wire.line().fault = one_of(&faults),
            2 => {
                let fault = one_of(&faults);
                workers.iter().for_each(|worker| worker.wire.line().fault = fault);
            }
            3 => workers[victim].wire.line().delay = between(0, 700),
            4..=6 => workers.iter().for_each(heal),
            7 => self.hub.restart_empty(),
            8 => self.hub.set_replication(coin()),
            9 => self.hub.fail_over(),
            10 => self.hub.step_clock(fastrand::i64(-60_000..=60_000)),
            _ => {}
        }
        let lines = workers.iter().map(|worker| (worker.id, worker.wire.line()));
        let lines: Vec<_> = lines.map(|(id, line)| (id, line.fault, line.delay)).collect();
        tell(self.clock.now(), format_args!("strike {kind}; the lines are {lines:?}"));
    }

    fn audit(&self, workers: &[Worker], is_final: bool) {
        let referee = self.referee.lock();
        referee.check();
        for worker in workers {
            let line = worker.wire.line();
            referee.sent(worker.id, &line.sent, is_final);
            referee.requested(line.requests, self.clock.now() - worker.born);
        }
    }
}

fn heal(worker: &Worker) {
    let mut line = worker.wire.line();
    (line.fault, line.delay) = (Fault::None, ms(1));
}

pub fn run(seed: u64) -> Coverage {
    fastrand::seed(seed);
    let clock = ManualClock::new();
    let (policy, probes_allowed, is_strict) = random_policy();
    tell(clock.now(), format_args!("{policy:?}"));
    let is_calm = fastrand::u8(..4) == 0;
    let mut referee = Referee::default();
    (referee.probes_allowed, referee.is_strict) = (probes_allowed, is_strict);
    (referee.is_calm, referee.recovered_at) = (is_calm, STORM + RECOVERY);
    let (referee, upstream) = (Arc::new(Mutex::new(referee)), Arc::new(Mutex::new(HEALTHY)));
    let world = World { hub: Hub::new(&clock), clock: clock.clone(), policy, upstream, referee };
    let (referee, time) = (Arc::clone(&world.referee), clock.clone());
    world.hub.observe(move |reading| referee.lock().stored(reading, time.now()));

    let mut workers: Vec<_> = (0..fastrand::usize(1..=6)).map(|_| world.start_worker()).collect();
    let operator = world.start_process();
    if fastrand::u8(..3) == 0 {
        operator.process.spawn(world.clone().operate(operator.breaker.clone()).boxed());
    }
    while clock.now() < STORM {
        match fastrand::u8(..10) {
            0..=2 => {
                let (fails, lingers) =
                    (one_of(&[0.0, 0.0, 0.2, 1.0, 1.0]), one_of(&[0.0, 0.3, 1.0]));
                *world.upstream.lock() = Upstream { fails, lingers };
            }
            3 => {
                let victim = fastrand::usize(..workers.len());
                workers[victim] = world.start_worker();
                world.referee.lock().coverage.crashes += 1;
            }
            _ if is_calm => {}
            _ => world.strike(&workers),
        }
        clock.advance(between(0, 600).min(STORM - clock.now()));
        world.audit(&workers, false);
    }

    *world.upstream.lock() = HEALTHY;
    workers.iter().for_each(heal);
    clock.advance(RECOVERY + secs(3));
    world.audit(&workers, true);
    assert!(workers.iter().all(|worker| worker.fleet.health().is_sharing()));

    drop((workers, operator));
    clock.advance(ms(0));
    world.referee.lock().coverage
}
