use std::fmt;
use std::sync::Arc;

use super::order::{MAX_MEMBERS, Order};
use crate::fleet::{Breaker, Cost, Error, Terms};
use crate::rules::Priority;

/// Dependencies that can stand in for one another. Each *member* is a breaker, and a `T` with which
/// to call what is behind it, such as a connection pool. A group is cheap to clone.
///
/// A call skips the members that would turn it away. If an attempt fails and may be repeated, the
/// next goes at once to another member. Make calls with [`call`](Self::call),
/// [`Commands::run_on`](crate::command::Commands::run_on) or the HTTP client's `request_on`.
///
/// ```
/// use fleetbreak::{Fleet, Group, Policy, Repeat, Retry};
///
/// async fn read_price(host: &str) -> std::io::Result<u32> {
///     if host == "db-1" { Err(std::io::ErrorKind::ConnectionRefused.into()) } else { Ok(1290) }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> anyhow::Result<()> {
/// let fleet = Fleet::in_memory();
/// let databases = Group::in_order([
///     (fleet.breaker("primary", Policy::default())?, "db-1"),
///     (fleet.breaker("standby", Policy::default())?, "db-2"),
/// ])?;
///
/// let price = databases.call(Repeat::Idempotent(Retry::default()), |host| read_price(host));
/// assert_eq!(price.await?, 1290);
/// # Ok(()) }
/// ```
pub struct Group<T> {
    shared: Arc<Shared<T>>,
    terms: Terms,
}

struct Shared<T> {
    members: Vec<(Breaker, T)>,
    order: Order,
}

impl<T> Group<T> {
    /// For providers: a call goes to the first member that will have it.
    ///
    /// # Errors
    ///
    /// Unless there are 1 to 64 members, each with a breaker of its own from the same fleet.
    pub fn in_order(members: impl IntoIterator<Item = (Breaker, T)>) -> Result<Self, Error> {
        Self::new(members.into_iter().collect(), Order::AsListed)
    }

    /// For replicas: calls are spread evenly over the members that will have them.
    ///
    /// # Errors
    ///
    /// As for [`in_order`](Self::in_order).
    pub fn spread(members: impl IntoIterator<Item = (Breaker, T)>) -> Result<Self, Error> {
        Self::new(members.into_iter().collect(), Order::spread())
    }

    fn new(members: Vec<(Breaker, T)>, order: Order) -> Result<Self, Error> {
        let invalid = |problem| Err(Error::Invalid(format!("a group {problem}")));
        if !(1..=MAX_MEMBERS).contains(&members.len()) {
            return invalid(format!("must have 1 to {MAX_MEMBERS} members, not {}", members.len()));
        }
        for (place, (breaker, _)) in members.iter().enumerate() {
            let name = breaker.name();
            if members[..place].iter().any(|(other, _)| other.name() == name) {
                return invalid(format!("cannot have the breaker {name:?} twice"));
            }
            // A call's deadline is on one clock.
            if !Arc::ptr_eq(breaker.clock(), members[0].0.clock()) {
                return invalid(format!("cannot have the breaker {name:?} of another fleet"));
            }
        }
        Ok(Self { shared: Arc::new(Shared { members, order }), terms: Terms::default() })
    }

    /// The same group, whose calls have this `priority`. See [`Breaker::with`].
    #[must_use]
    pub fn with(&self, priority: Priority) -> Self {
        let mut group = self.clone();
        group.terms.priority = priority;
        group
    }

    /// The same group, each of whose attempts spends `cost` at its member. See [`Breaker::cost`].
    #[must_use]
    pub fn cost(&self, cost: impl Into<Cost>) -> Self {
        let mut group = self.clone();
        group.terms.cost = cost.into();
        group
    }

    /// Each member, with a handle that has the group's priority and cost.
    pub(crate) fn handles(&self) -> impl Iterator<Item = (Breaker, &T)> {
        self.members().iter().map(|(breaker, member)| (breaker.on(&self.terms), member))
    }

    /// The members, as they were listed.
    pub fn members(&self) -> &[(Breaker, T)] {
        &self.shared.members
    }

    pub(crate) fn order(&self) -> &Order {
        &self.shared.order
    }
}

impl<T> Clone for Group<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), terms: self.terms.clone() }
    }
}

/// It shows only the breakers' names, since a `T` may hold a key.
impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.members().iter().map(|(breaker, _)| breaker.name()).collect();
        f.debug_tuple("Group").field(&names).finish()
    }
}
