//! How well a fleet is protected, in virtual time. It prints the figures in docs/protection.md.

mod model;
mod picture;
mod search;
mod tables;
mod timeline;

use std::process::ExitCode;

use model::{Contender, cases, harm};

const USAGE: &str = "\
usage: cargo bench --bench protection -- [COMMAND]

  compare [TEXT]         every contender, in the cases whose names hold TEXT (the default)
  goals [TEXT]           fleetbreak alone, against the goals of those cases
  search [COUNT [SEED]]  look for harm in COUNT random scenarios (1000), from SEED (0) on
  replay SEED|NAME       the timeline of one random scenario, or of one case
  picture                docs/brownout.svg, the README's picture";

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    if run(Contender::Fleetbreak, &args).is_none() {
        eprintln!("{USAGE}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// `None` if the arguments make no sense.
fn run(subject: Contender, args: &[&str]) -> Option<()> {
    match *args {
        [] | ["compare"] => tables::compare(&named("")?),
        ["compare", text] => tables::compare(&named(text)?),
        ["goals"] => tables::goals(subject, &named("")?),
        ["goals", text] => tables::goals(subject, &named(text)?),
        ["search"] => search::run(subject, 0, 1000),
        ["search", count] => search::run(subject, 0, count.parse().ok()?),
        ["search", count, seed] => search::run(subject, seed.parse().ok()?, count.parse().ok()?),
        ["replay", which] => {
            let seed = which.parse().ok();
            let (scenario, story) = match seed {
                Some(seed) => harm::draw(seed),
                None => named(which)?.pop().map(|case| (case.scenario, case.name.into()))?,
            };
            println!("{story}\n");
            timeline::print(subject, &scenario, seed.unwrap_or(0));
        }
        ["picture"] => picture::print(&named("Capacity 20%, queues")?.pop()?.scenario),
        _ => return None,
    }
    Some(())
}

/// The cases whose names hold `text`, if there are any.
fn named(text: &str) -> Option<Vec<cases::Case>> {
    let mut cases = cases::all();
    cases.retain(|case| case.name.to_lowercase().contains(&text.to_lowercase()));
    (!cases.is_empty()).then_some(cases)
}
