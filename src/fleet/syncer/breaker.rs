//! The loop for one breaker in use. It has at most one request out.

use std::sync::Arc;

use crate::clock::before;
use crate::fleet::core::Core;
use crate::fleet::permit::Held;
use crate::fleet::worker::{MAX_SWAPS, Step, Worker, decode};
use crate::store::{Batch, StoreError};

pub(super) async fn run(core: Arc<Core>) {
    let link = core.link();
    let mut is_failing = false;
    let mut set_failing = |now_failing: bool| {
        if std::mem::replace(&mut is_failing, now_failing) != now_failing {
            let failing = &mut link.monitor.lock().failing;
            *failing = if now_failing { *failing + 1 } else { *failing - 1 };
        }
    };
    loop {
        let step = core.with_worker(|worker, now| {
            let step = worker.next_step(&core.extras.drain(), link.tick_offset, now);
            if matches!(step, Step::Stop) {
                // Under the lock, so that it cannot undo the start of the next loop.
                link.forget(&core);
            }
            step
        });
        core.publish_news();
        match step {
            Step::Sync(batch) => {
                // Boxed, so that a sleeping loop is small.
                let result = Box::pin(round(&core, &batch)).await;
                set_failing(result.is_err());
                match &result {
                    Ok(()) => link.note_answer(Some(&core.name)),
                    Err(error) => {
                        link.note_failure(error);
                        core.with_worker(Worker::round_failed);
                    }
                }
                // Before callers go on, so that they find the log and the health up to date.
                core.publish_news();
                core.with_worker(Worker::end_round);
            }
            Step::SleepUntil(time) => drop(before(&*link.clock, time, core.wake.notified()).await),
            Step::Stop => return set_failing(false),
        }
    }
}

async fn round(core: &Arc<Core>, batch: &Batch) -> Result<(), StoreError> {
    let link = core.link();
    // The gate is kept current while a request is out.
    let meanwhile = |is_late| if is_late { core.give_up() } else { core.with_worker(|_, _| ()) };
    let started = link.clock.now();
    let mut reading = match link.request(link.store.sync(&core.name, Some(batch)), meanwhile).await
    {
        Ok(reading) => reading,
        Err(error) if link.clock.now() < started + link.patience() => {
            // A store that is full or read-only can still say that the circuit is open.
            let seen = link.request(link.store.sync(&core.name, None), meanwhile).await;
            if let Ok((time, Ok(circuit))) = seen.map(|it| (it.now, decode(&it.record))) {
                core.with_worker(|worker, now| worker.learn(circuit, time, now));
            }
            return Err(error);
        }
        Err(error) => return Err(error),
    };
    for swaps in 0..=MAX_SWAPS {
        let plan = core.with_worker(|worker, now| {
            if swaps == 0 {
                worker.synced(batch, &reading);
            }
            worker.plan(&reading, swaps < MAX_SWAPS, started, now)
        })?;
        for (caller, ticket) in plan.probes {
            drop(caller.send(Held::unused(Arc::clone(core), ticket)));
        }
        let Some(swap) = plan.swap else { break };
        // Won or lost, the reading says so: a lease is known by its id, a transition by its worker.
        reading = link.request(link.store.swap(&core.name, &swap), meanwhile).await?.reading;
    }
    Ok(())
}
