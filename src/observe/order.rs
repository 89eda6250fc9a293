use crate::{Error, Fleet, Force, Policy, Snapshot};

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
    /// See [`Breaker::force`](crate::Breaker::force).
    Force(Force),
    /// See [`Breaker::release`](crate::Breaker::release).
    Release,
    /// See [`Breaker::reset`](crate::Breaker::reset).
    Reset,
}

impl Order {
    /// Carries it out, and returns the breaker as it then is. `None` if the store does not hold it,
    /// so that a typo never looks like success.
    ///
    /// # Errors
    ///
    /// If the name or the override is out of bounds, or the store fails.
    pub async fn give(&self, fleet: &Fleet, name: &str) -> Result<Option<Snapshot>, Error> {
        match find(fleet, name).await? {
            Some(found) => self.carry_out(fleet, name, found.policy).await,
            None => Ok(None),
        }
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
        let policy = find(fleet, name).await?.map(|found| found.policy).unwrap_or_default();
        self.carry_out(fleet, name, policy).await
    }

    async fn carry_out(
        &self,
        fleet: &Fleet,
        name: &str,
        policy: Policy,
    ) -> Result<Option<Snapshot>, Error> {
        let breaker = fleet.get_or_borrow(name, policy);
        match self {
            Self::Force(force) => breaker.force(force.clone()).await?,
            Self::Release => breaker.release().await?,
            Self::Reset => breaker.reset().await?,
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
