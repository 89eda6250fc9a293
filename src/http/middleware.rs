//! The breaker as one step of a reqwest-middleware stack.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{Extensions, HeaderMap};
use http_body_util::BodyExt;
use reqwest::{Request, Url};
use reqwest_middleware::{Error as StackError, Middleware, Next};
use tracing::Instrument;

use super::client::{Error, ErrorKind, History, Phase, Response};
use super::guard::Guard;
use super::judge::Judge;
use super::naming::Target;
use super::repeat;
use super::trace::Trace;
use crate::call::{self, Attempt, Judgement, Route, Work};
use crate::fleet::Breaker;
use crate::policy::{Limits, Retry};
use crate::rules::Rejected;

/// Guards the requests of a `reqwest_middleware::ClientWithMiddleware`. Add it last, so that it is
/// nearest the network, and give the reqwest client timeouts: the middleware sets none, unless the
/// fleet's [settings](crate::Settings) have one.
///
/// ```no_run
/// use fleetbreak::{Fleet, Rejected, http::BreakerMiddleware};
///
/// # async fn call(fleet: &Fleet, reqwest: reqwest::Client) {
/// let client = reqwest_middleware::ClientBuilder::new(reqwest)
///     .with(BreakerMiddleware::new(fleet))
///     .build();
///
/// match client.get("https://rates.example/rates").send().await {
///     Ok(response) => println!("{}", response.status()),
///     Err(error) => match Rejected::find_in(&error) {
///         Some(rejected) => println!("come back in {:?}", rejected.retry_after()),
///         None => println!("{error}"),
///     },
/// }
/// # }
/// ```
///
/// The errors of other middleware do not count against the upstream. reqwest's own are passed on,
/// with the query and any password taken out of their URL. `is_timeout` holds for any timeout.
///
/// A request's extensions may hold a [`Scope`](super::Scope), a [`Deadline`](super::Deadline),
/// [`Streaming`](super::Streaming), a [`Priority`](crate::Priority) and a [`Cost`](crate::Cost).
#[derive(Clone, Debug)]
pub struct BreakerMiddleware {
    guard: Arc<Guard>,
    retry: Retry,
}

impl BreakerMiddleware {
    /// From a `&Fleet` or a [`Guard`].
    pub fn new(guard: impl Into<Guard>) -> Self {
        Self { guard: Arc::new(guard.into()), retry: Retry::never() }
    }

    /// Retries as the [`Client`](super::Client) does, but only idempotent methods and requests with
    /// an `Idempotency-Key`. No attempt starts after 60 s. Default: never, since many stacks retry.
    ///
    /// Middleware that is added after this one runs for each attempt, so it can sign each anew.
    #[must_use]
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }
}

#[async_trait::async_trait]
impl Middleware for BreakerMiddleware {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<reqwest::Response, StackError> {
        let breaker = self.guard.breaker_for(extensions, || Target::of_reqwest(&request));
        let breaker = &*breaker.map_err(|why| StackError::middleware(Error::no_breaker(why)))?;
        let mut judge = self.guard.judge(breaker);
        let time_left = judge.read_extensions(extensions);
        let Some(limits) = judge.limits_within(time_left) else {
            let error = Error::new(ErrorKind::TimedOut(Phase::Connect), Some(breaker));
            return Err(timeout(error).await);
        };
        let mut limits = limits.over(&Limits::UNSET.with_retry(self.retry));
        // A request's own timeout lies above the settings, and reqwest keeps it.
        if let Some(&timeout) = request.timeout() {
            let usual = *judge.limits();
            judge.caller_waits_for(timeout, &usual);
            limits.timeout = None;
        }
        let trace = Trace::start(breaker, || Target::of_reqwest(&request));
        let (request, history) = (Some(Box::new(request)), History::default());
        let mut work =
            Attempts { request, extensions, next, breaker, judge, limits, history, trace };
        call::run(Route::to(breaker, &limits), &mut work).await.unwrap_or_else(|rejected| {
            work.trace.rejected(rejected);
            Err(StackError::middleware(Error::rejected(rejected, breaker)))
        })
    }
}

/// A request and the rest of its stack, as the attempt loop sees them.
struct Attempts<'a, 'stack> {
    /// For the next attempt. `None` once there can be no other.
    request: Option<Box<Request>>,
    extensions: &'a mut Extensions,
    next: Next<'stack>,
    breaker: &'a Breaker,
    judge: Judge,
    limits: Limits,
    history: History,
    trace: Trace,
}

