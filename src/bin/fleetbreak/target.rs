//! The fleet that a command is aimed at.

use std::path::PathBuf;
use std::time::Duration;

use fleetbreak::{Fleet, RedisStore, Settings, Snapshot, Store, StoreError};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::failure::Failure;
use crate::names;
use crate::output::complain;

/// The two add up to the limit on one request. An operator may be far from Redis, and no caller's
/// latency is at stake.
const STORE_TIMEOUT: Duration = Duration::from_secs(1);
pub const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// Leaves time to start and to report, within the 5 s after which a command has always ended.
const RETRY_FOR: Duration = Duration::from_secs(4);
pub const RETRY_EVERY: Duration = Duration::from_millis(100);
pub const LISTING_LIMIT: Duration = Duration::from_millis(500);

// None has a default, so that no order reaches the wrong fleet by omission.
#[derive(clap::Args)]
pub struct Options {
    /// The fleet's Redis, such as redis://127.0.0.1:6379
    #[arg(long, global = true, display_order = 100, value_name = "URL")]
    #[arg(env = "REDIS_URL", hide_env_values = true)]
    redis: Option<String>,
    /// The namespace that the fleet's workers use
    #[arg(long, global = true, display_order = 100, env = "FLEETBREAK_NAMESPACE")]
    namespace: Option<String>,
    /// A settings file: its [cli] table stands in for --redis and --namespace, and `run` takes its
    /// breakers' policies
    #[arg(long, global = true, display_order = 100, value_name = "FILE")]
    #[arg(env = "FLEETBREAK_SETTINGS")]
    settings: Option<PathBuf>,
}

pub struct Target {
    pub store: RedisStore,
    pub fleet: Fleet,
    /// The URL, without its user and password.
    pub address: String,
    pub namespace: String,
    pub settings: Settings,
}

impl Target {
    /// The breakers' names, or none if Redis does not give them soon.
    pub async fn names(&self) -> Vec<String> {
        timeout(LISTING_LIMIT, self.store.list())
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// The error for a name that the store does not hold.
    pub async fn unknown(&self, name: &str, advice: &str) -> Failure {
        let advice = match names::near(name, &self.names().await).first() {
            Some(other) => format!("did you mean \"{other}\"?"),
            None => advice.into(),
        };
        let namespace = &self.namespace;
        Failure::Plain(format!(
            "no breaker called \"{name}\" in the namespace {namespace}; {advice}"
        ))
    }

    /// The breaker called `name`, with or without the spaces around it.
    pub async fn find(&self, name: &str) -> Result<Snapshot, Failure> {
        let mut found = self.fleet.inspect(name).await?;
        if found.is_none() && name != name.trim() {
            found = self.fleet.inspect(name.trim()).await?;
        }
        match found {
            Some(found) => Ok(found),
            None => Err(self.unknown(name, "see `fleetbreak list`").await),
        }
    }
}

impl Options {
    pub fn resolve(self, needs_policies: bool) -> Result<Target, Failure> {
        let needs_file = needs_policies || self.redis.is_none() || self.namespace.is_none();
        let settings = match self.settings.map(Settings::from_toml_file).transpose() {
            Ok(settings) => settings.unwrap_or_default(),
            Err(error) if needs_file => return Err(Failure::Plain(error.to_string())),
            // A typo in the file must not hold up an operator during an incident.
            Err(error) => {
                complain(format_args!("going on without the settings file: {error}"));
                Settings::default()
            }
        };
        let missing = |how: &str| Failure::Plain(format!("say which {how}"));
        let url = self.redis.or_else(|| settings.redis_url().map(Into::into));
        let url = url.ok_or_else(|| missing("Redis, with --redis or REDIS_URL"))?;
        let namespace = self.namespace.or_else(|| settings.namespace().map(Into::into));
        let namespace =
            namespace.ok_or_else(|| missing("fleet, with --namespace or FLEETBREAK_NAMESPACE"))?;
        let store = RedisStore::from_url(&url, &namespace)
            .map_err(|error| Failure::Plain(error.to_string()))?;
        let address = url.rsplit('@').next().unwrap_or_default().rsplit("://").next();
        let address = address.unwrap_or_default().into();
        Ok(Target { fleet: fleet_on(store.clone()), store, address, namespace, settings })
    }
}

pub fn fleet_on(store: impl Store) -> Fleet {
    Fleet::builder(store).store_timeout(STORE_TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build()
}

/// Repeats `attempt` while the store fails, for long enough to ride out a restart.
pub async fn patiently<T>(attempt: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
    let deadline = Instant::now() + RETRY_FOR;
    let mut last_error = StoreError::new("it did not answer in time");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Err(Failure::Store(error))) => last_error = error,
            Ok(ended) => return ended,
            Err(_) => break,
        }
        sleep(RETRY_EVERY).await;
    }
    Err(last_error.into())
}
