//! All of a breaker's limits together. A call gets what it needs of each, or of none.

use std::time::Duration;

use super::charge::Charge;
use super::limit::Limit;
use super::pool::Pool;
use super::queue::Queue;
use super::rank;
use crate::policy::Policy;
use crate::rules::{Millis, Priority, Refusal, Rejected};
use crate::store::grant::{Term, Want};

/// How long a call's place in the fleet's line outlasts its worker's last ask.
const LINE: Term = Term::new(300, 100);
/// The most runs of like calls that one ask speaks for, and the most calls.
const MAX_WANTS: usize = 32;
const MAX_WANTED_CALLS: usize = 1_024;

#[derive(Debug, Default)]
pub(super) struct Pools {
    pools: Vec<Pool>,
    /// All that calls have been given, so that a limit that is added later counts it.
    taken: Charge,
}

impl Pools {
    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pool> {
        self.pools.iter_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Whether any call has a place, or has quota that it has yet to spend.
    pub fn are_in_use(&self) -> bool {
        self.taken != Charge::default()
    }

    pub fn set_policy(&mut self, policy: &Policy) {
        let mut old = std::mem::take(&mut self.pools);
        for limit in Limit::all_in(policy) {
            let kept = old.iter_mut().position(|pool| pool.resize(limit));
            self.pools.push(kept.map_or_else(|| Pool::new(limit, self.taken), |it| old.remove(it)));
        }
    }

    /// Whether no limit counts any of `charge`.
    pub fn ignore(&self, charge: Charge) -> bool {
        self.iter().all(|pool| pool.limit().part_of(charge) == 0)
    }

    pub fn too_costly(&self, charge: Charge) -> Option<Rejected> {
        let limit = self.iter().map(Pool::limit).find(|it| it.part_of(charge) > it.size())?;
        Some(Rejected::new(Refusal::TooCostly, limit.span()))
    }

    /// Notes calls that ask for `charge`, and says whether they earn their worker a share.
    pub fn offer(&mut self, charge: Charge, priority: Priority, now: Duration) -> bool {
        self.iter_mut().fold(true, |all, pool| pool.offer(charge, priority, now) & all)
    }

    /// The part of the fleet's calls of `priority` that there is room for.
    pub fn share_of_calls(&self, priority: Priority, now: Duration) -> f64 {
        self.iter().map(|pool| pool.share_of_calls(priority, now)).fold(1.0, f64::min)
    }

    pub fn cover(&self, charge: Charge, now: Duration) -> bool {
        self.iter().all(|pool| pool.covers(charge, now))
    }

    /// Whether this worker's rations, if it has any, have room for `charge` after `earlier` calls.
    pub fn are_within_rations(&self, charge: Charge, earlier: Charge, now: Duration) -> bool {
        self.iter().all(|pool| pool.is_within_ration(charge, earlier, now))
    }

    /// The limit that keeps `charge` waiting longest, and the least time for which it does.
    pub fn least_wait(&self, charge: Charge, now: Duration) -> (Refusal, Millis) {
        let waits = self.pools.iter().rev().map(|pool| {
            let is_beyond_ration = !pool.is_within_ration(charge, Charge::default(), now);
            let how_short =
                (pool.least_wait(charge, now), is_beyond_ration, !pool.covers(charge, now));
            (how_short, pool.limit().refusal())
        });
        let longest = waits.max_by_key(|(how_short, _)| *how_short);
        longest.map_or((Refusal::Quota, 0), |((wait, ..), refusal)| (refusal, wait))
    }

    /// What is spare in every quota. A cap's places must come back, so under one nothing is.
    pub fn spare_quota(&self, now: Duration) -> Charge {
        let none = Charge::default();
        if self.iter().any(|pool| !pool.limit().is_quota() || pool.is_rationed()) {
            return none;
        }
        let spare = |unit| {
            let pools = self.iter().filter(|pool| pool.limit().part_of(unit) > 0);
            pools.map(|pool| pool.spare(now)).fold(u64::MAX, u64::min)
        };
        Charge {
            calls: spare(Charge { calls: 1, ..none }),
            cost: spare(Charge { cost: 1, ..none }),
            ..none
        }
    }

    pub fn take(&mut self, charge: Charge) {
        self.taken += charge;
        for pool in self.iter_mut() {
            pool.take(charge);
        }
    }

    pub fn put_back(&mut self, charge: Charge) {
        self.taken -= charge;
        for pool in self.iter_mut() {
            pool.put_back(charge);
        }
    }

    pub fn spend(&mut self, charge: Charge, now: Duration) {
        for pool in self.iter_mut() {
            pool.spend(charge, now);
        }
    }

    /// How long after the last ask the store must hear from this worker again, if it must.
    pub fn renewal(&self, now: Duration) -> Option<Duration> {
        self.iter().filter_map(|pool| pool.renewal(now)).min()
    }

    /// The calls in `queue`, as runs of like ones.
    pub fn wants(&self, queue: &Queue, now: Duration) -> Vec<Want> {
        let has_room = Priority::ALL.map(|priority| self.share_of_calls(priority, now) >= 1.0);
        let (mut wants, mut earlier) = (Vec::<(Charge, Want)>::new(), Charge::default());
        for (waiter, standing) in queue.ranked(has_room, now).take(MAX_WANTED_CALLS) {
            let (charge, priority) = (waiter.charge, waiter.id.priority());
            if !self.are_within_rations(charge, earlier, now) {
                break;
            }
            earlier += charge;
            let (class, is_full) = (rank::line(priority, standing), wants.len() == MAX_WANTS);
            match wants.last_mut() {
                Some((like, want)) if *like == charge && want.class == class => want.calls += 1,
                _ if is_full => break,
                _ => {
                    let needs =
                        self.iter().filter_map(|it| it.need(charge, priority, standing, now));
                    let want = Want { calls: 1, class, line: Some(LINE), needs: needs.collect() };
                    wants.push((charge, want));
                }
            }
        }
        wants.into_iter().map(|(_, want)| want).collect()
    }
}
