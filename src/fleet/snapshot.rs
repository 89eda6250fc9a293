use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::driver::StoreClient;
use super::grants::{LimitUse, read_limits};
use super::journal::{FailureCount, Section, ShadowReport, Worker, Workers};
use super::latency::Latency;
use super::live::LiveChange;
use super::origin::{self, OwnKeys, Setting};
use super::serialize;
use crate::policy::{Policy, WrittenKeys};
use crate::replica::{RecordBody, Throttler, Tuned, workers_in};
use crate::rules::{
    Bucket, Circuit, Context, Counts, Millis, State, Throttling, Transition, bucket_start,
    bucket_width, system_time,
};
use crate::store::{JournalReply, PolicyUse, Reading, StoreError};

/// A breaker at one moment. The figures are the whole fleet's, unless there is an
/// [`error`](Self::error).
///
/// It serializes with the names of its fields, except that `latency` is `latency_ms`. Times are
/// RFC 3339, and a duration is text such as `"1s 500ms"`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The breaker's name.
    pub name: String,
    /// The moment, by the store's clock.
    #[serde(serialize_with = "serialize::timestamp")]
    pub at: SystemTime,
    /// The circuit's state.
    pub state: State,
    /// Unless it is closed: the trip or the override that put it there.
    #[serde(serialize_with = "serialize::cause")]
    pub cause: Option<Transition>,
    /// If it is closed but does not admit every call: the share that it does, and why.
    pub throttling: Option<Throttling>,
    /// How much of each quota, and of the cap on concurrency, is in use. It is empty if the policy has
    /// none, or the store cannot tell. The counters `over_quota` and `over_concurrency` in
    /// [`counts`](Self::counts) are the calls that they have turned away.
    pub limits: Vec<LimitUse>,
    /// If it is open, the time to the next probe; if half-open, zero, since a probe is due.
    #[serde(serialize_with = "serialize::duration")]
    pub next_probe_in: Option<Duration>,
    /// If it is forced with a deadline, the time to that.
    #[serde(serialize_with = "serialize::duration")]
    pub forced_for: Option<Duration>,
    /// The calls in the window. Commands and the HTTP client add the counters `timed_out`,
    /// `overloaded`, `bulkhead_full`, `fallback_succeeded`, `fallback_failed` and `cache_hit`:
    /// see [`Counts::get`].
    #[serde(serialize_with = "serialize::all_counts")]
    pub counts: Counts,
    /// The last window's length of calls in ten equal slices, oldest first. The last is still filling.
    pub timeline: Vec<Counts>,
    /// Failures since the last success.
    pub consecutive_failures: u64,
    /// How long the window's commands and HTTP calls took, if there were any.
    #[serde(rename = "latency_ms")]
    pub latency: Option<Latency>,
    /// Workers that called in the window.
    pub workers: u64,
    /// The last few transitions, oldest first.
    #[serde(serialize_with = "serialize::transitions")]
    pub transitions: Vec<Transition>,
    /// The commonest recent failures, 8 at most. They are those of the last 5 to 10 minutes, or of
    /// one to two windows if that is longer. Any that stopped 30 s before the latest come last.
    pub failures: Vec<FailureCount>,
    /// Workers that have trouble of their own, which the fleet's state does not show.
    pub troubled_workers: Vec<Worker>,
    /// The policy by which the window was read, with any live settings.
    pub policy: Policy,
    /// The same without them.
    pub base_policy: Policy,
    /// Each key in force and where it comes from, in order of name.
    pub settings: Vec<Setting>,
    /// The live settings that hold, oldest first.
    pub live: Vec<LiveChange>,
    /// While a policy is tried beside the enforced one: what it would have refused.
    pub shadow: Option<ShadowReport>,
    /// Whether that is only the default, because no worker has left one that this release can read.
    pub policy_assumed: bool,
    /// Whether any worker has lately used a different one. A [`Breaker`](crate::Breaker)'s own
    /// snapshot leaves out the policies that it had before a reload.
    pub policy_mismatch: bool,
    /// Those other policies, as far as this release can read them.
    pub other_policies: Vec<Policy>,
    /// The state of this worker's own circuit, if that is rejecting calls although the fleet's is
    /// closed, because this worker fails alone.
    pub own_state: Option<State>,
    /// Why the store could not be read. The rest is then what this worker knows by itself.
    pub error: Option<StoreError>,
}

