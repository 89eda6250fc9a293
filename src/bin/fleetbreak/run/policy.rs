//! Which policy a job runs under.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fleetbreak::{Breaker, Policy, Trip, Window};

use super::store::{Origin, Past};
use crate::failure::Failure;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// Long enough to hold back one run of a daily job.
const LONGEST_OPEN: Duration = HOUR.saturating_mul(36);

#[derive(clap::Args)]
#[group(id = "policy_options")]
pub struct Options {
    /// A line of the policy's TOML, such as 'trip = { failure_count = 5 }'; repeat it for more
    ///
    /// These lines amend the policy for jobs, which opens after three failures in a row. If the
    /// fleet's workers use the breaker, their policy applies instead.
    #[arg(long, value_name = "TOML")]
    policy: Vec<String>,
    /// The policy, from a TOML file; what it leaves out has the library's default
    #[arg(long, value_name = "PATH", conflicts_with = "policy")]
    policy_file: Option<PathBuf>,
    /// Use the given policy even if the fleet's workers have another: it can then trip them all
    #[arg(long)]
    impose_policy: bool,
}

impl Options {
    /// `file` has the keys of the settings file.
    pub fn read(&self, file: &Policy) -> Result<Policies, Failure> {
        let (given, base) = match &self.policy_file {
            Some(path) => (from_file(path)?, Some(Policy::default())),
            None if self.policy.is_empty() => (Policy::default(), None),
            None => (parse(&self.policy.join("\n"))?, Some(for_jobs())),
        };
        Ok(Policies { given, file: file.clone(), base, is_imposed: self.impose_policy })
    }
}

/// What the policy of a job is made of.
pub struct Policies {
    /// The keys from the command line.
    given: Policy,
    /// Beneath those, the keys from the settings file.
    file: Policy,
    /// For the other keys. `None` if no policy was given.
    base: Option<Policy>,
    is_imposed: bool,
}

pub struct Choice {
    pub policy: Policy,
    pub origin: Origin,
    /// Whether keys that were given have yielded to the workers'.
    pub is_overruled: bool,
    /// The same policy, with an open time that suits a rare job.
    paced: Option<Policy>,
}

impl Policies {
    /// `in_use` is the policy that the store offers to inherit.
    pub fn choose(&self, in_use: Option<&Policy>, past: &Past) -> Choice {
        let Self { given, file, .. } = self;
        // A policy in shadow mode trips nobody else.
        let is_free = self.is_imposed || given.shadow();
        if let Some(theirs) = in_use.filter(|_| past.has_workers)
            && !(is_free && self.base.is_some())
        {
            let policy = file.over(theirs);
            let origin = if policy == *theirs { Origin::Workers } else { Origin::ThisRun };
            let is_overruled = given.over(&policy) != policy;
            return Choice { policy, origin, is_overruled, paced: None };
        }
        let base = self.base.as_ref().or(in_use).cloned().unwrap_or_else(for_jobs);
        let laid_over = |base: &Policy| given.over(&file.over(base));
        let policy = laid_over(&base);
        let origin = if policy == given.over(&base) { Origin::Jobs } else { Origin::ThisRun };
        let paced = past.interval.and_then(|interval| paced(&base, interval));
        Choice { policy, origin, is_overruled: false, paced: paced.as_ref().map(laid_over) }
    }
}

impl Choice {
    /// Call it once the store has heard of the policy itself.
    pub fn pace(self, breaker: &Breaker) {
        if let Some(paced) = self.paced {
            breaker.set_policy(paced);
        }
    }
}

/// The library's default needs 20 calls in 10 s, and probes again within 2 s. Jobs are rarer and
/// slower than that.
fn for_jobs() -> Policy {
    Policy::builder()
        .trip(Trip::consecutive_failures(3))
        .window(Window::sliding(HOUR))
        .open_for(MINUTE)
        .successes_to_close(1)
        .probe_timeout(HOUR)
        .build()
        .expect("the settings are in range")
}

/// A minute would be over before a rarer job came back, so such a job sits out one run instead.
fn paced(base: &Policy, interval: Duration) -> Option<Policy> {
    let open_for = (interval.saturating_mul(3) / 2).min(LONGEST_OPEN);
    let paced = base.to_builder().open_for(Duration::from_secs(open_for.as_secs()));
    paced.build().ok().filter(|_| base.open_for() == MINUTE && open_for > MINUTE)
}

/// Reads it as a worker would, so that the two can share a file.
fn from_file(path: &Path) -> Result<Policy, Failure> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Failure::Plain(format!("cannot read {}: {error}", path.display())))?;
    parse(&text).map_err(|failure| Failure::Plain(format!("{}: {failure}", path.display())))
}

fn parse(text: &str) -> Result<Policy, Failure> {
    toml::from_str(text).map_err(|error| {
        // A value that is out of range has no line, and is put at the very start.
        let before = error.span().and_then(|at| text.get(..at.start)).filter(|it| !it.is_empty());
        let line = before.map(|it| format!(", line {}", it.split('\n').count()));
        Failure::Plain(format!("bad policy{}: {}", line.unwrap_or_default(), error.message()))
    })
}
