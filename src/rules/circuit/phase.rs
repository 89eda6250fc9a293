//! Where the rules have put a circuit, whatever an operator says.

use serde::{Deserialize, Serialize};

use super::decision::{Context, Decision};
use super::trial::Trial;
use crate::rules::{
    Evidence, Lenient, Millis, Refusal, Rejected, Shed, State, Transition, UnknownFields, millis,
};

/// A trip within this long of closing, or within twice the last open time, is a relapse.
const RELAPSE: Millis = 10_000;
/// Rejections in the window that show enough waiting traffic to need a ramp.
const RAMP_AFTER_REJECTIONS: u64 = 50;
/// A tenth of the calls pass from the start of a ramp, so that the window has something to judge.
const MOST_SHED: f64 = 0.9;
/// A worker that hears of a close any later finds the traffic back already.
const CLIMB_WITHIN: Millis = 2_000;
/// Unless the policy sets the open time, probes are at most one in this many of the calls offered.
const CALLS_FOR_EACH_PROBE: u64 = 20;
const SHORTEST_OPEN_TIME: Millis = 100;
/// Every worker is told of each probe, so a large fleet probes less often to spare the store.
const WORKERS_TOLD_EACH_MS: u64 = 5;
/// How long the worker whose probe just failed leaves the next one to the others.
const YIELD_PROBE: Millis = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Phase {
    epoch: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    open: Option<Box<Open>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recovered: Option<Box<Recovered>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Open {
    trip: Lenient<Transition>,
    /// When the incident began, which is before the trip if that is a relapse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    began: Option<Millis>,
    /// The latest open time.
    length: Millis,
    until: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trial: Option<Trial>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed_by: Option<u32>,
    /// It is a pause of a circuit that was closed, and so ends with no probe.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_pause: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Recovered {
    at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    began: Option<Millis>,
    after_open_for: Millis,
    ramp: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Phase {
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn state(&self, now: Millis) -> State {
        match self.open_until() {
            Some(until) if now < until => State::Open,
            Some(_) if !self.is_pause() => State::HalfOpen,
            Some(_) | None => State::Closed,
        }
    }

    /// Whether it is open only because the dependency asked for a pause, which may have ended.
    pub fn is_pause(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_pause)
    }

    /// Closes after a pause that is over, and says whether it did. The window stays as it is.
    pub fn end_pause(&mut self, now: Millis) -> bool {
        self.open.take_if(|open| open.is_pause && open.until <= now).is_some()
    }

    /// The deadline of a circuit that is open or half-open.
    pub fn open_until(&self) -> Option<Millis> {
        self.open.as_ref().map(|open| open.until)
    }

    pub fn trip(&self) -> Option<&Transition> {
        self.open.as_ref()?.trip.get()
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.open.as_ref()?.trial.as_ref()
    }

    /// The trial of a circuit that is not closed, which begins if there is none.
    pub fn trial_mut(&mut self) -> Option<&mut Trial> {
        Some(self.open.as_mut()?.trial.get_or_insert_default())
    }

    /// `changed_at` is when the circuit last changed, and `others_wait` says that other workers
    /// have calls to offer as probes.
    pub fn decide(&self, cx: Context<'_>, changed_at: Millis, others_wait: bool) -> Decision {
        let Some(open) = &self.open else { return Decision::Pass { shed: self.shed(cx) } };
        if cx.now < open.until {
            return Decision::Reject(Rejected::new(Refusal::Open, open.until - cx.now));
        }
        if open.is_pause {
            return Decision::PASS;
        }
        // If the fault is this worker's own, its probes would keep the whole fleet shut out.
        let yields = others_wait
            && open.failed_by == Some(cx.worker)
            && cx.now.saturating_sub(open.until.max(changed_at)) < YIELD_PROBE;
        let taken = self.trial().map_or(0, |trial| trial.slots_taken(cx.now));
        if yields || taken >= cx.policy.probes() as usize {
            return Decision::Reject(Decision::ask_again(Refusal::Probing));
        }
        Decision::Probe
    }

    fn shed(&self, cx: Context<'_>) -> Shed {
        let recovered = self.recovered.as_ref().filter(|it| it.ramp);
        let (Some(recovered), Some(ramp)) = (recovered, cx.policy.fixed_ramp()) else {
            return Shed::NONE;
        };
        let left = millis(ramp).saturating_sub(cx.now.saturating_sub(recovered.at));
        Shed::ramp(MOST_SHED * left as f64 / millis(ramp).max(1) as f64)
    }

    /// Whether it has just closed, and the throttle should bring the waiting traffic back. A few
    /// calls need that only after an overload.
    pub fn wants_climb(&self, cx: Context<'_>, after_overload: bool) -> bool {
        let recovered = self.recovered.as_ref().filter(|it| it.ramp || after_overload);
        let is_new = recovered.is_some_and(|it| cx.now.saturating_sub(it.at) < CLIMB_WITHIN);
        is_new && cx.policy.fixed_ramp().is_none()
    }

    /// Opens for the open time, which depends on the `traffic`, or else for `pause`.
    pub fn open(
        &mut self,
        cx: Context<'_>,
        trip: Transition,
        traffic: &Evidence,
        pause: Option<Millis>,
    ) {
        let relapse = self.recovered.take().filter(|recovered| {
            let closed_for = cx.now.saturating_sub(recovered.at);
            closed_for < RELAPSE.max(recovered.after_open_for.saturating_mul(2))
        });
        // Where the open time adapts, probes that passed have shown that a long one would do harm.
        let relapse = relapse.filter(|_| cx.policy.fixed_open_for().is_some());
        let began = relapse.and_then(|it| it.began).unwrap_or(cx.now);
        let length = open_time(cx, began, traffic);
        let is_pause = pause.is_some() && self.open.as_ref().is_none_or(|open| open.is_pause);
        self.open = Some(Box::new(Open {
            trip: trip.into(),
            began: Some(began),
            length,
            until: cx.now.saturating_add(pause.unwrap_or(length)),
            trial: None,
            failed_by: None,
            is_pause,
            unknown: UnknownFields::new(),
        }));
    }

    /// Starts the open time again, after a trial that this worker's probe has failed.
    pub fn reopen(&mut self, cx: Context<'_>, traffic: &Evidence) {
        if let Some(open) = &mut self.open {
            open.length = open_time(cx, *open.began.get_or_insert(cx.now), traffic);
            open.until = cx.now.saturating_add(open.length);
            open.trial = None;
            open.failed_by = Some(cx.worker);
        }
    }

    /// Closes after a trial.
    pub fn recover(&mut self, epoch: u64, now: Millis, traffic: &Evidence) {
        let recovered = Recovered {
            at: now,
            began: self.open.as_ref().and_then(|open| open.began),
            after_open_for: self.open.as_ref().map_or(0, |open| open.length),
            ramp: traffic.window.turned_away() >= RAMP_AFTER_REJECTIONS,
            unknown: UnknownFields::new(),
        };
        self.reset(epoch);
        self.recovered = Some(Box::new(recovered));
    }

    pub fn reset(&mut self, epoch: u64) {
        self.epoch = epoch;
        self.open = None;
        self.recovered = None;
    }

    pub fn shift_back(&mut self, step: Millis) {
        if let Some(recovered) = &mut self.recovered {
            recovered.at = recovered.at.saturating_sub(step);
        }
        if let Some(open) = &mut self.open {
            open.until = open.until.saturating_sub(step);
            if let Some(trial) = &mut open.trial {
                trial.shift_back(step);
            }
        }
    }
}

/// A fifth of the age of an incident that `began` then, so that the calls which are refused after it
/// has healed are in proportion to the trouble.
fn open_time(cx: Context<'_>, began: Millis, traffic: &Evidence) -> Millis {
    let longest = millis(cx.policy.longest_open_time());
    let for_fleet = SHORTEST_OPEN_TIME.max(traffic.roll.workers / WORKERS_TOLD_EACH_MS);
    let for_traffic = || traffic.time_to_offer(CALLS_FOR_EACH_PROBE).max(for_fleet);
    let shortest = cx.policy.fixed_open_for().map_or_else(|| for_traffic().min(longest), millis);
    (cx.now.saturating_sub(began) / 5).min(longest).max(shortest)
}
