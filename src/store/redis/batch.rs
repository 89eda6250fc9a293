//! A batch as the arguments of `lua/sync.lua`.

use std::fmt::Write;

use redis::ToRedisArgs;

use super::series::Seen;
use crate::rules::millis;
use crate::store::Batch;

/// The counters that most batches have. The script takes ten, and the second for the successes.
const USUAL: [&str; 10] = [
    "admitted",
    "succeeded",
    "failed",
    "rejected",
    "present",
    "tried",
    "untried",
    "served",
    "lost",
    "busy_ms",
];

/// Puts the names of the usual counters into the `script`.
pub(super) fn spell_out_usual(script: &str) -> String {
    ["%d", "(%d+)"].into_iter().fold(script.to_owned(), |script, value| {
        let counters = USUAL.map(|name| format!("{name}={value}"));
        script.replace(&format!("<usual>={value}"), &counters.join(" "))
    })
}

/// `seen` is what the worker last read, which the reply may then leave out.
pub(super) fn arguments(batch: &Batch, seen: Option<&Seen>) -> impl ToRedisArgs {
    let (mut usual, mut others, mut tail) = ([0; USUAL.len()], String::new(), String::new());
    for (name, count) in batch.counts.iter() {
        match USUAL.iter().position(|usual| *usual == name) {
            Some(position) => usual[position] = count,
            None => append(&mut others, name, count),
        }
    }
    for (name, count) in batch.tail.iter() {
        append(&mut tail, name, count);
    }

    let window = millis(batch.window);
    let (series, seen_at, version) = seen.map_or(("", 0, 0), Seen::position);
    let numbers = [window, millis(batch.keep_for), seen_at].into_iter().chain(usual);
    let numbers: Vec<u8> = numbers.flat_map(|number| (number as f64).to_le_bytes()).collect();
    let version = if version == 0 { String::new() } else { version.to_string() };
    let policy = ["policy:", &batch.policy].concat();
    let memo = batch.memo.as_ref().map(|memo| (memo.serial, &memo.body));
    (batch.epoch, numbers, others, tail, policy, window, series, version, memo)
}

fn append(counts: &mut String, name: &str, count: u64) {
    let space = if counts.is_empty() { "" } else { " " };
    // Writing to a string cannot fail.
    let _ = write!(counts, "{space}{name}={count}");
}
