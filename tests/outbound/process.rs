//! An example's server in a process of its own, which is this binary running one test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::server::signal;

const CHILD_VARIABLE: &str = "FLEETBREAK_TEST_EXAMPLE";

/// Dropping it kills the process.
pub struct Process {
    pub url: String,
    child: Child,
}

impl Process {
    /// Runs `test` in a child, and waits until that listens. Later `variables` replace earlier ones.
    pub fn start<'a>(test: &str, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", test, "--nocapture"])
            .envs([(CHILD_VARIABLE, "1"), ("LISTEN", "127.0.0.1:0")])
            .envs(variables)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let url = log.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
        std::thread::spawn(move || log.count());
        Self { url: url.unwrap_or_else(|| panic!("{test} ended")), child }
    }

    /// Sends it the signal of this `name`, upon which it must exit with success.
    pub fn stop(mut self, name: &str) {
        let _still_open = self.child.stdin.take();
        signal(&self.child, name);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn is_child() -> bool {
    std::env::var_os(CHILD_VARIABLE).is_some()
}

/// Has a child log to its parent, and end with it.
pub fn follow_parent() {
    // Its input closes when the test ends, however that happens.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1)
    });
    tracing_subscriber::fmt().init();
}
