//! Prints a line for each second, and what the breaker saved.

use fleetbreak::{Snapshot, State};

use crate::worker::{CALLS_A_SECOND, Call, TIMEOUT};
use crate::{Mood, WORKERS};

const CALLS_A_MARK: usize = 6;

#[derive(Default)]
pub struct Timeline {
    second: u32,
    was_tripped: bool,
    failed: usize,
    spared: usize,
    refused_in_vain: usize,
}

impl Timeline {
    pub fn start(through_redis: bool) -> Self {
        let sharing = match through_redis {
            true => "processes share one breaker through Redis",
            false => "workers share one breaker in memory (set REDIS_URL for processes)",
        };
        println!("{WORKERS} {sharing}.");
        println!(
            "Each makes {CALLS_A_SECOND} HTTP calls a second, with a timeout of {TIMEOUT:?}.\n"
        );
        println!(
            "time  upstream  circuit    served  failed  rejected  # served, x failed, . rejected"
        );
        Self::default()
    }

    pub fn add_second(
        &mut self,
        mood: Mood,
        calls: impl Iterator<Item = Call>,
        breaker: &Snapshot,
    ) {
        let mut tally = [0_usize; 3];
        calls.for_each(|call| tally[call as usize] += 1);
        let [served, failed, rejected] = tally;
        self.second += 1;
        self.failed += failed;
        let (upstream, rejections) = match mood {
            Mood::Healthy => ("healthy", &mut self.refused_in_vain),
            Mood::Hanging => ("HANGS", &mut self.spared),
        };
        *rejections += rejected;

        let marks = ["#", "x", "."].into_iter().zip(tally);
        let bar: String =
            marks.map(|(mark, calls)| mark.repeat(calls.div_ceil(CALLS_A_MARK))).collect();
        let is_tripped = breaker.state != State::Closed;
        let news = match (&breaker.cause, std::mem::replace(&mut self.was_tripped, is_tripped)) {
            (Some(cause), false) => format!("  <- tripped: {cause}"),
            (None, true) => "  <- probes passed; ramping up".into(),
            _ => String::new(),
        };
        let (second, state) = (self.second, breaker.state);
        println!(
            "{second:>3}s  {upstream:<8}  {state:<9}  {served:>6}  {failed:>6}  {rejected:>8}  {bar}{news}"
        );
    }

    pub fn finish(self) {
        let Self { failed, spared, refused_in_vain, .. } = self;
        let waiting = TIMEOUT.as_secs_f64() * spared as f64;
        println!(
            "\nWhile the upstream hung, {failed} calls timed out and {spared} were rejected at once."
        );
        println!(
            "That spared it {spared} calls, and the fleet's callers {waiting:.0} s of waiting."
        );
        println!("The price: {refused_in_vain} calls were rejected after it had recovered.");
    }
}
