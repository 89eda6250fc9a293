//! A whole replica, driven by hand with no runtime.

use std::time::Duration;

use super::{Admission, Allowance, Call, End, Notice, Replica, Request, Ticket, Wait};
use crate::policy::{Policy, Trip};
use crate::rules::{Bucket, Counts, Outcome, Refusal, State, millis};
use crate::store::{Reading, Record, StoreError};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A replica whose circuit opens at two failures, and the least that will pass for a store.
struct Bench {
    replica: Replica,
    stored: Reading,
    now: Duration,
    requests: usize,
}

impl Bench {
    fn new() -> Self {
        let policy = Policy::builder().trip(Trip::failure_count(2)).build().unwrap();
        let buckets = vec![Bucket::new(0, Counts::default())];
        let stored = Reading { buckets, ..Reading::default() };
        Self { replica: Replica::new(1, policy, ms(0), 0), stored, now: ms(0), requests: 0 }
    }

    /// Answers every request that is due, each after `takes`.
    fn serve(&mut self, takes: Duration) {
        while let Some(request) = self.replica.poll_request(self.now) {
            self.requests += 1;
            if takes > ms(100) {
                self.replica.handle_silence(self.now + ms(100));
            }
            self.now += takes;
            self.stored.now = millis(self.now);
            match request {
                Request::Sync(batch) => self.stored.buckets[0].counts.merge(&batch.counts),
                Request::Swap(swap) => {
                    self.stored.record = Record::new(swap.expected + 1, swap.epoch, swap.body);
                }
                Request::Read => {}
            }
            self.replica.handle_reply(&self.stored, self.now);
        }
    }

    fn run_until_idle(&mut self, takes: Duration) {
        while let Some(timeout) = self.replica.poll_needs(self.now).timeout {
            assert!(self.now < ms(10_000), "it never goes idle");
            self.now = timeout;
            self.replica.handle_timeout(self.now);
            self.serve(takes);
        }
    }

    fn wait(&mut self) -> Wait {
        match self.replica.handle_call(Call::default(), self.now) {
            Admission::Wait(wait) => wait,
            Admission::Decided(decided) => panic!("no wait, but {decided:?}"),
        }
    }

    fn admit(&mut self) -> Result<Ticket, Refusal> {
        let decided = match self.replica.handle_call(Call::default(), self.now) {
            Admission::Decided(decided) => decided,
            Admission::Wait(wait) => {
                self.serve(ms(0));
                assert!(self.replica.progress().releases_callers_of(wait.round));
                self.replica.handle_waited(wait, self.now)
            }
        };
        decided.map_err(|rejected| rejected.refusal())
    }

    fn call(&mut self, outcome: Outcome) {
        let ticket = self.admit().unwrap();
        self.replica.handle_end(ticket, End::Reported(outcome), self.now);
        self.serve(ms(0));
    }
}

#[test]
fn a_new_replica_wants_nothing() {
    let mut replica = Bench::new().replica;
    assert!(replica.poll_request(ms(0)).is_none() && replica.poll_notice().is_none());
    assert_eq!(
        (replica.poll_needs(ms(0)).timeout, replica.poll_allowance(ms(0))),
        (None, Allowance::Ask)
    );
}

#[test]
fn one_call_on_a_slow_store_is_followed_by_silence() {
    let mut bench = Bench::new();
    let wait = bench.wait();
    bench.serve(ms(150));
    let ticket = bench.replica.handle_waited(wait, bench.now).unwrap();
    bench.replica.handle_end(ticket, End::Reported(Outcome::Success), bench.now);
    bench.run_until_idle(ms(150));
    assert_eq!((bench.requests, bench.stored.buckets[0].counts.succeeded), (2, 1));
}

#[test]
fn a_trip_is_one_sync_and_one_swap() {
    let mut bench = Bench::new();
    bench.call(Outcome::Failure);
    let before = bench.requests;
    bench.call(Outcome::Failure);
    assert_eq!((bench.requests - before, bench.admit()), (2, Err(Refusal::Open)));
    let Some(Notice::Transition(trip)) = bench.replica.poll_notice() else { panic!("no notice") };
    assert_eq!((trip.state, trip.by), (State::Open, 1));
}

#[test]
fn an_allowance_needs_traffic_and_ends_with_the_view() {
    let mut bench = Bench::new();
    for _ in 0..9 {
        assert_eq!(bench.replica.poll_allowance(bench.now), Allowance::Ask);
        bench.call(Outcome::Success);
    }
    // Calls go on, but the store is never heard from again.
    let calls = Counts::with(|counts| counts.succeeded = 100);
    for now in (100..=1_000).step_by(100).map(ms) {
        bench.replica.handle_counts(&calls, now - ms(100), now);
        assert_eq!(bench.replica.poll_allowance(now) == Allowance::Ask, now == ms(1_000));
    }
}

#[test]
fn a_store_that_refuses_writes_is_still_read_before_the_caller_goes_on() {
    let mut tripper = Bench::new();
    tripper.call(Outcome::Failure);
    tripper.call(Outcome::Failure);

    let mut newcomer = Bench::new();
    let (wait, replica) = (newcomer.wait(), &mut newcomer.replica);
    assert!(matches!(replica.poll_request(ms(0)), Some(Request::Sync(_))));
    replica.handle_error(StoreError::new("read-only"), ms(0));
    assert!(!replica.progress().releases_callers_of(wait.round));
    assert!(matches!(replica.poll_request(ms(0)), Some(Request::Read)));
    replica.handle_reply(&tripper.stored, ms(0));
    assert_eq!(replica.handle_waited(wait, ms(0)).unwrap_err().refusal(), Refusal::Open);
    assert!(matches!(replica.poll_notice(), Some(Notice::RoundFailed(_))));
}

#[test]
fn an_evicted_replica_delivers_to_a_store_that_is_up_and_not_to_one_that_is_slow() {
    for is_slow in [false, true] {
        let mut bench = Bench::new();
        let ticket = bench.admit().unwrap();
        bench.replica.handle_end(ticket, End::Reported(Outcome::Success), ms(0));
        if is_slow {
            bench.replica.handle_silence(ms(0));
        }
        bench.replica.handle_eviction(ms(0));
        assert_eq!(bench.replica.poll_needs(ms(0)).timeout.is_none(), is_slow);
        bench.run_until_idle(ms(0));
        assert_eq!(bench.stored.buckets[0].counts.succeeded, u64::from(!is_slow));
    }
}
