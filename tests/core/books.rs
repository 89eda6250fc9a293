//! Both stores keep a breaker's books alike, and Redis's survive what else is written there.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fleetbreak::store::grant::{Ask, Booking, Books, Entry, HELD, Need, SPENT, Term, Want};
use fleetbreak::{MemoryStore, Store};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use redis::Commands;

use crate::stores::SetClock;
use crate::support::redis::{NAMESPACE, Redis};

const POOLS: &[&str] = &["cost:1000", "calls:60000", "places"];
const LONG: Term = Term::new(600_000, 1_000);

/// An ask whose entries are picked from the books as they were last read.
#[derive(Clone, Debug)]
struct Draft {
    /// How far its `opened` is from the books' own.
    opened: Option<u64>,
    /// An entry, how much later it is to lapse, and its amount.
    restored: Vec<(Index, u64, u64)>,
    returned: Vec<(Index, u64, u64)>,
    booked: Vec<Booking>,
    wants: Vec<Want>,
}

impl Draft {
    fn ask(&self, books: &Books) -> Ask {
        let pick = |picks: &[(Index, u64, u64)]| {
            let entries = picks.iter().filter(|_| !books.entries.is_empty());
            let entry = |(index, later, amount): &(Index, u64, u64)| {
                let Entry { pool, class, until, .. } = index.get(&books.entries).clone();
                Entry::new(pool, class, until + later, *amount)
            };
            entries.map(entry).collect()
        };
        let mut ask = Ask::default();
        ask.opened = self.opened.map(|off| books.opened.unwrap_or(0) + off);
        ask.restored = pick(&self.restored);
        ask.returned = pick(&self.returned);
        ask.booked = self.booked.clone();
        ask.wants = self.wants.clone();
        ask
    }
}

/// Entries last for one of `lasts` milliseconds, so that Redis's own clock ages them within a case.
fn draft(lasts: &'static [u64]) -> impl Strategy<Value = Draft> {
    use prop::collection::vec;

    let amount = || prop_oneof![1 => Just(0), 8 => 1..8u64, 1 => Just(100_000_000)];
    let term = move || {
        (select(lasts), select(&[1, 2, 7][..])).prop_map(|(lasts, step)| Term::new(lasts, step))
    };
    let picks = || vec((any::<Index>(), select(&[0, 0, 0, 1, 9][..]), amount()), 0..3);
    let booking = (select(POOLS), 0..5u8, term(), amount())
        .prop_map(|(pool, class, term, amount)| Booking::new(pool, class, term, amount));
    let ceiling = prop_oneof![5 => 0..60u64, 1 => Just(1_000_000_000_000)];
    let need = (select(POOLS), amount(), ceiling, term())
        .prop_map(|(pool, amount, ceiling, term)| Need::new(pool, amount.max(1), ceiling, term));
    let want = (0..9u64, select(&[2, 3, 4, 12][..]), prop::option::of(term()), vec(need, 0..3))
        .prop_map(|(calls, class, line, needs)| Want::new(calls, class, line, needs));
    let opened = select(&[None, None, None, Some(0), Some(0), Some(1)][..]);
    (opened, picks(), picks(), vec(booking, 0..3), vec(want, 0..3)).prop_map(
        |(opened, restored, returned, booked, wants)| Draft {
            opened,
            restored,
            returned,
            booked,
            wants,
        },
    )
}

#[test]
fn both_stores_give_the_same_answers_while_entries_lapse() {
    assert_same_answers(&[0, 2, 5, 20, 60_000]);
}

#[test]
fn both_stores_give_the_same_answers_while_the_books_themselves_lapse() {
    assert_same_answers(&[0, 0, 1]);
}

/// The memory store takes in each ask at the very time at which Redis did.
fn assert_same_answers(lasts: &'static [u64]) {
    let redis = Redis::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let clock = SetClock::default();
    let (real, model) = (redis.store(), MemoryStore::with_clock(clock.clone()));
    let cases = AtomicU64::new(0);

    let config = Config { cases: 16, failure_persistence: None, ..Config::default() };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let drafts = prop::collection::vec(draft(lasts), 1..100);
    let result = TestRunner::new_with_rng(config, seeded).run(&drafts, |drafts| {
        let name = format!("case {}", cases.fetch_add(1, Relaxed));
        let mut books = Books::default();
        for draft in drafts {
            let ask = draft.ask(&books);
            books = runtime.block_on(send(&real, &name, &ask));
            clock.0.store(books.now, Relaxed);
            prop_assert_eq!(&books, &runtime.block_on(send(&model, &name, &ask)), "{:?}", ask);
        }
        Ok(())
    });
    result.unwrap();
}

