//! A layer as plain data, in which form it travels between workers and is shown to operators.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::breaker::Policy;
#[cfg(feature = "toml")]
use super::error::SettingsError;
use super::file::Table;
use super::keys::Keys;
use super::layer::Layer;
#[cfg(feature = "toml")]
use super::syntax;

/// Keys by name. They need not be ones that this release knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct WrittenKeys(pub Map<String, Value>);

impl WrittenKeys {
    /// Those that `policy` sets.
    pub fn of_policy(policy: &Policy) -> Self {
        Self::of(policy.to_builder())
    }

    /// Those that `layer` sets.
    pub fn of_layer(layer: &Layer) -> Self {
        Self::of_policy(&layer.policy).under(Self::of(layer.limits)).under(Self::of(&layer.http))
    }

    /// The fields that `table` serializes.
    pub fn of(table: impl Serialize) -> Self {
        serde_json::to_value(table).and_then(Self::deserialize).unwrap_or_default()
    }

    /// Reads and checks one table, such as a settings file has for each breaker.
    #[cfg(feature = "toml")]
    pub fn from_toml(text: &str) -> Result<Self, SettingsError> {
        let table: Table = toml::from_str(text).map_err(|error| syntax::error_in(text, &error))?;
        Ok(Self::of_layer(&table.check()?))
    }

    pub fn is_known(key: &str) -> bool {
        Table::names().any(|known| known == key)
    }

    /// These keys, with those of `top` laid over them.
    pub fn under(mut self, top: Self) -> Self {
        self.0.extend(top.0);
        self
    }

    /// The layer that they make, or what is wrong with them.
    pub fn to_layer(&self) -> Result<Layer, String> {
        let table = Table::deserialize(&self.0).map_err(|error| {
            // The list of all the known keys would bury the one that matters.
            let message = error.to_string();
            message.split(", expected one of").next().unwrap_or_default().to_owned()
        })?;
        table.check().map_err(|error| error.to_string())
    }

    /// Each key with its value as TOML, in order of name.
    pub fn values(&self) -> Vec<(&str, String)> {
        let values = self.0.iter().map(|(key, value)| match value.as_array().map(Vec::as_slice) {
            Some([only_rule]) if key == "trip" => (&**key, inline(only_rule)),
            _ => (&**key, inline(value)),
        });
        let mut values: Vec<_> = values.collect();
        values.sort_unstable();
        values
    }

    /// As TOML, a key a line.
    pub fn to_toml(&self) -> String {
        self.lines().join("\n")
    }

    fn lines(&self) -> Vec<String> {
        self.values().iter().map(|(key, value)| format!("{key} = {value}")).collect()
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::Object(table) => format!("{{ {} }}", WrittenKeys(table.clone()).lines().join(", ")),
        Value::Array(list) => format!("[{}]", Vec::from_iter(list.iter().map(inline)).join(", ")),
        plain => plain.to_string(),
    }
}

#[cfg(all(test, feature = "toml"))]
mod tests {
    use super::*;

    #[test]
    fn keys_of_every_group_come_back_as_they_were_written() {
        let text = "failure_statuses = [500, 503]\nretry_errors = [\"timeout\"]\n\
            timeout = \"2s\"\ntrip = { failure_count = 8 }\nwindow = { fixed = \"1m\" }";
        let keys = WrittenKeys::from_toml(text).unwrap();
        assert_eq!(keys.to_toml(), text);
        assert_eq!(WrittenKeys::of_layer(&keys.to_layer().unwrap()), keys);
    }
}
