//! A fleet on a clock that the test moves.

use std::pin::pin;
use std::time::Duration;

use fleetbreak::http::{Client, ClientBuilder, Guard, Retry};
use fleetbreak::{
    Breaker, Clock, Counts, Fleet, ManualClock, Policy, Settings, State, Trip, Window,
};
use futures_util::FutureExt;

use crate::support::{PATIENCE, ms, secs};

pub const NAME: &str = "upstream";
pub const OPEN_FOR: Duration = secs(20);
/// Over sockets, so that a test need not move the clock between attempts.
pub const AT_ONCE: Retry = Retry::attempts(3).first_wait(Duration::ZERO);

pub struct Rig {
    pub clock: ManualClock,
    pub fleet: Fleet,
    /// The breaker called [`NAME`].
    pub breaker: Breaker,
}

impl Rig {
    /// Its circuit does not open.
    pub fn new() -> Self {
        Self::opening_at(1000)
    }

    /// Its window outlasts the test, and one probe closes its circuit.
    pub fn opening_at(failures: u32) -> Self {
        let policy = Policy::builder().trip(Trip::failure_count(failures));
        let policy = policy.window(Window::sliding(secs(3600))).open_for(OPEN_FOR);
        Self::with(policy.successes_to_close(1).ramp(Duration::ZERO).build().unwrap())
    }

    pub fn with(policy: Policy) -> Self {
        let clock = ManualClock::new();
        let fleet = Fleet::with_clock(clock.clone());
        Self { breaker: fleet.breaker(NAME, policy).unwrap(), clock, fleet }
    }

    /// A [new](Self::new) one that has been [given](Self::configure) these `keys`.
    pub fn configured(keys: &str) -> Self {
        let rig = Self::new();
        rig.configure(keys);
        rig
    }

    /// One attempt and no wait between attempts, unless `keys` has others.
    pub fn configure(&self, keys: &str) {
        let file = format!("[default]\nattempts = 1\nfirst_wait = 0\n[breakers.{NAME}]\n{keys}");
        self.fleet.set_settings(Settings::from_toml(&file).unwrap());
    }

    pub fn guard(&self) -> Guard {
        Guard::new(&self.fleet).named(NAME)
    }

    /// A client that makes one attempt.
    pub fn client(&self) -> Client {
        builder(self.guard()).build().unwrap()
    }

    pub fn retrying_client(&self) -> Client {
        builder(self.guard()).retry(AT_ONCE).build().unwrap()
    }

    pub async fn counts(&self) -> Counts {
        self.fleet.flush().await;
        self.breaker.snapshot().await.counts
    }

    /// Successes and failures.
    pub async fn tally(&self) -> (u64, u64) {
        let counts = self.counts().await;
        (counts.succeeded, counts.failed)
    }

    pub async fn state(&self) -> State {
        self.fleet.flush().await;
        self.breaker.snapshot().await.state
    }

    /// Moves the clock until `work`, which does no I/O, is done. Returns how long that took.
    pub fn finish<F: Future>(&self, work: F) -> (F::Output, Duration) {
        let (mut work, started) = (pin!(tokio::task::unconstrained(work)), self.clock.now());
        for _ in 0..100_000 {
            // Once to ask the store, once to hear its answer, and so on.
            if let Some(output) = (0..8).find_map(|_| work.as_mut().now_or_never()) {
                return (output, self.clock.now() - started);
            }
            self.clock.advance(ms(10));
        }
        panic!("the work never ended");
    }

    /// Runs `work` until `reached`, checks that it goes on waiting for `time`, and then finishes it.
    pub async fn stall<F: Future>(
        &self,
        work: F,
        reached: impl Future,
        time: Duration,
    ) -> F::Output {
        let mut work = pin!(work);
        tokio::select! {
            biased;
            _ = &mut work => panic!("it ended before it stalled"),
            _ = patiently(reached) => {}
        }
        self.clock.advance(time - ms(1));
        assert!(work.as_mut().now_or_never().is_none(), "it gave up early");
        self.clock.advance(ms(1));
        patiently(work).await
    }
}

/// One attempt, no proxy, and no real timer that a busy machine could trip.
pub fn builder(guard: impl Into<Guard>) -> ClientBuilder {
    Client::builder(guard).retry(Retry::never()).connect_timeout(PATIENCE).configure(plain)
}

pub fn reqwest_client() -> reqwest::Client {
    plain(reqwest::Client::builder()).build().unwrap()
}

/// Loading the system's certificates is most of the cost of a client.
pub fn plain(reqwest: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
    reqwest.no_proxy().tls_certs_only([])
}

pub async fn patiently<F: Future>(work: F) -> F::Output {
    tokio::time::timeout(PATIENCE, work).await.expect("it should have ended by now")
}

/// All that logging an error could print.
pub fn printed(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(|error| format!("{error} {error:?}\n")).collect()
}