/// What a worker has for a breaker, beneath the live settings.
pub(super) struct Own {
    pub policy: Policy,
    pub keys: Option<OwnKeys>,
}

impl Snapshot {
    /// The sections of the journal that it reads.
    pub(super) const SECTIONS: &[Section] =
        &[Section::FAILURES, Section::WORKERS, Section::OWN_KEYS, Section::SHADOW];

    /// Reads `reading` by a worker's `own` policy or, without one, by that of the breaker's workers.
    pub(super) fn of_reading(
        name: &str,
        reading: &Reading,
        own: Option<Own>,
        journal: Option<&JournalReply>,
    ) -> Result<Self, StoreError> {
        let body = RecordBody::read(reading)?;
        let tune = |policy: &Policy| Tuned::new(policy, body.live(), reading.now);
        let (label, own) = match own {
            Some(own) => (Some(Arc::clone(own.policy.label())), Some(own)),
            None => {
                let (label, policy) = leading_policy(&reading.policies);
                (label, policy.map(|policy| Own::find(policy, journal, tune)))
            }
        };
        let policy_assumed = own.is_none();
        let Own { policy: base_policy, keys } =
            own.unwrap_or(Own { policy: Policy::default(), keys: None });
        let tuned = tune(&base_policy);

        let others = reading.policies.iter().filter(|it| Some(&it.policy) != label.as_ref());
        let others = others.map(|it| Some(tune(&Policy::from_label(&it.policy)?).policy));
        let is_ours = |other: &Policy| other.label() == tuned.policy.label();
        let others: Vec<_> = others.filter(|it| !it.as_ref().is_some_and(is_ours)).collect();

        let live = body.live().into_iter().flat_map(|live| live.in_force(reading.now));
        let live_keys = WrittenKeys::of_layer(&tuned.layer);
        let mut snapshot = Self {
            settings: origin::settings(&base_policy, keys.as_ref(), &live_keys),
            live: live.map(LiveChange::of).collect(),
            base_policy,
            policy_assumed,
            policy_mismatch: !others.is_empty(),
            other_policies: others.into_iter().flatten().collect(),
            ..Self::of_record(name, &body, reading, tuned.policy)
        };
        if let Some(journal) = journal {
            snapshot.add_journal(journal, tuned.shadow.map(|(_, set_at)| set_at));
        }
        Ok(snapshot)
    }

    fn of_record(name: &str, body: &RecordBody, reading: &Reading, policy: Policy) -> Self {
        let (circuit, buckets) = (body.circuit(&policy), body.buckets(reading, &policy));
        let mut throttler = Throttler::default();
        let cx = Context { now: reading.now, policy: &policy, worker: 0 };
        throttler.read(reading, &buckets, &circuit, cx);
        let snapshot = Self::new(name, &circuit, reading.now, &buckets, reading, policy);
        // The throttle stays on watch for a moment after it has begun to admit every call.
        let throttling =
            throttler.status().filter(|it| it.share() < 1.0 && snapshot.state == State::Closed);
        Self { throttling, ..snapshot }
    }

    fn add_journal(&mut self, journal: &JournalReply, shadow_set_at: Option<Millis>) {
        self.failures = FailureCount::all_in(journal);
        self.shadow = shadow_set_at.map(|set_at| ShadowReport::find_in(journal, set_at));
        // A worker stays listed for a while after it has gone, and its trouble with it.
        if !self.is_uneventful() {
            self.troubled_workers = Workers::all_in(journal, self.workers).listed;
            self.troubled_workers.retain(|worker| worker.trouble.is_some());
        }
    }

    /// Whether it has no sign of anything that its journal could explain.
    pub(super) fn is_uneventful(&self) -> bool {
        self.counts.failed == 0
            && self.counts.rejected == 0
            && self.state == State::Closed
            && self.live.is_empty()
    }

