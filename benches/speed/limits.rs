//! Quotas, caps and priorities in real processes, against a vendor that enforces its own limits.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fleetbreak::{Policy, PolicyBuilder, Quota};
use tokio::runtime::Runtime;

use self::vendor::{Plan, Vendor};
use crate::customer::{Customer, Demand, Job, PHASE, Tallies, Tally, WARM_UP};
use crate::meter::{Usage, size};
use crate::support::redis::Redis;
use crate::support::{eventually, ms, secs};
use crate::timing::table;

#[path = "../../examples/gateway/vendor.rs"]
mod vendor;

const PROCESSES: usize = 10;
/// One process's part of an uneven demand, in each phase in turn. Each begins at another.
const WEIGHTS: [f64; PROCESSES] = [0.4, 0.02, 0.1, 0.02, 0.2, 0.03, 0.1, 0.03, 0.05, 0.05];
const MEASURED: Duration = secs(8);
/// How long a call takes under a cap.
const CALL_TIME: Duration = ms(50);
const UNLIMITED: Plan =
    Plan { tokens: u64::MAX, per: secs(1), streams: u64::MAX, pace: Duration::ZERO };

pub fn run(redis: &Redis) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let bench = Bench { redis, vendors: runtime.unwrap() };
    let columns = [
        "Case",
        "429s",
        "Result",
        "Throttled",
        "Store errors",
        "Scripts/s",
        "Redis CPU",
        "µs in a script",
    ];
    table(&format!("{PROCESSES} processes whose calls wait for up to 250 ms"), &columns);
    bench.uneven_demand();
    bench.light_demand();
    bench.few_places();
    bench.priorities();
    bench.killed_process();
}

struct Bench<'a> {
    redis: &'a Redis,
    vendors: Runtime,
}

/// What happened after the warm-up. The 429s and the store errors are those of the whole run.
struct Run {
    tallies: Vec<Tallies>,
    refused: u64,
    store_errors: u64,
    tokens_a_second: f64,
    mean_streams: f64,
    redis: [Usage; 2],
}

impl Bench<'_> {
    fn uneven_demand(&self) {
        let (limit, plan, policy) = quota();
        let rates = |process: usize| -> Vec<_> {
            (0..PROCESSES).map(|it| 2.0 * limit * WEIGHTS[(process + it) % PROCESSES]).collect()
        };
        let run = self.run(plan, policy, |process| Demand::Random(rates(process)));

        let level = fair_level(&rates(0), limit);
        let share = |(process, [_, normal, _]): (usize, &Tallies)| {
            let phases = |time: Duration| time.div_duration_f64(PHASE) as usize;
            let rates = rates(process).into_iter().skip(phases(WARM_UP)).take(phases(MEASURED));
            let fair: f64 = rates.map(|rate| rate.min(level) * PHASE.as_secs_f64()).sum();
            normal.served as f64 / fair
        };
        let worst = run.tallies.iter().enumerate().map(share).fold(f64::INFINITY, f64::min);
        let (used, worst) = (percent(run.tokens_a_second / limit), percent(worst));
        let result =
            format!("{used} used; the worst process has {worst} of its max-min fair share");
        run.print(&format!("Twice a quota of {limit}/s, uneven and shifting"), &result);
    }

    fn light_demand(&self) {
        let (limit, plan, policy) = quota();
        let run = self.run(plan, policy, |_| Demand::Random(vec![0.3 * limit / PROCESSES as f64]));
        let (at_once, served) = (run.part(1, |it| it.at_once), run.part(1, |it| it.served));
        run.print("30% of that quota", &format!("{at_once} wait for nothing; {served} are served"));
    }

    fn few_places(&self) {
        const PLACES: u32 = 4;
        let (plan, policy) = cap(PLACES);
        let run = self.run(plan, policy, |_| Demand::Endless(1));
        let in_use = percent(run.mean_streams / f64::from(PLACES));
        let result = format!("{in_use} of places in use, as the vendor sees it");
        run.print(&format!("{PLACES} places, calls of {CALL_TIME:?}, full demand"), &result);
    }

    fn priorities(&self) {
        let places = size(20) as u32;
        let capped = f64::from(places) / CALL_TIME.as_secs_f64();
        let (plan, policy) = cap(places);
        for (name, (capacity, plan, policy)) in [
            ("that quota".into(), quota()),
            (format!("what {places} places serve"), (capped, plan, policy)),
        ] {
            let run = self.run(plan, policy, |_| Demand::Mixed(2.0 * capacity / PROCESSES as f64));
            let [high, normal, low] = [0, 1, 2].map(|priority| run.part(priority, |it| it.served));
            let result = format!("Served: {high} of high, {normal} of normal, {low} of low");
            run.print(&format!("Twice {name}, a third at each priority"), &result);
        }
    }

    /// A lease is renewed each second, so the kills fall at different points of that.
    fn killed_process(&self) {
        table("A process is killed while it has the only place", &["After", "Another has it in"]);
        for held in [ms(100), ms(500), ms(1_100)] {
            let (plan, policy) = cap(1);
            let vendor = self.vendor(Plan { pace: secs(3600), ..plan });
            let job = self.job(&vendor, policy.queue_for(secs(30)), Demand::Endless(1));
            let mut doomed = Customer::spawn(&job);
            doomed.begin();
            eventually("it has the place", || vendor.usage().open_streams == 1);
            sleep(held);
            drop(doomed);
            let (killed, fleet) = (Instant::now(), self.redis.fleet());
            drop(fleet.breaker(job.breaker, job.policy).unwrap().acquire_blocking().unwrap());
            println!("| {held:?} | {:.1?} |", killed.elapsed());
        }
    }

    fn run(&self, plan: Plan, policy: PolicyBuilder, demand: impl Fn(usize) -> Demand) -> Run {
        let (vendor, policy) = (self.vendor(plan), policy.queue_for(ms(250)));
        let spawn = |nth| Customer::spawn(&self.job(&vendor, policy.clone(), demand(nth)));
        let mut customers: Vec<_> = (0..PROCESSES).map(spawn).collect();
        customers.iter_mut().for_each(Customer::begin);
        sleep(WARM_UP);

        let before = Usage::of(&self.redis.url);
        let (began, tokens_before, mut streams) = (Instant::now(), vendor.usage().tokens, vec![]);
        while began.elapsed() < MEASURED {
            streams.push(vendor.usage().open_streams);
            sleep(ms(1));
        }
        let tokens = vendor.usage().tokens - tokens_before;
        let tokens_a_second = tokens as f64 / began.elapsed().as_secs_f64();
        let redis = [before, Usage::of(&self.redis.url)];
        let (tallies, errors): (_, Vec<_>) = customers.into_iter().map(Customer::finish).unzip();
        Run {
            tallies,
            refused: vendor.usage().refused,
            store_errors: errors.iter().sum(),
            tokens_a_second,
            mean_streams: streams.iter().sum::<u64>() as f64 / streams.len() as f64,
            redis,
        }
    }

    fn vendor(&self, plan: Plan) -> Vendor {
        self.vendors.block_on(Vendor::start(plan)).unwrap()
    }

    /// Each vendor has a breaker of its own.
    fn job(&self, vendor: &Vendor, policy: PolicyBuilder, demand: Demand) -> Job {
        Job {
            redis: self.redis.url.clone(),
            vendor: vendor.url.clone(),
            breaker: vendor.url.clone(),
            policy: policy.build().unwrap(),
            demand,
            lasts: MEASURED,
        }
    }
}

