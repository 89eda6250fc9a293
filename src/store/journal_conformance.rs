//! The part of the conformance suite that concerns journals.

use std::time::Duration;

use futures_util::future::join_all;

use super::contract::Store;
use super::journal::{Edit, Entry, JournalReply, JournalRequest};
use crate::rules::Counts;

const MINUTE: Duration = Duration::from_secs(60);
const ROOM: usize = 3_900;

/// Checks [`Store::journal`] and [`Store::journals`], for a store that keeps journals. `wait` lets
/// at least the given time pass on the store's clock.
pub async fn journals(store: &dyn Store, wait: impl AsyncFn(Duration)) {
    counts_add_up_and_a_text_stays(Journal::new(store)).await;
    one_of_many_claims_wins(Journal::new(store)).await;
    a_full_section_loses_its_earliest_entries(Journal::new(store)).await;
    an_expired_entry_is_absent(Journal::new(store), wait).await;
    a_journal_is_listed_until_it_is_cleared(Journal::new(store)).await;
}

async fn counts_add_up_and_a_text_stays(journal: Journal<'_>) {
    let (key, text) = ("a:b \u{6771}", "=1 2|\r\n\0\u{1f525}");
    let counted = |count| Edit { counts: failures(count), ..edit(key) };
    journal.edit([Edit { text: Some(text.into()), ..counted(1 << 40) }]).await;
    let reply = journal.edit([counted(2), Edit { section: "other", ..counted(4) }]).await;
    let expected = Entry::new("main", key, reply.now, text, failures((1 << 40) + 2));
    assert_eq!(reply.entries, [expected], "an edit adds its counts, in its own section");
    assert_eq!(journal.edit([]).await.entries, reply.entries, "reading changes nothing");
    let reading = journal.store.sync(&journal.name, None).await.expect("sync");
    assert!(reading.record.version == 0 && reading.buckets.is_empty(), "the breaker is apart");
}

async fn one_of_many_claims_wins(journal: Journal<'_>) {
    let replace = |old: &str, new: &str| {
        let claim = Edit { expected: Some(old.into()), text: Some(new.into()), ..edit("claim") };
        journal.edit([Edit { counts: failures(1), ..edit("wins") }, claim])
    };
    let replies = join_all((0..10).map(|_| replace("", "first"))).await;
    assert_eq!(replies.iter().filter(|reply| reply.won).count(), 1, "one of many claims wins");
    let entries = replace("first", "second").await.entries;
    assert_eq!(entries[0].counts, failures(2), "a request that loses makes none of its edits");
    assert_eq!(entries[1].text, "second", "one that finds what it expects wins");
}

async fn a_full_section_loses_its_earliest_entries(journal: Journal<'_>) {
    let large = |key, length| Edit { text: Some("x".repeat(length)), ..edit(key) };
    let reply = journal.edit(["c", "b", "a", "c", "d"].map(|key| large(key, 1_000))).await;
    assert_eq!(keys(&reply), ["b", "a", "d"], "the entry that was added first goes");
    assert_eq!(keys(&journal.edit([large("e", 2 * ROOM)]).await), ["e"], "the new one never does");
}

async fn an_expired_entry_is_absent(journal: Journal<'_>, wait: impl AsyncFn(Duration)) {
    let full = Edit { text: Some("text".into()), counts: failures(1), ..edit("brief") };
    journal.edit([full, edit("lasting")]).await;
    journal.edit([Edit { keep_for: Duration::from_millis(50), ..edit("brief") }]).await;
    wait(Duration::from_millis(100)).await;
    assert_eq!(keys(&journal.edit([]).await), ["lasting"], "each entry has its own expiry");
    let reply = journal.edit([Edit { expected: Some(String::new()), ..edit("brief") }]).await;
    let blank = Entry::new("main", "brief", reply.now, "", Counts::default());
    assert_eq!(reply.entries[1..], [blank], "one that has expired starts afresh, at the end");
}

async fn a_journal_is_listed_until_it_is_cleared(journal: Journal<'_>) {
    let is_listed = async || journal.store.journals().await.expect("list").contains(&journal.name);
    let listing = JournalRequest { list: true, ..JournalRequest::new(Vec::new(), vec!["main"]) };
    journal.edit([edit("a")]).await;
    assert!(!is_listed().await, "a journal is listed only if that is asked");
    journal.send(JournalRequest { edits: vec![edit("b")], ..listing.clone() }).await;
    assert!(is_listed().await, "it is listed");
    let cleared = journal.send(JournalRequest { clear: true, ..listing }).await;
    assert!(cleared.entries.is_empty() && !is_listed().await, "a cleared journal is gone");
}

struct Journal<'a> {
    store: &'a dyn Store,
    name: String,
}

impl<'a> Journal<'a> {
    fn new(store: &'a dyn Store) -> Self {
        Self { store, name: format!("conformance-{:016x}", fastrand::u64(..)) }
    }

    async fn edit<const N: usize>(&self, edits: [Edit; N]) -> JournalReply {
        self.send(JournalRequest::new(edits.into(), vec!["empty", "main"])).await
    }

    async fn send(&self, request: JournalRequest) -> JournalReply {
        self.store.journal(&self.name, &request).await.expect("journal")
    }
}

fn edit(key: &str) -> Edit {
    Edit::new("main", ROOM, key, MINUTE)
}

fn failures(count: u64) -> Counts {
    Counts::with(|counts| counts.failed = count)
}

fn keys(reply: &JournalReply) -> Vec<&str> {
    reply.entries.iter().map(|entry| &*entry.key).collect()
}
