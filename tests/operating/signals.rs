//! `run` under signals and in pipes, where it behaves as `timeout` and `env` do.

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};

use crate::running::{counted, held_job, let_go};
use crate::support::redis::Redis;
use crate::tools::cli::{Cli, Running};

/// The process id that a job printed after `pid`.
fn printed_pid(job: &Running) -> String {
    job.line_with("pid ").split_whitespace().last().unwrap().into()
}

#[test]
fn a_signal_reaches_the_program_and_run_dies_as_that_does() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    for (name, number) in [("TERM", SIGTERM), ("INT", SIGINT), ("USR1", SIGUSR1)] {
        let running = held_job(&cli, 0);
        running.signal(name);
        assert_eq!(running.finish().killed_by, Some(number), "{name}");
    }
    assert_eq!(counted(&cli, ["dropped", "failed"]), [3, 0]);
}

#[test]
fn a_program_that_handles_usr1_goes_on_and_its_failure_counts() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let script =
        "trap 'echo heard; exit 3' USR1; echo begun; for n in $(seq 600); do sleep 0.1; done";
    let running = cli.start(&["run", "job", "--", "sh", "-c", script]);
    running.line_with("begun");
    running.signal("USR1");
    let ran = running.finish();
    assert_eq!((ran.code, &*ran.stdout), (Some(3), "heard\n"));
    assert_eq!(counted(&cli, ["failed"]), [1]);
}

#[test]
fn ctrl_c_ends_a_shell_loop_even_if_the_program_is_in_a_group_of_its_own() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    for wrapper in ["", "setsid"] {
        let job = format!(r#"$CLI run job -- {wrapper} sh -c "echo begun; exec sleep 60""#);
        let mut typed =
            cli.on_terminal(&format!("exec bash -c 'for n in 1 2; do {job}; echo next; done'"));
        typed.line_with("begun");
        typed.type_in("\x03");
        let ran = typed.finish();
        assert!(ran.code == Some(130) && !ran.stdout.contains("next"), "{ran:?}");
    }
    assert_eq!(counted(&cli, ["dropped", "failed"]), [2, 0]);
}

#[test]
fn kill_int_is_passed_on_though_run_has_a_terminal() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let running = cli.on_terminal("exec $CLI run job -- sh -c 'echo pid $PPID; exec sleep 60'");
    cli.in_shell(&format!("kill -INT {}", printed_pid(&running))).finish().success();
    assert_eq!(running.finish().code, Some(130));
}

#[test]
fn a_failure_after_an_ignored_hangup_counts() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    // The program can tell by the second signal that the first has been dealt with.
    let script =
        "sh -c 'trap \"exit 3\" USR1; echo begun; for n in $(seq 600); do sleep 0.1; done'";
    for start in ["nohup $CLI run job --", "$CLI run job -- nohup"] {
        let running = cli.in_shell(&format!("exec {start} {script}"));
        running.line_with("begun");
        running.signal("HUP");
        running.signal("USR1");
        assert_eq!(let_go(running).code, Some(3), "{start}");
    }
    assert_eq!(counted(&cli, ["failed", "dropped"]), [2, 0]);
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    // The second is like curl, which exits with a code of its own.
    for program in ["yes", "sh -c 'trap \"\" PIPE; yes 2>/dev/null; exit 23'"] {
        let piped = cli.in_shell(&format!("$CLI run job -- {program} | head -1"));
        assert_eq!(piped.finish().success(), "y\n");
    }
    cli.in_shell("$CLI run job -- false | cat").finish().success();
    assert_eq!(counted(&cli, ["ignored", "failed"]), [2, 1]);
}
