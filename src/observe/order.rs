use crate::{Error, Fleet, Force, LiveSettings, Snapshot};

/// An operator's order, for any breaker of the fleet by its name. This process need not use it.
///
/// ```
/// use fleetbreak::{Fleet, Force, observe::Order};
///
/// # async fn stop_rates(fleet: &Fleet) -> Result<(), fleetbreak::Error> {
/// match Order::Force(Force::open().reason("vendor upgrade")).give(fleet, "rates").await? {
///     Some(rates) => println!("rates is now {}", rates.state),
///     None => println!("the fleet has no such breaker"),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// See [`Operator::force`](crate::Operator::force).
    Force(Force),
    /// See [`Operator::release`](crate::Operator::release).
    Release,
    /// See [`Operator::reset`](crate::Operator::reset).
    Reset,
    /// See [`Operator::set`](crate::Operator::set).
    Set(LiveSettings),
    /// Removes these live settings, or all of them if none is named.
    Unset(Vec<String>),
    /// See [`Operator::unset_shadow`](crate::Operator::unset_shadow).
    UnsetShadow,
    /// See [`Operator::delete`](crate::Operator::delete). It returns the breaker as it last was.
    Delete,
}

impl Order {
    /// Carries it out, and returns the breaker as it then is. `None` if the store does not hold it,
    /// so that a typo never looks like success.
    ///
    /// # Errors
    ///
    /// If the name or the order is out of bounds, or the store fails.
    pub async fn give(&self, fleet: &Fleet, name: &str) -> Result<Option<Snapshot>, Error> {
        self.give_as(fleet, name, None).await
    }

    /// Like [`give`](Self::give), but also for a breaker that no worker has used yet. `None` only
    /// if the store lost it again at once.
    ///
    /// # Errors
    ///
    /// As for [`give`](Self::give).
    pub async fn give_or_create(
        &self,
        fleet: &Fleet,
        name: &str,
    ) -> Result<Option<Snapshot>, Error> {
        self.give_or_create_as(fleet, name, None).await
    }

    /// [`give`](Self::give), with an [`author`](crate::Operator::by) for the history.
    ///
    /// # Errors
    ///
    /// As for [`give`](Self::give).
    pub async fn give_as(
        &self,
        fleet: &Fleet,
        name: &str,
        author: Option<&str>,
    ) -> Result<Option<Snapshot>, Error> {
        let Some(before) = find(fleet, name).await? else { return Ok(None) };
        let after = self.give_or_create_as(fleet, name, author).await?;
        Ok(if *self == Self::Delete { Some(before) } else { after })
    }

    /// [`give_or_create`](Self::give_or_create), with an [`author`](crate::Operator::by) for the
    /// history.
    ///
    /// # Errors
    ///
    /// As for [`give`](Self::give).
    pub async fn give_or_create_as(
        &self,
        fleet: &Fleet,
        name: &str,
        author: Option<&str>,
    ) -> Result<Option<Snapshot>, Error> {
        let operator = author.into_iter().fold(fleet.operator(name)?, |it, author| it.by(author));
        match self {
            Self::Force(force) => operator.force(force.clone()).await?,
            Self::Release => operator.release().await?,
            Self::Reset => operator.reset().await?,
            Self::Set(settings) => operator.set(settings.clone()).await?,
            Self::Unset(keys) if keys.is_empty() => operator.unset().await?,
            Self::Unset(keys) => operator.unset_keys(keys.clone()).await?,
            Self::UnsetShadow => operator.unset_shadow().await?,
            Self::Delete => operator.delete().await?,
        }
        fleet.inspect(name).await
    }
}

async fn find(fleet: &Fleet, name: &str) -> Result<Option<Snapshot>, Error> {
    match fleet.inspect(name).await {
        // A breaker whose record is unreadable is still listed, and an order is what repairs it.
        Err(Error::Store(error)) => {
            let listed = fleet.list().await.into_iter().flatten().find(|it| it.name == name);
            listed.map(Some).ok_or(Error::Store(error))
        }
        found => found,
    }
}
