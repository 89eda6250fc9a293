//! Where the attempts of one request may go.

use super::endpoint::Endpoint;
use super::error::{Error, ErrorKind};
use crate::call::{Group, Order, Route, Target};
use crate::fleet::Breaker;
use crate::http::judge::Judge;
use crate::policy::Limits;

/// A breaker, and what a request's attempts go by when they go through it.
pub(super) struct Destination {
    pub breaker: Breaker,
    pub judge: Judge,
    pub limits: Limits,
}

impl Destination {
    pub fn error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, Some(&self.breaker))
    }
}

pub(super) enum Destinations {
    /// That of the request's own URL.
    One(Destination),
    /// One for each member.
    Group(Group<Endpoint>, Vec<Destination>),
}

impl Destinations {
    pub fn get(&self, member: usize) -> &Destination {
        match self {
            Self::One(only) => only,
            Self::Group(_, members) => &members[member],
        }
    }

    pub fn endpoint(&self, member: usize) -> Option<&Endpoint> {
        match self {
            Self::One(_) => None,
            Self::Group(group, _) => Some(&group.members()[member].1),
        }
    }

    /// Whether they are one service, which knows an idempotency key wherever it arrives.
    pub fn share_keys(&self) -> bool {
        !matches!(self, Self::Group(group, _) if matches!(group.order(), Order::AsListed))
    }

    pub fn route(&self) -> Route<'_> {
        match self {
            Self::One(only) => Route::to(&only.breaker, &only.limits),
            Self::Group(group, members) => Route::among(
                group.order(),
                members.iter().map(|it| Target { breaker: &it.breaker, limits: &it.limits }),
            ),
        }
    }
}
