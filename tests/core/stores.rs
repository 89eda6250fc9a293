//! Both stores keep the `Store` contract, and keep it alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fleetbreak::store::{Batch, Memo, Reading, Swap, conformance};
use fleetbreak::{Clock, Counts, ManualClock, MemoryStore, RedisStore, Store};
use futures_util::future::BoxFuture;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::redis::Redis;
use crate::support::{ms, secs};

#[tokio::test]
async fn the_memory_store_conforms() {
    let clock = ManualClock::new();
    let store = MemoryStore::with_clock(clock.clone());
    conformance::required(&store, async |time| clock.advance(time)).await;
    conformance::optional(&store).await;
    conformance::memos(&store).await;
    conformance::changes(&store).await;
    conformance::backups(&store).await;
    conformance::grants(&store, async |time| clock.advance(time)).await;
    conformance::journals(&store, async |time| clock.advance(time)).await;
}

#[tokio::test]
async fn the_redis_store_conforms() {
    let redis = Redis::start();
    conformance::required(&redis.store(), tokio::time::sleep).await;
    conformance::optional(&redis.store()).await;
    conformance::memos(&redis.store()).await;
    conformance::changes(&redis.store()).await;
    conformance::backups(&redis.store()).await;
    conformance::grants(&redis.store(), tokio::time::sleep).await;
    conformance::journals(&redis.store(), tokio::time::sleep).await;
}

#[tokio::test]
async fn a_redis_store_on_the_users_own_pool_conforms() {
    let redis = Redis::start();
    let pool = deadpool_redis::Config::from_url(&redis.url).create_pool(None).unwrap();
    let store = RedisStore::from_pool(pool, "own-pool").unwrap();
    conformance::required(&store, tokio::time::sleep).await;
}

/// A store's clock that a test sets, in either direction.
#[derive(Clone, Default)]
pub struct SetClock(pub Arc<AtomicU64>);

impl Clock for SetClock {
    fn now(&self) -> Duration {
        ms(self.0.load(Relaxed))
    }

    fn sleep_until(&self, _: Duration) -> BoxFuture<'static, ()> {
        unreachable!("a store does not sleep")
    }
}

#[derive(Clone, Debug)]
enum Operation {
    Look,
    Sync(Box<Batch>),
    Swap { is_current: bool, epoch: u64, for_ever: bool },
}

/// With few `windows` a policy is often the only one, which lets Redis send only what has changed.
fn operation(windows: &'static [u64]) -> impl Strategy<Value = Operation> {
    const NAMES: [&str; 6] = ["admitted", "succeeded", "failed", "dropped", "ignored", "t12"];
    let count = prop_oneof![5 => Just(0), 3 => 1..4u64, 1 => Just(100_000_000), 1 => Just(1 << 30)];
    let counts = prop::array::uniform6(count)
        .prop_map(|counts| NAMES.into_iter().zip(counts).collect::<Counts>());
    let memo = prop::option::weighted(0.1, 0..3u64);
    let parts = (0..2u64, counts.clone(), counts, prop::sample::select(windows), memo);
    let batch = parts.prop_map(|(epoch, counts, tail, window, memo)| {
        let policy = format!("policy {window:05}");
        let mut batch = Batch::new(epoch, counts, tail, policy, ms(window), secs(600));
        batch.memo = memo.map(|serial| Memo::new(serial, format!("after {serial}")));
        batch
    });
    let swap = (any::<bool>(), 0..2u64, any::<bool>())
        .prop_map(|(is_current, epoch, for_ever)| Operation::Swap { is_current, epoch, for_ever });
    prop_oneof![1 => Just(Operation::Look), 12 => batch.prop_map(Box::new).prop_map(Operation::Sync), 1 => swap]
}

// The windows are of a few milliseconds, so that Redis's own clock ages them within a case.
#[test]
fn both_stores_give_the_same_answers_under_many_policies() {
    assert_same_answers(&[2, 5, 10, 20, 30, 70, 60_000]);
}

#[test]
fn both_stores_give_the_same_answers_under_one_policy() {
    assert_same_answers(&[20]);
}

#[test]
fn both_stores_give_the_same_answers_as_another_policy_comes_and_goes() {
    assert_same_answers(&[30, 30, 30, 30, 30, 30, 30, 30, 30, 30, 30, 2]);
}

/// Three workers take turns at random. The memory store does each operation at the very time at
/// which Redis did.
fn assert_same_answers(windows: &'static [u64]) {
    let redis = Redis::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let clock = SetClock::default();
    let (real, model) = ([(); 3].map(|()| redis.store()), MemoryStore::with_clock(clock.clone()));
    let cases = AtomicU64::new(0);
    let sorted = |mut reading: Reading| {
        reading.policies.sort();
        reading
    };

    let config = Config { cases: 24, failure_persistence: None, ..Config::default() };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let operations = prop::collection::vec((0..3usize, operation(windows)), 1..200);
    let result = TestRunner::new_with_rng(config, seeded).run(&operations, |operations| {
        let name = format!("case {}", cases.fetch_add(1, Relaxed));
        let mut version = 0;
        for (nth, (worker, operation)) in operations.iter().enumerate() {
            let apply = async |store: &dyn Store| match *operation {
                Operation::Look => (false, store.sync(&name, None).await.unwrap()),
                Operation::Sync(ref batch) => {
                    (false, store.sync(&name, Some(batch)).await.unwrap())
                }
                Operation::Swap { is_current, epoch, for_ever } => {
                    let expected = if is_current { version } else { 1 };
                    let (body, keep_for) =
                        (format!("body {nth}"), (!for_ever).then_some(secs(600)));
                    let mut swap = Swap::new(expected, epoch, body, keep_for);
                    swap.announce = true;
                    let swapped = store.swap(&name, &swap).await.unwrap();
                    (swapped.won, swapped.reading)
                }
            };
            let (won, reading) = runtime.block_on(apply(&real[*worker]));
            clock.0.store(reading.now, Relaxed);
            let (model_won, model_reading) = runtime.block_on(apply(&model));
            version = reading.record.version;
            prop_assert_eq!((won, sorted(reading)), (model_won, sorted(model_reading)));
        }
        Ok(())
    });
    result.unwrap();
}
