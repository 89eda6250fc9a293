use std::cmp::Reverse;

use serde::{Serialize, Serializer};

use crate::fleet::Note;
use crate::fleet::serialize::{AllCounts, Change, Timestamp};
use crate::{
    Counts, FailureCount, Fleet, Latency, LimitUse, LiveChange, Policy, Setting, ShadowReport,
    Snapshot, State, StoreError, Throttling, Worker,
};

/// The failure rate from which a closed breaker is listed among the troubled.
const NOTABLE_FAILURE_RATE: f64 = 0.05;
const HOSTS_NAMED: usize = 3;
/// What turns calls away besides the circuit: its counter, its name, and what it means.
pub(super) const LIMITS: [(Note, &str, &str); 3] = [
    (Note::BulkheadFull, "bulkhead", "bulkhead full"),
    (Note::OverQuota, "quota", "quota spent"),
    (Note::OverConcurrency, "concurrency", "at its cap on concurrency"),
];

/// A breaker as operators see it. It serializes to the JSON of `fleetbreak --json` and of the
/// dashboard, which `docs/operating.md` describes.
#[derive(Clone, Debug)]
pub struct Report(Snapshot);

impl Report {
    /// Reads every breaker of the fleet: troubled ones first, and then in order of name.
    ///
    /// # Errors
    ///
    /// If the store cannot list its breakers.
    pub async fn all(fleet: &Fleet) -> Result<Vec<Self>, StoreError> {
        let mut reports: Vec<_> = fleet.list().await?.into_iter().map(Self).collect();
        reports.sort_by_cached_key(|report| Reverse(report.trouble()));
        Ok(reports)
    }

    /// What it was made from.
    pub fn snapshot(&self) -> &Snapshot {
        &self.0
    }

    /// The circuit's state, unless the breaker could not be read.
    pub fn state(&self) -> Option<State> {
        self.0.error.is_none().then_some(self.0.state)
    }

    /// Whether there is nothing about it for an operator to look into.
    pub fn is_well(&self) -> bool {
        self.trouble() == Trouble::None
    }

    /// The calls in the window that were turned away, for any reason.
    pub fn refused(&self) -> u64 {
        refused(&self.0.counts)
    }

    /// What is amiss that the state does not say, each as a phrase for people.
    pub fn warnings(&self) -> Vec<String> {
        let mismatch = self.0.policy_mismatch.then(|| "workers use different policies".into());
        self.harms().chain(mismatch).collect()
    }

    /// The label of the commonest recent failure, if it is in trouble and that label says anything.
    pub fn main_failure(&self) -> Option<&str> {
        let label = &*self.0.failures.first()?.label;
        (self.trouble() >= Trouble::Failing && label != FailureCount::UNLABELLED).then_some(label)
    }

    /// The warnings that cost callers something.
    fn harms(&self) -> impl Iterator<Item = String> {
        let Snapshot { counts, consecutive_failures: streak, cause, .. } = &self.0;
        let limits = LIMITS.into_iter().filter_map(|(note, _, meaning)| {
            let refused = self.noted(note);
            (refused > 0).then(|| format!("{meaning}: {} refused", calls(refused)))
        });
        // A rare job's failures have left the window by the time that anyone looks.
        let is_unseen = *streak > 0 && counts.failed == 0 && cause.is_none();
        let streak = is_unseen.then(|| format!("the last {} failed", calls(*streak)));
        self.sick_workers().into_iter().chain(limits).chain(streak)
    }

    fn sick_workers(&self) -> Option<String> {
        let (first, rest) = self.0.troubled_workers.split_first()?;
        let trouble = first.trouble.as_deref().unwrap_or_default();
        let hosts = rest.iter().take(HOSTS_NAMED - 1).map(|worker| &*worker.host);
        let mut others: Vec<_> = hosts.map(String::from).collect();
        if rest.len() > others.len() {
            others.push(format!("{} more", rest.len() - others.len()));
        }
        let others =
            if rest.is_empty() { String::new() } else { format!("; also {}", others.join(", ")) };
        Some(format!("worker {} (pid {}) {trouble}{others}", first.host, first.pid))
    }

    fn noted(&self, note: Note) -> u64 {
        self.0.counts.get(note.counter())
    }

    fn trouble(&self) -> Trouble {
        match self.state() {
            None => Trouble::Unreadable,
            // One rank for all that reject, so that a breaker keeps its place through an incident.
            Some(State::Open | State::HalfOpen | State::ForcedOpen) => Trouble::Rejecting,
            _ if self.0.throttling.is_some() => Trouble::Rejecting,
            Some(State::ForcedClosed) => Trouble::Unguarded,
            _ if self.0.counts.failure_rate() >= NOTABLE_FAILURE_RATE => Trouble::Failing,
            _ if self.harms().next().is_some() => Trouble::Failing,
            _ if self.0.policy_mismatch => Trouble::Mismatched,
            _ => Trouble::None,
        }
    }
}

