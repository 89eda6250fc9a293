//! A job's dealings with its breaker: whether it may run, and how it went.

use std::cell::Cell;
use std::time::Duration;

use fleetbreak::{
    Breaker, Fleet, Outcome, Permit, Policy, Refusal, Rejected, Snapshot, State, Store, StoreError,
};
use futures_util::future::join;
use tokio::time::{Instant, timeout};

use super::memory::{Memory, Override};
use super::policy::{Choice, Policies};
use super::store::{JobStore, Past};
use crate::failure::Failure;
use crate::output::complain;
use crate::target::{CONNECT_TIMEOUT, Target, fleet_on, patiently};
use crate::{names, words};

pub enum Admission {
    Granted(Permit),
    /// The store cannot be used, and nothing is known against the job. There is a permit if the
    /// store could at least be read.
    Unguarded(Failure, Option<Permit>),
    /// Why, in words.
    Refused(String),
}

pub struct Guard<'a> {
    name: &'a str,
    store: JobStore,
    fleet: Fleet,
    policies: Policies,
    memory: Memory,
    /// How long a store that did not answer has held the job up already.
    waited: Cell<Duration>,
}

/// The breaker, and what the store held for it just before.
struct Joined {
    breaker: Breaker,
    choice: Choice,
    seen: Option<Snapshot>,
    past: Past,
}

impl<'a> Guard<'a> {
    pub fn new(target: &Target, name: &'a str, policies: Policies, memory: Memory) -> Self {
        let store = JobStore::new(target.store.clone());
        let fleet = fleet_on(store.clone());
        Self { name, store, fleet, policies, memory, waited: Cell::default() }
    }

    pub async fn admit(&self) -> Result<Admission, Failure> {
        let started = Instant::now();
        let listing = timeout(CONNECT_TIMEOUT, self.store.list());
        let (joined, listed) = join(self.join(CONNECT_TIMEOUT), listing).await;
        let admission = match joined {
            Ok(joined) => {
                if let Ok(Ok(listed)) = listed {
                    self.name_near_misses(&listed, joined.seen.is_none()).await;
                }
                self.ask(joined).await
            }
            Err(failure @ Failure::Store(_)) => {
                self.waited.set(started.elapsed());
                // Has the fleet keep trying Redis while the program runs.
                self.fleet.health();
                match self.memory.recall() {
                    Some(known) => self.refuse_as_remembered(&known, &failure.to_string()),
                    None => Admission::Unguarded(failure, None),
                }
            }
            Err(failure) => return Err(failure),
        };
        if matches!(admission, Admission::Refused(_)) {
            self.fleet.shutdown().await;
        }
        Ok(admission)
    }

    /// Asks Redis even when the policy is given, so that a dead one is waited for only once.
    async fn join(&self, patience: Duration) -> Result<Joined, Failure> {
        let seen = timeout(patience, self.fleet.inspect(self.name)).await;
        let seen = seen.map_err(|_| StoreError::new("it did not answer in time"))??;
        let past = self.store.past();
        let in_use = seen.as_ref().filter(|it| !it.policy_assumed).map(|it| &it.base_policy);
        let choice = self.policies.choose(in_use, &past);
        self.store.send_as(choice.origin);
        let breaker = self.fleet.breaker(self.name, choice.policy.clone())?;
        Ok(Joined { breaker, choice, seen, past })
    }

    /// A misspelt name is a breaker of its own, which no order for the right one reaches.
    async fn name_near_misses(&self, listed: &[String], is_new: bool) {
        let name = self.name;
        for other in names::near(name, listed) {
            let state = self.fleet.inspect(other).await.ok().flatten().map(|it| it.state);
            if let Some(state) = state.filter(|state| is_new || *state == State::ForcedOpen) {
                complain(format_args!(
                    "\"{name}\" is a breaker of its own; did you mean \"{other}\", which is {state}?"
                ));
            }
        }
    }

