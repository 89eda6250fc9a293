use serde::Deserialize;

use super::breaker::Policy;
#[cfg(feature = "toml")]
use super::error::SettingsErrorKind;
use super::error::{PolicyError, SettingsError};
use super::file::{CliKeys, File};
use super::http::ClientKeys;
use super::layer::CommandSettings;
use super::name;
#[cfg(feature = "toml")]
use super::syntax;
use super::tables::{Replaces, Tables};

const MISPLACED_DEFAULT: &str = "holds no defaults: write [default] for every breaker, or \
    [breakers.\"default*\"] for one of that name";

/// A settings file, checked: keys for every breaker, and for some by name or by pattern.
///
/// Give it to [`FleetBuilder::settings`](crate::FleetBuilder::settings), and it applies to every
/// breaker, command, client and layer of that fleet. A key that it sets replaces the one in the
/// code, and all other keys stay as they are.
///
/// ```
/// let settings: fleetbreak::Settings = toml::from_str(r#"
///     [default]
///     timeout = "2s"
///
///     [breakers."mail/*"]
///     trip = { failure_rate = "25%" }
///
///     [breakers.warehouse]
///     max_concurrent = 20
/// "#)?;
/// # Ok::<(), toml::de::Error>(())
/// ```
///
/// Any serde source gives it in this shape. A name's own table is laid over the patterns that match
/// it, and those over `default`. Of two patterns, the one with more fixed characters wins. The
/// tables for `name` also apply to `name#scope`.
///
/// The keys are those of a [`Policy`]; `timeout`, `deadline` and `max_concurrent` from
/// [`CommandSettings`]; `attempts`, `first_wait`, `max_wait` and `hedge_after` from
/// [`Retry`](crate::command::Retry); and for HTTP, `max_body`, `share_retry_after` and lists such as
/// `failure_statuses` and `grpc_retry_codes`. An unknown key is an error that names it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "File")]
pub struct Settings {
    tables: Tables,
    client: ClientKeys,
    cli: CliKeys,
    is_from_file: bool,
}

impl Settings {
    /// `default` for every command.
    ///
    /// # Errors
    ///
    /// Names a setting that is out of range. Timeouts go from 1 ms to 365 days.
    pub fn new(default: CommandSettings) -> Result<Self, SettingsError> {
        default.limits().check()?;
        Ok(Self { tables: Tables::new(default), ..Self::default() })
    }

    /// Gives the commands called `name` these settings in place of the default. On settings that
    /// were read from a file, they become part of that file.
    ///
    /// `name` can be a pattern, such as `"mail/*"`. Where several match, the one that would win in
    /// a file applies whole.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), or if `name` is empty or is a URL with a password.
    pub fn with(
        mut self,
        name: impl Into<String>,
        settings: CommandSettings,
    ) -> Result<Self, SettingsError> {
        let name = name.into();
        name::check(&name)?;
        settings.limits().check()?;
        self.tables.insert(&name, settings, Replaces::Everything);
        Ok(self)
    }

    /// Reads the text of a TOML file.
    ///
    /// # Errors
    ///
    /// Names the key that is unknown, of the wrong form or out of range.
    #[cfg(feature = "toml")]
    pub fn from_toml(text: &str) -> Result<Self, SettingsError> {
        // Checked apart from parsing, which would blame a value out of range on the first line.
        toml::from_str::<File>(text).map_err(|error| syntax::error_in(text, &error))?.try_into()
    }

    /// Reads a TOML file.
    ///
    /// # Errors
    ///
    /// As for [`from_toml`](Self::from_toml), or if it cannot be read as UTF-8. It names the file.
    #[cfg(feature = "toml")]
    pub fn from_toml_file(path: impl AsRef<std::path::Path>) -> Result<Self, SettingsError> {
        let text = std::fs::read_to_string(&path)
            .map_err(|error| SettingsError::new(SettingsErrorKind::Read, error.to_string(), error));
        text.and_then(|text| Self::from_toml(&text))
            .map_err(|error| error.within(path.as_ref().display()))
    }

    /// What applies to the commands called `name`.
    pub fn get(&self, name: &str) -> &CommandSettings {
        self.tables.get(name)
    }

    /// The policy that these settings give the breaker called `name`.
    pub fn policy(&self, name: &str) -> &Policy {
        &self.get(name).layer().policy
    }

    /// The Redis URL in `[cli]`, for a program that wants the same fleet as the command line.
    pub fn redis_url(&self) -> Option<&str> {
        self.cli.redis.as_deref()
    }

    /// The namespace in `[cli]`.
    pub fn namespace(&self) -> Option<&str> {
        self.cli.namespace.as_deref()
    }

    #[cfg(feature = "http")]
    pub(crate) fn client(&self) -> &ClientKeys {
        &self.client
    }

    /// Whether they were parsed, and so belong to a whole fleet and not to some commands.
    pub(crate) fn is_from_file(&self) -> bool {
        self.is_from_file
    }
}

impl TryFrom<File> for Settings {
    type Error = SettingsError;

    fn try_from(file: File) -> Result<Self, SettingsError> {
        let within =
            |table: &str, error| SettingsError::from(error).within(format!("in [{table}]"));
        file.http.check().map_err(|error| within("http", error))?;
        let default = file.default.check().map_err(|error| within("default", error))?;
        let mut tables = Tables::new(default.into());
        for (name, table) in file.breakers.0 {
            name::check(&name)?;
            let within = |error| within(&format!("breakers.{name:?}"), error);
            let conflict = |problem| within(PolicyError::conflict("breakers", problem));
            if name == "default" {
                return Err(conflict(MISPLACED_DEFAULT));
            }
            let layer = table.check().map_err(within)?;
            if tables.insert(&name, layer.into(), Replaces::ItsKeys).is_some() {
                return Err(conflict("has another table for the same origin"));
            }
        }
        Ok(Self { tables, client: file.http, cli: file.cli, is_from_file: true })
    }
}

/// Where they came from makes no difference.
impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        (&self.tables, &self.client, &self.cli) == (&other.tables, &other.client, &other.cli)
    }
}

impl Eq for Settings {}
