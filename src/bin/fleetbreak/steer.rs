//! `open`, `close`, `release` and `reset`.

use std::time::Duration;

use fleetbreak::observe::{Order, Report};
use fleetbreak::{Force, Store};
use tokio::time::{Instant, sleep, timeout};

use crate::failure::Failure;
use crate::subject::{Done, Subject};
use crate::target::{LISTING_LIMIT, RETRY_EVERY, Target, patiently};
use crate::words;

/// A Redis that has just restarted knows no name until a worker syncs, which one that is in use
/// does within a second.
const UNKNOWN_AFTER: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Breakers {
    #[command(flatten)]
    subject: Subject,
    /// Go ahead even if no worker has used this name
    #[arg(long)]
    create: bool,
}

#[derive(clap::Args)]
pub struct Terms {
    /// End the override after this long, such as 10m [default: until released]
    #[arg(long = "for", value_name = "DURATION", value_parser = fleetbreak::parse_duration)]
    lasting: Option<Duration>,
    /// Tell other operators why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Terms {
    pub fn of(self, force: Force) -> Order {
        let force = force.reason(self.reason.unwrap_or_default());
        Order::Force(self.lasting.into_iter().fold(force, Force::lasting))
    }
}

pub async fn steer(
    target: &Target,
    Breakers { subject, create }: Breakers,
    order: Order,
    json: bool,
) -> Result<(), Failure> {
    let give = async |name: &str| give(target, name, &order, create).await;
    let names = subject.for_each(target, json, give).await?;
    let _ = timeout(LISTING_LIMIT, until_listed(&target.store, &names)).await;
    Ok(())
}

async fn give(target: &Target, name: &str, order: &Order, create: bool) -> Result<Report, Failure> {
    let fleet = &target.fleet;
    let attempt = async || {
        let started = Instant::now();
        while started.elapsed() < UNKNOWN_AFTER {
            let after = match create {
                true => order.give_or_create(fleet, name).await?,
                false => order.give(fleet, name).await?,
            };
            if let Some(after) = after {
                return Ok(Report::from(after));
            }
            sleep(RETRY_EVERY).await;
        }
        Err(target.unknown(name, "see `fleetbreak list`, or add --create").await)
    };
    patiently(attempt).await.map_err(|failure| match failure {
        Failure::Store(_) => Failure::Plain(format!("the order is not confirmed: {failure}")),
        _ => failure,
    })
}

impl Done for Report {
    fn line(&self) -> String {
        words::one_line(self)
    }
}

/// The index is written in the background. To exit first could leave an override that `list` and
/// the dashboard do not show.
async fn until_listed(store: &impl Store, names: &[String]) {
    let lacks_any = |listed: Vec<String>| !names.iter().all(|name| listed.contains(name));
    while store.list().await.is_ok_and(lacks_any) {
        sleep(RETRY_EVERY).await;
    }
}
