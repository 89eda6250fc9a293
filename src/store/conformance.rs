//! The tests that a [`Store`] must pass, for the author of one to run.
//!
//! ```
//! use fleetbreak::store::conformance;
//! use fleetbreak::{ManualClock, MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let clock = ManualClock::new();
//! let store = MemoryStore::with_clock(clock.clone());
//! // For a store on a real clock, pass `tokio::time::sleep`.
//! conformance::required(&store, async |time| clock.advance(time)).await;
//! conformance::optional(&store).await;
//! conformance::memos(&store).await;
//! conformance::changes(&store).await;
//! conformance::backups(&store).await;
//! conformance::grants(&store, async |time| clock.advance(time)).await;
//! conformance::journals(&store, async |time| clock.advance(time)).await;
//! # }
//! ```
//!
//! Each check panics with the rule that was broken. They use breakers with new random names, which
//! expire within a minute, so the store need not be empty.

use std::future::ready;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;

pub use super::grant_conformance::grants;
pub use super::journal_conformance::journals;
use super::{
    Announcement, Batch, Change, MAX_POLICIES, Memo, Reading, Record, Run, Store, StoreErrorKind,
    Swap, Swapped,
};
use crate::rules::Counts;

const MINUTE: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(100);
const A_WHILE: Duration = Duration::from_millis(150);

/// Checks [`Store::sync`], [`Store::swap`] and [`Store::inspect`]. `wait` lets at least the given
/// time pass on the store's clock; it is asked for under a second in all.
pub async fn required(store: &dyn Store, wait: impl AsyncFn(Duration)) {
    looking_changes_nothing(Subject::new(store)).await;
    counts_add_up_under_any_name(Subject::new(store)).await;
    concurrent_batches_are_each_counted_once(Subject::new(store)).await;
    one_of_many_swaps_wins(Subject::new(store)).await;
    versions_grow_from_the_time(Subject::new(store)).await;
    repairing_a_readable_breaker_is_an_ordinary_swap(Subject::new(store)).await;
    a_new_epoch_empties_the_window_and_refuses_old_counts(Subject::new(store)).await;
    a_success_ends_the_streak(Subject::new(store)).await;
    only_a_few_policies_are_kept(Subject::new(store)).await;
    names_do_not_collide(store).await;
    old_buckets_go_and_the_streak_stays(Subject::new(store), &wait).await;
    a_short_window_keeps_what_a_long_one_needs(Subject::new(store), &wait).await;
    breakers_expire_when_asked(store, &wait).await;
}

