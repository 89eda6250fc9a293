//! Keeps one breaker's logbook, and carries its reports to the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::incident::Chronicle;
use super::logbook::{Chance, Logbook, Report, Writer};
use super::pacer::SpareWrites;
use crate::fleet::driver::StoreClient;
use crate::replica::Standing;
use crate::rules::Counts;
use crate::store::{JournalReply, JournalRequest, Reading, StoreError, StoreErrorKind};

/// Each try that loses has lost to a worker that changed the incident, which is rare.
const MAX_TRIES: usize = 8;

#[derive(Debug)]
pub(in crate::fleet) struct Scribe {
    logbook: Logbook,
    was_in_use: bool,
    /// It is held during a write, so that a worker's writes arrive in order.
    chronicle: Arc<Mutex<Chronicle>>,
}

/// A write that is ready to be made.
pub(in crate::fleet) struct Draft {
    breaker: Arc<str>,
    report: Option<Report>,
    chronicle: Arc<Mutex<Chronicle>>,
    spare: Arc<SpareWrites>,
}

impl Scribe {
    pub fn new(now: Duration) -> Self {
        Self { logbook: Logbook::new(now), was_in_use: false, chronicle: Arc::default() }
    }

    /// An attempt has failed in this way.
    pub fn add_label(&mut self, label: &str) {
        self.logbook.add_label(label);
    }

    /// The replica has taken in this reply.
    pub fn observe(&mut self, reading: &Reading, standing: &Standing<'_>) {
        if standing.is_sharing() {
            self.logbook.observe(reading, standing);
        }
    }

    /// Takes in a tick's counts, and gives the write that is due, if one is.
    pub fn tick(
        &mut self,
        counts: &Counts,
        standing: &Standing<'_>,
        writer: &Writer<'_>,
    ) -> Option<Draft> {
        self.logbook.count(counts, standing);
        let was_in_use = std::mem::replace(&mut self.was_in_use, standing.is_in_use);
        let chance = match (was_in_use, standing.is_in_use) {
            (_, true) => Chance::Tick,
            (true, false) => Chance::GoingIdle,
            (false, false) => return None,
        };
        let report = self.report(chance, standing, writer)?;
        Some(self.draft(Some(report), writer))
    }

    /// The last write that the program may wait for. It also waits for those that are on their way.
    pub fn flush(&mut self, standing: &Standing<'_>, writer: &Writer<'_>) -> Draft {
        let report = self.report(Chance::Flush, standing, writer);
        self.draft(report, writer)
    }

    fn report(
        &mut self,
        chance: Chance,
        standing: &Standing<'_>,
        writer: &Writer<'_>,
    ) -> Option<Report> {
        let may_write = standing.is_sharing() && !writer.spare.is_revoked();
        may_write.then(|| self.logbook.poll_report(chance, standing, writer))?
    }

    fn draft(&self, report: Option<Report>, writer: &Writer<'_>) -> Draft {
        let (breaker, spare) = (Arc::clone(writer.breaker), Arc::clone(writer.spare));
        Draft { breaker, report, chronicle: Arc::clone(&self.chronicle), spare }
    }
}

impl Draft {
    /// Like a batch, a write whose fate is unknown is not made again.
    pub async fn write(self, client: Arc<StoreClient>) {
        let mut chronicle = self.chronicle.lock().await;
        if let Some(report) = self.report
            && let Err(error) = write(&client, &self.breaker, &report, &mut chronicle).await
            && error.kind() == StoreErrorKind::Unsupported
        {
            self.spare.revoke();
        }
    }
}

pub(in crate::fleet) async fn write(
    client: &StoreClient,
    breaker: &str,
    report: &Report,
    chronicle: &mut Chronicle,
) -> Result<(), StoreError> {
    for _ in 0..MAX_TRIES {
        let mut request = JournalRequest::new(report.edits.clone(), Vec::new());
        request.list = report.is_history;
        if let Some((spell, counts)) = &report.spell {
            chronicle.record(spell, counts, &mut request);
        }
        let reply = send(client, breaker, &request).await?;
        chronicle.read(&reply);
        if reply.won {
            break;
        }
    }
    Ok(())
}

/// A journal's refusal is no sign that the breakers are not shared, so the fleet's health does not
/// count it.
pub(in crate::fleet) async fn send(
    client: &StoreClient,
    breaker: &str,
    request: &JournalRequest,
) -> Result<JournalReply, StoreError> {
    client.request(async { Ok(client.store().journal(breaker, request).await) }).await?
}
