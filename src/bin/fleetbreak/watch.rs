//! `watch`: a table that stays current on a terminal, and a log of changes anywhere else.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use anstream::{AutoStream, ColorChoice};
use fleetbreak::observe::Report;
use fleetbreak::{State, StoreError, ThrottleCause, Transition};

use crate::failure::Failure;
use crate::output::{complain, print, print_json};
use crate::select::Selection;
use crate::table::Cell;
use crate::target::Target;
use crate::{list, words};

const PERIOD: Duration = Duration::from_millis(500);

/// Fails if Redis cannot be read at the start, and rides out any later loss.
pub async fn watch(target: &Target, selection: &Selection, json: bool) -> Result<(), Failure> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let is_screen = !json && io::stdout().is_terminal() && !is_dumb;
    let (mut reports, mut error) = (selection.read(&target.fleet).await?, None);
    let mut log = Log { json, told: HashMap::new(), was_lost: false };
    loop {
        if is_screen {
            draw(&target.namespace, &reports, error.as_ref())?;
        } else {
            log.update(&reports, error.as_ref())?;
        }
        tokio::time::sleep(PERIOD).await;
        error = selection.read(&target.fleet).await.map(|read| reports = read).err();
    }
}

/// Leaves the terminal in its usual modes, so that being killed needs no cleaning up.
fn draw(namespace: &str, reports: &[Report], error: Option<&StoreError>) -> io::Result<()> {
    const HOME_WITHOUT_WRAP: &str = "\x1b[H\x1b[?7l";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW_AND_WRAP: &str = "\x1b[J\x1b[?7h";

    let (width, height) = screen_size();
    // Less the status, the heading and the cursor's own line.
    let shown = reports.len().min(height.saturating_sub(3));
    let status = match error {
        Some(error) => Cell::new(format_args!("REDIS LOST, so these figures are old: {error}"))
            .styled(anstyle::AnsiColor::Red.on_default().bold()),
        None => {
            let (now, all) = (words::timestamp(SystemTime::now()), reports.len());
            Cell::new(format_args!("{namespace}  {now}  {shown} of {all} breakers"))
        }
    };
    let mut text =
        format!("{}\n{}", status.cut_to(width), list::table_within(&reports[..shown], width));
    if AutoStream::choice(&io::stdout()) == ColorChoice::Never {
        text = anstream::adapter::strip_str(&text).to_string();
    }
    let lines: String = text.lines().map(|line| format!("{CLEAR_LINE}{line}\n")).collect();
    let mut stdout = AutoStream::always(io::stdout().lock());
    stdout.write_all(format!("{HOME_WITHOUT_WRAP}{lines}{CLEAR_BELOW_AND_WRAP}").as_bytes())?;
    stdout.flush()
}

/// Columns and rows.
fn screen_size() -> (usize, usize) {
    #[cfg(unix)]
    if let Ok(size @ rustix::termios::Winsize { ws_col: 1.., ws_row: 1.., .. }) =
        rustix::termios::tcgetwinsize(io::stdout())
    {
        return (size.ws_col.into(), size.ws_row.into());
    }
    (80, 24)
}

struct Log {
    json: bool,
    /// What was last printed of each breaker.
    told: HashMap<String, News>,
    was_lost: bool,
}

/// What earns a line when it changes. The throttle's share does not, since it moves all the time.
#[derive(PartialEq)]
struct News {
    state: Option<State>,
    transition: Option<Transition>,
    throttle: Option<ThrottleCause>,
    troubled_workers: Vec<(String, u32)>,
}

impl Log {
    fn update(&mut self, reports: &[Report], error: Option<&StoreError>) -> io::Result<()> {
        match (std::mem::replace(&mut self.was_lost, error.is_some()), error) {
            (false, Some(error)) => complain(format_args!("lost Redis: {error}")),
            (true, None) => complain("Redis is back"),
            _ => {}
        }
        let told = std::mem::take(&mut self.told);
        for report in reports {
            let it = report.snapshot();
            let news = News {
                state: report.state(),
                transition: it.transitions.last().cloned(),
                throttle: it.throttling.map(|it| it.cause()),
                troubled_workers: it
                    .troubled_workers
                    .iter()
                    .map(|it| (it.host.clone(), it.pid))
                    .collect(),
            };
            if told.get(&it.name) != Some(&news) {
                self.tell(report)?;
            }
            self.told.insert(it.name.clone(), news);
        }
        Ok(())
    }

    fn tell(&self, report: &Report) -> io::Result<()> {
        if self.json {
            return print_json(report);
        }
        let mut line = words::one_line(report);
        if !report.snapshot().troubled_workers.is_empty() {
            line = format!("{line}; {}", Cell::new(report.warnings().join("; ")));
        }
        print(format_args!("{}  {line}\n", words::timestamp(SystemTime::now())))
    }
}
