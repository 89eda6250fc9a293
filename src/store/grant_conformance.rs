//! The part of the conformance suite that concerns quotas and places.

use std::time::Duration;

use futures_util::future::join_all;

use super::contract::Store;
use super::grant::{Ask, Booking, Books, Entry, HELD, Need, SPENT, Term, Want};
use super::request::Swap;

const POOL: &str = "cost:1000";
const OTHER_POOL: &str = "places";
/// Two lines of calls that wait. The first goes first.
const FIRST: u8 = HELD + 1;
const SECOND: u8 = HELD + 2;
const LONG: Term = Term::new(55_000, 1_000);
const BRIEF: Term = Term::new(50, 1);

/// Checks [`Store::grant`], for a store that shares quotas and places. `wait` lets at least the given
/// time pass on the store's clock.
pub async fn grants(store: &dyn Store, wait: impl AsyncFn(Duration)) {
    a_booking_needs_no_room_and_reading_changes_nothing(Subject::new(store)).await;
    entries_are_restored_and_then_returned(Subject::new(store)).await;
    an_ask_for_other_books_does_nothing(Subject::new(store)).await;
    a_call_gets_all_that_it_needs_or_nothing(Subject::new(store)).await;
    a_want_yields_to_earlier_lines_only(Subject::new(store)).await;
    no_waiting_call_jumps_the_line(Subject::new(store)).await;
    concurrent_asks_share_out_the_room_exactly(Subject::new(store)).await;
    a_swap_leaves_the_books_alone(Subject::new(store)).await;
    what_has_lapsed_takes_no_room(Subject::new(store), &wait).await;
    books_last_as_long_as_any_entry_would_have(store, &wait).await;
}

async fn a_booking_needs_no_room_and_reading_changes_nothing(subject: Subject<'_>) {
    let unopened = subject.read().await;
    assert_eq!(unopened, Books::new(unopened.now, None, vec![], vec![]), "reading opens no books");

    let booked = [1 << 40, 0, 100_000_000].map(|amount| Booking::new(POOL, SPENT, LONG, amount));
    let books = subject.send(Ask { booked: booked.into(), ..Ask::default() }).await;
    let entry = Entry::new(POOL, SPENT, LONG.until(books.now), (1 << 40) + 100_000_000);
    assert_eq!(books.entries, [entry], "bookings that lapse together are one entry");
    assert_eq!(books.opened, Some(books.now), "the first entry opens the books");
    let read = subject.read().await;
    assert_eq!(read, Books { now: read.now, ..books }, "reading changes nothing");
}

async fn entries_are_restored_and_then_returned(subject: Subject<'_>) {
    let until = LONG.until(subject.read().await.now);
    let entry = |earlier: u64, amount| Entry::new(POOL, HELD, until - earlier, amount);
    let restored = vec![entry(0, 5), entry(2, 5), entry(1, 5), entry(0, 3), entry(1, 8)];
    let books = subject.send(Ask { restored, ..Ask::default() }).await;
    assert_eq!(books.entries, [entry(2, 5), entry(1, 8), entry(0, 5)], "restoring only raises");

    let (restored, returned) = (vec![entry(0, 9)], vec![entry(0, 2), entry(1, 99), entry(3, 1)]);
    let books = subject.send(Ask { restored, returned, ..Ask::default() }).await;
    assert_eq!(books.entries, [entry(2, 5), entry(0, 7)], "a return takes from its own entry only");

    let ask = Ask { returned: vec![entry(2, 5)], ..asking([want(9, FIRST, 1, 13)]) };
    let books = subject.send(Ask { booked: vec![Booking::new(POOL, SPENT, LONG, 2)], ..ask }).await;
    assert_eq!(books.granted, [4], "returns and bookings come before wants");
}

async fn an_ask_for_other_books_does_nothing(subject: Subject<'_>) {
    let ask = |opened| subject.send(Ask { opened, ..asking([want(1, FIRST, 1, 10)]) });
    let lost = ask(Some(1)).await;
    assert_eq!(lost, Books::new(lost.now, None, vec![], vec![]), "the books named are not there");
    let opened = ask(None).await.opened;
    let other = ask(opened.map(|time| time - 1)).await;
    assert_eq!((other.opened, total(&other, HELD)), (opened, 1), "these are other books");
    assert!(other.granted.is_empty(), "an ask for other books goes no further");
    let own = ask(opened).await;
    assert_eq!((own.opened, total(&own, HELD)), (opened, 2), "these are the books named");
}

async fn a_call_gets_all_that_it_needs_or_nothing(subject: Subject<'_>) {
    let mut of_both = want(5, FIRST, 30, 100);
    of_both.needs.push(Need::new(OTHER_POOL, 1, 2, LONG));
    let of_neither = Want::new(7, FIRST, None, vec![]);
    let wants = [of_both, want(5, FIRST, 30, 100), want(5, FIRST, 1, 50), of_neither];
    let books = subject.send(asking(wants)).await;
    assert_eq!(books.granted, [2, 1, 0, 7], "each want gets what fits in all of its pools");
    let held = |pool, amount| Entry::new(pool, HELD, LONG.until(books.now), amount);
    assert_eq!(books.entries, [held(POOL, 90), held(OTHER_POOL, 2)], "only grants are entered");
}

