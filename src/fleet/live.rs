//! Settings that an operator makes while the fleet runs.

use std::time::{Duration, SystemTime};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::error::Error;
use super::force::check_terms;
use super::serialize;
#[cfg(feature = "toml")]
use crate::policy::SettingsError;
use crate::policy::{Policy, WrittenKeys};
use crate::replica::{Amendment, Order};
use crate::rules::system_time;

/// The keys whose effect can be worked out from the counts of calls that another policy admits.
const SHADOW_KEYS: [&str; 6] =
    ["trip", "window", "open_for", "max_open_for", "successes_to_close", "outage_rule"];

/// Keys to lay over every worker's code and settings file, with
/// [`Operator::set`](crate::Operator::set).
///
/// They are those of a breaker's table in a [settings file](crate::Settings), and any serde source
/// gives them in that shape. From a [`Policy`] come the keys that it sets.
///
/// ```
/// # use std::time::Duration;
/// use fleetbreak::{LiveSettings, Policy, Trip};
///
/// # async fn loosen(fleet: &fleetbreak::Fleet) -> anyhow::Result<()> {
/// let looser = LiveSettings::from(Policy::builder().trip(Trip::failure_count(8)).build()?);
/// fleet.operator("rates")?.set(looser.lasting(Duration::from_secs(7200))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct LiveSettings {
    keys: WrittenKeys,
    is_shadow: bool,
    lasting: Option<Duration>,
    reason: Option<String>,
}

impl LiveSettings {
    fn new(keys: WrittenKeys) -> Self {
        Self { keys, is_shadow: false, lasting: None, reason: None }
    }

    /// Reads keys such as `trip = { failure_count = 8 }`.
    ///
    /// # Errors
    ///
    /// Names the key that is unknown, of the wrong form or out of range.
    #[cfg(feature = "toml")]
    pub fn from_toml(text: &str) -> Result<Self, SettingsError> {
        WrittenKeys::from_toml(text).map(Self::new)
    }

    /// Ends by itself after `duration`: 1 ms to 365 days.
    pub fn lasting(self, duration: Duration) -> Self {
        Self { lasting: Some(duration), ..self }
    }

    /// Tells other operators why: one line of up to 256 bytes.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()).filter(|reason| !reason.is_empty()), ..self }
    }

    /// Only tries the keys, beside the enforced policy. A snapshot's
    /// [`shadow`](crate::Snapshot::shadow) then says what they would have refused.
    ///
    /// These can be tried: `trip`, `window`, `open_for`, `max_open_for`, `successes_to_close` and
    /// `outage_rule`.
    pub fn in_shadow(self) -> Self {
        Self { is_shadow: true, ..self }
    }

    pub(super) fn into_order(self, by: &str) -> Result<Order, Error> {
        let Self { keys, is_shadow, lasting, reason } = self;
        check_terms("a live setting", lasting, reason.as_deref())?;
        if keys.0.is_empty() {
            return Err(Error::Invalid("the live settings have no key".into()));
        }
        if let Some(key) = keys.0.keys().find(|key| is_shadow && !SHADOW_KEYS.contains(&&***key)) {
            let allowed = SHADOW_KEYS.join(", ");
            return Err(Error::Invalid(format!(
                "`{key}` cannot be tried in shadow; only {allowed}"
            )));
        }
        let amendment = Amendment { keys, is_shadow, by: by.into(), reason, ..Default::default() };
        Ok(Order::Set { amendment, lasting })
    }
}

impl From<Policy> for LiveSettings {
    fn from(policy: Policy) -> Self {
        Self::new(WrittenKeys::of_policy(&policy))
    }
}

impl<'de> Deserialize<'de> for LiveSettings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let layer = WrittenKeys::deserialize(from)?.to_layer().map_err(D::Error::custom)?;
        Ok(Self::new(WrittenKeys::of_layer(&layer)))
    }
}

/// [`LiveSettings`] that have been set, and still hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LiveChange {
    /// The keys as TOML, one a line.
    pub keys: String,
    /// Whether they are [only tried](LiveSettings::in_shadow).
    pub is_shadow: bool,
    /// When they were set, by the store's clock.
    #[serde(serialize_with = "serialize::timestamp")]
    pub at: SystemTime,
    /// When they end, if they have a deadline.
    #[serde(serialize_with = "serialize::optional_timestamp")]
    pub until: Option<SystemTime>,
    /// Who set them.
    pub by: String,
    /// Why.
    pub reason: Option<String>,
}

impl LiveChange {
    pub(super) fn of(amendment: &Amendment) -> Self {
        Self {
            keys: amendment.keys.to_toml(),
            is_shadow: amendment.is_shadow,
            at: system_time(amendment.at),
            until: amendment.until.map(system_time),
            by: amendment.by.clone(),
            reason: amendment.reason.clone(),
        }
    }
}
