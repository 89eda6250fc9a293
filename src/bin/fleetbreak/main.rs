//! The operator's command line: see a fleet's breakers, steer them, and guard any program with one.

#![forbid(unsafe_code)]

mod alerts;
mod args;
mod check;
mod dashboard;
mod failure;
mod history;
mod list;
mod names;
mod output;
mod run;
mod select;
mod show;
mod steer;
mod subject;
mod table;
mod target;
mod watch;
mod webhook;
mod words;
mod workers;

use std::io::ErrorKind;
use std::process::ExitCode;

use args::{Args, Command};
use failure::Failure;
use fleetbreak::Force;
use fleetbreak::observe::Order;

fn main() -> ExitCode {
    let args = Args::parse_or_exit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Failure::from).and_then(|runtime| runtime.block_on(carry_out(args))) {
        Ok(code) => code,
        // The reader has all that it wants, as in `fleetbreak list | head`.
        Err(Failure::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            output::complain(failure);
            ExitCode::FAILURE
        }
    }
}

async fn carry_out(Args { target, json, command }: Args) -> Result<ExitCode, Failure> {
    if let Command::Completions { shell } = command {
        output::print(Args::completions(shell))?;
        return Ok(ExitCode::SUCCESS);
    }
    let target = target.resolve(matches!(command, Command::Run(_)))?;
    let steer = async |breaker, order| steer::steer(&target, breaker, order, json).await;
    match command {
        Command::List(selection) => list::list(&target, &selection, json).await?,
        Command::Show { name } => show::show(&target, &name, json).await?,
        Command::Watch(selection) => watch::watch(&target, &selection, json).await?,
        Command::History { name } => history::history(&target, name.as_deref(), json).await?,
        Command::Workers { name } => workers::workers(&target, &name, json).await?,
        Command::Open { breaker, terms } => steer(breaker, terms.of(Force::open())).await?,
        Command::Close { breaker, terms } => steer(breaker, terms.of(Force::closed())).await?,
        Command::Release { breaker } => steer(breaker, Order::Release).await?,
        Command::Reset { breaker } => steer(breaker, Order::Reset).await?,
        Command::Set { breaker, change } => steer(breaker, change.order()?).await?,
        Command::Unset { breaker, removal } => steer(breaker, removal.order()).await?,
        Command::Delete { breaker } => steer(breaker, Order::Delete).await?,
        Command::Run(job) => return run::run(target, job).await,
        Command::Check => check::check(&target, json).await?,
        Command::Dashboard(options) => dashboard::serve(&target, options).await?,
        Command::Completions { .. } => unreachable!("it needs no fleet, and was done above"),
    }
    Ok(ExitCode::SUCCESS)
}
