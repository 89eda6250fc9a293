//! A response body that reports its call's outcome as it is read.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::response::Parts;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use pin_project_lite::pin_project;

use super::ending::{BodyJudge, Ending, no_wait};
#[cfg(feature = "http")]
use super::extensions::Feedback;
use super::grpc;
use super::judge::Judge;
use super::stall::StallWatch;
#[cfg(feature = "tower")]
use super::treatment::Case;
use crate::call::{Admission, Judgement};
use crate::fleet::Delivery;

type Item<E> = Option<Result<Frame<Bytes>, E>>;
/// Reads a body's error, and is told whether the reader was waiting when it came.
type ErrorReader<E> = fn(&E, bool) -> Ending<'static>;

pin_project! {
    /// The body of a guarded response. Its call is a success when it ends or is dropped, and a failure
    /// if it breaks. Dropping it while it waits for the upstream abandons the call, unless it is a
    /// stream that has begun to flow.
    pub struct ResponseBody<B: Body> {
        #[pin]
        inner: Option<B>,
        reporter: Reporter,
        // What led to a report, kept from the reader until the store has been told.
        held: Option<Box<Item<B::Error>>>,
        // What followed the first message of a gRPC reply, if it had come already.
        ahead: Option<Box<Item<B::Error>>>,
        read_error: ErrorReader<B::Error>,
    }
}

struct Reporter {
    /// Taken when the outcome is reported.
    judge: Option<BodyJudge>,
    /// Never locked: the mutex only lets the body be `Sync`.
    delivery: Mutex<Delivery>,
    is_waiting: bool,
    /// The reader has yet to say whether it can use the body, so reaching the end is not enough.
    is_deferred: bool,
    stall_watch: Option<Box<StallWatch>>,
}

impl Reporter {
    #[inline(always)]
    fn new(judge: Option<BodyJudge>, stall_watch: Option<Box<StallWatch>>) -> Self {
        let delivery = Mutex::new(no_wait());
        Self { judge, delivery, is_waiting: false, is_deferred: false, stall_watch }
    }

    #[inline]
    fn end(&mut self, ending: Ending<'_>) {
        if let Some(judge) = &mut self.judge {
            *self.delivery.get_mut() = judge.end(ending);
            self.judge = None;
        }
    }

    #[inline]
    fn reach_end(&mut self, ending: Ending<'_>) {
        if !self.is_deferred {
            self.end(ending);
        }
    }

    /// Takes in a frame, and says whether it is the first of a stream. If so, call
    /// [`flow`](Self::flow).
    #[inline(always)]
    fn observe(&mut self, frame: &Frame<Bytes>, is_last: bool) -> bool {
        if let Some(trailers) = frame.trailers_ref() {
            self.reach_end(Ending::Trailers(trailers));
            return false;
        }
        let (Some(judge), Some(chunk)) = (&mut self.judge, frame.data_ref()) else { return false };
        let is_first_of_stream = judge.observe(chunk);
        // The reader of a stream may yet find an error in its last chunk.
        if is_last && !judge.is_stream() {
            self.reach_end(Ending::Complete);
            return false;
        }
        is_first_of_stream
    }

    /// The stream has given its first chunk. Returns the next item, if that has been read.
    ///
    /// To count a call in two parts takes the breaker's lock for each. A unary gRPC reply looks like
    /// a stream, but its trailers mostly come with its message, and it is then counted in one.
    fn flow<E>(&mut self, poll_next: impl FnOnce() -> Poll<Item<E>>) -> Option<Box<Item<E>>> {
        let next = match self.judge.as_ref()?.may_be_unary().then(poll_next) {
            Some(Poll::Ready(next)) => Some(Box::new(next)),
            _ => None,
        };
        let trailers = next.as_deref().and_then(frame_of).and_then(Frame::trailers_ref);
        // Any other ending must wait to be read, since a reader who leaves makes the call a success.
        if let Some(trailers) = trailers.filter(|it| grpc::code(it) == Some(grpc::OK)) {
            self.end(Ending::Trailers(trailers));
        } else if let Some(judge) = self.judge.take() {
            (self.judge, *self.delivery.get_mut()) = judge.flow();
        }
        next
    }

    #[cold]
    fn watch(&mut self, cx: &mut Context<'_>) {
        if let (Some(watch), Some(judge)) = (&mut self.stall_watch, &self.judge)
            && watch.has_stalled(self.is_waiting, judge.clock(), cx)
            && let Some(judge) = self.judge.take()
        {
            self.stall_watch = None;
            (self.judge, *self.delivery.get_mut()) = judge.quiet();
        }
    }

    #[inline]
    fn poll_delivered(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(self.delivery.get_mut()).poll(cx)
    }
}

fn frame_of<E>(item: &Item<E>) -> Option<&Frame<Bytes>> {
    item.as_ref()?.as_ref().ok()
}

impl Drop for Reporter {
    #[inline]
    fn drop(&mut self) {
        // A reader who gives up on a stalled body has not shown that the upstream is well.
        if let Some(judge) = &mut self.judge
            && (!self.is_waiting || judge.has_flowed() || judge.is_reported())
        {
            judge.end(Ending::Left);
        }
    }
}

