//! This worker's figures, for the `metrics` facade. They come from counts that the replicas gather
//! anyway, so a call does nothing for them.

mod fleet_label;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram};
use parking_lot::Mutex;

use self::fleet_label::FleetLabel;
use crate::clock::PerProcess;
use crate::fleet::events::{Event, EventKind};
use crate::fleet::extras::Note;
use crate::rules::{Counts, State, ThrottleCause, Throttling};

/// Requests whose times are kept while the recorder is behind.
const MAX_REQUESTS: usize = 4_096;
/// Names that get a label of their own. A recorder never forgets a label, so the rest share one.
const MAX_LABELS: usize = 1_000;
const OTHER: &str = "(other)";

const STATE: &str = "fleetbreak_state";
const SHARE: &str = "fleetbreak_admitted_share";
const THROTTLE: &str = "fleetbreak_throttle";
const TRANSITIONS: &str = "fleetbreak_transitions_total";
const CALLS: &str = "fleetbreak_calls_total";
const FALLBACKS: &str = "fleetbreak_fallbacks_total";
const STORE_UP: &str = "fleetbreak_store_up";
const STORE_DURATION: &str = "fleetbreak_store_request_duration_seconds";
const STORE_ERRORS: &str = "fleetbreak_store_errors_total";
const DROPPED: &str = "fleetbreak_outcomes_dropped_total";

/// A counter among the counts, its metric, and what that is.
const PLAIN: [(&str, &str, &str); 9] = [
    ("rejected", "fleetbreak_rejections_total", "Calls that the breaker turned away"),
    ("retried", "fleetbreak_retries_total", "Second and later attempts"),
    ("slow", "fleetbreak_slow_calls_total", "Calls slower than a slow-call rule allows"),
    (Note::TimedOut.counter(), "fleetbreak_timeouts_total", "Attempts that timed out"),
    (Note::BulkheadFull.counter(), "fleetbreak_bulkhead_full_total", "Calls that found no room"),
    (Note::OverQuota.counter(), "fleetbreak_over_quota_total", "Calls that a quota turned away"),
    (Note::OverConcurrency.counter(), "fleetbreak_over_concurrency_total", "Calls with no place"),
    (Note::CacheHit.counter(), "fleetbreak_cache_hits_total", "Commands answered by the cache"),
    (Note::Overloaded.counter(), "fleetbreak_overloaded_total", "Replies that asked for less load"),
];

/// A counter among the counts, its metric, and its `outcome` label there.
const BY_OUTCOME: [(&str, &str, &str); 6] = [
    ("succeeded", CALLS, "success"),
    ("failed", CALLS, "failure"),
    ("ignored", CALLS, "ignored"),
    ("dropped", CALLS, "dropped"),
    (Note::FallbackSucceeded.counter(), FALLBACKS, "success"),
    (Note::FallbackFailed.counter(), FALLBACKS, "failure"),
];

const CAUSES: [(ThrottleCause, &str); 4] = [
    (ThrottleCause::Stalled, "stalled"),
    (ThrottleCause::Recovering, "recovering"),
    (ThrottleCause::Testing, "testing"),
    (ThrottleCause::Overloaded, "overloaded"),
];

/// What has yet to be published. It adds up, so it stays small however long the recorder stalls.
#[derive(Default)]
pub(super) struct Figures {
    /// By label, where `None` is the shared one.
    breakers: BTreeMap<Option<Arc<str>>, Breaker>,
    store_up: Option<bool>,
    request_times: Vec<Duration>,
    request_errors: u64,
    outcomes_dropped: u64,
}

#[derive(Default)]
struct Breaker {
    /// The state, if the worker knows it, and the throttle. `None` if neither has been reported.
    gauges: Option<(Option<State>, Option<Throttling>)>,
    counts: Counts,
    /// How often this worker has moved the fleet's circuit into each of the [`State::LABELS`].
    transitions: [u64; State::LABELS.len()],
}

impl Figures {
    pub fn add_breaker(
        &mut self,
        name: &Arc<str>,
        state: Option<State>,
        throttling: Option<Throttling>,
        counts: &Counts,
    ) {
        let breaker = self.breakers.entry(label(name)).or_default();
        breaker.gauges = Some((state, throttling));
        breaker.counts.merge(counts);
    }

    pub fn add_event(&mut self, event: &Event) {
        if let (EventKind::Transition(change), Some(name)) = (&event.kind, &event.breaker)
            && event.caused_here
            && let Some(index) = State::LABELS.iter().position(|(state, _)| *state == change.state)
        {
            self.breakers.entry(label(name)).or_default().transitions[index] += 1;
        }
    }

    pub fn set_store_up(&mut self, is_up: bool) {
        self.store_up = Some(is_up);
    }

    pub fn add_dropped(&mut self, outcomes: u64) {
        self.outcomes_dropped += outcomes;
    }

    /// Says whether the figures should be published soon.
    pub fn add_request(&mut self, took: Duration, is_error: bool) -> bool {
        if self.request_times.len() < MAX_REQUESTS {
            self.request_times.push(took);
        }
        self.request_errors += u64::from(is_error);
        is_error || self.request_times.len() >= MAX_REQUESTS / 4
    }
}