impl Work for Attempts<'_, '_> {
    type Output = Result<reqwest::Response, StackError>;

    async fn attempt(&mut self, mut attempt: Attempt, is_last: bool) -> (Self::Output, Judgement) {
        let is_safe = |request: &Request| repeat::is_safe(request.method(), request.headers());
        let may_repeat = !is_last && self.request.as_deref().is_some_and(is_safe);
        let request = repeat::take_request(&mut self.request, may_repeat);
        let url = request.url().clone();
        if self.history.attempts > 0 {
            self.judge.retrying(request.headers());
        }
        self.history.attempts += 1;
        self.trace.begin_attempt();
        let sending =
            self.next.clone().run(*request, self.extensions).instrument(self.trace.span());
        let sent = attempt.run(pin!(sending)).await;
        let (error, mut judgement) = match sent {
            Ok(Ok(response)) => {
                self.history.may_have_been_sent = true;
                let attempt = (attempt, self.history.attempts);
                let (mut response, mut judgement) =
                    Response::judge(response, attempt, self.breaker, &self.judge, &self.limits);
                response.inspect(&self.judge, &mut judgement).await;
                self.trace.end_attempt(Some(response.status()), &judgement);
                response.delivered().await;
                return (Ok(response.into()), self.if_repeatable(judgement));
            }
            Ok(Err(error)) => {
                let judgement = self.judge_error(&error, &url);
                (Box::pin(self.pass_on(error)).await, judgement)
            }
            Err(_) => {
                self.history.may_have_been_sent = true;
                let error = self.error(ErrorKind::TimedOut(Phase::Response));
                (timeout(error).await, self.judge.timeout(&**self.breaker.clock()))
            }
        };
        attempt.finish(&mut judgement).await;
        self.trace.end_attempt(error.status(), &judgement);
        (Err(error), self.if_repeatable(judgement))
    }

    fn aim(&mut self, _: usize, is_hurried: bool) {
        if is_hurried {
            self.judge.hurry();
        }
    }

    fn retry_rejected(&mut self, rejected: Rejected) {
        self.trace.rejected(rejected);
    }
}

impl Attempts<'_, '_> {
    fn if_repeatable(&self, judgement: Judgement) -> Judgement {
        judgement.retry_only_if(self.request.is_some())
    }

    fn error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, Some(self.breaker)).after(self.history)
    }

    /// The caller must not take a retry's failure to connect for a request that was never sent.
    async fn pass_on(&mut self, mut error: StackError) -> StackError {
        if let Some(url) = error.url_mut() {
            redact(url);
        }
        self.history.may_have_been_sent |= !error.is_connect();
        match error {
            StackError::Reqwest(error) if error.is_connect() && self.history.may_have_been_sent => {
                let ours = self.error(ErrorKind::of(&error));
                match error.is_timeout() {
                    true => timeout(ours).await,
                    false => StackError::middleware(ours.caused_by(error)),
                }
            }
            error => error,
        }
    }

    fn judge_error(&self, error: &StackError, url: &Url) -> Judgement {
        // Middleware further in may make requests of its own, as for a token.
        let is_ours = |error: &reqwest::Error| {
            error.is_redirect() || error.url().is_none_or(|failed| failed.origin() == url.origin())
        };
        let clock = &**self.breaker.clock();
        match error {
            StackError::Reqwest(error) if is_ours(error) && !error.is_decode() => {
                match error.status() {
                    // It may also have turned a response into an error.
                    Some(status) => self.judge.head(status, &HeaderMap::new(), clock),
                    None => ErrorKind::of(error).judge(&self.judge, clock),
                }
            }
            _ => Judgement::IGNORED,
        }
    }
}

/// `error` in the form for which `is_timeout` holds, which is only ever reqwest's own. reqwest makes
/// its error around another only when a body fails.
async fn timeout(error: Error) -> StackError {
    let mut body = reqwest::Body::wrap_stream(stream::iter([Err::<Bytes, _>(error)]));
    body.frame().await.and_then(Result::err).expect("the body holds an error").into()
}

fn redact(url: &mut Url) {
    // These fail only for a URL that cannot hold credentials.
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.set_fragment(None);
}
