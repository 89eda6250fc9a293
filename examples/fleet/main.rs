//! A fleet of workers rides out an upstream that is healthy, then hangs, then recovers.
//!
//! ```sh
//! cargo run --example fleet                                    # workers are tasks
//! REDIS_URL=redis://127.0.0.1:6379 cargo run --example fleet   # workers are processes
//! cargo run --example fleet --features dashboard               # watch it in a browser too
//! ```

mod timeline;
mod upstream;
mod worker;

use std::env;
use std::time::Duration;

use anyhow::Context;
use fleetbreak::{Fleet, MemoryStore, Policy, RedisStore};
use timeline::Timeline;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use upstream::Upstream;

const WORKERS: usize = 6;
const NAMESPACE: &str = "demo";
const BREAKER: &str = "rates";
/// What the upstream does, and for how many seconds.
const SCRIPT: [(Mood, u32); 3] = [(Mood::Healthy, 4), (Mood::Hanging, 10), (Mood::Healthy, 8)];

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Healthy,
    Hanging,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let redis_url = env::var("REDIS_URL").ok().filter(|url| !url.is_empty());
    let memory = MemoryStore::new();
    // Each worker has a fleet of its own. All that they have in common is the store.
    let join_fleet = || {
        anyhow::Ok(match &redis_url {
            Some(url) => Fleet::new(RedisStore::from_url(url, NAMESPACE).context("REDIS_URL")?),
            None => Fleet::new(memory.clone()),
        })
    };
    let fleet = join_fleet()?;
    if let Ok(url) = env::var(worker::UPSTREAM_VARIABLE) {
        return worker::run_as_process(fleet, url).await;
    }

    fleet.connect().await.context("cannot use the Redis at REDIS_URL")?;
    let breaker = fleet.breaker(BREAKER, Policy::default())?;
    breaker.release().await?;
    breaker.reset().await?;

    #[cfg(feature = "dashboard")]
    serve_dashboard(&fleet).await?;
    let upstream = Upstream::start().await?;
    let (reports, mut outcomes) = mpsc::unbounded_channel();
    let mut workers = JoinSet::new();
    for _ in 0..WORKERS {
        let (url, reports) = (upstream.url.clone(), reports.clone());
        match redis_url {
            Some(_) => workers.spawn(worker::supervise_process(url, reports)),
            None => workers.spawn(worker::run(join_fleet()?, url, reports)),
        };
    }

    let mut timeline = Timeline::start(redis_url.is_some());
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.tick().await;
    for (mood, lasts) in SCRIPT {
        upstream.set(mood);
        for _ in 0..lasts {
            seconds.tick().await;
            if let Some(ended) = workers.try_join_next() {
                return ended?.context("a worker failed");
            }
            let calls = std::iter::from_fn(|| outcomes.try_recv().ok());
            timeline.add_second(mood, calls, &breaker.snapshot().await);
        }
    }
    timeline.finish();
    workers.shutdown().await;
    Ok(())
}

#[cfg(feature = "dashboard")]
async fn serve_dashboard(fleet: &Fleet) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("The dashboard is at http://{}/ while this runs.", listener.local_addr()?);
    let dashboard = fleetbreak::observe::Dashboard::new(fleet).title(NAMESPACE);
    tokio::spawn(axum::serve(listener, dashboard.router()).into_future());
    Ok(())
}
