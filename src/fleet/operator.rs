//! What an operator can do to any breaker of the fleet, and learn of it, by its name.

use std::sync::Arc;

use super::driver::StoreClient;
use super::error::{Error, check_name, check_text};
use super::force::Force;
use super::handle::Fleet;
use super::journal::{self, History, Minute, Section, Workers};
use super::live::LiveSettings;
use super::{listing, operate};
use crate::policy::{Policy, WrittenKeys};
use crate::replica::{Order, Removal};
use crate::store::{JournalRequest, StoreError, StoreErrorKind};

/// Gives orders to one breaker, for the whole fleet. Get one from [`Fleet::operator`].
///
/// This process need not use the breaker, and the store need not hold it yet. Each order reaches
/// every worker as a trip does. It is written to the breaker's [history](Fleet::history), and is
/// logged in this process.
///
/// Every order fails if its author is out of bounds, or if the store fails.
#[derive(Clone, Debug)]
#[must_use]
pub struct Operator {
    fleet: Fleet,
    name: String,
    by: String,
}

#[allow(clippy::missing_errors_doc, reason = "the type's own text gives them")]
impl Operator {
    /// Who the history says gave the orders: one line of up to 256 bytes. Default: the user and the
    /// host of this process, such as `ana@web-1`.
    pub fn by(self, author: impl Into<String>) -> Self {
        Self { by: author.into(), ..self }
    }

    /// See [`Breaker::force`](crate::Breaker::force).
    pub async fn force(&self, force: Force) -> Result<(), Error> {
        self.give(force.into_order()?).await
    }

    /// See [`Breaker::release`](crate::Breaker::release).
    pub async fn release(&self) -> Result<(), Error> {
        self.give(Order::Release).await
    }

    /// See [`Breaker::reset`](crate::Breaker::reset).
    pub async fn reset(&self) -> Result<(), Error> {
        self.give(Order::Reset).await
    }

    /// Lays `settings` over the code, the file and any earlier live settings, key by key, on every
    /// worker that runs or will. When timed ones end, the values beneath them return.
    ///
    /// # Errors
    ///
    /// If they have no key, if their deadline or reason is out of bounds, or if the breaker's live
    /// settings would take over 1,500 bytes.
    pub async fn set(&self, settings: LiveSettings) -> Result<(), Error> {
        self.give(settings.into_order(&self.by)?).await
    }

    /// Removes all the live settings, those in shadow included.
    pub async fn unset(&self) -> Result<(), Error> {
        self.give(Order::Unset(Removal::All)).await
    }

    /// Removes only these keys.
    ///
    /// # Errors
    ///
    /// If one is not the name of a setting.
    pub async fn unset_keys(
        &self,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), Error> {
        let mut keys: Vec<String> = keys.into_iter().map(Into::into).collect();
        keys.sort_unstable();
        keys.dedup();
        if let Some(unknown) = keys.iter().find(|key| !WrittenKeys::is_known(key)) {
            return Err(Error::Invalid(format!("{unknown:?} is not the name of a setting")));
        }
        self.give(Order::Unset(Removal::Keys(keys))).await
    }

    /// Removes only the keys that are [tried in shadow](LiveSettings::in_shadow).
    pub async fn unset_shadow(&self) -> Result<(), Error> {
        self.give(Order::Unset(Removal::Shadow)).await
    }

    /// Removes the breaker: its state, counts, override, live settings and history. A worker that
    /// goes on calling makes a new one, which is closed.
    pub async fn delete(&self) -> Result<(), Error> {
        self.give(Order::Delete).await
    }

    async fn give(&self, order: Order) -> Result<(), Error> {
        check_text("an order's author", &self.by)?;
        // The policy says how long the store must keep the breaker.
        let policy = match self.fleet.inspect(&self.name).await {
            Ok(found) => found.map(|it| it.base_policy).unwrap_or_default(),
            Err(Error::Store(it)) if it.kind() == StoreErrorKind::Corrupt => Policy::default(),
            Err(error) => return Err(error),
        };
        operate::give(&self.fleet.own_or_borrowed(&self.name, policy), order, &self.by).await
    }
}

impl Fleet {
    /// Gives orders to the breaker called `name`.
    ///
    /// # Errors
    ///
    /// If the name is out of bounds.
    pub fn operator(&self, name: &str) -> Result<Operator, Error> {
        check_name(name)?;
        Ok(Operator { fleet: self.clone(), name: name.into(), by: self.identity().author() })
    }

    /// A breaker's incidents, and what operators have done to it, in the last seven days.
    ///
    /// # Errors
    ///
    /// If the name is out of bounds, or the store fails or keeps no journals.
    pub async fn history(&self, name: &str) -> Result<History, Error> {
        self.ask(name, async |client, name| listing::history(&client, &name).await).await
    }

    /// The [history](Self::history) of every breaker that has any, in order of name. It includes
    /// those that [`list`](Self::list) has forgotten.
    ///
    /// # Errors
    ///
    /// If the store fails or keeps no journals.
    pub async fn histories(&self) -> Result<Vec<History>, StoreError> {
        self.driver().run(listing::histories).await
    }

    /// A breaker's calls in the last hour, oldest first. Minutes with no calls are left out.
    ///
    /// A busy worker's calls show within about 25 s, and a quiet one's after as many calls.
    ///
    /// # Errors
    ///
    /// As for [`history`](Self::history).
    pub async fn traffic(&self, name: &str) -> Result<Vec<Minute>, Error> {
        let read = async |client: Arc<_>, name: String| {
            Ok(Minute::all_in(&listing::read(&client, &name, &[Section::MINUTES]).await?))
        };
        self.ask(name, read).await
    }

    /// The workers that use a breaker.
    ///
    /// # Errors
    ///
    /// As for [`history`](Self::history).
    pub async fn workers(&self, name: &str) -> Result<Workers, Error> {
        self.ask(name, async |client, name| listing::workers(&client, &name).await).await
    }

    /// Says whether this is the first claim to `key`, among all the fleet's processes. So of several
    /// that see the same thing happen to a breaker, exactly one can alert on it.
    ///
    /// A key is one line of up to 256 bytes. A breaker's last 30 or so are kept, for seven days.
    ///
    /// # Errors
    ///
    /// As for [`history`](Self::history), or if the key is out of bounds.
    pub async fn claim(&self, name: &str, key: &str) -> Result<bool, Error> {
        check_text("a claim's key", key)?;
        let request = JournalRequest::new(vec![Section::CLAIMS.claim(key)], Vec::new());
        let claim = async move |client: Arc<_>, name: String| {
            Ok(journal::send(&client, &name, &request).await?.won)
        };
        self.ask(name, claim).await
    }

    async fn ask<T, F>(
        &self,
        name: &str,
        job: impl FnOnce(Arc<StoreClient>, String) -> F,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        check_name(name)?;
        Ok(self.driver().run(|client| job(client, name.into())).await?)
    }
}
