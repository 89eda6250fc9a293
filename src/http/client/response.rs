use std::error::Error as _;
use std::fmt;
use std::future::poll_fn;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::Stream;
use http::response::{Builder, Parts};
use http_body::Body;
use http_body_util::BodyExt;
use reqwest::header::HeaderMap;
use reqwest::{ResponseBuilderExt, StatusCode, Url};
use serde::de::DeserializeOwned;

use super::error::{Error, ErrorKind, Source};
use super::incoming::{Incoming, ReadTimeout};
use super::json;
use crate::call::{Attempt, Judgement};
use crate::fleet::Breaker;
use crate::http::body::ResponseBody;
use crate::http::ending::Ending;
use crate::http::extensions::Feedback;
use crate::http::judge::Judge;
use crate::http::repeat;
use crate::http::treatment::Case;
use crate::policy::Limits;

const EXCERPT_BYTES: usize = 512;
const SMALL_CHUNK: usize = 4096;

/// A response of any status, whose body is still to be read.
///
/// Unless its headers showed a failure, its call counts when the body ends, breaks or is dropped. So
/// read it or drop it; one that is kept unread may be holding the circuit's probe.
pub struct Response {
    head: Parts,
    url: Url,
    /// Boxed, since a response is moved many times on its way to the caller.
    body: Box<ResponseBody<Incoming>>,
    source: Source,
    max_body: usize,
    /// What is left of the total timeout, if the upstream alone has said that this is a stream.
    time_to_gather: Option<Duration>,
}

impl Response {
    /// Judges the head that attempt number `attempts` has brought. Call [`inspect`](Self::inspect)
    /// and then [`delivered`](Self::delivered) before handing it on.
    pub(in crate::http) fn judge(
        response: reqwest::Response,
        (attempt, attempts): (Attempt, u32),
        breaker: &Breaker,
        judge: &Judge,
        limits: &Limits,
    ) -> (Self, Judgement) {
        let time_left = attempt.answered();
        let is_stream = judge.is_stream(response.headers());
        let timeout = if is_stream { limits.time_limit(Duration::ZERO) } else { time_left };
        let timeout = timeout.map(|timeout| ReadTimeout::new(timeout, is_stream));
        let url = response.url().clone();
        let (mut head, body) = http::Response::from(response).into_parts();
        let source = Source { breaker: breaker.clone(), attempts };
        let mut body =
            ResponseBody::boxed(Incoming::new(body, timeout, source.clone()), read_error);
        let mut judgement = judge.head(head.status, &head.headers, &**breaker.clock());
        body.begin(&mut head, judge, attempt.into_admission(), &mut judgement);
        let time_to_gather = time_left.filter(|_| is_stream && !judge.is_streaming);
        let max_body = judge.table.max_body();
        (Self { head, url, body, source, max_body, time_to_gather }, judgement)
    }

    /// Shows the body to a detector that wants it, since the caller may never read it. A fault
    /// changes `judgement`.
    pub(in crate::http) async fn inspect(&mut self, judge: &Judge, judgement: &mut Judgement) {
        let Some((body_judge, body)) = self.body.unreported() else { return };
        let Some(limit) = body_judge.wants_body() else { return };
        let case = match Box::pin(body.peek(limit)).await {
            Ok(seen) => body_judge.objects_to(&seen).then_some(Case::BadBody),
            Err(error) => error.body_case(),
        };
        if let Some(case) = case {
            let fault = judge.fault(case, &**self.source.breaker.clock());
            let is_retryable = judgement.is_retryable || fault.is_retryable;
            *judgement = Judgement { is_retryable, retry_after: judgement.retry_after, ..fault };
            self.body.end(Ending::Fault(case));
        }
    }