async fn a_want_yields_to_earlier_lines_only(subject: Subject<'_>) {
    let books = subject.send(asking([waiting(want(5, FIRST, 2, 4))])).await;
    assert_eq!((total(&books, HELD), total(&books, FIRST)), (4, 6), "the rest is put in line");
    let books = subject.send(asking([want(9, SECOND, 1, 11), want(9, FIRST, 1, 11)])).await;
    assert_eq!(books.granted, [1, 6], "a want counts the classes before its own, and no others");
}

async fn no_waiting_call_jumps_the_line(subject: Subject<'_>) {
    let (small, large) = (want(1, FIRST, 1, 10), want(1, FIRST, 10, 10));
    let wants = [waiting(small.clone()), waiting(large), waiting(small.clone()), small];
    let books = subject.send(asking(wants)).await;
    assert_eq!(books.granted, [1, 0, 0, 1], "calls that wait stay behind one that found no room");
    assert_eq!(total(&books, FIRST), 11, "those are put in line too");
}

async fn concurrent_asks_share_out_the_room_exactly(subject: Subject<'_>) {
    let replies = join_all((0..20).map(|_| subject.send(asking([want(3, FIRST, 1, 25)])))).await;
    let granted: u64 = replies.iter().flat_map(|books| &books.granted).sum();
    assert_eq!(granted, 25, "each ask is one step");
}

async fn a_swap_leaves_the_books_alone(subject: Subject<'_>) {
    let before = subject.book(LONG).await;
    let swap = Swap::new(0, 1, "body", Some(Duration::from_millis(1)));
    assert!(
        subject.store.swap(&subject.name, &swap).await.expect("swap").won,
        "books are no record"
    );
    assert_eq!(subject.read().await.entries, before.entries, "a new epoch frees no quota");
}

async fn what_has_lapsed_takes_no_room(subject: Subject<'_>, wait: impl AsyncFn(Duration)) {
    subject.book(LONG).await;
    let lapsed = BRIEF.until(subject.book(BRIEF).await.now);
    subject.read_at(lapsed, wait).await;
    let restored = vec![Entry::new(POOL, SPENT, lapsed, 5)];
    let books = subject.send(Ask { restored, ..asking([want(9, FIRST, 1, 4)]) }).await;
    assert_eq!(books.granted, [3], "an entry counts until its time, and no longer");
}

async fn books_last_as_long_as_any_entry_would_have(
    store: &dyn Store,
    wait: impl AsyncFn(Duration),
) {
    let (kept, brief) = (Subject::new(store), Subject::new(store));
    let first = kept.book(LONG).await;
    kept.send(Ask { returned: first.entries, ..Ask::default() }).await;
    kept.book(BRIEF).await;
    let lapsed = BRIEF.until(brief.book(BRIEF).await.now);
    assert_eq!(brief.read_at(lapsed, &wait).await.opened, None, "books end with their last entry");
    assert_eq!(kept.read().await.opened, first.opened, "even if that has been returned");
    let again = brief.book(LONG).await;
    assert_eq!(again.opened, Some(again.now), "the next entry opens new books");
}

struct Subject<'a> {
    store: &'a dyn Store,
    name: String,
}

impl<'a> Subject<'a> {
    fn new(store: &'a dyn Store) -> Self {
        Self { store, name: format!("conformance-{:016x}", fastrand::u64(..)) }
    }

    /// The reply, with only the entries that still count, in order.
    async fn send(&self, ask: Ask) -> Books {
        let mut books = self.store.grant(&self.name, &ask).await.expect("grant");
        books.entries.retain(|entry| entry.until > books.now);
        books.entries.sort_by_key(|entry| (entry.pool.clone(), entry.class, entry.until));
        books
    }

    async fn read(&self) -> Books {
        self.send(Ask::default()).await
    }

    /// Reads once the store's clock has reached `time`.
    async fn read_at(&self, time: u64, wait: impl AsyncFn(Duration)) -> Books {
        loop {
            let books = self.read().await;
            if books.now >= time {
                return books;
            }
            wait(Duration::from_millis(time - books.now)).await;
        }
    }

    async fn book(&self, term: Term) -> Books {
        self.send(Ask { booked: vec![Booking::new(POOL, SPENT, term, 1)], ..Ask::default() }).await
    }
}

fn asking(wants: impl Into<Vec<Want>>) -> Ask {
    Ask { wants: wants.into(), ..Ask::default() }
}

fn want(calls: u64, class: u8, amount: u64, ceiling: u64) -> Want {
    Want::new(calls, class, None, vec![Need::new(POOL, amount, ceiling, LONG)])
}

fn waiting(want: Want) -> Want {
    Want { line: Some(LONG), ..want }
}

fn total(books: &Books, class: u8) -> u64 {
    books.entries.iter().filter(|entry| entry.class == class).map(|entry| entry.amount).sum()
}
