//! The program that `run` guards. It has this process's streams, and gets its signals.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::ExitStatus;

use tokio::process::{Child, Command};

use crate::output::complain;

/// How the program ended, with the exit code that a shell would give.
#[derive(Clone, Copy)]
pub enum Ending {
    Finished(u8),
    /// It did not succeed after it was told to stop.
    #[cfg_attr(not(unix), allow(dead_code))]
    Interrupted(u8),
    NotStarted(u8),
}

impl Ending {
    pub fn code(self) -> u8 {
        let (Self::Finished(code) | Self::Interrupted(code) | Self::NotStarted(code)) = self;
        code
    }
}

fn start(command: &[OsString]) -> Result<Child, Ending> {
    let (program, arguments) = command.split_first().expect("the parser requires a program");
    Command::new(program).args(arguments).spawn().map_err(|error| {
        complain(format_args!("cannot run {}: {error}", program.display()));
        Ending::NotStarted(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    })
}

#[cfg(unix)]
pub async fn run(command: &[OsString]) -> io::Result<Ending> {
    use rustix::process::{Pid, Signal, kill_process};
    use tokio::signal::unix::signal;

    let catch = |it: Signal| signal(it.as_raw().into());
    let mut term = catch(Signal::TERM)?;
    let mut child = match start(command) {
        Ok(child) => child,
        Err(ending) => return Ok(ending),
    };
    // Only now, so that the program still ignores those that `nohup` or `&` had us ignore.
    let (mut hup, mut int, mut quit) =
        (catch(Signal::HUP)?, catch(Signal::INT)?, catch(Signal::QUIT)?);

    let mut was_signalled = false;
    let status = loop {
        let received = tokio::select! {
            biased;
            _ = term.recv() => Signal::TERM,
            _ = hup.recv() => Signal::HUP,
            _ = int.recv() => Signal::INT,
            _ = quit.recv() => Signal::QUIT,
            status = child.wait() => break status?,
        };
        was_signalled = true;
        // A terminal sends these to the program too, and many take a second one to mean "abort".
        let was_typed = [Signal::INT, Signal::QUIT].contains(&received) && is_in_foreground();
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some(pid) = pid.filter(|_| !was_typed) {
            // It fails only if the program has ended or is not ours to stop.
            let _ = kill_process(pid, received);
        }
    };
    Ok(match exit_code(status) {
        code @ 1.. if was_signalled => Ending::Interrupted(code),
        code => Ending::Finished(code),
    })
}

#[cfg(unix)]
fn is_in_foreground() -> bool {
    let foreground = |terminal| rustix::termios::tcgetpgrp(terminal).ok();
    std::fs::File::open("/dev/tty").ok().and_then(foreground) == Some(rustix::process::getpgrp())
}

#[cfg(not(unix))]
pub async fn run(command: &[OsString]) -> io::Result<Ending> {
    match start(command) {
        Ok(mut child) => Ok(Ending::Finished(exit_code(child.wait().await?))),
        Err(ending) => Ok(ending),
    }
}

fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code();
    #[cfg(unix)]
    let code = code.or(std::os::unix::process::ExitStatusExt::signal(&status).map(|it| 128 + it));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
