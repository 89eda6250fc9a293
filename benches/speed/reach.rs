//! How long a trip takes to stop calls in other processes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use fleetbreak::{Breaker, Fleet, Policy, RedisStore, Trip};

use crate::support::redis::{NAMESPACE, Redis, assert_no_store_errors};
use crate::support::{ms, secs};
use crate::timing::{median, table};

pub const LISTENER_VARIABLE: &str = "FLEETBREAK_BENCH_LISTENER";
const TRIPS: usize = 31;

pub fn touchy(fleet: &Fleet) -> Breaker {
    let policy = Policy::builder().trip(Trip::failure_count(1)).open_for(secs(600));
    fleet.breaker("touchy", policy.build().unwrap()).unwrap()
}

fn millis_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3
}

/// Keeps calling, and prints the time of each first rejection.
pub fn listen(url: &str) {
    let breaker = touchy(&Fleet::new(RedisStore::from_url(url, NAMESPACE).unwrap()));
    let call_while = |is_let_through: bool| {
        let calls = (0..200_000)
            .take_while(|_| breaker.call_blocking(|| Ok::<_, ()>(())).is_ok() == is_let_through);
        calls.for_each(|_| sleep(Duration::from_micros(100)));
    };
    for _ in 0..TRIPS {
        call_while(false);
        call_while(true);
        println!("{}", millis_now());
    }
}

pub fn run(redis: &Redis) {
    let fleet = redis.fleet();
    let breaker = touchy(&fleet);
    let mut listener = Command::new(std::env::current_exe().unwrap());
    listener.env(LISTENER_VARIABLE, &redis.url).stdout(Stdio::piped());
    let mut processes: Vec<_> = (0..4).map(|_| listener.spawn().unwrap()).collect();
    let pipes = processes.iter_mut().map(|process| process.stdout.take().unwrap());
    let mut lines: Vec<_> = pipes.map(|pipe| BufReader::new(pipe).lines()).collect();

    let trip = |_| {
        pollster::block_on(breaker.reset()).unwrap();
        sleep(ms(300));
        let permit = breaker.acquire_blocking().unwrap();
        let failed_at = millis_now();
        permit.failure().wait();
        let times = lines.iter_mut().map(|it| it.next().unwrap().unwrap().parse::<f64>().unwrap());
        times.fold(0.0, f64::max) - failed_at
    };
    let times: Vec<_> = (0..TRIPS).map(trip).collect();
    processes.iter_mut().for_each(|process| assert!(process.wait().unwrap().success()));

    let worst = times.iter().copied().fold(0.0, f64::max);
    table("From the failure that trips it to the last rejection", &["", "Median", "Worst"]);
    println!("| 4 other processes, {TRIPS} trips | {:.2} ms | {worst:.2} ms |", median(times));
    assert_no_store_errors(&fleet);
}
