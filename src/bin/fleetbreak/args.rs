use std::io::Write;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::select::Selection;
use crate::{dashboard, output, run, steer, target};

/// See and steer the circuit breakers that a fleet shares through Redis.
#[derive(Parser)]
#[command(version)]
pub struct Args {
    #[command(flatten)]
    pub target: target::Options,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the breakers, troubled ones first
    List(Selection),
    /// Show one breaker: its failures, its settings and where each comes from, and its recent past
    Show {
        /// The breaker
        name: String,
    },
    /// Keep the list on the screen; in a pipe, print a line for each change of state
    Watch(Selection),
    /// List the incidents and the operators' actions of the last seven days
    History {
        /// The breaker, or a pattern in which * stands for any text [default: all]
        name: Option<String>,
    },
    /// List the processes that use a breaker, troubled ones first
    Workers {
        /// The breaker
        name: String,
    },
    /// Force a breaker open: every worker rejects every call
    Open {
        #[command(flatten)]
        breaker: steer::Breakers,
        #[command(flatten)]
        terms: steer::Override,
    },
    /// Force a breaker closed: every call goes through, unthrottled, whatever fails
    Close {
        #[command(flatten)]
        breaker: steer::Breakers,
        #[command(flatten)]
        terms: steer::Override,
    },
    /// End an override, so that the rules decide again
    Release {
        #[command(flatten)]
        breaker: steer::Breakers,
    },
    /// Close the circuit, lift the throttle and empty the window; an override stays
    Reset {
        #[command(flatten)]
        breaker: steer::Breakers,
    },
    /// Lay settings over every worker's code and settings file, with no deploy
    Set {
        #[command(flatten)]
        breaker: steer::Breakers,
        #[command(flatten)]
        change: steer::Change,
    },
    /// Remove live settings, so that the workers' own apply again
    Unset {
        #[command(flatten)]
        breaker: steer::Breakers,
        #[command(flatten)]
        removal: steer::Removal,
    },
    /// Remove a breaker, with its override, its live settings and its history
    Delete {
        #[command(flatten)]
        breaker: steer::Breakers,
    },
    /// Run a program as one call through a breaker
    ///
    /// Exits with the program's own code, or with 75 if the breaker rejects the call. Code 0 counts
    /// as a success and any other as a failure. If Redis is out of reach, the program still runs,
    /// unless it was forced open when last seen. That is remembered in $FLEETBREAK_STATE_DIR, or
    /// else in ~/.local/state/fleetbreak.
    Run(run::Job),
    /// Say whether this Redis will do
    Check,
    /// Serve the live dashboard and the fleet's /metrics, and post incidents to a webhook
    Dashboard(dashboard::Options),
    /// Print a script that completes commands and options in a shell
    Completions { shell: Shell },
}

impl Args {
    pub fn completions(shell: Shell) -> String {
        // Written to memory, since the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "fleetbreak", &mut script);
        String::from_utf8_lossy(&script).into()
    }

    /// Like `parse`, which would repeat a misplaced URL, password and all.
    pub fn parse_or_exit() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            let message = output::without_secrets(error.render().ansi().to_string());
            let _ = write!(anstream::stderr(), "{message}");
            std::process::exit(error.exit_code())
        })
    }
}
