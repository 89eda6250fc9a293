//! What one call costs under a quota that has room, with Redis attached, beside governor's check.

use std::num::NonZeroU32;

use fleetbreak::{Policy, Quota};
use governor::RateLimiter;

use crate::calls::healthy;
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::secs;
use crate::timing::{Contender, drive, race};

/// A second's worth, which no contender comes near. It is also the most that governor can count.
const LIMIT: u32 = 1_000_000_000;

pub fn run(redis: &Redis) {
    let fleet = &redis.fleet();
    let policy = Policy::builder().quota(Quota::new(LIMIT.into(), secs(1))).build().unwrap();
    let limited = &fleet.breaker("limited", policy).unwrap();
    let governor =
        &RateLimiter::direct(governor::Quota::per_second(NonZeroU32::new(LIMIT).unwrap()));

    for (title, threads) in
        [("Call under a quota, 1 thread", 1), ("Call under a quota, 2 threads on one breaker", 2)]
    {
        // A refusal would be timed as if it were a call, so each is unwrapped.
        let ours = vec![
            Contender::new("`call_blocking`", |nth| {
                limited.call_blocking(|| healthy(nth)).unwrap()
            }),
            Contender::new("`call`", |nth| drive(limited.call(async || healthy(nth))).unwrap()),
        ];
        let check = |nth| governor.check().map(|()| healthy(nth)).unwrap();
        race(title, threads, ours, vec![Contender::new("governor, `check`", check)]);
    }
    assert_no_store_errors(fleet);
}
