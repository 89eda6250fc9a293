//! Signals pass through `run` to its program, and the one that kills the program passes back.

use std::convert::Infallible;
use std::ffi::c_int;
use std::io;

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::emulate_default_handler;
use signal_hook::low_level::siginfo::Origin;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

/// The signals that ask a program to stop.
const STOPS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Others that people send. Each would end this process, and leave the program an orphan.
const OTHERS: [c_int; 3] = [SIGALRM, SIGUSR1, SIGUSR2];

pub struct Signals {
    caught: SignalDelivery<UnixStream, WithOrigin>,
    /// Those to catch only once the program has started.
    deferred: Vec<c_int>,
    /// Those that were meant for the program, and that it does not ignore.
    heeded: Vec<c_int>,
}

impl Signals {
    /// Call it just before the program starts.
    pub fn catch() -> io::Result<Self> {
        // A program inherits that `nohup` or `&` had a signal ignored, unless it is caught here.
        let with = |is: Option<bool>| {
            STOPS.into_iter().chain(OTHERS).filter(move |signal| is_ignored("self", *signal) == is)
        };
        let (read, write) = UnixStream::pair()?;
        let (write, deferred) = (write.into_std()?, with(None).collect());
        let caught =
            SignalDelivery::with_pipe(read, write, WithOrigin::default(), with(Some(false)))?;
        Ok(Self { caught, deferred, heeded: Vec::new() })
    }

    /// Passes signals on to the program, for as long as this is polled.
    pub async fn relay_to(&mut self, program: u32) -> io::Result<Infallible> {
        for signal in self.deferred.drain(..) {
            self.caught.handle().add_signal(signal)?;
        }
        loop {
            self.caught.get_read_mut().read_u8().await?;
            for origin in self.caught.pending() {
                if is_ignored(&program.to_string(), origin.signal) != Some(true) {
                    self.heeded.push(origin.signal);
                }
                pass_on(&origin, program);
            }
        }
    }

    /// Whether the program, which has ended, was told to stop or was `killed_by` a signal from here.
    pub fn has_interrupted(&mut self, killed_by: Option<c_int>) -> bool {
        // A terminal's signal may have ended the program before it was seen here.
        self.heeded.extend(self.caught.pending().map(|origin| origin.signal));
        self.heeded.iter().any(|signal| STOPS.contains(signal) || Some(*signal) == killed_by)
    }

    /// A request to stop that came too late for the program.
    pub fn late_stop(&mut self) -> Option<c_int> {
        self.caught.pending().map(|origin| origin.signal).find(|signal| STOPS.contains(signal))
    }
}

fn pass_on(origin: &Origin, program: u32) {
    let Some(program) = program.try_into().ok().and_then(Pid::from_raw) else { return };
    // A terminal sends these to the whole group, and many take a second one to mean "abort".
    let has_it_already = [SIGINT, SIGQUIT].contains(&origin.signal)
        && origin.process.is_none()
        && process::getpgid(Some(program)) == Ok(process::getpgrp());
    if let Some(signal) = Signal::from_named_raw(origin.signal).filter(|_| !has_it_already) {
        // It fails only if the program has ended or is not ours to stop.
        let _ = process::kill_process(program, signal);
    }
}

/// `None` where the system does not say.
fn is_ignored(process: &str, signal: c_int) -> Option<bool> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u128::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 == 1)
}

/// Ends this process by `signal`, if it can. A shell leaves a loop only when its child dies so.
pub fn die_by(signal: c_int) {
    // A container's first process is immune, and a core of this one would replace the program's.
    let no_core = Rlimit { current: Some(0), maximum: Some(0) };
    if !process::getpid().is_init() && process::setrlimit(Resource::Core, no_core).is_ok() {
        let _ = emulate_default_handler(signal);
    }
}
