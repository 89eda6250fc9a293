//! The orders: `open`, `close`, `release`, `reset`, `set`, `unset` and `delete`.

use std::time::Duration;

use fleetbreak::observe::{Order, Report};
use fleetbreak::{Force, LiveSettings, Store};
use tokio::time::{Instant, sleep, timeout};

use crate::failure::Failure;
use crate::run::Memory;
use crate::subject::Subject;
use crate::table::Cell;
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
    /// Who the history says gave the order [default: $USER@host]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

#[derive(clap::Args)]
struct Terms {
    /// End it after this long, such as 10m [default: never]
    #[arg(long = "for", value_name = "DURATION", value_parser = fleetbreak::parse_duration)]
    lasting: Option<Duration>,
    /// Tell other operators why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct Override {
    #[command(flatten)]
    terms: Terms,
    /// Go ahead even if this ends sooner than the override that it replaces
    #[arg(long)]
    replace: bool,
}

impl Override {
    pub fn of(self, force: Force) -> Order {
        let Terms { lasting, reason } = self.terms;
        let force =
            lasting.into_iter().fold(force.reason(reason.unwrap_or_default()), Force::lasting);
        Order::Force(if self.replace { force } else { force.unless_shorter() })
    }
}

#[derive(clap::Args)]
pub struct Change {
    /// Keys of a breaker's table in a settings file, such as 'trip = { failure_count = 8 }'
    #[arg(value_name = "TOML")]
    keys: Vec<String>,
    #[command(flatten)]
    terms: Terms,
    /// Only try the keys beside the enforced policy; `show` says what they would have refused
    #[arg(long)]
    shadow: bool,
}

impl Change {
    pub fn order(self) -> Result<Order, Failure> {
        if self.keys.is_empty() {
            let example = "set rates 'timeout = \"2s\"'";
            return Err(Failure::Plain(format!("give a breaker and its keys, as in: {example}")));
        }
        let Terms { lasting, reason } = self.terms;
        let keys = LiveSettings::from_toml(&self.keys.join("\n"))
            .map_err(|error| Failure::Plain(format!("nothing was set: {error}")))?;
        let keys = keys.reason(reason.unwrap_or_default());
        let keys = lasting.into_iter().fold(keys, LiveSettings::lasting);
        Ok(Order::Set(if self.shadow { keys.in_shadow() } else { keys }))
    }
}

#[derive(clap::Args)]
pub struct Removal {
    /// The keys to remove [default: all]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// Remove only the keys that are tried in shadow
    #[arg(long, conflicts_with = "keys")]
    shadow: bool,
}

impl Removal {
    pub fn order(self) -> Order {
        if self.shadow { Order::UnsetShadow } else { Order::Unset(self.keys) }
    }
}

pub async fn steer(
    target: &Target,
    breakers: Breakers,
    order: Order,
    json: bool,
) -> Result<(), Failure> {
    let give = async |name: &str| breakers.give(target, name, &order).await;
    let names = breakers.subject.for_each(target, json, give, |it| describe(&order, it)).await?;
    if matches!(order, Order::Release | Order::Delete) {
        // A job on this host would otherwise go by the override until it next reaches Redis.
        names.iter().for_each(|name| Memory::new(target, name).forget());
    }
    if order != Order::Delete {
        let _ = timeout(LISTING_LIMIT, until_listed(&target.store, &names)).await;
    }
    Ok(())
}

impl Breakers {
    async fn give(&self, target: &Target, name: &str, order: &Order) -> Result<Report, Failure> {
        let (fleet, author) = (&target.fleet, self.by.as_deref());
        let attempt = async || {
            let started = Instant::now();
            while started.elapsed() < UNKNOWN_AFTER {
                let after = match self.create && *order != Order::Delete {
                    true => order.give_or_create_as(fleet, name, author).await?,
                    false => order.give_as(fleet, name, author).await?,
                };
                if let Some(after) = after {
                    return Ok(Report::from(after));
                }
                sleep(RETRY_EVERY).await;
            }
            let or_create = if *order == Order::Delete { "" } else { ", or add --create" };
            Err(target.unknown(name, &format!("see `fleetbreak list`{or_create}")).await)
        };
        patiently(attempt).await.map_err(|failure| match failure {
            Failure::Store(_) => Failure::Plain(format!("the order is not confirmed: {failure}")),
            _ => failure,
        })
    }
}

/// What `order` has left, in one line.
fn describe(order: &Order, after: &Report) -> String {
    let it = after.snapshot();
    let line = match order {
        Order::Delete if after.state().is_some() => format!("deleted; it was {}", it.state),
        Order::Delete => "deleted".into(),
        Order::Set(_) | Order::Unset(_) | Order::UnsetShadow => {
            words::all_live(it).unwrap_or("no live settings".into())
        }
        _ => return words::one_line(after),
    };
    Cell::new(format_args!("{}: {line}", it.name)).to_string()
}

/// The index is written in the background. To exit first could leave an override that `list` and
/// the dashboard do not show.
async fn until_listed(store: &impl Store, names: &[String]) {
    let lacks_any = |listed: Vec<String>| !names.iter().all(|name| listed.contains(name));
    while store.list().await.is_ok_and(lacks_any) {
        sleep(RETRY_EVERY).await;
    }
}
