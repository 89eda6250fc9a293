//! An orders service that converts each total with a rate from a vendor.
//!
//! ```text
//! cargo run --example orders
//! curl 127.0.0.1:8142/orders -d '{"customer": "Ada", "totalCents": 12900, "currency": "GBP"}'
//! ```
//!
//! | Variable | |
//! |---|---|
//! | `LISTEN` | Default: `127.0.0.1:8142`. |
//! | `DATABASE` | A SQLite file. Default: `fleetbreak-orders.db` in the temporary directory. |
//! | `REDIS_URL` | Shares the breaker with other instances, in the namespace `orders`. |
//! | `RATES_URL` | The vendor. Without it a built-in one starts, and logs how to break it. |
//!
//! With the `metrics` feature it serves `/metrics`. The calls to fleetbreak are in `rates.rs`, and
//! `api.rs` shows where they belong in a request.

mod api;
pub mod config;
mod database;
mod order;
mod problem;
mod rates;
pub mod vendor;

use anyhow::Context;
use fleetbreak::Fleet;
use tokio::net::TcpListener;

use self::config::Config;
use self::database::Database;
use self::rates::Rates;
use self::vendor::Vendor;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let config = Config::from_env()?;
    serve(&config, &config.fleet()?.build()).await
}

/// Serves until the process is told to stop.
pub async fn serve(config: &Config, fleet: &Fleet) -> anyhow::Result<()> {
    #[cfg(feature = "metrics")]
    let metrics = api::metrics()?;
    let rates_url = match &config.rates_url {
        Some(url) => url.clone(),
        None => {
            let url = Vendor::start().await?.url;
            tracing::info!("to break the vendor: curl -X PUT {url}/mode/broken");
            tracing::info!("its other modes are healthy, slow, flaky and not-json");
            url
        }
    };
    let rates = Rates::new(fleet, &rates_url).context("cannot use RATES_URL")?;
    let database = Database::open(&config.database)
        .with_context(|| format!("cannot open DATABASE {}", config.database.display()))?;
    let routes = api::routes(rates, database);
    #[cfg(feature = "metrics")]
    let routes = routes.route("/metrics", metrics);

    let stop = stop_signal()?;
    let listener = TcpListener::bind(&config.listen).await;
    let listener = listener.with_context(|| format!("cannot LISTEN on {}", config.listen))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, api::with_json_errors(routes)).with_graceful_shutdown(stop).await?;
    fleet.shutdown().await;
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or(()) })
}
