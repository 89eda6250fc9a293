//! One try at a call: its work, polled under a time limit, and then its report.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::admission::Admission;
use super::alarm::{Alarm, Moment};
use super::judgement::Judgement;
use crate::fleet::Delivery;
#[cfg(feature = "tower")]
use crate::policy::Limits;
use crate::rules::Outcome;

/// The work was cancelled after this long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimedOut(pub Duration);

/// It does not own its work, so it asks nothing of that: no `Send`, no `Clone` and no allocation.
pub(crate) struct Attempt {
    admission: Admission,
    /// For a call with one attempt and no time limit, the clock is first read when the work first waits. Work that is ready
    /// at once is then not timed.
    started: Option<Moment>,
    alarm: Option<Alarm>,
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    is_hurried: bool,
}

impl Attempt {
    /// The only attempt of a call.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub fn only(admission: Admission, limits: &Limits) -> Self {
        let mut attempt = Self { admission, started: None, alarm: None, is_hurried: false };
        if let Some(limit) = limits.time_limit(Duration::ZERO) {
            attempt.alarm = Some(Alarm::at(attempt.started().saturating_add(limit)));
        }
        attempt
    }

    /// The same, if it has yet to be admitted. Time in a queue comes out of its deadline.
    #[cfg(feature = "tower")]
    pub async fn ask_for_only(
        breaker: &crate::fleet::Breaker,
        limits: &Limits,
    ) -> Result<Self, crate::rules::Rejected> {
        let (clock, asked_at) = (breaker.clock(), breaker.clock().now());
        let admission = Admission::first(breaker, limits, limits.deadline()).await?;
        let queued = if breaker.has_limits() { clock.now() - asked_at } else { Duration::ZERO };
        let deadline = limits.deadline.map(|deadline| deadline.saturating_sub(queued));
        let is_hurried = limits.time_limit(queued) < limits.time_limit(Duration::ZERO);
        Ok(Self { is_hurried, ..Self::only(admission, &Limits { deadline, ..*limits }) })
    }

    /// Whether it is a call's only attempt, and a queue has used up part of its time.
    #[cfg(feature = "tower")]
    pub fn is_hurried(&self) -> bool {
        self.is_hurried
    }

    #[inline(always)]
    pub(super) fn starting(now: Duration, limit: Option<Duration>, admission: Admission) -> Self {
        let alarm = limit.map(|limit| Alarm::at(now.saturating_add(limit)));
        Self { admission, started: Some(now.into()), alarm, is_hurried: false }
    }

    /// When it began, which is now if the clock has not been read yet.
    fn started(&mut self) -> Duration {
        (*self.started.get_or_insert_with(|| self.admission.clock().now().into())).into()
    }

    #[cfg(feature = "tower")]
    pub fn clock(&self) -> &dyn crate::clock::Clock {
        self.admission.clock()
    }

    /// Until what this returns is dropped, the running code is a step of the work that is not a
    /// poll, such as making its future.
    #[inline(always)]
    pub fn enter(&mut self) -> impl Sized {
        self.admission.enter()
    }

    /// Polls `work`, and then the time limit. If both are due, the work wins.
    #[inline(always)]
    pub fn poll<F: Future>(
        &mut self,
        work: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, TimedOut>> {
        let entered = self.admission.enter();
        if let Poll::Ready(output) = work.poll(cx) {
            return Poll::Ready(Ok(output));
        }
        drop(entered);
        self.wait(cx).map(Err)
    }

    fn wait(&mut self, cx: &mut Context<'_>) -> Poll<TimedOut> {
        let started = self.started();
        self.admission.hold_place();
        let Some(alarm) = &mut self.alarm else { return Poll::Pending };
        alarm
            .poll(self.admission.clock(), cx)
            .map(|()| TimedOut(alarm.cutoff().saturating_sub(started)))
    }

    /// [`poll`](Self::poll) as a future.
    pub fn run<F: Future>(
        &mut self,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = Result<F::Output, TimedOut>> {
        poll_fn(
            #[inline(always)]
            move |cx| self.poll(work.as_mut(), cx),
        )
    }

    /// Tells operators, in the program's own words, how the attempt has failed.
    pub fn label(&self, label: &str) {
        self.admission.label(label);
    }

    /// Reports the attempt. Its latency counts only if its outcome does.
    #[inline(always)]
    pub fn finish(&mut self, judgement: &mut Judgement) -> Delivery {
        if judgement.outcome != Outcome::Ignored {
            self.record_latency();
        }
        self.alarm = None;
        self.admission.report(judgement)
    }

    /// Records the latency of an answer whose outcome may be known only later, as at the end of a
    /// body. Also gives what is left of the time limit.
    #[cfg(any(feature = "http", feature = "tower"))]
    #[inline(always)]
    pub fn answered(&self) -> Option<Duration> {
        let now = self.record_latency()?;
        self.alarm.as_ref().map(|alarm| alarm.cutoff().saturating_sub(now))
    }

    #[cfg(any(feature = "http", feature = "tower"))]
    #[inline(always)]
    pub fn into_admission(self) -> Admission {
        self.admission
    }

    /// Returns the time, if the attempt is timed.
    #[inline(always)]
    fn record_latency(&self) -> Option<Duration> {
        let started = self.started?;
        let now = self.admission.clock().now();
        self.admission.took(now.saturating_sub(started.into()));
        Some(now)
    }
}
