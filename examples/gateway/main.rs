//! A gateway over two providers of streamed text, which keeps within what each has sold us.
//!
//! ```text
//! cargo run --example gateway --features toml
//! curl -iN '127.0.0.1:8143/chat?max_tokens=100&priority=low' -d 'How do I make tea?'
//! ```
//!
//! Ask a few times at once, or a dozen times in a minute, and the answers come from the second
//! provider. Once that is full too, the gateway says when to come back. No provider sends a 429.
//!
//! | Variable | |
//! |---|---|
//! | `LISTEN` | Default: `127.0.0.1:8143`. |
//! | `REDIS_URL` | Shares the limits with other instances, in the namespace `gateway`. |
//! | `SETTINGS` | A file in place of `settings.toml`. |
//! | `PROVIDERS` | `name=url,name=url`, the best first. Without it two built-in ones start. |
//! | `REPLICAS` | The same in place of `PROVIDERS`, for ones that share the calls evenly. |
//!
//! `chat.rs` has the call itself.

mod chat;
pub mod vendor;

use std::time::Duration;

use anyhow::Context;
use fleetbreak::http::{Client, Endpoint};
use fleetbreak::{Breaker, Fleet, FleetBuilder, Group, MemoryStore, Policy, RedisStore, Settings};
use tokio::net::TcpListener;

use self::vendor::{Plan, Vendor};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    serve(&fleet()?.build()).await
}

pub fn fleet() -> anyhow::Result<FleetBuilder> {
    let settings = match variable("SETTINGS") {
        Some(path) => Settings::from_toml_file(path)?,
        None => Settings::from_toml(include_str!("settings.toml"))?,
    };
    let fleet = match variable("REDIS_URL") {
        Some(url) => Fleet::builder(RedisStore::from_url(&url, "gateway")?),
        None => Fleet::builder(MemoryStore::new()),
    };
    Ok(fleet.settings(settings))
}

/// Serves until Ctrl-C.
pub async fn serve(fleet: &Fleet) -> anyhow::Result<()> {
    let providers = match (variable("PROVIDERS"), variable("REPLICAS")) {
        (Some(list), _) => Group::in_order(members(fleet, &list)?)?,
        (None, Some(list)) => Group::spread(members(fleet, &list)?)?,
        (None, None) => Group::in_order(members(fleet, &start_vendors().await?)?)?,
    };
    let client = Client::builder(fleet).configure(|reqwest| reqwest.no_proxy()).build()?;

    let address = variable("LISTEN").unwrap_or_else(|| "127.0.0.1:8143".into());
    let listener = TcpListener::bind(&address).await;
    let listener = listener.with_context(|| format!("cannot LISTEN on {address}"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let stop = async { tokio::signal::ctrl_c().await.unwrap_or(()) };
    axum::serve(listener, chat::routes(client, providers)).with_graceful_shutdown(stop).await?;
    // Other instances can have this one's places and spare tokens at once.
    fleet.shutdown().await;
    Ok(())
}

/// Each provider has a breaker of its own, which takes its limits from the settings by its name.
fn members(fleet: &Fleet, list: &str) -> anyhow::Result<Vec<(Breaker, Endpoint)>> {
    let member = |item: &str| {
        let (name, url) = item.split_once('=').context("a provider is given as name=url")?;
        Ok((fleet.breaker(name, Policy::default())?, Endpoint::new(url)?))
    };
    list.split(',').map(member).collect()
}

async fn start_vendors() -> std::io::Result<String> {
    let (per, pace) = (Duration::from_secs(60), Duration::from_millis(50));
    let acme = Vendor::start(Plan { tokens: 300, per, streams: 2, pace }).await?;
    let zenith = Vendor::start(Plan { tokens: 1_000, per, streams: 4, pace }).await?;
    tracing::info!("to count the 429s: curl {}/usage {}/usage", acme.url, zenith.url);
    Ok(format!("acme={},zenith={}", acme.url, zenith.url))
}

/// An empty variable is one that is not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