impl<B: Body> ResponseBody<B> {
    /// Of a call that its body will decide, and that has no timeout of its own. So a long wait for
    /// the next frame counts.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn watched(
        inner: B,
        head: &mut Parts,
        judge: &Judge,
        admission: Admission,
        judgement: &Judgement,
    ) -> Self {
        let stall_watch = StallWatch::of(judge, &admission);
        let judge = BodyJudge::new(judge, admission, judgement, head);
        Self::with(Some(inner), Reporter::new(Some(judge), stall_watch), is_broken)
    }

    /// Of a call that has been reported.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn reported(inner: B) -> Self {
        Self::with(Some(inner), Reporter::new(None, None), is_broken)
    }

    #[cfg(feature = "tower")]
    pub(crate) fn empty() -> Self {
        Self::with(None, Reporter::new(None, None), is_broken)
    }

    #[inline(always)]
    fn with(inner: Option<B>, reporter: Reporter, read_error: ErrorReader<B::Error>) -> Self {
        Self { inner, reporter, held: None, ahead: None, read_error }
    }

    /// Ready once the response may go to the caller: when the store has what is known so far. An
    /// empty body may never be read, so it is judged here.
    #[inline]
    pub(crate) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.inner.as_ref().is_none_or(Body::is_end_stream) {
            self.reporter.reach_end(Ending::Complete);
        }
        self.reporter.poll_delivered(cx)
    }
}

#[cfg(feature = "tower")]
fn is_broken<E>(_: &E, _: bool) -> Ending<'static> {
    Ending::Fault(Case::BrokenBody)
}

#[cfg(feature = "http")]
impl<B: Body> ResponseBody<B> {
    /// For a body with errors that say more than that it broke. Its call goes in by
    /// [`begin`](Self::begin), once the body is in its box, since the two are costly to move.
    #[inline]
    pub(super) fn boxed(inner: B, read_error: ErrorReader<B::Error>) -> Box<Self> {
        Box::new(Self::with(Some(inner), Reporter::new(None, None), read_error))
    }

    /// Reports the call by the `judgement` of its `head`, unless the body has yet to decide.
    #[inline]
    pub(super) fn begin(
        &mut self,
        head: &mut Parts,
        judge: &Judge,
        mut admission: Admission,
        judgement: &mut Judgement,
    ) {
        if judge.is_final(judgement, head.status) {
            *self.reporter.delivery.get_mut() = admission.report(judgement);
        } else {
            self.reporter.judge = Some(BodyJudge::new(judge, admission, judgement, head));
        }
    }

    pub(super) fn inner_mut(&mut self) -> Option<&mut B> {
        self.inner.as_mut()
    }

    /// Its judge, unless the call has been reported, and what it reads from.
    pub(super) fn unreported(&mut self) -> Option<(&mut BodyJudge, &mut B)> {
        self.reporter.judge.as_mut().zip(self.inner.as_mut())
    }

    /// Reports the call, if it has not been.
    pub(super) fn end(&mut self, ending: Ending<'_>) {
        self.reporter.end(ending);
    }

    pub(super) fn feedback(&mut self) -> Feedback {
        self.reporter.judge.as_mut().map_or_else(Feedback::new, BodyJudge::feedback)
    }

    /// Leaves it to [`settle`](Self::settle) to say how a body that is whole has ended.
    pub(super) fn defer(&mut self) {
        self.reporter.is_deferred = true;
    }

    /// Reports the call, if it has not been, and waits until the store has that.
    pub(super) async fn settle(&mut self, ending: Ending<'_>) {
        self.reporter.end(ending);
        std::future::poll_fn(|cx| self.reporter.poll_delivered(cx)).await;
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Item<B::Error>> {
        let this = self.project();
        if this.held.is_some() {
            ready!(this.reporter.poll_delivered(cx));
            return Poll::Ready(this.held.take().and_then(|item| *item));
        }
        if this.reporter.judge.as_ref().is_some_and(BodyJudge::is_reported) {
            this.reporter.end(Ending::Left);
        }
        let Some(mut inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        let polled = match this.ahead.take() {
            Some(item) => Poll::Ready(*item),
            None => inner.as_mut().poll_frame(cx),
        };
        let was_waiting = std::mem::replace(&mut this.reporter.is_waiting, polled.is_pending());
        if this.reporter.stall_watch.is_some() {
            this.reporter.watch(cx);
        }
        let item = ready!(polled);

        match &item {
            Some(Ok(frame)) => {
                if this.reporter.observe(frame, inner.is_end_stream()) {
                    *this.ahead = this.reporter.flow(|| inner.poll_frame(cx));
                }
            }
            Some(Err(error)) => this.reporter.end((this.read_error)(error, was_waiting)),
            None => this.reporter.reach_end(Ending::Complete),
        }
        if this.reporter.poll_delivered(cx).is_pending() {
            *this.held = Some(Box::new(item));
            return Poll::Pending;
        }
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none()
            && self.ahead.is_none()
            && self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.inner.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let kept = [&self.held, &self.ahead].into_iter().flatten();
        longer_by(&rest, kept.filter_map(|it| frame_of(it)?.data_ref()).map(Bytes::len).sum())
    }
}

/// The size of a body of which `bytes` have been taken out but not yet passed on.
pub(super) fn longer_by(rest: &SizeHint, bytes: usize) -> SizeHint {
    let mut hint = SizeHint::new();
    hint.set_lower(rest.lower().saturating_add(bytes as u64));
    if let Some(upper) = rest.upper() {
        hint.set_upper(upper.saturating_add(bytes as u64));
    }
    hint
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
