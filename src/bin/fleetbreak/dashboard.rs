//! `dashboard`.

use std::io;

use fleetbreak::observe::Dashboard;
use tokio::net::TcpListener;

use crate::alerts::Alerts;
use crate::failure::Failure;
use crate::output::{complain, print};
use crate::target::Target;
use crate::webhook::Webhook;

#[derive(clap::Args)]
pub struct Options {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7380")]
    #[arg(value_parser = host_and_port)]
    listen: String,
    /// Turn on the buttons for orders, for those who know this secret of 16 characters or more
    #[arg(long, env = "FLEETBREAK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A host name to answer to, besides localhost and IP addresses; repeat it for more
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Post to this URL, in Slack's form, when an incident begins and when it ends
    #[arg(long, value_name = "URL", env = "FLEETBREAK_WEBHOOK", hide_env_values = true)]
    webhook: Option<String>,
}

/// A port alone would otherwise fail in the resolver's words.
fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_whole = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
    let whole = text.rsplit_once(':').is_some_and(is_whole).then(|| text.into());
    whole.ok_or("give a host and a port, such as 127.0.0.1:7380")
}

/// Starts without Redis too: that is when the page is wanted, and it says what is wrong.
pub async fn serve(target: &Target, options: Options) -> Result<(), Failure> {
    let Options { listen, token, allow_host, webhook } = options;
    let webhook = webhook.as_deref().map(Webhook::start).transpose()?;
    let access = if token.is_some() { "orders need the token" } else { "read-only" };
    let dashboard = Dashboard::new(&target.fleet).title(&target.namespace);
    let dashboard = allow_host.iter().fold(dashboard, Dashboard::allow_host);
    let dashboard = token.into_iter().try_fold(dashboard, Dashboard::token)?;

    let listener = TcpListener::bind(&listen)
        .await
        .map_err(|error| Failure::Plain(format!("cannot listen on {listen}: {error}")))?;
    let (address, stopped) = (listener.local_addr()?, stop_signal()?);
    print(format_args!("The dashboard is at http://{address}/ ({access})\n"))?;
    if !address.ip().is_loopback() {
        complain("anyone who can reach this address can read the dashboard, and it has no TLS");
    }
    let fleet = target.fleet.clone();
    tokio::spawn(async move { fleet.connect().await.map_err(|it| complain(Failure::from(it))) });
    let alerts = async {
        match &webhook {
            Some(webhook) => Alerts::new(&target.fleet, &target.namespace, webhook).follow().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        served = axum::serve(listener, dashboard.router()) => served?,
        never = alerts => match never {},
        () = stopped => {}
    }
    if let Some(webhook) = webhook {
        webhook.finish().await;
    }
    Ok(())
}

/// As the first process of a container, this would otherwise ignore both signals.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = int.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
