//! A worker in a process of its own, which a test steers through its standard input.
//!
//! The process is this test binary again, told to run only [`worker_process`].

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fleetbreak::{Breaker, Fleet, Policy, RedisStore, State};
use serde::{Deserialize, Serialize};

use super::PATIENCE;
use super::redis::NAMESPACE;

pub const BREAKER: &str = "rates";

const SETUP_VARIABLE: &str = "FLEETBREAK_TEST_WORKER";
/// Sets replies apart from what the test harness prints.
const MARK: &str = "worker says ";

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub url: String,
    pub breaker: String,
    pub policy: Policy,
    /// `None` leaves the library's default, for tests of faults.
    pub store_timeout: Option<Duration>,
}

impl Setup {
    /// A worker that does not mistake a busy test machine for a Redis outage.
    pub fn new(url: &str, policy: &Policy) -> Self {
        let (breaker, policy) = (BREAKER.into(), policy.clone());
        Self { url: url.into(), breaker, policy, store_timeout: Some(PATIENCE) }
    }

    pub fn default_timeouts(self) -> Self {
        Self { store_timeout: None, ..self }
    }

    pub fn spawn(&self) -> Worker {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "support::worker::worker_process", "--nocapture"])
            .env(SETUP_VARIABLE, serde_json::to_string(self).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut worker = Worker { child, replies };
        worker.reply();
        worker
    }

    pub fn spawn_many(&self, workers: usize) -> Vec<Worker> {
        (0..workers).map(|_| self.spawn()).collect()
    }
}

/// What a call does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Work {
    Succeed,
    Fail,
    /// Fails at once with this chance, and otherwise succeeds after `takes`.
    Flaky {
        failures: f64,
        takes: Duration,
        seed: u64,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Makes this many calls, one after another, before it replies.
    Call(Work, u64),
    /// Keeps calling in the background with this pause between calls, in place of any such load.
    Load(Work, Duration),
    StopLoad,
    /// Takes a permit and holds it.
    Acquire,
    /// Reports on the permit taken last: success if true.
    Report(bool),
    /// Replies with the state in a snapshot.
    Look,
    /// Only replies.
    Tell,
    Shutdown,
}

/// A worker's calls since its last reply, and its health.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub ran: u64,
    pub failed: u64,
    pub rejected: u64,
    /// The time spent in the breaker rather than in the work: in all, and the most for one call.
    pub waited: Duration,
    pub longest_wait: Duration,
    pub state: Option<State>,
    pub is_sharing: bool,
    pub store_error: Option<String>,
    pub store_errors: u64,
    pub outcomes_dropped: u64,
}

pub struct Worker {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub fn ask(&mut self, order: Order) -> Reply {
        self.send(order);
        self.reply()
    }

    pub fn send(&mut self, order: Order) {
        let line = serde_json::to_string(&order).unwrap() + "\n";
        self.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
    }

    pub fn reply(&mut self) -> Reply {
        let parse = |line: String| Some(serde_json::from_str(line.split_once(MARK)?.1).unwrap());
        self.replies.by_ref().map(Result::unwrap).find_map(parse).expect("the worker ended")
    }

    /// Has the process exit straight after its last order, with no shutdown.
    pub fn last(mut self, order: Order) -> Reply {
        self.send(order);
        drop(self.child.stdin.take());
        let reply = self.reply();
        assert!(self.child.wait().unwrap().success());
        reply
    }

    pub fn signal(&self, name: &str) {
        super::server::signal(&self.child, name);
    }
}

/// Kills the process.
impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Gives all the workers one order at the same moment.
pub fn ask_all(workers: &mut [Worker], order: Order) -> Vec<Reply> {
    workers.iter_mut().for_each(|worker| worker.send(order));
    workers.iter_mut().map(Worker::reply).collect()
}

