//! The override that a job last saw, in a file. A worker keeps one in memory through a loss of
//! Redis, but a job is a new process every time.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use fleetbreak::store::{Record, Swap};
use fleetbreak::{Action, ActionKind, Snapshot, State};
use serde::{Deserialize, Serialize};

use super::store::KEEP_FOR;
use crate::output::complain;
use crate::target::Target;

/// The history keeps a release for this long. After that, a breaker that was released and
/// then forgotten would look like one whose override was lost.
const TRUSTED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Memory {
    path: PathBuf,
}

/// A circuit that was forced open. Times are by this machine's clock.
#[derive(Serialize, Deserialize)]
pub struct Override {
    /// For people who come across the file.
    breaker: String,
    seen_at: SystemTime,
    until: Option<SystemTime>,
    epoch: u64,
    record: String,
}

impl Memory {
    pub fn new(target: &Target, name: &str) -> Self {
        let given = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        let folder = given("FLEETBREAK_STATE_DIR").unwrap_or_else(|| {
            let in_home = || env::home_dir().unwrap_or_default().join(".local/state");
            given("XDG_STATE_HOME").unwrap_or_else(in_home).join("fleetbreak")
        });
        let key = stable_hash(&[&target.address, &target.namespace, name].join("\n"));
        Self { path: folder.join(format!("override-{key:016x}.json")) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The override, unless it has run out.
    pub fn recall(&self) -> Option<Override> {
        let known: Override = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        let is_trusted = known.seen_at.elapsed().unwrap_or_default() < TRUSTED_FOR;
        (is_trusted && known.time_left() != Some(Duration::ZERO)).then_some(known)
    }

    /// Returns the override if the store has lost it. Otherwise remembers what the store says.
    pub fn compare(&self, record: &Record, seen: Option<&Snapshot>) -> Option<Override> {
        let lost = self.recall().filter(|known| stamp(&known.record) > stamp(&record.body));
        match seen.filter(|it| it.state == State::ForcedOpen) {
            _ if lost.is_some() => {}
            Some(forced) => {
                if let Err(error) = self.write(&Override::new(record, forced)) {
                    let path = self.path.display();
                    complain(format_args!("cannot remember the override in {path}: {error}"));
                }
            }
            None => self.forget(),
        }
        lost
    }

    pub fn forget(&self) {
        // There is seldom one to remove.
        let _ = fs::remove_file(&self.path);
    }

    /// Renames it into place, so that a job that starts meanwhile never reads half of it.
    fn write(&self, known: &Override) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let draft = self.path.with_extension(std::process::id().to_string());
        fs::write(&draft, serde_json::to_vec(known)?)?;
        fs::rename(draft, &self.path)
    }
}

impl Override {
    fn new(record: &Record, forced: &Snapshot) -> Self {
        let now = SystemTime::now();
        Self {
            breaker: forced.name.clone(),
            seen_at: now,
            until: forced.forced_for.and_then(|left| now.checked_add(left)),
            epoch: record.epoch,
            record: record.body.clone(),
        }
    }

    pub fn time_left(&self) -> Option<Duration> {
        Some(self.until?.duration_since(SystemTime::now()).unwrap_or_default())
    }

    pub fn is_ended_by(&self, action: &Action) -> bool {
        // A stamp is the store's time of its order.
        let given = Duration::from_millis(stamp(&self.record).unwrap_or_default());
        matches!(action.kind, ActionKind::Release | ActionKind::ForceOpen | ActionKind::ForceClosed)
            && action.at.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|at| at > given)
    }

    /// The request to put the record back as it was, in a store that has none.
    pub fn to_swap(&self) -> Swap {
        let keep_for = self.time_left().map(|left| left.saturating_add(KEEP_FOR));
        let mut swap = Swap::new(0, self.epoch, &*self.record, keep_for);
        swap.announce = true;
        swap
    }
}

/// It grows with each override and each release, so a store with a lower one has lost data.
fn stamp(record: &str) -> Option<u64> {
    serde_json::from_str::<serde_json::Value>(record).ok()?["forced_stamp"].as_u64()
}

/// FNV-1a. The standard library's hash may change from one release to the next.
fn stable_hash(text: &str) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}
