//! The order in which the fleet's waiting calls are served, as classes in the store's books.

use std::ops::Range;

use crate::rules::Priority;
use crate::store::grant::HELD;

/// How many degrees of being starved there are.
pub(super) const DEGREES: u8 = 4;
const STANDINGS: u8 = DEGREES + 2;
/// The classes of the calls that wait, from the first to be served to the last.
pub(crate) const LINES: Range<u8> = HELD + 1..HELD + 1 + STANDINGS * Priority::ALL.len() as u8;
/// The class of a want for calls that have yet to come. It yields to every line.
pub(super) const AHEAD: u8 = LINES.end;

/// A call's claim beside other workers' calls of the same priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is within its worker's share, and that worker has been passed over for a while. The
    /// degree is from 0 up, and grows with that time.
    Starved(u8),
    WithinShare,
    /// It gets only what no call within a share is waiting for.
    BeyondShare,
}

impl Standing {
    pub const FIRST: Self = Self::Starved(DEGREES - 1);
}

pub(super) fn line(priority: Priority, standing: Standing) -> u8 {
    let place = match standing {
        Standing::Starved(degree) => (DEGREES - 1).saturating_sub(degree),
        Standing::WithinShare => DEGREES,
        Standing::BeyondShare => DEGREES + 1,
    };
    LINES.start + STANDINGS * priority.index() as u8 + place
}

/// The class in which workers add up what calls of `priority` have asked for. No want counts it.
pub(super) fn demand(priority: Priority) -> u8 {
    AHEAD + 1 + priority.index() as u8
}
