//! The syncer's work that concerns the whole store. Neither task ever ends.

use std::panic::AssertUnwindSafe;
use std::sync::Weak;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};

use crate::clock::before;
use crate::fleet::link::Link;
use crate::fleet::worker::Worker;
use crate::store::StoreError;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Where pub/sub is forbidden, this is how often it is asked for again.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// Listens for changes from the first call on, and tells the breakers that they concern.
pub(super) async fn pass_on_hints(link: &Link) {
    link.in_use.notified().await;
    let mut pause = FIRST_PAUSE;
    loop {
        let deadline = link.clock.now() + 2 * link.request_limit();
        match AssertUnwindSafe(listen(link, deadline)).catch_unwind().await {
            Ok(Ok(())) if link.clock.now() > deadline => pause = FIRST_PAUSE,
            Ok(Err(error)) => tracing::debug!(%error, "cannot watch the store; polling instead"),
            Ok(Ok(())) | Err(_) => {}
        }
        // A store that has just come back is worth asking at once.
        let pause_ends = link.clock.now() + jittered(pause);
        let regained = before(&*link.clock, pause_ends, link.regained.notified()).await;
        pause = regained.map_or((2 * pause).min(LONGEST_PAUSE), |()| FIRST_PAUSE);
    }
}

/// Passes on one stream of hints, if the store gives one by `deadline`.
async fn listen(link: &Link, deadline: Duration) -> Result<(), StoreError> {
    let hints = before(&*link.clock, deadline, link.store.watch()).await;
    let mut hints = hints.ok_or_else(|| StoreError::new("it did not answer"))??;
    // Anything may have changed while nobody listened.
    link.active_breakers().iter().for_each(|core| core.with_worker(Worker::hint));
    while let Some(name) = hints.next().await {
        let core = link.active.lock().get(&*name).and_then(Weak::upgrade);
        core.iter().for_each(|core| core.with_worker(Worker::hint));
    }
    Ok(())
}

/// Keeps the health current when no breaker is trying the store. Without it, a worker that a
/// readiness check has taken out of service would get no call, and so never come back.
pub(super) async fn recheck(link: &Link) {
    loop {
        link.recheck.notified().await;
        loop {
            let (is_sharing, is_being_tried) = {
                let monitor = link.monitor.lock();
                (monitor.health.is_sharing(), monitor.failing > 0)
            };
            if is_sharing || (!is_being_tried && link.check().await.is_ok()) {
                break;
            }
            link.clock.sleep_until(link.clock.now() + jittered(RECHECK_EVERY)).await;
        }
    }
}

fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}
