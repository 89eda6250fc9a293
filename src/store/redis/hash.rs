//! A breaker's hash, and the text forms of its fields. See `lua/prelude.lua`.

use std::time::Duration;

use crate::rules::Counts;
use crate::store::{Bucket, Memo, PolicyUse, Reading, Record, Run, StoreError, StoreErrorKind};

/// The scripts add to a version, and Lua's numbers are exact to 15 digits.
const VERSIONS: std::ops::Range<u64> = 1..10u64.pow(15);
const RECORD_FIELDS: [&str; 3] = ["version", "epoch", "record"];

/// The fields as Redis holds them, which anyone with access may have garbled.
pub(super) struct BreakerHash(Vec<(Vec<u8>, Vec<u8>)>);

impl BreakerHash {
    pub fn new(fields: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        Self(fields)
    }

    /// A hash with only the record's fields, from the values of `version`, `epoch` and `record`.
    pub fn of_record(values: [Option<Vec<u8>>; 3]) -> Self {
        let fields = RECORD_FIELDS.into_iter().zip(values);
        Self(fields.filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }

    /// The series that the hash is in, if it is in one.
    pub fn series(&self) -> Option<&str> {
        text(self.field("aged")?).filter(|aged| aged.contains(' '))
    }

    /// The version as `swap.lua` compares it, readable or not.
    pub fn raw_version(&self) -> &[u8] {
        self.field("version").unwrap_or(b"0")
    }

    /// Reads the breaker, which takes a readable record.
    ///
    /// Any other field that is garbled is passed over, so that an override still holds; `sync.lua`
    /// replaces or drops it in time. So is one that only a later release knows.
    pub fn read(&self, now: u64) -> Result<Reading, StoreError> {
        let mut reading = Reading { now, record: self.record()?, ..Reading::default() };
        for (field, value) in &self.0 {
            let Some(field) = text(field) else { continue };
            match field.split_once(':') {
                Some(("bucket", start)) => reading.buckets.extend(read_bucket(start, value)),
                Some(("policy", policy)) => reading.policies.extend(read_policy(policy, value)),
                None if field == "backup" => reading.backup = read_memo(value),
                None if field == "run" => reading.run = read_streak(value).unwrap_or_default(),
                None if field == "memo" => reading.memo = read_memo(value),
                _ => {}
            }
        }
        reading.buckets.sort_unstable_by_key(|bucket| bucket.start);
        Ok(reading)
    }

    /// A swap writes the record's three fields together, so a hash has all of them or none.
    pub fn record(&self) -> Result<Record, StoreError> {
        let fields = RECORD_FIELDS.map(|name| self.field(name));
        if fields == [None; 3] {
            return Ok(Record::default());
        }
        let [version, epoch, body] = fields.map(|value| text(value?));
        let version = version.and_then(exact_number).filter(|version| VERSIONS.contains(version));
        Ok(Record {
            version: version.ok_or_else(|| corrupt("version"))?,
            epoch: epoch.and_then(exact_number).ok_or_else(|| corrupt("epoch"))?,
            body: body.ok_or_else(|| corrupt("record"))?.into(),
        })
    }

    fn field(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(field, _)| field == name.as_bytes()).map(|(_, value)| &**value)
    }
}

fn corrupt(field: &str) -> StoreError {
    StoreError::new(format_args!("a breaker's field `{field}` is unreadable; reset it"))
        .with_kind(StoreErrorKind::Corrupt)
}

fn text(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes).ok()
}

/// The scripts compare these numbers as text, so `07` or `+7` would never match a worker's.
fn exact_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

fn read_bucket(start: &str, counts: &[u8]) -> Option<Bucket> {
    Some(Bucket::new(start.parse().ok()?, read_counts(counts)?))
}

fn read_policy(policy: &str, value: &[u8]) -> Option<PolicyUse> {
    let (window, last_used) = text(value)?.split_once(' ')?;
    let window = Duration::from_millis(window.parse().ok()?);
    Some(PolicyUse::new(last_used.parse().ok()?, policy, window))
}

pub(super) fn read_memo(value: &[u8]) -> Option<Memo> {
    let (serial, body) = text(value)?.split_once(' ')?;
    Some(Memo::new(exact_number(serial).filter(|serial| VERSIONS.contains(serial))?, body))
}

pub(super) fn read_streak(value: &[u8]) -> Option<Run> {
    let (since, rest) = text(value)?.split_once(' ')?;
    let (last, counts) = rest.split_once(' ')?;
    Some(Run::new(since.parse().ok()?, last.parse().ok()?, read_counts(counts.as_bytes())?))
}

pub(super) fn read_counts(value: &[u8]) -> Option<Counts> {
    let pairs = text(value)?.split_ascii_whitespace().map(|pair| {
        let (name, count) = pair.split_once('=')?;
        Some((name, count.parse().ok()?))
    });
    pairs.collect()
}