    /// The same, with the use of its policy's limits, which the store keeps apart.
    pub(super) async fn with_limits(self, client: &StoreClient) -> Self {
        Self { limits: read_limits(client, &self.name, &self.policy).await, ..self }
    }

    pub(super) fn unreadable(name: &str, error: StoreError) -> Self {
        let empty =
            Self::new(name, &Circuit::default(), 0, &[], &Reading::default(), Policy::default());
        Self { error: Some(error), policy_assumed: true, ..empty }
    }

    /// `circuit` at `now`, with `buckets` and the streak as they were at the time of `reading`.
    pub(super) fn new(
        name: &str,
        circuit: &Circuit,
        now: Millis,
        buckets: &[Bucket],
        reading: &Reading,
        policy: Policy,
    ) -> Self {
        let window = policy.window();
        let mut counts = Counts::default();
        for bucket in buckets.iter().filter(|it| it.start >= window.start(reading.now)) {
            counts.merge(&bucket.counts);
        }
        let timeline = timeline(buckets, window.span(), reading.now);
        let state = circuit.state(now);
        let is_forced = state.is_forced();
        Self {
            name: name.into(),
            at: system_time(now),
            state,
            cause: circuit.cause(now).cloned(),
            throttling: None,
            limits: Vec::new(),
            next_probe_in: circuit.time_left(now).filter(|_| !is_forced),
            forced_for: circuit.time_left(now).filter(|_| is_forced),
            consecutive_failures: reading.run.counts.failed,
            latency: Latency::from_counts(&counts),
            workers: workers_in(timeline.iter()),
            counts,
            timeline,
            transitions: circuit.history_after(0).cloned().collect(),
            failures: Vec::new(),
            troubled_workers: Vec::new(),
            base_policy: policy.clone(),
            policy,
            settings: Vec::new(),
            live: Vec::new(),
            shadow: None,
            policy_assumed: false,
            policy_mismatch: false,
            other_policies: Vec::new(),
            own_state: None,
            error: None,
        }
    }
}

impl Own {
    /// What a worker that is known by `policy` has, from the keys that workers have told `journal`.
    fn find(
        policy: Policy,
        journal: Option<&JournalReply>,
        tune: impl Fn(&Policy) -> Tuned,
    ) -> Self {
        let told = journal.into_iter().flat_map(|it| Section::OWN_KEYS.values::<OwnKeys>(it));
        let told = told.filter_map(|(keys, entry)| Some((entry.edited, keys.policy()?, keys)));
        let fitting = told.filter(|(_, own, _)| {
            own.label() == policy.label() || tune(own).policy.label() == policy.label()
        });
        match fitting.max_by_key(|(edited, ..)| *edited) {
            Some((_, policy, keys)) => Self { policy, keys: Some(keys) },
            None => Self { policy, keys: None },
        }
    }
}

/// The text of the policy that was used last, and that policy if this release can read it. One that
/// is enforced goes before one that is only being tried.
fn leading_policy(in_use: &[PolicyUse]) -> (Option<Arc<str>>, Option<Policy>) {
    let read = in_use.iter().map(|used| (used, Policy::from_label(&used.policy)));
    let leading =
        read.max_by_key(|(used, policy)| (!policy.as_ref().is_some_and(Policy::shadow), *used));
    leading.map_or((None, None), |(used, policy)| (Some(Arc::clone(&used.policy)), policy))
}

fn timeline(buckets: &[Bucket], span: Millis, now: Millis) -> Vec<Counts> {
    let (width, latest) = (bucket_width(span), bucket_start(now, span));
    let mut slices = vec![Counts::default(); (span / width) as usize];
    for bucket in buckets {
        let age = latest.saturating_sub(bucket_start(bucket.start, span)) / width;
        if let Some(slice) = usize::try_from(age).ok().and_then(|age| slices.get_mut(age)) {
            slice.merge(&bucket.counts);
        }
    }
    slices.reverse();
    slices
}
