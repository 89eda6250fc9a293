//! One instance of a service that calls the upstream through the breaker.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use fleetbreak::{CallError, Fleet, Policy};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::mpsc::{self, UnboundedSender};

pub const CALLS_A_SECOND: u32 = 25;
pub const TIMEOUT: Duration = Duration::from_millis(500);
/// Set for a worker that is a process of its own.
pub const UPSTREAM_VARIABLE: &str = "FLEET_DEMO_UPSTREAM";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Call {
    Served,
    Failed,
    Rejected,
}

pub async fn run(fleet: Fleet, url: String, reports: UnboundedSender<Call>) -> anyhow::Result<()> {
    let breaker = fleet.breaker(crate::BREAKER, Policy::default())?;
    let client = reqwest::Client::builder().timeout(TIMEOUT).no_proxy().build()?;
    let mut arrivals = tokio::time::interval(Duration::from_secs(1) / CALLS_A_SECOND);
    while !reports.is_closed() {
        arrivals.tick().await;
        let (breaker, request, reports) = (breaker.clone(), client.get(&url), reports.clone());
        tokio::spawn(async move {
            let fetch_rate = async || request.send().await?.error_for_status()?.text().await;
            reports.send(match breaker.call(fetch_rate).await {
                Ok(_rate) => Call::Served,
                Err(CallError::Failed(_)) => Call::Failed,
                Err(CallError::Rejected(_)) => Call::Rejected,
            })
        });
    }
    fleet.shutdown().await;
    Ok(())
}

/// Prints each call on a line, until nobody reads them.
pub async fn run_as_process(fleet: Fleet, url: String) -> anyhow::Result<()> {
    let (reports, mut calls) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(call) = calls.recv().await {
            writeln!(std::io::stdout(), "{}", serde_json::to_string(&call)?)?;
        }
        anyhow::Ok(())
    });
    run(fleet, url, reports).await
}

/// Starts this program again as a worker, and passes on what it prints.
pub async fn supervise_process(url: String, reports: UnboundedSender<Call>) -> anyhow::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(UPSTREAM_VARIABLE, url).stdout(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn()?;
    let mut lines = BufReader::new(process.stdout.take().context("no pipe")?).lines();
    while let Some(line) = lines.next_line().await? {
        reports.send(serde_json::from_str(&line)?)?;
    }
    anyhow::bail!("its process ended")
}