impl Run {
    /// The part of the fleet's calls of one priority that `count` counts.
    fn part(&self, priority: usize, count: fn(&Tally) -> u64) -> String {
        let tallies = || self.tallies.iter().map(|it| &it[priority]);
        let offered: u64 = tallies().map(|it| it.offered).sum();
        percent(tallies().map(count).sum::<u64>() as f64 / offered as f64)
    }

    fn print(&self, case: &str, result: &str) {
        let Self { refused, store_errors, redis: [before, after], .. } = *self;
        let throttled: u64 = self.tallies.iter().flatten().map(|it| it.throttled).sum();
        let scripts = after.scripts_a_second_since(before);
        let micros = (after.script_micros - before.script_micros) / MEASURED.as_secs_f64();
        println!(
            "| {case} | {refused} | {result} | {throttled} | {store_errors} | {scripts:.0} | {:.1}% | {:.0} |",
            after.cpu_percent_since(before),
            micros / scripts,
        );
    }
}

/// Calls a second, with the vendor's plan and the policy that both have that limit.
fn quota() -> (f64, Plan, PolicyBuilder) {
    let tokens = size(1_000) as u64;
    let policy = Policy::builder().quota(Quota::new(tokens, secs(1)));
    (tokens as f64, Plan { tokens, ..UNLIMITED }, policy)
}

fn cap(places: u32) -> (Plan, PolicyBuilder) {
    let plan = Plan { streams: places.into(), pace: CALL_TIME, ..UNLIMITED };
    (plan, Policy::builder().concurrency(places))
}

/// The level up to which every one of `demands` can be met out of `limit`.
fn fair_level(demands: &[f64], mut limit: f64) -> f64 {
    let mut demands = demands.to_vec();
    demands.sort_by(|one, other| other.total_cmp(one));
    loop {
        let level = limit / demands.len() as f64;
        match demands.pop_if(|least| *least < level) {
            Some(met) => limit -= met,
            None => return level,
        }
    }
}

fn percent(part: f64) -> String {
    format!("{:.1}%", 100.0 * part)
}
