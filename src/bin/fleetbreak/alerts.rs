//! Tells a webhook once when an incident begins and once when it ends, however many dashboards look.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use fleetbreak::observe::Report;
use fleetbreak::{Error, Fleet, Incident, State, Transition};
use futures_util::stream::{self, StreamExt};
use tokio::time::{Instant, sleep};

use crate::output::complain;
use crate::webhook::Webhook;
use crate::words;

const PERIOD: Duration = Duration::from_secs(2);
/// A very large fleet is read for at most a tenth of the time.
const REST_PER_READ: u32 = 10;
/// A worker writes an incident down a moment after its signs show.
const LOOKS_AFTER_A_CHANGE: u8 = 3;
/// An end that no dashboard saw, as during a deploy, is still told this much later.
const NEWS_FOR: Duration = Duration::from_secs(15 * 60);
/// Each takes two claims, and the store keeps about 30.
const LATEST_INCIDENTS: usize = 10;
const AT_ONCE: usize = 32;

pub struct Alerts<'a> {
    fleet: &'a Fleet,
    namespace: &'a str,
    webhook: &'a Webhook,
    started: SystemTime,
}

/// What this dashboard knows of one breaker.
#[derive(Default)]
struct Followed {
    transition: Option<Transition>,
    /// How many more times to read its history. One that is calm costs nothing.
    looks_left: u8,
    /// The last news that needs no more telling: an incident's id, and whether it was the end.
    told: Option<(u64, bool)>,
}

impl<'a> Alerts<'a> {
    pub fn new(fleet: &'a Fleet, namespace: &'a str, webhook: &'a Webhook) -> Self {
        Self { fleet, namespace, webhook, started: SystemTime::now() }
    }

    pub async fn follow(&self) -> Infallible {
        let (mut followed, mut was_failing) = (HashMap::new(), false);
        loop {
            let began = Instant::now();
            let looked = self.look(&mut followed).await;
            match (std::mem::replace(&mut was_failing, looked.is_err()), &looked) {
                (false, Err(error)) => complain(format_args!("alerts are held up: {error}")),
                (true, Ok(())) => complain("alerts are going out again"),
                _ => {}
            }
            let took = if was_failing { Duration::ZERO } else { began.elapsed() };
            sleep(PERIOD.max(took * (REST_PER_READ - 1))).await;
        }
    }

    async fn look(&self, followed: &mut HashMap<String, Followed>) -> Result<(), Error> {
        let reports = Report::all(self.fleet).await?;
        let mut earlier = std::mem::take(followed);
        for it in reports.iter().map(Report::snapshot) {
            let mut known = earlier.remove(&it.name).unwrap_or_default();
            let transition = it.transitions.last().cloned();
            let is_refusing = !matches!(it.state, State::Closed | State::ForcedClosed)
                || it.throttling.is_some()
                || it.counts.rejected > 0;
            if is_refusing || known.transition != transition {
                known.looks_left = LOOKS_AFTER_A_CHANGE;
            }
            followed.insert(it.name.clone(), Followed { transition, ..known });
        }
        // An incident can outlast its breaker.
        followed.extend(earlier.into_iter().filter(|(_, known)| known.looks_left > 0));

        let due = followed.iter_mut().filter(|(_, known)| known.looks_left > 0);
        let told = stream::iter(due).map(|(name, known)| self.tell(name, known));
        told.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn tell(&self, name: &str, known: &mut Followed) -> Result<(), Error> {
        let incidents = self.fleet.history(name).await?.incidents;
        for incident in &incidents[incidents.len().saturating_sub(LATEST_INCIDENTS)..] {
            let news = Some((incident.id, incident.is_over));
            let age = incident.ended.and_then(|ended| ended.elapsed().ok()).unwrap_or_default();
            // An incident whose callers have gone is found to have ended only long afterwards.
            let is_start_told = known.told == Some((incident.id, false));
            if news > known.told && (age < NEWS_FOR || is_start_told) {
                self.announce(name, incident, is_start_told).await?;
                known.told = news;
            }
        }
        if incidents.last().is_none_or(|latest| latest.is_over) {
            known.looks_left -= 1;
        }
        Ok(())
    }

    /// A start that has been told is not claimed again, since the store may have lost that claim.
    async fn announce(
        &self,
        name: &str,
        incident: &Incident,
        is_start_told: bool,
    ) -> Result<(), Error> {
        let claim = async |edge| self.fleet.claim(name, &format!("{} {edge}", incident.id)).await;
        let subject = format!("{name} ({})", self.namespace);
        let cause = words::cause(incident);
        if !is_start_told && claim("began").await? {
            // One that came and went before any dashboard looked is no news.
            if incident.is_over && incident.ended < Some(self.started) {
                return claim("ended").await.map(drop);
            }
            let at = words::timestamp(incident.began);
            self.webhook.send(format!("🔴 {subject}: incident began at {at}: {cause}"));
        }
        if let Some(ended) = incident.ended.filter(|_| incident.is_over)
            && claim("ended").await?
        {
            let Incident { failed, refused, .. } = incident;
            let length = words::between(incident.began, ended);
            self.webhook.send(format!(
                "🟢 {subject}: incident ended after {length}, with {failed} calls failed and \
                 {refused} refused: {cause}"
            ));
        }
        Ok(())
    }
}
