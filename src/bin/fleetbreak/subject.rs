//! The breakers that an order is for: one by its name, or many after a preview.

use std::io::{self, IsTerminal, Write};

use fleetbreak::observe::Report;
use futures_util::stream::{self, StreamExt};

use crate::failure::Failure;
use crate::list;
use crate::output::{complain, print, print_json};
use crate::select::{Selection, Sort, Status};
use crate::target::{Target, patiently};

/// Orders in flight.
const AT_ONCE: usize = 32;

#[derive(clap::Args)]
pub struct Subject {
    /// The breaker, or a pattern in which * stands for any text
    #[arg(required_unless_present = "states")]
    name: Option<String>,
    /// Only the breakers in any of these states
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    states: Vec<Status>,
    /// With a pattern or --state: go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Only list the breakers that the order would be for
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

impl Subject {
    /// Carries out `order` for each breaker, and prints what it did. One that fails stops no other.
    /// Returns their names.
    pub async fn for_each(
        &self,
        target: &Target,
        json: bool,
        order: impl AsyncFn(&str) -> Result<Report, Failure>,
        describe: impl Fn(&Report) -> String,
    ) -> Result<Vec<String>, Failure> {
        if let Some(name) = self.single_name(target).await.filter(|_| !self.dry_run) {
            let done = order(&name).await?;
            if json { print_json(&done) } else { print(describe(&done) + "\n") }?;
            return Ok(vec![name]);
        }
        let names = self.confirmed_names(target, json).await?;
        let results = stream::iter(&names).map(|name| order(name)).buffered(AT_ONCE);
        let results: Vec<_> = results.collect().await;
        let mut done = Vec::new();
        for (name, result) in names.iter().zip(results) {
            match result {
                Ok(it) => done.push(it),
                Err(failure) => complain(format_args!("{name}: {failure}")),
            }
        }
        let printed = match json {
            _ if self.dry_run => Ok(()),
            true => print_json(&done),
            false => print(done.iter().map(|it| describe(it) + "\n").collect::<String>()),
        };
        match names.len() - done.len() {
            0 => Ok(printed.map(|()| names)?),
            failed => Err(Failure::Plain(format!("it failed for {failed} of {}", names.len()))),
        }
    }

    /// The name, unless there may be many. Where a breaker has exactly the name that was given,
    /// a star in it and spaces around it are literal.
    async fn single_name(&self, target: &Target) -> Option<String> {
        let name = self.name.as_deref().filter(|_| self.states.is_empty())?;
        let is_plain = name == name.trim() && !name.contains('*');
        if is_plain || target.names().await.iter().any(|listed| listed == name) {
            return Some(name.into());
        }
        (!name.contains('*')).then(|| name.trim().into())
    }

    /// The breakers to go ahead with: none in a dry run.
    async fn confirmed_names(&self, target: &Target, json: bool) -> Result<Vec<String>, Failure> {
        let patterns = self.name.iter().cloned().collect();
        let selection = Selection { patterns, states: self.states.clone(), sort: Sort::Trouble };
        let reports = patiently(async || Ok(selection.read(&target.fleet).await?)).await?;
        if reports.is_empty() {
            let namespace = &target.namespace;
            return Err(Failure::Plain(format!("no breaker in the namespace {namespace} matches")));
        }
        if !self.yes {
            if json { print_json(&reports) } else { print(list::table(&reports)) }.map_err(
                // A preview that nobody read must not pass for an order that was carried out.
                |error| Failure::Plain(format!("nothing was changed: {error}")),
            )?;
            if self.dry_run {
                return Ok(Vec::new());
            }
            confirm(&reports)?;
        }
        Ok(reports.iter().map(|report| report.snapshot().name.clone()).collect())
    }
}

fn confirm(reports: &[Report]) -> Result<(), Failure> {
    let these = match reports.len() {
        1 => "this breaker".into(),
        count => format!("these {count} breakers"),
    };
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Failure::Plain(format!(
            "nothing was changed; add --yes to go ahead with {these}"
        )));
    }
    write!(io::stdout(), "Go ahead with {these}? [y/N] ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::Plain("nothing was changed".into())),
    }
}
