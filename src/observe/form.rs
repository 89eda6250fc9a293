//! An order, as the page sends it.

use serde::Deserialize;

use super::Order;
use crate::{Error, Force, LiveSettings, parse_duration};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Form {
    pub breaker: String,
    order: Verb,
    #[serde(default, rename = "for")]
    lasting: Option<String>,
    #[serde(default)]
    reason: String,
    /// Whether an override may cut short the one in force.
    #[serde(default)]
    replace: bool,
    /// Live settings, as TOML.
    #[serde(default)]
    keys: String,
    #[serde(default)]
    shadow: bool,
    by: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Open,
    Close,
    Release,
    Reset,
    Set,
    Unset,
    Delete,
}

impl Form {
    pub fn order(&self) -> Result<Order, Error> {
        match self.order {
            Verb::Open => self.force(Force::open()),
            Verb::Close => self.force(Force::closed()),
            Verb::Release => Ok(Order::Release),
            Verb::Reset => Ok(Order::Reset),
            Verb::Set => self.set(),
            Verb::Unset => Ok(Order::Unset(Vec::new())),
            Verb::Delete => Ok(Order::Delete),
        }
    }

    /// The server's own user would be the wrong one to blame.
    pub fn author(&self) -> String {
        self.by.as_ref().map_or("the dashboard".into(), |name| format!("{name} (dashboard)"))
    }

    fn force(&self, force: Force) -> Result<Order, Error> {
        let force = self.lasting()?.into_iter().fold(force.reason(&self.reason), Force::lasting);
        Ok(Order::Force(if self.replace { force } else { force.unless_shorter() }))
    }

    fn set(&self) -> Result<Order, Error> {
        let keys = LiveSettings::from_toml(&self.keys).map_err(invalid)?.reason(&self.reason);
        let keys = self.lasting()?.into_iter().fold(keys, LiveSettings::lasting);
        Ok(Order::Set(if self.shadow { keys.in_shadow() } else { keys }))
    }

    fn lasting(&self) -> Result<Option<std::time::Duration>, Error> {
        self.lasting.as_deref().map(parse_duration).transpose().map_err(invalid)
    }
}

fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}
