//! What 10,000 busy workers on one breaker cost a real Redis, in calm and through an incident.
//!
//! The workers run on a manual clock, and their requests are then replayed at the same pace. So they
//! do not slow down when Redis does, as real ones would. A phase ends only when Redis has answered
//! all of it, and the whole of that work is set against the phase's own length.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fleetbreak::{RedisStore, Store};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep_until, timeout};

use crate::meter::{self, Usage};
use crate::replay::{Replay, by_worker};
use crate::simulated::{Kind, Request, Simulation};
use crate::support::redis::{NAMESPACE, Redis};
use crate::support::secs;
use crate::support::server::Server;
use crate::timing::table;

const BREAKER: &str = "dependency";
const CALLS_A_SECOND: f64 = 50.0;
/// Each has a name, a length and a share of calls that fail.
const PHASES: [(&str, Duration, f64); 4] = [
    ("Calm, while the window fills", secs(5), 0.01),
    ("Calm, 1% failing", secs(5), 0.01),
    ("Every call fails", secs(8), 1.0),
    ("Recovery", secs(6), 0.01),
];
/// Descriptors that are left for other uses.
const SPARE: usize = 100;

pub fn run(_: &Redis) {
    let workers = meter::size(10_000);
    let subscribers = meter::descriptor_limit().checked_sub(workers + SPARE);
    let subscribers = subscribers.expect("too few descriptors; raise `ulimit -n`").min(workers);
    let server = Server::start(&["--maxclients", &(workers + subscribers + SPARE / 2).to_string()]);
    // One thread plays the workers, which leaves Redis a core. This one only takes readings.
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let connecting = runtime.spawn(Crowd::connect(server.url(), workers, subscribers));
    let (at_start, phases) = simulate(workers);
    let crowd = Arc::new(runtime.block_on(connecting).unwrap());

    table(
        &format!("{workers} workers at {CALLS_A_SECOND} calls a second, with a connection each"),
        &[
            "",
            "Requests/s",
            "Announcements",
            "Subscribers",
            "Redis CPU",
            "In its busiest second",
            "Answered after, p50",
            "p99",
            "Replayed in",
        ],
    );
    for phase in phases {
        measure(phase, &crowd, &runtime, &server.url());
    }
    println!("\nIn their first 2 s they made {at_start} requests, which were not replayed.");
    // To close the connections one at a time would take long, and this process ends soon.
    std::mem::forget((crowd, runtime));
}

struct Phase {
    name: &'static str,
    length: Duration,
    /// Their times are from the start of the phase.
    requests: Vec<Request>,
}

/// Also returns how many requests the start took.
fn simulate(workers: usize) -> (usize, [Phase; PHASES.len()]) {
    let mut simulation = Simulation::new(workers);
    // A worker's first calls each wait for the store, so real ones would go at Redis's pace.
    simulation.start_in_turn(secs(1), CALLS_A_SECOND);
    simulation.run(secs(1), CALLS_A_SECOND, 0.0);
    let at_start = simulation.take_requests().len();
    let phases = PHASES.map(|(name, length, failing)| {
        let began = simulation.now();
        simulation.run(length, CALLS_A_SECOND, failing);
        let mut requests = simulation.take_requests();
        for request in &mut requests {
            request.at -= began;
        }
        Phase { name, length, requests }
    });
    // To wind it down would take as long again.
    std::mem::forget(simulation);
    (at_start, phases)
}

/// Replays `phase`, and prints its row.
fn measure(
    Phase { name, length, requests }: Phase,
    crowd: &Arc<Crowd>,
    runtime: &Runtime,
    url: &str,
) {
    let rate = requests.len() as f64 / length.as_secs_f64();
    let is_announced =
        |it: &&Request| matches!(&it.kind, Kind::Swap { swap, won: true } if swap.announce);
    let announcements = requests.iter().filter(is_announced).count();

    let (first, started) = (Usage::of(url), Instant::now());
    let mut replaying = runtime.spawn(Arc::clone(crowd).replay(requests));
    let (mut last, mut peak) = (first, 0.0_f64);
    let mut delays = loop {
        if let Ok(delays) = runtime.block_on(async { timeout(secs(1), &mut replaying).await }) {
            break delays.unwrap();
        }
        let before = std::mem::replace(&mut last, Usage::of(url));
        peak = peak.max(last.cpu_percent_since(before));
    };
    let took = started.elapsed().as_secs_f64();
    let cpu = 100.0 * (Usage::of(url).cpu_seconds - first.cpu_seconds) / length.as_secs_f64();

    delays.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
    let subscribers = crowd.subscribers.load(Relaxed);
    println!(
        "| {name}, {length:?} | {rate:.0} | {announcements} | {subscribers} | {cpu:.0}% | \
         {peak:.0}% | {p50:.1?} | {p99:.1?} | {took:.1} s |"
    );
}

struct Crowd {
    /// One for each worker, and a last one for the swaps that won.
    stores: Vec<RedisStore>,
    /// How many subscriptions have not ended.
    subscribers: Arc<AtomicUsize>,
    replay: Replay,
}

impl Crowd {
    /// The first `subscribers` of the workers listen for as long as the runtime lasts.
    async fn connect(url: String, workers: usize, subscribers: usize) -> Self {
        let listening = Arc::new(AtomicUsize::new(subscribers));
        let connect = |worker| {
            let store = RedisStore::from_url(&url, NAMESPACE).unwrap();
            let listening = Arc::clone(&listening);
            async move {
                store.sync(BREAKER, None).await.unwrap();
                if worker < subscribers {
                    let announcements = store.listen().await.unwrap();
                    tokio::spawn(async move {
                        announcements.count().await;
                        listening.fetch_sub(1, Relaxed);
                    });
                }
                store
            }
        };
        // With few at a time, none is so slow that a second connection is opened beside it.
        let stores = stream::iter(0..=workers).map(connect).buffered(8).collect().await;
        Self { stores, subscribers: listening, replay: Replay::new(BREAKER) }
    }

    /// Returns how long after its time each request was answered.
    async fn replay(self: Arc<Self>, requests: Vec<Request>) -> Vec<Duration> {
        // If one of these overtook another, Redis could be left in an epoch that refuses all counts.
        let (won, others) =
            requests.into_iter().partition(|it| matches!(it.kind, Kind::Swap { won: true, .. }));
        let lists = by_worker(others, self.stores.len() - 1).into_iter().chain([won]);
        let started = Instant::now();
        let tasks = lists.enumerate().map(|(nth, requests)| {
            let crowd = Arc::clone(&self);
            tokio::spawn(async move {
                let mut delays = Vec::new();
                for Request { at, kind, .. } in requests {
                    sleep_until(started + at).await;
                    crowd.replay.send(&crowd.stores[nth], &kind).await;
                    delays.push((started + at).elapsed());
                }
                delays
            })
        });
        join_all(tasks).await.into_iter().flat_map(Result::unwrap).collect()
    }
}
