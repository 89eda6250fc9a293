use serde::Serialize;

use super::action::Action;
use super::incident::Incident;
use crate::rules::Circuit;
use crate::store::JournalReply;

/// What has happened to a breaker in the last seven days. See [`Fleet::history`](crate::Fleet::history).
///
/// It has room for about 50 incidents and 30 actions, and the oldest go first.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct History {
    /// The breaker's name.
    pub name: String,
    /// Its incidents, oldest first.
    pub incidents: Vec<Incident>,
    /// What operators have done to it, oldest first.
    pub actions: Vec<Action>,
}

impl History {
    /// `calm` is the breaker's circuit, if it is out of trouble.
    pub(in crate::fleet) fn new(name: &str, reply: &JournalReply, calm: Option<&Circuit>) -> Self {
        let (incidents, actions) = (Incident::all_in(reply, calm), Action::all_in(reply));
        Self { name: name.into(), incidents, actions }
    }
}
