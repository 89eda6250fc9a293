//! What the environment says.

use std::env::{self, VarError};
use std::path::PathBuf;

use anyhow::Context;
use fleetbreak::{Fleet, FleetBuilder, MemoryStore, RedisStore};

pub struct Config {
    pub listen: String,
    pub database: PathBuf,
    pub rates_url: Option<String>,
    redis_url: Option<String>,
}

impl Config {
    pub fn from_env() -> anyhow::Result<Self> {
        let scratch = || env::temp_dir().join("fleetbreak-orders.db");
        Ok(Self {
            listen: variable("LISTEN")?.unwrap_or_else(|| "127.0.0.1:8142".into()),
            database: variable("DATABASE")?.map_or_else(scratch, PathBuf::from),
            rates_url: variable("RATES_URL")?,
            redis_url: variable("REDIS_URL")?,
        })
    }

    /// It connects when first used, so the service starts and serves while Redis is down.
    pub fn fleet(&self) -> anyhow::Result<FleetBuilder> {
        let Some(url) = &self.redis_url else { return Ok(Fleet::builder(MemoryStore::new())) };
        Ok(Fleet::builder(RedisStore::from_url(url, "orders").context("cannot use REDIS_URL")?))
    }
}

/// An empty variable is one that is not set.
fn variable(name: &str) -> anyhow::Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => anyhow::bail!("{name} is not UTF-8"),
    }
}
