//! All that the page shows of one breaker when it is picked.

use futures_util::future::join4;
use serde::Serialize;

use super::Report;
use crate::fleet::serialize::Timestamp;
use crate::{Error, Fleet, History, Minute, Workers};

/// The parts from the journal are `None` if that cannot be read, as in a store that keeps none.
#[derive(Serialize)]
pub(super) struct Details {
    at: Timestamp,
    report: Report,
    history: Option<History>,
    traffic: Option<Vec<Minute>>,
    workers: Option<Workers>,
}

impl Details {
    pub async fn read(fleet: &Fleet, name: &str) -> Result<Option<Self>, Error> {
        let (found, history, traffic, workers) = join4(
            fleet.inspect(name),
            fleet.history(name),
            fleet.traffic(name),
            fleet.workers(name),
        )
        .await;
        Ok(found?.map(|snapshot| Self {
            at: Timestamp(snapshot.at),
            report: snapshot.into(),
            history: history.ok(),
            traffic: traffic.ok(),
            workers: workers.ok(),
        }))
    }
}
