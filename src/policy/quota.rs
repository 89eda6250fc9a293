//! A limit on what the whole fleet may spend in any stretch of time.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::check::{self, Checked, DAY};
use super::error::PolicyError;
use super::keys::keys;
use super::value::{Value, ValueOf, one_of, plain_values};

const MAX_QUOTAS: usize = 4;
/// Sums of many such amounts are still exact in Lua's numbers.
const MAX_LIMIT: u64 = 1_000_000_000_000;
const PERIODS: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY.saturating_mul(31);

/// How much the whole fleet may spend in any stretch of time of one length.
///
/// ```
/// use std::time::Duration;
/// use fleetbreak::{Policy, Quota};
///
/// let policy = Policy::builder()
///     .quota(Quota::calls(50, Duration::from_secs(1)))
///     .quota(Quota::new(90_000, Duration::from_secs(60)))
///     .build()?;
///
/// let from_file: Policy = toml::from_str(r#"quota = [
///     { limit = 50, per = "1s", unit = "calls" },
///     { limit = 90_000, per = "1m" },
/// ]"#)?;
/// assert_eq!(policy, from_file);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    limit: u64,
    per: Duration,
    unit: Unit,
}

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Unit {
    Cost,
    Calls,
}

impl Quota {
    /// The calls in any time of `per` may [cost](crate::Breaker::cost) up to `limit` in all. A call
    /// costs 1 unless it says otherwise.
    ///
    /// `limit` is from 1 to 10¹², and `per` from 100 ms to 31 days.
    pub const fn new(limit: u64, per: Duration) -> Self {
        Self { limit, per, unit: Unit::Cost }
    }

    /// Up to `limit` calls in any time of `per`, whatever they cost.
    pub const fn calls(limit: u64, per: Duration) -> Self {
        Self { limit, per, unit: Unit::Calls }
    }

    /// The most that may be spent.
    pub const fn limit(&self) -> u64 {
        self.limit
    }

    /// The length of time in which it may be spent.
    pub const fn per(&self) -> Duration {
        self.per
    }

    /// Whether it counts calls, and not what they cost.
    pub const fn counts_calls(&self) -> bool {
        matches!(self.unit, Unit::Calls)
    }

    pub(super) fn check_all(setting: &'static str, quotas: &Arc<[Self]>) -> Checked {
        if quotas.len() > MAX_QUOTAS {
            let problem = format!("may list up to {MAX_QUOTAS} quotas, not {}", quotas.len());
            return Err(PolicyError::out_of_range(setting, problem));
        }
        for (nth, quota) in quotas.iter().enumerate() {
            if !(1..=MAX_LIMIT).contains(&quota.limit) {
                let problem = format!("must be from 1 to {MAX_LIMIT}, not {}", quota.limit);
                return Err(PolicyError::out_of_range("quota.limit", problem));
            }
            check::duration_in(PERIODS, "quota.per", &quota.per)?;
            let kind = |it: &Self| (it.per.as_millis(), it.unit);
            if quotas[..nth].iter().any(|earlier| kind(earlier) == kind(quota)) {
                let problem = r#"has two with the same `per`; does one need `unit = "calls"`?"#;
                return Err(PolicyError::conflict(setting, problem));
            }
        }
        Ok(())
    }
}

/// Such as `50 calls per 1s`, or `90000 per 1m`.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.counts_calls() { " calls" } else { "" };
        write!(f, "{}{unit} per {}", self.limit, humantime::format_duration(self.per))
    }
}

keys! {
    /// A quota as a table.
    struct Spec {
        limit: u64;
        per: Duration;
        unit: Unit;
    }
}

plain_values!(u64, Unit);

impl<'de> Deserialize<'de> for Unit {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let position = one_of(&["cost", "calls"], &String::deserialize(from)?)?;
        Ok([Self::Cost, Self::Calls][position])
    }
}

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Spec { limit: Some(self.limit), per: Some(self.per), unit: Some(self.unit) }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Spec::deserialize(from)? {
            Spec { limit: Some(limit), per: Some(per), unit } => {
                Ok(Self { limit, per, unit: unit.unwrap_or(Unit::Cost) })
            }
            _ => Err(Error::custom("a quota needs both `limit` and `per`")),
        }
    }
}

impl Value for Arc<[Quota]> {
    fn read<'de, D: Deserializer<'de>>(key: &'static str, from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ValueOf::<Self>::new(key))
    }
}

impl<'de> Visitor<'de> for ValueOf<Arc<[Quota]>> {
    type Value = Arc<[Quota]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"`quota` to be { limit = 100, per = "1s" }, or a list of those"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        Ok([Quota::deserialize(MapAccessDeserializer::new(table))?].into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(list))
    }
}