    async fn ask(&self, Joined { breaker, choice, seen, past }: Joined) -> Admission {
        if choice.is_overruled {
            complain(format_args!(
                "{}: going by the policy of the fleet's workers, since the one given could reject \
                 calls for them all; --impose-policy uses it anyway",
                self.name
            ));
        }
        if let Some(lost) = self.memory.compare(&past.record, seen.as_ref())
            && !self.was_ended(&lost).await
            && !self.put_back(&lost, &past).await
        {
            return self.refuse_as_remembered(&lost, "Redis has lost the override");
        }
        let permit = match breaker.acquire().await {
            Ok(permit) => permit,
            Err(rejected) => return Admission::Refused(explain(rejected, &breaker.policy())),
        };
        choice.pace(&breaker);
        let Some(error) = self.fleet.health().error else { return Admission::Granted(permit) };
        // A Redis that is full or demoted can be read but not joined.
        match seen {
            Some(it) if it.state == State::ForcedOpen => refuse(Refusal::Forced, it.forced_for),
            Some(it)
                if it.state == State::Open && !it.policy.shadow() && !breaker.policy().shadow() =>
            {
                refuse(Refusal::Open, it.next_probe_in)
            }
            _ => Admission::Unguarded(error.into(), Some(permit)),
        }
    }

    /// A breaker that was released and then went unused has expired, and only its history tells.
    async fn was_ended(&self, lost: &Override) -> bool {
        let history = self.fleet.history(self.name).await;
        let was_ended = history.is_ok_and(|it| it.actions.iter().any(|it| lost.is_ended_by(it)));
        if was_ended {
            self.memory.forget();
        }
        was_ended
    }

    /// Only where nobody knows better: a job's memory can be days old, and workers keep their own.
    async fn put_back(&self, lost: &Override, past: &Past) -> bool {
        let swap = lost.to_swap();
        let swapped = timeout(CONNECT_TIMEOUT, self.store.swap(self.name, &swap));
        !past.has_workers && matches!(swapped.await, Ok(Ok(swapped)) if swapped.won)
    }

    fn refuse_as_remembered(&self, known: &Override, trouble: &str) -> Admission {
        let file = self.memory.path().display();
        Admission::Refused(format!(
            "the circuit was forced open when last seen, and {trouble}; \
             release it, or remove {file}{}",
            come_back(known.time_left())
        ))
    }

    pub async fn deliver(
        &self,
        permit: Option<Permit>,
        outcome: Option<Outcome>,
        label: &str,
    ) -> Result<(), Failure> {
        let Self { store, fleet, name, .. } = self;
        let permit = match permit {
            Some(permit) => Some(permit),
            None => self.rejoin().await?,
        };
        // The connection may have died while the program ran, and a batch is never sent twice.
        let is_reachable = async || match store.shard(name) {
            // Unlike a read, it fails on a server that has been demoted.
            0 => Ok(fleet.connect().await?),
            // On a cluster it would fail with any shard, and only this breaker's matters.
            _ => Ok(fleet.inspect(name).await.map(drop)?),
        };
        patiently(is_reachable).await?;
        match permit.zip(outcome) {
            Some((permit, Outcome::Failure)) => permit.failure_as(label).await,
            Some((permit, outcome)) => permit.report(outcome).await,
            None => {}
        }
        fleet.shutdown().await;
        fleet.health().error.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Redis may be back, and the fleet should still learn from a call that ran unguarded.
    async fn rejoin(&self) -> Result<Option<Permit>, Failure> {
        // One that has not answered since gets only what is left of the first wait.
        let is_back = self.fleet.health().is_sharing();
        let spent = if is_back { Duration::ZERO } else { self.waited.get() };
        let joined = self.join(CONNECT_TIMEOUT.saturating_sub(spent)).await?;
        Ok(joined.breaker.acquire().await.ok())
    }
}

/// Names the limit, where one is the cause: a job's owner may not know the fleet's policy.
fn explain(rejected: Rejected, policy: &Policy) -> String {
    let (why, later) = (rejected.refusal(), come_back(Some(rejected.retry_after())));
    let quotas: Vec<_> = policy.quotas().iter().map(ToString::to_string).collect();
    match (why, policy.concurrency()) {
        (Refusal::Quota, _) => format!("{why} ({}){later}", quotas.join(", ")),
        // Nothing tells when another job will end.
        (Refusal::Concurrency, Some(cap)) => {
            format!("{why} ({cap} at once); `queue_for` in the policy sets how long to wait")
        }
        _ => format!("{why}{later}"),
    }
}

fn refuse(why: Refusal, wait: Option<Duration>) -> Admission {
    Admission::Refused(format!("{why}{}", come_back(wait)))
}

fn come_back(wait: Option<Duration>) -> String {
    wait.map(|it| format!("; try again in {}", words::time_left(it))).unwrap_or_default()
}
