//! A process that calls a vendor over HTTP, under limits that it shares with others.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Lines, Write};
use std::pin::pin;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use fleetbreak::{Breaker, Fleet, Outcome, Policy, Priority, RedisStore, Refusal};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::support::redis::NAMESPACE;
use crate::support::secs;
use crate::timing::runtime;

/// Holds the process's [`Job`].
pub const JOB_VARIABLE: &str = "FLEETBREAK_BENCH_CUSTOMER";
/// Calls that begin in this first stretch are made, but not tallied.
pub const WARM_UP: Duration = secs(2);
/// How long each rate of [`Demand::Random`] lasts.
pub const PHASE: Duration = secs(2);
const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub redis: String,
    pub vendor: String,
    pub breaker: String,
    pub policy: Policy,
    pub demand: Demand,
    /// After the warm-up.
    pub lasts: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Demand {
    /// Normal calls at random times, at each of these rates a second in turn.
    Random(Vec<f64>),
    /// The same at one rate, with a third of the calls at each priority.
    Mixed(f64),
    /// This many callers, who each call again at once.
    Endless(usize),
}

/// The calls of one priority.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub offered: u64,
    pub served: u64,
    /// Those that were admitted the first time that they were polled.
    pub at_once: u64,
    /// Those that the throttle or the circuit turned away, and not a limit.
    pub throttled: u64,
}

/// For each priority, the highest first.
pub type Tallies = [Tally; 3];

/// Dropping it kills the process.
pub struct Customer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Customer {
    /// Returns once the process has connected.
    pub fn spawn(job: &Job) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(JOB_VARIABLE, serde_json::to_string(job).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        Self { child, lines }
    }

    pub fn begin(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    /// Also gives how many of its requests to the store failed or were late.
    pub fn finish(mut self) -> (Tallies, u64) {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }
}

impl Drop for Customer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The inside of the process. Its fleet has the default timeouts, as a service's would.
pub fn serve(job: &str) {
    let job: Job = serde_json::from_str(job).unwrap();
    let fleet = Fleet::new(RedisStore::from_url(&job.redis, NAMESPACE).unwrap());
    let breaker = fleet.breaker(&job.breaker, job.policy).unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    pollster::block_on(fleet.connect()).unwrap();
    println!("ready");
    std::io::stdin().lines().next().unwrap().unwrap();
    // Its input closes when the benchmark ends, however that happens.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));

    let url = format!("{}/complete?max_tokens=1", job.vendor);
    let caller = Caller { breaker, http, url, began: Instant::now(), tallies: RefCell::default() };
    runtime().block_on(caller.meet(&job.demand, WARM_UP + job.lasts));
    pollster::block_on(fleet.shutdown());
    println!("{}", serde_json::json!([caller.tallies, fleet.health().store_errors]));
}

struct Caller {
    breaker: Breaker,
    http: reqwest::Client,
    url: String,
    began: Instant,
    tallies: RefCell<Tallies>,
}

impl Caller {
    async fn meet(&self, demand: &Demand, time: Duration) {
        match demand {
            Demand::Random(rates) => self.call_at_random(rates, time, || 1).await,
            Demand::Mixed(rate) => {
                self.call_at_random(&[*rate], time, || fastrand::usize(..3)).await
            }
            Demand::Endless(callers) => {
                let caller = async |_| {
                    while self.began.elapsed() < time {
                        self.call(1).await;
                        // A call may be refused with no wait, and must not keep the others from running.
                        tokio::task::yield_now().await;
                    }
                };
                join_all((0..*callers).map(caller)).await;
            }
        }
    }

    async fn call_at_random(&self, rates: &[f64], time: Duration, priority: fn() -> usize) {
        let next = |last: &Duration| {
            let rate = rates[last.div_duration_f64(PHASE) as usize % rates.len()];
            Some(*last + Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate))
        };
        let times = std::iter::successors(Some(Duration::ZERO), next).take_while(|at| *at < time);
        let arrivals = stream::iter(times).then(|at| sleep_until(self.began + at));
        arrivals.for_each_concurrent(None, |()| self.call(priority())).await;
    }

    /// `priority` is an index of [`PRIORITIES`].
    async fn call(&self, priority: usize) {
        let is_tallied = self.began.elapsed() >= WARM_UP;
        let breaker = self.breaker.with(PRIORITIES[priority]);
        let mut asking = pin!(breaker.acquire());
        let (decided, is_at_once) = match asking.as_mut().now_or_never() {
            Some(decided) => (decided, true),
            None => (asking.await, false),
        };
        let is_limit = |refusal| matches!(refusal, Refusal::Quota | Refusal::Concurrency);
        let is_throttled = decided.as_ref().is_err_and(|it| !is_limit(it.refusal()));
        let mut is_served = false;
        if let Ok(permit) = decided {
            let send = self.http.post(&self.url).send();
            let answer = async { send.await?.error_for_status()?.bytes().await }.await;
            is_served = answer.is_ok();
            permit.report(Outcome::of(&answer)).await;
        }
        if is_tallied {
            let tally = &mut self.tallies.borrow_mut()[priority];
            tally.offered += 1;
            tally.served += u64::from(is_served);
            tally.throttled += u64::from(is_throttled);
            tally.at_once += u64::from(is_served && is_at_once);
        }
    }
}