fn refused(counts: &Counts) -> u64 {
    let by_limits = LIMITS.iter().map(|(note, ..)| counts.get(note.counter()));
    by_limits.fold(counts.rejected, u64::saturating_add)
}

fn calls(count: u64) -> String {
    if count == 1 { "1 call".into() } else { format!("{count} calls") }
}

/// Whether a breaker's `name` matches `pattern`, in which `*` stands for any text, as it does in a
/// settings file.
pub fn matches(pattern: &str, name: &str) -> bool {
    name == pattern || (pattern.contains('*') && crate::policy::matches(pattern, name))
}

impl From<Snapshot> for Report {
    fn from(snapshot: Snapshot) -> Self {
        Self(snapshot)
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Json { settings: Some(&self.0.settings), ..self.in_brief() }.serialize(serializer)
    }
}

impl Report {
    /// Its JSON without the settings, for a stream that sends every breaker twice a second.
    pub(super) fn in_brief(&self) -> Json<'_> {
        let it = &self.0;
        let left = it.forced_for.or(it.next_probe_in).filter(|_| it.state != State::HalfOpen);
        Json {
            name: &it.name,
            state: self.state(),
            trouble: self.trouble() as u8,
            cause: it.cause.as_ref().map(Change::of),
            throttling: it.throttling.map(Explained::of),
            limits: it.limits.iter().copied().map(Explained::of).collect(),
            warnings: self.warnings(),
            until: left.and_then(|left| it.at.checked_add(left)).map(Timestamp),
            window_ms: it.policy.window().span(),
            calls: it.counts.calls(),
            failure_rate: it.counts.failure_rate(),
            refused: self.refused(),
            counts: AllCounts::of(&it.counts),
            timeline: Timeline::of(&it.timeline),
            consecutive_failures: it.consecutive_failures,
            latency_ms: it.latency.as_ref(),
            workers: it.workers,
            transitions: it.transitions.iter().map(Change::of).collect(),
            policy: (!it.policy_assumed).then_some(&it.policy),
            policy_mismatch: it.policy_mismatch,
            other_policies: &it.other_policies,
            settings: None,
            live: &it.live,
            shadow: it.shadow.as_ref(),
            failures: &it.failures,
            main_failure: self.main_failure(),
            troubled_workers: &it.troubled_workers,
            error: it.error.as_ref().map(ToString::to_string),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    None,
    Mismatched,
    Failing,
    Unguarded,
    Unreadable,
    Rejecting,
}

/// Times are moments, never countdowns, so that a breaker at rest serializes the same every time.
#[derive(Serialize)]
pub(super) struct Json<'a> {
    name: &'a str,
    state: Option<State>,
    trouble: u8,
    cause: Option<Change<'a>>,
    throttling: Option<Explained<Throttling>>,
    limits: Vec<Explained<LimitUse>>,
    warnings: Vec<String>,
    until: Option<Timestamp>,
    window_ms: u64,
    calls: u64,
    failure_rate: f64,
    refused: u64,
    counts: AllCounts<'a>,
    timeline: Timeline,
    consecutive_failures: u64,
    latency_ms: Option<&'a Latency>,
    workers: u64,
    transitions: Vec<Change<'a>>,
    policy: Option<&'a Policy>,
    policy_mismatch: bool,
    other_policies: &'a [Policy],
    #[serde(skip_serializing_if = "Option::is_none")]
    settings: Option<&'a [Setting]>,
    live: &'a [LiveChange],
    shadow: Option<&'a ShadowReport>,
    failures: &'a [FailureCount],
    main_failure: Option<&'a str>,
    troubled_workers: &'a [Worker],
    error: Option<String>,
}

#[derive(Serialize)]
struct Explained<T> {
    #[serde(flatten)]
    figures: T,
    why: String,
}

impl<T: ToString> Explained<T> {
    fn of(figures: T) -> Self {
        Self { why: figures.to_string(), figures }
    }
}

#[derive(Serialize)]
struct Timeline {
    succeeded: Vec<u64>,
    failed: Vec<u64>,
    rejected: Vec<u64>,
}

impl Timeline {
    fn of(slices: &[Counts]) -> Self {
        Self {
            succeeded: slices.iter().map(|slice| slice.succeeded).collect(),
            failed: slices.iter().map(|slice| slice.failed).collect(),
            rejected: slices.iter().map(refused).collect(),
        }
    }
}