/// The reply, with only the entries that still count, in order.
async fn send(store: &dyn Store, breaker: &str, ask: &Ask) -> Books {
    let mut books = store.grant(breaker, ask).await.unwrap();
    books.entries.retain(|entry| entry.until > books.now);
    books.entries.sort_by_key(|entry| (entry.pool.clone(), entry.class, entry.until));
    books
}

/// Asks for `calls` of the 10 that there is room for.
fn wanting(calls: u64) -> Ask {
    let mut ask = Ask::default();
    ask.wants.push(Want::new(calls, HELD + 1, None, vec![Need::new("places", 1, 10, LONG)]));
    ask
}

fn key(breaker: &str) -> String {
    format!("fleetbreak:1:{NAMESPACE}/books/{breaker}")
}

fn connect(redis: &Redis) -> redis::Connection {
    redis::Client::open(&*redis.url).unwrap().get_connection().unwrap()
}

#[tokio::test]
async fn a_key_of_another_type_is_lost_books_which_a_reader_leaves_and_a_writer_replaces() {
    let redis = Redis::start();
    let store = redis.store();
    for command in ["SET", "LPUSH", "SADD"] {
        let mut relying = wanting(4);
        relying.opened = send(&store, command, &wanting(4)).await.opened;
        redis.query::<()>(&["DEL", &key(command)]);
        redis.query::<()>(&[command, &key(command), "other"]);

        assert_eq!(send(&store, command, &Ask::default()).await.opened, None);
        assert!(redis.query::<bool>(&["EXISTS", &key(command)]));
        assert!(send(&store, command, &relying).await.granted.is_empty());
        assert_eq!(send(&store, command, &wanting(99)).await.granted, [10]);
        assert_eq!(send(&store, command, &wanting(99)).await.granted, [0]);
    }
}

#[tokio::test]
async fn garbled_fields_neither_free_the_entries_beside_them_nor_take_room() {
    let redis = Redis::start();
    let (store, mut connection) = (redis.store(), connect(&redis));
    let later = LONG.until(send(&store, "time", &Ask::default()).await.now) as f64;
    let entry = |time: f64, amount: f64| [time.to_le_bytes(), amount.to_le_bytes()].concat();
    let texts = ["", "junk", "-1 -1", "1 99999999999999999999999", "99999999999999999999999 1"];
    let numbers = [f64::NAN, f64::INFINITY, -1.0, 0.5, 1e300];
    let mut garbage = Vec::from(texts.map(Vec::from));
    garbage.extend(numbers.iter().flat_map(|&it| [entry(it, 1.0), entry(later, it)]));
    garbage.extend([vec![0xff; 100_001], [entry(1e300, 1.0), vec![7]].concat()]);

    for (nth, value) in garbage.iter().enumerate() {
        let name = nth.to_string();
        send(&store, &name, &wanting(4)).await;
        let spent = format!("places/{SPENT}");
        for field in [&b"opened"[..], spent.as_bytes(), b"places/x", b"places/999", b"\xff"] {
            connection.hset::<_, _, _, ()>(key(&name), field, value).unwrap();
        }
        let mut brief = Ask::default();
        brief.booked.push(Booking::new("other", SPENT, Term::new(1, 1), 1));
        send(&store, &name, &brief).await;
        let life: u64 = connection.pttl(key(&name)).unwrap();
        assert!((LONG.lasts / 2..LONG.lasts * 2).contains(&life), "{life} ms after case {nth}");

        let books = send(&store, &name, &wanting(99)).await;
        let places = books.entries.iter().filter(|entry| &*entry.pool == "places");
        assert_eq!(places.map(|it| it.amount).sum::<u64>(), 10, "case {nth}: {books:?}");
        assert!(books.granted == [6] && books.opened <= Some(books.now), "case {nth}: {books:?}");
    }
}

#[tokio::test]
async fn more_stray_fields_than_lua_can_unpack_are_dropped_in_a_few_asks() {
    let redis = Redis::start();
    let fields: Vec<_> = (0..9_000).map(|nth| (format!("stray{nth}/0"), "")).collect();
    connect(&redis).hset_multiple::<_, _, _, ()>(key("stray"), &fields).unwrap();
    for _ in 0..5 {
        assert_eq!(send(&redis.store(), "stray", &wanting(1)).await.granted, [1]);
    }
    assert_eq!(redis.query::<u64>(&["HLEN", &key("stray")]), 2);
}
