//! Which circuit decides a call, and what it says. Nothing here changes anything.

use std::time::Duration;

use super::admission::{Allowance, Call};
use super::link::Link;
use super::local::LocalCircuit;
use super::shared::SharedCircuit;
use super::ticket::Stamp;
use crate::rules::{
    Circuit, Context, Counts, Decision, Mix, Refusal, Rejected, Shed, State, judge,
};

/// A look at both of a worker's circuits at one moment.
pub(super) struct Arbiter<'a> {
    shared: &'a SharedCircuit,
    local: &'a LocalCircuit,
    link: Link,
    /// What the throttle wants of a closed circuit.
    throttled: Shed,
    cx: Context<'a>,
    now: Duration,
}

impl<'a> Arbiter<'a> {
    pub fn new(
        shared: &'a SharedCircuit,
        local: &'a LocalCircuit,
        link: Link,
        throttled: Shed,
        cx: Context<'a>,
        now: Duration,
    ) -> Self {
        Self { shared, local, link, throttled, cx, now }
    }

    /// Whether the local circuit decides: the store is not relied on, or this worker is an outlier.
    pub fn is_local(&self) -> bool {
        let is_closed = |circuit: &Circuit| circuit.state(self.cx.now) == State::Closed;
        !self.link.is_up() || (!is_closed(self.local.circuit()) && is_closed(self.shared.circuit()))
    }

    pub fn state(&self) -> State {
        self.circuit().state(self.cx.now)
    }

    /// How long until the state changes with no call made, if it will.
    pub fn time_left(&self) -> Option<Duration> {
        self.circuit().time_left(self.cx.now).filter(|left| !left.is_zero())
    }

    /// What to do with `call`, apart from the retry budget.
    pub fn decide(&self, call: Call) -> Decision {
        let others_wait = !self.is_local() && self.shared.window().others_wait();
        let mut decision = self.circuit().decide(self.cx, others_wait);
        if let (Decision::Pass { shed }, State::Closed) = (&mut decision, self.state()) {
            *shed = self.throttled.max(*shed);
        }
        let refusal = match decision {
            Decision::Reject(rejected) => Some(rejected.refusal()),
            Decision::Pass { .. } | Decision::Probe => None,
        };
        match refusal {
            Some(Refusal::Forced) => decision,
            // Its request has been let through, and counted as rejected if it would have been.
            _ if call.is_retry && self.cx.policy.shadow() => Decision::PASS,
            // The outer call has won its place already.
            None | Some(Refusal::Probing) if call.is_nested => Decision::PASS,
            _ => decision,
        }
    }

    /// The rejection of a retry for which the budget has no room.
    ///
    /// Workers that fail together all see the same room, so between syncs each takes only its part.
    /// `luck`, from 0 to 1, decides a part that is less than a whole retry.
    pub fn retry_budget(&self, luck: f64) -> Result<(), Rejected> {
        self.budget_in(&self.window(), luck)
    }

    /// The same for a hedge. Hedges are admitted as calls are, and must not earn more of their kind.
    pub fn hedge_budget(&self, luck: f64) -> Result<(), Rejected> {
        let mut window = self.window();
        window.admitted = window.admitted.saturating_sub(window.retried);
        self.budget_in(&window, luck)
    }

    fn budget_in(&self, window: &Counts, luck: f64) -> Result<(), Rejected> {
        let Some(room) = judge::retry_room(self.cx.policy, window) else { return Ok(()) };
        let rivals = self.shared.roll_call().roll().ailing.saturating_sub(1);
        let taken = self.shared.outbox().retries() as f64;
        let for_rivals = if self.link.is_up() { rivals as f64 * (taken + luck) } else { 0.0 };
        if for_rivals < room as f64 {
            Ok(())
        } else {
            Err(Decision::ask_again(Refusal::RetryBudget))
        }
    }

    /// What callers may do by themselves, if what is known now holds.
    pub fn allowance(&self, mix: Mix, next_tick: Stamp, is_exact: bool) -> Allowance {
        let policy = self.cx.policy;
        let shed = match self.decide(Call::default()) {
            Decision::Pass { shed } => shed,
            Decision::Probe => return Allowance::Ask,
            Decision::Reject(rejected) => return Allowance::Reject(rejected),
        };
        let window = self.window();
        if judge::awaits_minimum(policy, &window) {
            return Allowance::Ask;
        }
        Allowance::Pass {
            generation: self.local.generation(),
            shed,
            mix,
            next_tick,
            is_exact,
            slower_than: policy.slower_than(),
            harmless_failures: judge::harmless_failures(policy, &window),
        }
    }

    fn circuit(&self) -> &'a Circuit {
        if self.is_local() { self.local.circuit() } else { self.shared.circuit() }
    }

    /// The most that is known of the window's calls.
    fn window(&self) -> Counts {
        if self.link.is_up() {
            self.shared.expected(self.cx.now).window
        } else {
            self.local.evidence(self.cx.policy.window(), self.now).window
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;
    use crate::rules::{Evidence, Priority, Reason, judge::Finding};

    const NESTED: Call = Call { is_retry: false, is_nested: true, priority: Priority::Normal };
    const RETRY: Call = Call { is_retry: true, is_nested: false, ..NESTED };

    /// The decision at `now` of a worker whose local circuit is open from 1 s to 3 s.
    fn decide(policy: &Policy, call: Call, now: u64) -> Decision {
        let cx = Context { now: 1_000, policy, worker: 1 };
        let (shared, mut local) = (SharedCircuit::default(), LocalCircuit::default());
        local.change(cx, |circuit| {
            circuit.trip(cx, Finding::of(Reason::Outage), &Evidence::default())
        });
        Arbiter::new(&shared, &local, Link::Up, Shed::NONE, Context { now, ..cx }, Duration::ZERO)
            .decide(call)
    }

    #[test]
    fn an_outlier_follows_its_local_circuit_although_the_fleets_is_closed() {
        let rejected = Rejected::new(Refusal::Open, 1_500);
        assert_eq!(decide(&Policy::default(), Call::default(), 1_500), Decision::Reject(rejected));
        assert_eq!(decide(&Policy::default(), Call::default(), 3_000), Decision::Probe);
    }

    #[test]
    fn a_nested_call_rides_on_a_probe_but_not_through_an_open_circuit() {
        assert_eq!(decide(&Policy::default(), NESTED, 3_000), Decision::PASS);
        assert!(matches!(decide(&Policy::default(), NESTED, 1_500), Decision::Reject(_)));
    }

    #[test]
    fn in_shadow_mode_a_retry_is_not_rejected_a_second_time() {
        let shadow = Policy::builder().shadow(true).build().unwrap();
        assert_eq!(decide(&shadow, RETRY, 1_500), Decision::PASS);
        assert!(matches!(decide(&Policy::default(), RETRY, 1_500), Decision::Reject(_)));
    }
}
