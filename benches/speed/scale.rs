//! Many workers on one Redis, and many breakers in one worker.

use std::thread::sleep;
use std::time::Instant;

use axum::body::Body;
use fleetbreak::observe::Dashboard;
use fleetbreak::{Breaker, Fleet, Policy};
use http::Request;
use http_body_util::BodyExt;
use tower::ServiceExt;

use crate::meter::{Rates, keep_busy, resident, size};
use crate::reach::touchy;
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{ms, secs};
use crate::timing::{Contender, drive, median, race, runtime, table};

const COSTS: [&str; 4] = ["Scripts/s", "Redis CPU", "Redis µs a script", "Syncer CPU"];

fn costs(redis: &Redis, busy: &[Breaker]) -> String {
    keep_busy(busy, secs(3));
    let rates = Rates::during(redis, || keep_busy(busy, secs(10)));
    let Rates { scripts, redis_cpu, syncer_cpu } = rates;
    let each =
        if busy.is_empty() { String::new() } else { format!("{:.0}", rates.micros_a_script()) };
    format!("{scripts:.0} | {redis_cpu:.1}% | {each} | {syncer_cpu:.1}%")
}

/// Prints a row for 100 workers on one breaker, and for 1,000. Each `Fleet` has its own thread and
/// connections, as if it were a process.
pub fn rows(redis: &Redis, measure: impl Fn(&[Fleet], &[Breaker]) -> String) {
    for workers in [100, 1_000].map(size) {
        let fleets: Vec<_> = (0..workers).map(|_| redis.fleet()).collect();
        let breakers: Vec<_> = fleets.iter().map(touchy).collect();
        println!("| {workers} | {} |", measure(&fleets, &breakers));
        fleets.iter().for_each(assert_no_store_errors);
        fleets.iter().for_each(|fleet| pollster::block_on(fleet.shutdown()));
    }
}

pub fn workers(redis: &Redis) {
    table("Busy workers on one breaker", &[&["Workers"], &COSTS[..]].concat());
    rows(redis, |_, breakers| costs(redis, breakers));
}

pub fn breakers(redis: &Redis) {
    const BREAKERS: usize = 10_000;
    let fleet = redis.fleet();
    pollster::block_on(fleet.connect()).unwrap();
    let names: Vec<_> = (0..BREAKERS).map(|nth| format!("https://host-{nth}.example")).collect();

    let before = resident();
    let mut breakers = Vec::new();
    for name in &names {
        let breaker = fleet.breaker(name, Policy::default()).unwrap();
        breaker.call_blocking(|| Ok::<_, ()>(())).unwrap();
        breakers.push(breaker);
        // Not all at once, or the figure would be for 10,000 in use.
        sleep(ms(1));
    }
    table(
        "One worker with 10,000 breakers",
        &[&["Busy"], &COSTS[..], &["Memory a breaker"]].concat(),
    );
    for busy in [0, 100, 1_000] {
        let costs = costs(redis, &breakers[..busy]);
        println!("| {busy} | {costs} | {:.2} kB |", (resident() - before) / BREAKERS as f64);
    }

    let lookup = |among: usize| {
        let (fleet, names) = (&fleet, &names);
        move |nth: u64| fleet.get(&names[nth as usize * 7_919 % among]).is_some()
    };
    let call =
        |nth: u64| drive(breakers[nth as usize * 7_919 % 1_000].call(async || Ok::<_, ()>(())));
    let mut contenders = vec![
        Contender::new("`Fleet::get`, always one name", lookup(1)),
        Contender::new("`Fleet::get`, any of the 10,000", lookup(BREAKERS)),
        Contender::new("`call`, on any of 1,000", call),
    ];
    contenders.extend(crate::layers::by_name(&fleet, &names[..1_000]));
    race("Among 10,000 breakers", 1, contenders, Vec::new());
    assert_no_store_errors(&fleet);
    sleep(secs(2));
    operator(redis, &fleet);
}

fn operator(redis: &Redis, full: &Fleet) {
    table("An operator's view", &["Breakers", "`list`", "The dashboard's first update"]);
    let runtime = runtime();
    let time = |look: &dyn Fn()| {
        let once = |_| {
            let started = Instant::now();
            look();
            started.elapsed().as_secs_f64() * 1e3
        };
        median((0..5).map(once).collect())
    };
    let row = |fleet: &Fleet| {
        let breakers = runtime.block_on(fleet.list()).unwrap().len();
        let list = time(&|| drop(runtime.block_on(fleet.list())));
        let first_update = async || {
            let request = Request::get("/updates").header("host", "localhost").body(Body::empty());
            let reply = Dashboard::new(fleet).router().oneshot(request.unwrap()).await.unwrap();
            let (mut body, mut bytes) = (reply.into_body(), 0);
            while bytes < 200 * breakers {
                bytes += body.frame().await.unwrap().unwrap().into_data().unwrap().len();
            }
        };
        println!(
            "| {breakers} | {list:.1} ms | {:.1} ms |",
            time(&|| runtime.block_on(first_update()))
        );
    };
    row(full);
    redis.query::<()>(&["FLUSHALL"]);
    touchy(full).acquire_blocking().unwrap().success().wait();
    row(full);
}
