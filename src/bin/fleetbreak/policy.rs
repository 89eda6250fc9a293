//! The policies that `run` can be given, and the one that it falls back on.

use std::path::Path;

use fleetbreak::Policy;

use crate::failure::Failure;

/// The library's default needs 20 calls in 10 s, and fails a probe after a minute. Jobs are rarer
/// and slower than that.
const FOR_JOBS: [(&str, &str); 5] = [
    ("trip", "{ consecutive_failures = 3 }"),
    ("window", "{ sliding = '1h' }"),
    ("open_for", "'1m'"),
    ("successes_to_close", "1"),
    ("probe_timeout", "'1h'"),
];

pub fn for_jobs() -> Policy {
    for_jobs_with("").expect("the settings are in range")
}

/// The policy for jobs, but for the keys that `changes` has.
pub fn for_jobs_with(changes: &str) -> Result<Policy, Failure> {
    // If it is malformed, `parse` says where.
    let changed: toml::Table = changes.parse().unwrap_or_default();
    let kept = FOR_JOBS.iter().filter(|(key, _)| !changed.contains_key(*key));
    parse(&kept.map(|(key, value)| format!("{key} = {value}\n")).collect::<String>(), changes)
}

/// Reads it as a worker would, so that the two can share a file.
pub fn from_file(path: &Path) -> Result<Policy, Failure> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Failure::Plain(format!("cannot read {}: {error}", path.display())))?;
    parse("", &text)
}

/// An error counts only the lines of `given`.
fn parse(preamble: &str, given: &str) -> Result<Policy, Failure> {
    toml::from_str(&format!("{preamble}{given}")).map_err(|error| {
        let before = error.span().and_then(|at| given.get(..at.start.checked_sub(preamble.len())?));
        let line = before.filter(|it| !it.is_empty()).map(|it| it.split('\n').count());
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        Failure::Plain(format!("bad policy{line}: {}", error.message()))
    })
}