/// Hands one fleet's figures to the recorder.
#[derive(Default)]
pub(super) struct Publisher {
    fleet: FleetLabel,
    /// How often each breaker has been published, up to 255 and then from 0 again.
    rounds: BTreeMap<Option<Arc<str>>, u8>,
}

impl Publisher {
    pub fn named(fleet: Option<Arc<str>>) -> Self {
        Self { fleet: FleetLabel::named(fleet), rounds: BTreeMap::new() }
    }

    pub fn publish(&mut self, figures: &Figures) {
        let fleet = Vec::from_iter(self.fleet.get());
        if !figures.request_times.is_empty() {
            describe();
            counter!(STORE_ERRORS, fleet.iter()).increment(figures.request_errors);
            let histogram = histogram!(STORE_DURATION, fleet.iter());
            for took in &figures.request_times {
                histogram.record(*took);
            }
        }
        if let Some(is_up) = figures.store_up {
            gauge!(STORE_UP, fleet.iter()).set(u8::from(is_up));
        }
        if figures.outcomes_dropped > 0 || figures.store_up.is_some() {
            counter!(DROPPED, fleet.iter()).increment(figures.outcomes_dropped);
        }
        for (name, breaker) in &figures.breakers {
            let label = name.clone().map_or(OTHER.into(), metrics::SharedString::from);
            let series = Series([vec![Label::new("breaker", label)], fleet.clone()].concat());
            // Prometheus sees no increase in a series that begins at 1. Zeros are repeated now and
            // then, for a recorder that is installed late.
            let round = self.rounds.entry(name.clone()).or_default();
            breaker.publish_counters(&series, *round == 0);
            *round = round.wrapping_add(1);
            // Counts add up under a shared label; states do not.
            if name.is_some() {
                breaker.publish_gauges(&series);
            }
        }
    }
}

/// The labels that all of one breaker's series have.
struct Series(Vec<Label>);

impl Series {
    fn plain(&self) -> Vec<Label> {
        self.0.clone()
    }

    fn with(&self, key: &'static str, value: &'static str) -> Vec<Label> {
        self.0.iter().cloned().chain([Label::new(key, value)]).collect()
    }
}

impl Breaker {
    fn publish_counters(&self, series: &Series, with_zeros: bool) {
        let due = |count: u64| (with_zeros || count > 0).then_some(count);
        for (counter, metric, _) in PLAIN {
            if let Some(count) = due(self.counts.get(counter)) {
                counter!(metric, series.plain()).increment(count);
            }
        }
        for (counter, metric, outcome) in BY_OUTCOME {
            if let Some(count) = due(self.counts.get(counter)) {
                counter!(metric, series.with("outcome", outcome)).increment(count);
            }
        }
        for ((_, state), transitions) in State::LABELS.into_iter().zip(self.transitions) {
            if let Some(count) = due(transitions) {
                counter!(TRANSITIONS, series.with("state", state)).increment(count);
            }
        }
    }

    fn publish_gauges(&self, series: &Series) {
        let Some((current, throttling)) = self.gauges else { return };
        for (state, text) in State::LABELS {
            gauge!(STATE, series.with("state", text)).set(u8::from(Some(state) == current));
        }
        gauge!(SHARE, series.plain()).set(throttling.map_or(1.0, |it| it.share()));
        for (cause, text) in CAUSES {
            gauge!(THROTTLE, series.with("cause", text))
                .set(u8::from(throttling.is_some_and(|it| it.cause() == cause)));
        }
    }
}

fn label(name: &Arc<str>) -> Option<Arc<str>> {
    static LABELLED: LazyLock<PerProcess<Mutex<BTreeSet<Arc<str>>>>> =
        LazyLock::new(|| PerProcess::new(Mutex::default()));
    let mut labelled = LABELLED.get(|_| Mutex::default()).lock();
    if labelled.len() < MAX_LABELS {
        labelled.insert(Arc::clone(name));
    }
    labelled.contains(name).then(|| Arc::clone(name))
}

/// At the first request rather than at start-up, when the recorder may not be installed yet.
fn describe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        describe_gauge!(STATE, "1 for the state that this worker's calls meet, else 0");
        describe_gauge!(SHARE, "The share of a closed circuit's calls that the throttle admits");
        describe_gauge!(THROTTLE, "1 for the cause for which calls are throttled, else 0");
        describe_counter!(TRANSITIONS, "Changes of a shared circuit that this worker made");
        describe_counter!(CALLS, "First attempts that have ended");
        describe_counter!(FALLBACKS, "Fallbacks that were run");
        describe_gauge!(STORE_UP, "1 while this worker's breakers are shared, else 0");
        describe_histogram!(STORE_DURATION, Unit::Seconds, "Time for a request to the store");
        describe_counter!(STORE_ERRORS, "Requests to the store that failed or were late");
        describe_counter!(DROPPED, "Outcomes that may not have reached the store");
        for (_, metric, help) in PLAIN {
            describe_counter!(metric, help);
        }
    });
}
