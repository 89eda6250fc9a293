//! The program that `run` guards. It has this process's streams, and gets its signals.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use tokio::process::Command;

#[cfg(unix)]
use super::signals::{self, Signals};
use crate::output::complain;

/// What the program's end says about its dependency.
#[derive(Clone, Copy)]
#[cfg_attr(not(unix), allow(dead_code))]
pub enum Ending {
    /// With the exit code that a shell would give.
    Finished(u8),
    /// It did not succeed after it was told to stop.
    Interrupted,
    /// It did not succeed after the reader of its output had left, as `head` does.
    Unread,
    NotStarted,
}

/// A program that has ended.
pub struct Child {
    ending: Ending,
    code: u8,
    #[cfg(unix)]
    killed_by: Option<i32>,
    #[cfg(unix)]
    signals: Signals,
}

impl Child {
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// What operators see of a failure.
    pub fn label(&self) -> String {
        #[cfg(unix)]
        if let Some(name) = self.killed_by.and_then(signal_hook::low_level::signal_name) {
            return format!("killed by {name}");
        }
        format!("exit {}", self.code)
    }
}

#[cfg(unix)]
impl Child {
    pub async fn run(command: &[OsString]) -> io::Result<Self> {
        use std::os::unix::process::ExitStatusExt;

        let mut signals = Signals::catch()?;
        let mut program = match start(command) {
            Ok(program) => program,
            Err(code) => {
                return Ok(Self { ending: Ending::NotStarted, code, killed_by: None, signals });
            }
        };
        let id = program.id().expect("it has not been waited for");
        let status = tokio::select! {
            biased;
            Err(error) = signals.relay_to(id) => return Err(error),
            status = program.wait() => status?,
        };
        let killed_by = status.signal();
        let code = exit_code(status.code().or(killed_by.map(|signal| 128 + signal)));
        let ending = match code {
            1.. if signals.has_interrupted(killed_by) => Ending::Interrupted,
            1.. if has_lost_its_reader() => Ending::Unread,
            code => Ending::Finished(code),
        };
        Ok(Self { ending, code, killed_by, signals })
    }

    /// Dies by the signal that killed the program, or else gives its exit code.
    pub fn end_alike(mut self) -> ExitCode {
        if let Some(signal) = self.killed_by.or_else(|| self.signals.late_stop()) {
            signals::die_by(signal);
        }
        self.code.into()
    }
}

/// Programs differ in what they make of a closed pipe, so the pipe itself is asked.
#[cfg(unix)]
fn has_lost_its_reader() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
impl Child {
    pub async fn run(command: &[OsString]) -> io::Result<Self> {
        Ok(match start(command) {
            Ok(mut program) => {
                let code = exit_code(program.wait().await?.code());
                Self { ending: Ending::Finished(code), code }
            }
            Err(code) => Self { ending: Ending::NotStarted, code },
        })
    }

    pub fn end_alike(self) -> ExitCode {
        self.code.into()
    }
}

/// The error is the exit code that a shell would give.
fn start(command: &[OsString]) -> Result<tokio::process::Child, u8> {
    let (program, arguments) = command.split_first().expect("the parser requires a program");
    Command::new(program).args(arguments).spawn().map_err(|error| {
        complain(format_args!("cannot run {}: {error}", program.display()));
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    })
}

fn exit_code(code: Option<i32>) -> u8 {
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