    /// Waits until the store has what is known of the call so far.
    pub(in crate::http) async fn delivered(&mut self) {
        poll_fn(|cx| self.body.poll_head(cx)).await;
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// The URL that answered, after any redirects.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// How many attempts the call took.
    pub fn attempts(&self) -> u32 {
        self.source.attempts
    }

    /// For reporting an error that you read in the body. Take it before you turn this into a stream.
    pub fn feedback(&mut self) -> Feedback {
        self.body.feedback()
    }

    /// How much of the body is left to read, if that is known.
    pub fn content_length(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// The next piece of the body, or `None` at its end. No size limit applies.
    ///
    /// # Errors
    ///
    /// If the body stalls or breaks.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// The body as a stream of [chunks](Self::chunk).
    pub fn bytes_stream(self) -> impl Stream<Item = Result<Bytes, Error>> + Unpin + use<> {
        self.body.into_data_stream()
    }

    /// The whole body.
    ///
    /// # Errors
    ///
    /// If it stalls, breaks or is over the [size limit](crate::http::Guard::max_body).
    pub async fn bytes(mut self) -> Result<Bytes, Error> {
        self.read(|_, body| Ok(body)).await
    }

    /// The whole body as text, in the charset that its headers name or else UTF-8.
    ///
    /// # Errors
    ///
    /// As for [`bytes`](Self::bytes).
    pub async fn text(mut self) -> Result<String, Error> {
        let body = self.read(|_, body| Ok(body)).await?;
        let text = reqwest::Response::from(http::Response::from_parts(self.head, body)).text();
        let error = |error| self.source.error(ErrorKind::Decode).caused_by(error);
        text.await.map_err(error)
    }

    /// The body as JSON, whatever the status; that of a 204 reads as `null`. To check the status
    /// first, use [`fetch_json`](super::RequestBuilder::fetch_json).
    ///
    /// # Errors
    ///
    /// As for [`bytes`](Self::bytes), or if it is not a `T`. A 2xx that is not JSON at all is a failure
    /// of the upstream, and JSON of another shape is not.
    pub async fn json<T: DeserializeOwned>(mut self) -> Result<T, Error> {
        self.read(|response, body| {
            let status = response.status();
            let text = if status == StatusCode::NO_CONTENT { b"null" } else { &*body };
            json::decode(text).map_err(|json::Undecodable { is_json, error }| {
                let error = response.error(ErrorKind::Decode).caused_by(error);
                error.of_bad_body(status.is_success() && !is_json).with_excerpt(excerpt(&body))
            })
        })
        .await
    }

    /// This response, if its status is 2xx.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Status`], with an [excerpt](Error::excerpt) of the body.
    pub async fn error_for_status(mut self) -> Result<Self, Error> {
        if self.status().is_success() {
            return Ok(self);
        }
        self.begin_gathering();
        let mut start = Vec::new();
        while start.len() < EXCERPT_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            start.extend(chunk.iter().take(EXCERPT_BYTES));
        }
        self.body.settle(Ending::Left).await;
        let error = self.error(ErrorKind::Status(self.status())).with_excerpt(excerpt(&start));
        Err(error.with_retry_after(repeat::retry_after(self.headers())))
    }

    /// Gathers the body, and counts the call by what `convert` makes of it.
    async fn read<T>(
        &mut self,
        convert: impl FnOnce(&Self, Bytes) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.body.defer();
        self.begin_gathering();
        let result = self.gather().await.and_then(|body| convert(self, body));
        let ending = match &result {
            Ok(_) => Ending::Complete,
            Err(error) => error.body_case().map_or(Ending::WrongType, Ending::Fault),
        };
        self.body.settle(ending).await;
        result
    }

    /// A caller who waits for the whole body did not ask for a stream, and must not wait for ever.
    fn begin_gathering(&mut self) {
        if let (Some(left), Some(body)) = (self.time_to_gather.take(), self.body.inner_mut()) {
            body.set_timeout(ReadTimeout::new(left, false));
        }
    }

    async fn gather(&mut self) -> Result<Bytes, Error> {
        // Joined once at the end, which is faster than growing a buffer as they arrive. Only small
        // chunks are joined early, since each would cost more to keep than it holds.
        let (mut pieces, mut scraps, mut length) = (Vec::new(), BytesMut::new(), 0);
        loop {
            if self.body.size_hint().lower().saturating_add(length) > self.max_body as u64 {
                return Err(self.error(ErrorKind::TooLarge));
            }
            let Some(chunk) = self.chunk().await? else {
                pieces.push(scraps.freeze());
                return Ok(pieces.concat().into());
            };
            // Most bodies come in one piece, which need not be copied.
            if length == 0 && self.is_whole(&chunk) {
                return Ok(chunk);
            }
            // A body that is always ready must not keep the thread from other timers.
            tokio::task::coop::consume_budget().await;
            length += chunk.len() as u64;
            if chunk.len() < SMALL_CHUNK {
                scraps.extend_from_slice(&chunk);
            } else {
                pieces.extend([scraps.split().freeze(), chunk]);
            }
        }
    }

    fn is_whole(&self, first_chunk: &Bytes) -> bool {
        self.body.is_end_stream() && first_chunk.len() <= self.max_body
    }

    fn error(&self, kind: ErrorKind) -> Error {
        self.source.error(kind)
    }
}

fn read_error(error: &Error, was_waiting: bool) -> Ending<'static> {
    // Unlike ours, a timeout that is set on a reqwest client runs while nobody reads.
    let is_reqwests = error.source().is_some_and(|source| source.is::<reqwest::Error>());
    match error.body_case().unwrap_or(Case::BrokenBody) {
        Case::Timeout if !was_waiting && is_reqwests => Ending::Neglected,
        case => Ending::Fault(case),
    }
}

fn excerpt(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(&body[..body.len().min(EXCERPT_BYTES)]);
    text.replace(char::is_control, " ").trim().into()
}

/// For code that takes reqwest's type. The body keeps its time limit, and still counts the call.
impl From<Response> for reqwest::Response {
    fn from(Response { mut head, url, body, .. }: Response) -> Self {
        // The builder is the only way to make the extension that carries the URL.
        let mut swap_with = |builder: &mut Builder| {
            builder.extensions_mut().map(|its| std::mem::swap(its, &mut head.extensions))
        };
        let mut builder = Builder::new();
        swap_with(&mut builder);
        swap_with(&mut builder.url(url));
        http::Response::from_parts(head, reqwest::Body::wrap(body)).into()
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut response = f.debug_struct("Response");
        response.field("breaker", &self.source.breaker.name()).field("status", &self.status());
        response.finish_non_exhaustive()
    }
}