/// Checks [`Store::watch`], [`Store::listen`], [`Store::list`] and [`Store::check`], for a store that has them. It
/// needs a Tokio runtime with timers.
pub async fn optional(store: &dyn Store) {
    store.check().await.expect("check");
    let (quiet, loud) = (Subject::new(store), Subject::new(store));
    let mut hints = store.watch().await.expect("watch");
    quiet.swap(swap(0, 0)).await;
    loud.swap(Swap { announce: true, ..swap(0, 0) }).await;
    let heard = async { while hints.next().await.expect("the hints go on") != loud.name {} };
    tokio::time::timeout(MINUTE, heard).await.expect("an announced swap is a hint");
    for (heard, change) in announce_a_few(store).await {
        assert!(heard.is_none_or(|heard| heard == change), "a change is what the swap stored");
    }

    let (counted, looked_at) = (Subject::new(store), Subject::new(store));
    looked_at.look().await;
    counted.add(batch(&[("admitted", 1)])).await;
    let listed = async {
        loop {
            let names = store.list().await.expect("list");
            assert!(!names.contains(&looked_at.name), "looking at a breaker does not list it");
            if [&quiet, &loud, &counted].iter().all(|subject| names.contains(&subject.name)) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(MINUTE, listed).await.expect("a breaker that was written to is listed");
}

/// Checks [`Announcement::change`], for a store that announces records. It needs a Tokio runtime
/// with timers.
pub async fn changes(store: &dyn Store) {
    for (heard, change) in announce_a_few(store).await {
        assert_eq!(heard, Some(change), "each announced swap is heard once, with its record");
    }
}

/// Makes swaps that are announced, among others that are not. Gives the change in each announcement
/// that follows, beside the one that was made.
async fn announce_a_few(store: &dyn Store) -> Vec<(Option<Change>, Change)> {
    let breaker = Subject { store, name: format!("{} 7 \u{6771}", Subject::new(store).name) };
    let name = breaker.name.clone();
    let all = store.listen().await.expect("listen");
    let mut announcements = all.filter(|it: &Announcement| ready(it.breaker == name));
    let (mut version, mut pairs) = (0, Vec::new());
    for (epoch, body) in [(0, ""), (u64::MAX, "1 {\"a\": \"\u{1f525}\"}\r\n\0"), (1, "body")] {
        version = breaker.swap(swap(version, 0)).await.reading.record.version;
        let loud = Swap { announce: true, body: body.into(), ..swap(version, epoch) };
        let Reading { now, record, .. } = breaker.swap(loud.clone()).await.reading;
        assert!(!breaker.swap(loud).await.won, "an old version loses");
        version = record.version;
        let change = Change::new(now, record);
        let heard = tokio::time::timeout(MINUTE, announcements.next()).await;
        let heard = heard.expect("an announced swap is heard").expect("the announcements go on");
        pairs.push((heard.change, change));
    }
    pairs
}

/// Checks [`Batch::memo`], for a store that keeps memos.
pub async fn memos(store: &dyn Store) {
    let breaker = Subject::new(store);
    let offer = async |serial, body: &str| {
        breaker.add(Batch { memo: Some(Memo::new(serial, body)), ..batch(&[]) }).await.memo
    };
    assert_eq!(offer(3, "stale").await, None, "a memo replaces only the one with its serial");
    assert_eq!(offer(0, "a b").await, Some(Memo::new(1, "a b")), "the first memo has serial 1");
    assert_eq!(offer(0, "late").await, Some(Memo::new(1, "a b")), "the first to arrive wins");
    assert_eq!(offer(1, "é").await, Some(Memo::new(2, "é")), "each memo has the next serial");
    breaker.add(batch(&[("admitted", 1)])).await;
    let after_close = breaker.swap(swap(0, 1)).await.reading.memo;
    assert_eq!(after_close, Some(Memo::new(2, "é")), "batches and swaps leave the memo alone");
}

/// Checks [`Swap::backup`], for a store that keeps backups.
pub async fn backups(store: &dyn Store) {
    let breaker = Subject::new(store);
    let backup = |serial| Some(Memo::new(serial, format!("a \u{6771} {serial}")));
    let mut version = 0;
    for (sent, kept) in [
        (None, None),
        (backup(9), 9.into()),
        (None, 9.into()),
        (backup(8), 9.into()),
        (backup(10), 10.into()),
    ] {
        let reading = breaker.swap(Swap { backup: sent, ..swap(version, 0) }).await.reading;
        assert_eq!(reading.backup, kept.and_then(backup), "the highest serial is kept");
        version = reading.record.version;
    }
    breaker.swap(Swap { backup: backup(11), ..swap(0, 0) }).await;
    assert_eq!(breaker.add(batch(&[])).await.backup, backup(10), "a lost swap leaves none");
}

/// Checks [`Swap::repair`], for a store whose data can become unreadable. `corrupt` makes the
/// named breaker, which the store holds, unreadable.
pub async fn repair(store: &dyn Store, corrupt: impl AsyncFn(&str)) {
    let (damaged, other) = (Subject::new(store), Subject::new(store));
    damaged.add(batch(&[("failed", 1)])).await;
    damaged.swap(swap(0, 0)).await;
    corrupt(&damaged.name).await;
    let errors = [
        store.sync(&damaged.name, None).await.err(),
        store.sync(&damaged.name, Some(&batch(&[("failed", 1)]))).await.err(),
        store.inspect(&damaged.name).await.err(),
        store.swap(&damaged.name, &swap(1, 1)).await.err(),
    ];
    let kinds = errors.map(|error| error.map(|error| error.kind()));
    assert_eq!(kinds, [Some(StoreErrorKind::Corrupt); 4], "an unreadable breaker is corrupt");
    assert_eq!(total(&other.add(batch(&[("failed", 1)])).await).failed, 1, "others still work");

    let repairs = (0..5).map(|_| damaged.swap(Swap { repair: true, ..swap(1, 1) }));
    let replies = join_all(repairs).await;
    assert_eq!(replies.iter().filter(|reply| reply.won).count(), 1, "one of many repairs wins");
    let reading = damaged.add(Batch { epoch: 1, ..batch(&[("failed", 3)]) }).await;
    assert_eq!((&*reading.record.body, total(&reading).failed), ("body", 3), "it is mended");
    assert!(damaged.swap(swap(reading.record.version, 1)).await.won, "and can be swapped again");
}

async fn looking_changes_nothing(breaker: Subject<'_>) {
    for _ in 0..2 {
        let reading = breaker.look().await;
        assert_eq!(reading, Reading { now: reading.now, ..Reading::default() }, "it is empty");
    }
    let added = breaker.add(batch(&[("failed", 1)])).await;
    let seen = breaker.look().await;
    assert_eq!(seen, Reading { now: seen.now, ..added }, "a look gives what the last sync did");
    let inspected = breaker.store.inspect(&breaker.name).await.expect("inspect");
    assert_eq!(inspected, Reading { now: inspected.now, ..seen }, "so does an inspection");
}

async fn counts_add_up_under_any_name(breaker: Subject<'_>) {
    breaker.add(batch(&[("admitted", 100_000_000), ("from_release_9", 1)])).await;
    let reading = breaker.add(batch(&[("admitted", 1 << 50), ("from_release_9", 2)])).await;
    let expected = counts(&[("admitted", 100_000_000 + (1 << 50)), ("from_release_9", 3)]);
    assert_eq!(total(&reading), expected, "counters add up exactly, known or not");
    let latest = reading.buckets.last().expect("a bucket").start;
    assert_eq!(latest, reading.now - reading.now % 6_000, "a bucket is a tenth of the window");
}

async fn concurrent_batches_are_each_counted_once(breaker: Subject<'_>) {
    let readings = join_all((0..50).map(|_| breaker.add(batch(&[("failed", 1)])))).await;
    let mut seen: Vec<_> = readings.iter().map(|reading| total(reading).failed).collect();
    seen.sort_unstable();
    assert_eq!(seen, (1..=50).collect::<Vec<_>>(), "each sync writes and reads in one step");
}

async fn one_of_many_swaps_wins(breaker: Subject<'_>) {
    let bid = |nth: usize| breaker.swap(Swap { body: format!("bid {nth}"), ..swap(0, 0) });
    let replies = join_all((0..20).map(bid)).await;
    let winners: Vec<_> = (0..20).filter(|&nth| replies[nth].won).collect();
    assert_eq!(winners.len(), 1, "one swap of a version wins");
    for reply in &replies {
        assert_eq!(reply.reading.record.body, format!("bid {}", winners[0]), "losers see it");
    }
}

async fn versions_grow_from_the_time(breaker: Subject<'_>) {
    let mut version = 0;
    for _ in 0..10 {
        let body = "{\"any\": \"text\\n\"} \u{1f525}\r\n".to_owned();
        let reading = breaker.swap(Swap { body: body.clone(), ..swap(version, 0) }).await.reading;
        version = reading.now.max(version + 1);
        assert_eq!(reading.record, Record { version, epoch: 0, body });
    }
    assert!(!breaker.swap(swap(version - 1, 0)).await.won, "an old version loses");
}

async fn repairing_a_readable_breaker_is_an_ordinary_swap(breaker: Subject<'_>) {
    let repair = |expected| breaker.swap(Swap { repair: true, ..swap(expected, 0) });
    breaker.add(batch(&[("failed", 1)])).await;
    let version = repair(0).await.reading.record.version;
    assert!(!repair(0).await.won, "a repair of an old version loses");
    let swapped = repair(version).await;
    assert!(swapped.won, "a repair of the current version wins");
    assert_eq!(total(&swapped.reading).failed, 1, "a repair keeps what is readable");
}

async fn a_new_epoch_empties_the_window_and_refuses_old_counts(breaker: Subject<'_>) {
    let failure = |epoch| breaker.add(Batch { epoch, ..batch(&[("failed", 1)]) });
    assert_eq!(total(&failure(77).await).failed, 1, "before any swap, any epoch is counted");
    let same = breaker.swap(swap(0, 0)).await.reading;
    assert_eq!(total(&same).failed, 1, "a swap within an epoch keeps the counts");

    let epoch = 1_800_000_000_000;
    assert_eq!(total(&breaker.swap(swap(0, epoch)).await.reading).failed, 1, "so does a lost one");
    let fresh = breaker.swap(swap(same.record.version, epoch)).await.reading;
    for reading in [fresh, failure(0).await] {
        assert_eq!((reading.buckets, reading.run), (vec![], Run::default()), "the window is empty");
    }
    assert_eq!(total(&failure(epoch).await).failed, 1, "the new epoch is counted");
}

async fn a_success_ends_the_streak(breaker: Subject<'_>) {
    let no_streak = breaker.add(batch(&[("admitted", 1)])).await.run;
    assert_eq!(no_streak, Run::default(), "an admission starts no streak");
    let first = breaker.add(batch(&[("failed", 2)])).await.now;
    let last = breaker.add(batch(&[("dropped", 1)])).await.now;
    let run = breaker.add(batch(&[("admitted", 4)])).await.run;
    let expected = counts(&[("failed", 2), ("dropped", 1), ("admitted", 4)]);
    assert_eq!(run, Run { since: first, last, counts: expected }, "a streak adds up");

    let mixed = batch(&[("failed", 5), ("succeeded", 1)]);
    let tail = counts(&[("failed", 1)]);
    let Reading { now, run, .. } = breaker.add(Batch { tail: tail.clone(), ..mixed.clone() }).await;
    assert_eq!(run, Run { since: now, last: now, counts: tail }, "a tail starts the next streak");
    assert_eq!(breaker.add(mixed).await.run, Run::default(), "a success ends a streak");
}

async fn only_a_few_policies_are_kept(breaker: Subject<'_>) {
    for nth in 0..MAX_POLICIES + 2 {
        let policy: std::sync::Arc<str> = format!("{{\"policy\": {nth}}}").into();
        let reading = breaker.add(Batch { policy: policy.clone(), ..batch(&[]) }).await;
        assert_eq!(reading.policies.len(), MAX_POLICIES.min(nth + 1), "policies are bounded");
        let used = reading.policies.iter().find(|used| used.policy == policy);
        assert_eq!(used.map(|it| (it.last_used, it.window)), Some((reading.now, MINUTE)));
    }
}

async fn names_do_not_collide(store: &dyn Store) {
    let stem = Subject::new(store).name;
    for ending in
        ["", ":", "/", "a", "A", "a:b", "a b", "{a}", "}{", "*", "%61", "\u{6771}\u{4eac}"]
    {
        let breaker = Subject { store, name: format!("{stem}{ending}") };
        let reading = breaker.add(batch(&[("failed", 1)])).await;
        assert_eq!(total(&reading).failed, 1, "{ending:?} makes another name");
    }
}

async fn old_buckets_go_and_the_streak_stays(breaker: Subject<'_>, wait: impl AsyncFn(Duration)) {
    breaker.add(Batch { window: SHORT, ..batch(&[("failed", 1)]) }).await;
    wait(A_WHILE).await;
    let reading = breaker.add(Batch { window: SHORT, ..batch(&[("failed", 2)]) }).await;
    assert_eq!(total(&reading).failed, 2, "a bucket goes once the window has passed it");
    assert_eq!(reading.run.counts.failed, 3, "the streak outlives the window");
}

async fn a_short_window_keeps_what_a_long_one_needs(
    breaker: Subject<'_>,
    wait: impl AsyncFn(Duration),
) {
    let short = Batch { policy: "short".into(), window: SHORT, ..batch(&[("failed", 1)]) };
    breaker.add(batch(&[("failed", 1)])).await;
    breaker.add(short.clone()).await;
    wait(A_WHILE).await;
    let reading = breaker.add(short).await;
    assert_eq!(total(&reading).failed, 3, "the long window keeps all its counts");
    let latest = reading.buckets.last().expect("a bucket").start;
    assert_eq!(latest, reading.now - reading.now % 10, "the short one keeps its precision");
}

async fn breakers_expire_when_asked(store: &dyn Store, wait: impl AsyncFn(Duration)) {
    let [counted, held, forced, released] = [(); 4].map(|()| Subject::new(store));
    let brief = Batch { keep_for: SHORT, ..batch(&[("failed", 1)]) };
    held.swap(swap(0, 0)).await;
    let for_ever = Swap { keep_for: None, ..swap(0, 0) };
    let version = forced.swap(for_ever.clone()).await.reading.record.version;
    for breaker in [&counted, &held, &forced] {
        breaker.add(brief.clone()).await;
    }
    let expected = released.swap(for_ever).await.reading.record.version;
    released.swap(Swap { keep_for: Some(SHORT), ..swap(expected, 0) }).await;

    wait(A_WHILE).await;
    assert_eq!(counted.look().await.buckets, [], "a breaker expires");
    assert_eq!(released.look().await.record, Record::default(), "a swap replaces the expiry");
    assert_ne!(held.look().await.record, Record::default(), "a sync never shortens it");
    assert!(forced.swap(swap(version, 0)).await.won, "nor sets one where there is none");
}

/// One breaker in the store under test.
struct Subject<'a> {
    store: &'a dyn Store,
    name: String,
}

impl<'a> Subject<'a> {
    fn new(store: &'a dyn Store) -> Self {
        Self { store, name: format!("conformance-{:016x}", fastrand::u64(..)) }
    }

    async fn look(&self) -> Reading {
        self.store.sync(&self.name, None).await.expect("sync")
    }

    async fn add(&self, batch: Batch) -> Reading {
        self.store.sync(&self.name, Some(&batch)).await.expect("sync")
    }

    async fn swap(&self, swap: Swap) -> Swapped {
        self.store.swap(&self.name, &swap).await.expect("swap")
    }
}

fn counts(counters: &[(&str, u64)]) -> Counts {
    counters.iter().copied().collect()
}

fn batch(counters: &[(&str, u64)]) -> Batch {
    let counts = counts(counters);
    let tail = if counts.succeeded == 0 { counts.clone() } else { Counts::default() };
    Batch::new(0, counts, tail, "policy", MINUTE, MINUTE)
}

fn swap(expected: u64, epoch: u64) -> Swap {
    Swap::new(expected, epoch, "body", Some(MINUTE))
}

fn total(reading: &Reading) -> Counts {
    let mut total = Counts::default();
    for bucket in &reading.buckets {
        total.merge(&bucket.counts);
    }
    total
}
