//! Workers that share a store on a manual clock, driven from a plain test.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fleetbreak::{
    Breaker, Clock, Event, Events, Fleet, ManualClock, Permit, Policy, PolicyBuilder, Reason,
    Refusal, Snapshot, State, Trip,
};

use crate::support::ms;
use crate::wire::{Fault, Hub, Wire};

pub const NAME: &str = "rates";

pub fn count(failures: u32) -> PolicyBuilder {
    Policy::builder().trip(Trip::failure_count(failures))
}

pub struct Rig {
    pub clock: ManualClock,
    pub hub: Hub,
    policy: Policy,
}

impl Rig {
    pub fn new(policy: PolicyBuilder) -> Self {
        fastrand::seed(1);
        let clock = ManualClock::new();
        Self { hub: Hub::new(&clock), clock, policy: policy.build().unwrap() }
    }

    pub fn worker(&self) -> Worker {
        self.worker_with(self.policy.to_builder())
    }

    pub fn workers<const N: usize>(&self) -> [Worker; N] {
        [(); N].map(|()| self.worker())
    }

    pub fn worker_with(&self, policy: PolicyBuilder) -> Worker {
        self.worker_over(self.hub.wire(), "host", policy)
    }

    /// A worker whose store keeps journals.
    pub fn worker_on(&self, host: &str, policy: PolicyBuilder) -> Worker {
        let wire = self.hub.wire();
        wire.line().journal_requests = Some(0);
        self.worker_over(wire, host, policy)
    }

    fn worker_over(&self, wire: Wire, host: &str, policy: PolicyBuilder) -> Worker {
        let fleet = Fleet::builder(wire.clone()).clock(self.clock.clone()).host(host).build();
        let breaker = fleet.breaker(NAME, policy.build().unwrap()).unwrap();
        Worker { clock: self.clock.clone(), wire, fleet, breaker }
    }

    pub fn advance(&self, time: Duration) {
        self.clock.advance(time);
    }
}

/// A fleet of one.
pub fn alone(policy: PolicyBuilder) -> (Rig, Worker) {
    let rig = Rig::new(policy);
    let worker = rig.worker();
    (rig, worker)
}

/// A fleet of one that has tripped, at the moment when a probe is due.
pub fn half_open(policy: PolicyBuilder) -> (Rig, Worker) {
    let (rig, worker) = alone(policy);
    while worker.fail(1) == 1 {}
    rig.advance(worker.snapshot().next_probe_in.unwrap());
    (rig, worker)
}

pub struct Worker {
    clock: ManualClock,
    pub wire: Wire,
    pub fleet: Fleet,
    pub breaker: Breaker,
}

impl Worker {
    /// Runs `future`, and moves the clock only for as long as it waits on something.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        for _ in 0..600_000 {
            for _ in 0..8 {
                if let Poll::Ready(output) = poll() {
                    return output;
                }
            }
            self.clock.advance(ms(1));
        }
        panic!("still waiting after ten minutes");
    }

    /// How long `act` takes on the clock.
    pub fn time(&self, act: impl FnOnce()) -> Duration {
        let started = self.clock.now();
        act();
        self.clock.now() - started
    }

    /// Makes `calls` calls that fail, and returns how many were let through.
    pub fn fail(&self, calls: usize) -> usize {
        self.call(calls, Err(()))
    }

    pub fn succeed(&self, calls: usize) -> usize {
        self.call(calls, Ok(()))
    }

    fn call(&self, calls: usize, result: Result<(), ()>) -> usize {
        let ran = |_: &usize| {
            self.run(self.breaker.call(async || result))
                .map_or_else(|e| !e.is_rejected(), |()| true)
        };
        (0..calls).filter(ran).count()
    }

    #[track_caller]
    pub fn permit(&self) -> Permit {
        self.run(self.breaker.acquire()).expect("a permit")
    }

    pub fn permits(&self, permits: usize) -> Vec<Permit> {
        (0..permits).map(|_| self.permit()).collect()
    }

    /// Why a call would be rejected. One that is not counts as ignored.
    pub fn refusal(&self) -> Option<Refusal> {
        let ignore = |permit: Permit| self.run(permit.ignore());
        self.run(self.breaker.acquire()).map(ignore).err().map(|rejected| rejected.refusal())
    }

    pub fn snapshot(&self) -> Snapshot {
        self.run(self.breaker.snapshot())
    }

    pub fn state(&self) -> State {
        self.snapshot().state
    }

    pub fn reason(&self) -> Option<Reason> {
        self.snapshot().cause.map(|cause| cause.reason)
    }

    pub fn set_fault(&self, fault: Fault) {
        self.wire.line().fault = fault;
    }

    pub fn requests(&self) -> u64 {
        self.wire.line().requests
    }
}

pub fn drain(events: &mut Events) -> Vec<Event> {
    std::iter::from_fn(|| events.try_next()).collect()
}
