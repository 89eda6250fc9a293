//! A response's body as it arrives, under a time limit.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{Error, ErrorKind, Phase};
use crate::command::timeout::Alarm;
use crate::fleet::Note;
use crate::http::body::longer_by;
use crate::{Breaker, Clock};

type Item = Option<Result<Frame<Bytes>, Error>>;

/// How long a reader will wait for the upstream. It runs down only while the reader does wait.
pub(in crate::http) struct Patience {
    clock: Arc<dyn Clock>,
    left: Duration,
    /// An idle timeout starts afresh with each chunk.
    is_renewed: bool,
    waiting: Option<(Duration, Alarm)>,
}

impl Patience {
    pub(super) fn new(clock: &Arc<dyn Clock>, left: Duration, is_renewed: bool) -> Self {
        Self { clock: Arc::clone(clock), left, is_renewed, waiting: None }
    }

    fn poll_spent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (_, alarm) = self.waiting.get_or_insert_with(|| {
            let now = self.clock.now();
            (now, Alarm::at(now + self.left))
        });
        alarm.poll(&*self.clock, cx)
    }

    fn stop_waiting(&mut self) {
        if let Some((since, _)) = self.waiting.take()
            && !self.is_renewed
        {
            self.left = self.left.saturating_sub(self.clock.now().saturating_sub(since));
        }
    }
}

pub(super) struct Incoming {
    /// `None` once it has ended or failed.
    body: Option<reqwest::Body>,
    /// Read already, for a detector.
    ahead: VecDeque<Result<Frame<Bytes>, Error>>,
    patience: Option<Patience>,
    breaker: Breaker,
}

impl Incoming {
    pub fn new(body: reqwest::Body, patience: Option<Patience>, breaker: &Breaker) -> Self {
        Self { body: Some(body), ahead: VecDeque::new(), patience, breaker: breaker.clone() }
    }

    /// The first `limit` bytes, or `None` if the body broke. The reader still gets all of it.
    pub async fn peek(&mut self, limit: usize) -> Option<Vec<u8>> {
        let mut seen = Vec::new();
        while seen.len() < limit
            && let Some(item) = poll_fn(|cx| self.poll_upstream(cx)).await
        {
            self.ahead.push_back(item);
            let frame = self.ahead.back()?.as_ref().ok()?;
            seen.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        seen.truncate(limit);
        Some(seen)
    }

    fn poll_upstream(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let error = match Pin::new(body).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                self.patience.iter_mut().for_each(Patience::stop_waiting);
                return Poll::Ready(Some(Ok(frame)));
            }
            Poll::Ready(None) => None,
            Poll::Ready(Some(Err(error))) => {
                let kind = ErrorKind::during(Phase::Body, &error);
                Some(Error::new(kind, Some(&self.breaker)).caused_by(error.without_url()))
            }
            Poll::Pending => {
                if self.patience.as_mut().is_none_or(|it| it.poll_spent(cx).is_pending()) {
                    return Poll::Pending;
                }
                self.breaker.note(Note::TimedOut);
                Some(Error::new(ErrorKind::TimedOut(Phase::Body), Some(&self.breaker)))
            }
        };
        (self.body, self.patience) = (None, None);
        Poll::Ready(error.map(Err))
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Item> {
        match self.ahead.pop_front() {
            Some(item) => Poll::Ready(Some(item)),
            None => self.poll_upstream(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let ahead = self.ahead.iter().flatten().filter_map(Frame::data_ref);
        longer_by(&rest, ahead.map(Bytes::len).sum())
    }
}
