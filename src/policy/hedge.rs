//! The key that says when a slow attempt gets a second one beside it.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserializer, Serialize, Serializer};

use super::check::{self, Checked};
use super::duration::parse_duration;
use super::value::{Value, ValueOf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hedge {
    Never,
    AtP95,
    After(Duration),
}

pub(super) fn check(setting: &'static str, hedge: &Hedge) -> Checked {
    match hedge {
        Hedge::After(delay) => check::duration(setting, delay),
        Hedge::Never | Hedge::AtP95 => Ok(()),
    }
}

impl Serialize for Hedge {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Never => to.serialize_str("never"),
            Self::AtP95 => to.serialize_str("p95"),
            Self::After(delay) => delay.write(to),
        }
    }
}

impl Value for Hedge {
    fn read<'de, D: Deserializer<'de>>(key: &'static str, from: D) -> Result<Self, D::Error> {
        from.deserialize_str(ValueOf::<Self>::new(key))
    }
}

impl Visitor<'_> for ValueOf<Hedge> {
    type Value = Hedge;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"`hedge_after` to be "p95", "never", or a duration such as "50ms""#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Hedge, E> {
        match text.trim().to_ascii_lowercase().as_str() {
            "never" => Ok(Hedge::Never),
            "p95" => Ok(Hedge::AtP95),
            _ => parse_duration(text)
                .map(Hedge::After)
                .map_err(|_| E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}
