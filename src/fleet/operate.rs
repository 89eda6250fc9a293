//! What an operator does to a breaker: looks at it, overrides it, resets it.

use std::sync::Arc;

use futures_util::future::join;

use super::driver::{Driven, StoreClient};
use super::error::Error;
use super::inner::BreakerInner;
use super::journal::{self, Action, Chronicle, Report, Spell};
use super::listing;
use super::snapshot::{Own, Snapshot};
use crate::clock::before;
use crate::policy::Policy;
use crate::replica::{MAX_SWAPS, Objection, Order, RecordBody, Replica};
use crate::rules::{Counts, State, millis};
use crate::store::{JournalRequest, Reading, Record, StoreError, StoreErrorKind};

/// The fleet's figures or, if a call would not get them in time, this worker's own.
pub(super) async fn snapshot(breaker: &Arc<BreakerInner>) -> Snapshot {
    let error = match read_in_time(breaker).await {
        Ok(snapshot) => {
            let (state, is_local) = breaker.step(|replica, now| replica.state(now));
            let differs = is_local && state != State::Closed && snapshot.state == State::Closed;
            return Snapshot { own_state: differs.then_some(state), ..snapshot };
        }
        Err(error) => error,
    };
    breaker.step(|replica, now| {
        let (circuit, store_time, ledger) = replica.local_knowledge(now);
        let reading = Reading { now: millis(now), run: ledger.run, ..Reading::default() };
        let policy = replica.policy().clone();
        let local =
            Snapshot::new(breaker.name(), &circuit, store_time, &ledger.buckets, &reading, policy);
        Snapshot { throttling: replica.throttling(now), workers: 1, error: Some(error), ..local }
    })
}

async fn read_in_time(breaker: &Arc<BreakerInner>) -> Result<Snapshot, StoreError> {
    let (driver, client) = (breaker.driver(), breaker.driver().client());
    let name = Arc::clone(breaker.name());
    let owned = Arc::clone(breaker);
    let look = async move |client: Arc<StoreClient>| {
        let journal = listing::read(&client, &name, Snapshot::SECTIONS);
        let (reading, journal) = join(read(&client, &name), journal).await;
        let mut reading = reading?;
        let past = owned.layers().past_labels();
        reading.policies.retain(|used| !past.contains(&used.policy));
        let policy = owned.peek(|replica| replica.own_policy().clone());
        let own = Own { policy, keys: owned.layers().try_keys() };
        let snapshot = Snapshot::of_reading(&name, &reading, Some(own), journal.ok().as_ref())?;
        Ok(snapshot.with_limits(&client).await)
    };
    if driver.is_stopped() {
        return driver.run(look).await;
    }
    // While its rounds fail, this worker's calls do not go by what the store holds.
    let failure = || {
        let is_cut_off = breaker.peek(Replica::progress).is_cut_off();
        client.monitor().health().error.filter(|_| is_cut_off).map_or(Ok(()), Err)
    };
    let flush_and_look = async {
        failure()?;
        if let Some(round) = breaker.flush() {
            breaker.until(|progress| progress.has_ended(round)).await;
        }
        failure()?;
        driver.run(look).await
    };
    let deadline = driver.clock().now() + client.wait_limit();
    if !client.is_silent(breaker.name())
        && let Some(looked) = before(driver.clock(), deadline, flush_and_look).await
    {
        return looked;
    }
    let silence = StoreError::new("the store is not answering").with_kind(StoreErrorKind::TimedOut);
    Err(client.monitor().health().error.unwrap_or(silence))
}

/// Carries out `order`, which `by` has given, and puts it on record.
pub(super) async fn give(breaker: &Arc<BreakerInner>, order: Order, by: &str) -> Result<(), Error> {
    let (owned, by) = (Arc::clone(breaker), by.to_owned());
    let job = async move |client: Arc<StoreClient>| {
        let done = match carry_out(&client, &owned, &order).await {
            Ok(done) => done,
            Err(error) => return Ok(Err(error)),
        };
        // The order stands even if the journal fails, as it does in a store that keeps none.
        let _ = record(&client, &owned, &order, &by, &done).await;
        Ok(Ok(()))
    };
    breaker.driver().run(job).await?
}

/// A breaker on both sides of an order.
struct Done {
    before: Reading,
    after: Reading,
}

async fn carry_out(
    client: &StoreClient,
    breaker: &BreakerInner,
    order: &Order,
) -> Result<Done, Error> {
    let (store, name) = (client.store(), breaker.name());
    let mut reading = match read(client, name).await {
        // An order is also how an operator mends a breaker that nobody can read.
        Err(error) if error.kind() == StoreErrorKind::Corrupt => {
            client.request(store.swap(name, &RecordBody::repair())).await?.reading
        }
        reading => reading?,
    };
    for _ in 0..MAX_SWAPS {
        let swap = breaker.step(|replica, now| replica.handle_order(order, &reading, now));
        let swap = swap.map_err(|objection| match objection {
            Objection::Overridden(existing) => Error::Overridden(existing),
            Objection::Invalid(why) => Error::Invalid(why),
        })?;
        let swapped = client.request(store.swap(name, &swap)).await?;
        if swapped.won {
            // A deleted breaker reads as empty, which this worker must not take for a loss.
            let version = match swapped.reading.record.version {
                0 => swapped.reading.now.max(swap.expected + 1),
                version => version,
            };
            let record = Record::new(version, swap.epoch, swap.body);
            let after = Reading { record, ..swapped.reading };
            breaker.step(|replica, now| replica.handle_order_done(&after, now));
            return Ok(Done { before: reading, after });
        }
        reading = swapped.reading;
    }
    Err(StoreError::new("other workers kept changing the breaker; try again").into())
}

/// Logs an order, and writes it to the history with any incident that it begins or ends.
async fn record(
    client: &StoreClient,
    breaker: &BreakerInner,
    order: &Order,
    by: &str,
    Done { before, after }: &Done,
) -> Result<(), StoreError> {
    let (name, now) = (breaker.name(), before.now);
    let (action, edit) = Action::of(order, by, now, after.record.version);
    breaker.driver().reporter().order(name, action.to_string());
    if *order == Order::Delete {
        let request = JournalRequest { clear: true, list: true, ..JournalRequest::default() };
        return journal::send(client, name, &request).await.map(drop);
    }

    let [before, after] = [before, after].map(|reading| {
        RecordBody::read(reading).unwrap_or_default().circuit(&Policy::default()).into_owned()
    });
    let spell = match (Spell::find(&before, None, now), Spell::find(&after, None, now)) {
        (None, spell) => spell,
        (Some(mut spell), later) => {
            match later {
                Some(later) => spell.merge(later),
                None => spell.end(&after, now),
            }
            Some(spell)
        }
    };
    let spell = spell.map(|spell| (spell, Counts::default()));
    let report = Report { edits: vec![edit], spell, is_history: true };
    journal::write(client, name, &report, &mut Chronicle::default()).await
}

async fn read(client: &StoreClient, name: &str) -> Result<Reading, StoreError> {
    client.request(client.store().sync(name, None)).await
}
