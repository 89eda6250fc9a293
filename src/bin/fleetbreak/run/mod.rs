//! `run`: any program as one call through a breaker.

mod child;
mod guard;
mod memory;
mod policy;
#[cfg(unix)]
mod signals;
mod store;

use std::ffi::OsString;
use std::process::ExitCode;

use fleetbreak::Outcome;

use self::child::{Child, Ending};
use self::guard::{Admission, Guard};
pub use self::memory::Memory;
use crate::failure::Failure;
use crate::output::complain;
use crate::target::Target;

/// `EX_TEMPFAIL` of sysexits.h: try again later.
const REJECTED: u8 = 75;

#[derive(clap::Args)]
pub struct Job {
    /// The breaker
    name: String,
    #[command(flatten)]
    policy: policy::Options,
    /// Exit codes that say nothing about the dependency, such as 2,64
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    ignore: Vec<u8>,
    /// Exit with 75, and do not run the program, if Redis cannot be used
    #[arg(long)]
    require_store: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Job {
    /// `None` if the program was cut short, which is like a caller that drops its call.
    fn outcome(&self, ending: Ending) -> Option<Outcome> {
        match ending {
            Ending::Finished(0) => Some(Outcome::Success),
            Ending::Finished(code) if self.ignore.contains(&code) => Some(Outcome::Ignored),
            Ending::Finished(_) => Some(Outcome::Failure),
            Ending::NotStarted | Ending::Unread => Some(Outcome::Ignored),
            Ending::Interrupted => None,
        }
    }
}

pub async fn run(target: Target, job: Job) -> Result<ExitCode, Failure> {
    let name = job.name.trim();
    let policies = job.policy.read(target.settings.policy(name))?;
    let memory = Memory::new(&target, name);
    let guard = Guard::new(&target, name, policies, memory);

    let permit = match guard.admit().await? {
        Admission::Granted(permit) => Some(permit),
        Admission::Unguarded(why, _) if job.require_store => {
            complain(format_args!("{name}: not run, as --require-store asks: {why}"));
            return Ok(REJECTED.into());
        }
        Admission::Unguarded(why, permit) => {
            complain(format_args!("running unguarded: {why}"));
            permit
        }
        Admission::Refused(why) => {
            complain(format_args!("{name}: {why}"));
            return Ok(REJECTED.into());
        }
    };
    let child = Child::run(&job.command).await?;
    let outcome = job.outcome(child.ending());
    if let Err(failure) = guard.deliver(permit, outcome, &child.label()).await {
        complain(format_args!("the outcome may not have been counted: {failure}"));
    }
    Ok(child.end_alike())
}