/// In a child this is the worker. Run as a test, it shows that a worker with no Redis still calls.
#[test]
fn worker_process() {
    match std::env::var(SETUP_VARIABLE) {
        Ok(setup) => serve(serde_json::from_str(&setup).unwrap()),
        Err(_) => {
            let nobody_listens = format!("redis://127.0.0.1:{}", super::server::free_port());
            let worker = Setup::new(&nobody_listens, &Policy::default()).spawn();
            let reply = worker.last(Order::Call(Work::Succeed, 3));
            assert_eq!((reply.ran, reply.is_sharing), (3, false));
        }
    }
}

fn serve(setup: Setup) -> ! {
    let mut fleet = Fleet::builder(RedisStore::from_url(&setup.url, NAMESPACE).unwrap());
    if let Some(timeout) = setup.store_timeout {
        fleet = fleet.store_timeout(timeout);
    }
    let fleet = fleet.build();
    let caller = Caller {
        breaker: fleet.breaker(setup.breaker, setup.policy).unwrap(),
        tally: Arc::default(),
    };
    let (mut permits, mut load) = (Vec::new(), None);
    println!("{MARK}{}", serde_json::to_string(&Reply::default()).unwrap());

    for line in std::io::stdin().lines() {
        let mut state = None;
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Order::Call(work, calls) => (0..calls).for_each(|nth| caller.call(work, nth)),
            Order::Load(work, pause) => {
                drop(load.take());
                load = Some(Load::start(caller.clone(), work, pause));
            }
            Order::StopLoad => drop(load.take()),
            Order::Acquire => match caller.breaker.acquire_blocking() {
                Ok(permit) => {
                    permits.push(permit);
                    caller.tally.lock().unwrap().ran += 1;
                }
                Err(_) => caller.tally.lock().unwrap().rejected += 1,
            },
            Order::Report(true) => permits.pop().unwrap().success().wait(),
            Order::Report(false) => permits.pop().unwrap().failure().wait(),
            Order::Look => state = Some(pollster::block_on(caller.breaker.snapshot()).state),
            Order::Tell => {}
            Order::Shutdown => {
                drop(load.take());
                pollster::block_on(fleet.shutdown());
            }
        }
        let health = fleet.health();
        let reply = Reply {
            state,
            is_sharing: health.is_sharing(),
            store_error: health.error.map(|error| error.to_string()),
            store_errors: health.store_errors,
            outcomes_dropped: health.outcomes_dropped,
            ..std::mem::take(&mut *caller.tally.lock().unwrap())
        };
        println!("{MARK}{}", serde_json::to_string(&reply).unwrap());
    }
    std::process::exit(0)
}

#[derive(Clone)]
struct Caller {
    breaker: Breaker,
    tally: Arc<Mutex<Reply>>,
}

impl Caller {
    fn call(&self, work: Work, nth: u64) {
        let (started, mut worked) = (Instant::now(), Duration::ZERO);
        let result = self.breaker.call_blocking(|| match work {
            Work::Succeed => Ok(()),
            Work::Fail => Err(()),
            Work::Flaky { failures, takes, seed } => {
                if fastrand::Rng::with_seed(seed << 32 | nth).f64() < failures {
                    return Err(());
                }
                let asleep = Instant::now();
                std::thread::sleep(takes);
                worked = asleep.elapsed();
                Ok(())
            }
        });
        let waited = started.elapsed().saturating_sub(worked);
        let mut tally = self.tally.lock().unwrap();
        (tally.waited, tally.longest_wait) =
            (tally.waited + waited, tally.longest_wait.max(waited));
        match result {
            Err(error) if error.is_rejected() => tally.rejected += 1,
            _ => {
                (tally.ran, tally.failed) =
                    (tally.ran + 1, tally.failed + u64::from(result.is_err()))
            }
        }
    }
}

/// Calls in the background until dropped. It ends with the process if the test is killed.
struct Load {
    stop: Arc<AtomicBool>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Load {
    fn start(caller: Caller, work: Work, pause: Duration) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            for nth in (0..).take_while(|_| !stopped.load(Relaxed)) {
                caller.call(work, nth);
                std::thread::sleep(pause);
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap();
    }
}
