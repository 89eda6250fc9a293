//! The `fleetbreak` binary.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::redis::NAMESPACE;
use crate::support::server::{free_port, signal};
use crate::support::{PATIENCE, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_fleetbreak");

thread_local! {
    /// Each test has its own, or a job would remember the override of another test's server.
    static STATE_DIR: TempDir = TempDir::new().unwrap();
}

/// `program` with nothing of this process's environment but its path.
///
/// Under `nohup` or `&` this process ignores some signals, and its children would inherit that, as
/// they would a blocked signal. GNU `env` undoes both.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new("env");
    command.args(cfg!(target_os = "linux").then_some("--default-signal")).arg(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("FLEETBREAK_STATE_DIR", STATE_DIR.with(|dir| dir.path().to_owned()));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn nobody_listens() -> String {
    format!("redis://127.0.0.1:{}", free_port())
}

/// The command line, aimed at the Redis at this URL.
pub struct Cli<'a>(pub &'a str);

impl Cli<'_> {
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = isolated(BINARY);
        command.args(["--redis", self.0, "--namespace", NAMESPACE]).args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::of(&mut self.command(args))
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[&["--json"], args].concat()).success()).unwrap()
    }

    /// Runs a shell line on a terminal of ten rows, with `fleetbreak` as `$CLI`.
    pub fn on_terminal(&self, line: &str) -> Running {
        let line = format!("stty rows 10 cols 200; {line}");
        let mut script = isolated("script");
        match cfg!(target_os = "linux") {
            true => script.args(["-qec", &line, "/dev/null"]),
            false => script.args(["-q", "/dev/null", "sh", "-c", &line]),
        };
        self.start_shell(script.env("TERM", "xterm"))
    }

    /// Runs a shell line with no terminal.
    pub fn in_shell(&self, line: &str) -> Running {
        self.start_shell(isolated("sh").args(["-c", line]))
    }

    fn start_shell(&self, shell: &mut Command) -> Running {
        shell.env("CLI", BINARY).env("REDIS_URL", self.0).env("FLEETBREAK_NAMESPACE", NAMESPACE);
        Running::of(shell.stdin(Stdio::piped()))
    }

    /// Starts `dashboard`, and returns its URL too.
    pub fn dashboard(&self, args: &[&str]) -> (Running, String) {
        let dashboard = self.start(&[&["dashboard", "--listen", "127.0.0.1:0"], args].concat());
        let url =
            dashboard.line_with("http://").split(' ').find(|it| it.contains("://")).map(Into::into);
        (dashboard, url.unwrap())
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub killed_by: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Running::of(command).finish()
    }

    /// What it printed, having succeeded without complaint.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!((self.code, &*self.stderr), (Some(0), ""), "{self:?}");
        self.stdout
    }

    /// It printed nothing but a one-line error that says `cause`.
    #[track_caller]
    pub fn assert_error(&self, cause: &str) {
        let seen = (self.code, &*self.stdout, self.stderr.lines().count());
        assert_eq!(seen, (Some(1), "", 1), "{self:?}");
        assert!(self.stderr.contains(cause), "{cause:?} is not in {self:?}");
    }
}

/// A process that is killed when dropped.
pub struct Running {
    pub child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Running {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (lines(child.stdout.take()), lines(child.stderr.take()));
        Self { child, stdout, stderr }
    }

    /// Skips to the line of its output that has `text`.
    #[track_caller]
    pub fn line_with(&self, text: &str) -> String {
        skip_to(&self.stdout, text)
    }

    #[track_caller]
    pub fn complaint_with(&self, text: &str) -> String {
        skip_to(&self.stderr, text)
    }

    pub fn type_in(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    /// Waits for its end, and gathers the output that has not been read.
    pub fn finish(mut self) -> Ran {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let (code, killed_by) = (status.code(), status.signal());
        let rest = |lines: &Receiver<String>| lines.iter().map(|line| line + "\n").collect();
        Ran { code, killed_by, stdout: rest(&self.stdout), stderr: rest(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    let read = pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).lines());
    std::thread::spawn(move || read.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    lines
}

#[track_caller]
fn skip_to(lines: &Receiver<String>, text: &str) -> String {
    let (deadline, mut skipped) = (Instant::now() + PATIENCE, Vec::new());
    loop {
        match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) if line.contains(text) => return line,
            Ok(line) => skipped.push(line),
            Err(error) => panic!("no line has {text:?} ({error}): {skipped:#?}"),
        }
    }
}
