//! The breaker as one step of a reqwest-middleware stack.

use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, HeaderMap};
use reqwest::{Request, Url};
use reqwest_middleware::{Error as StackError, Middleware, Next};

use super::{Error, ErrorKind, Guard, Response, Retry, Streaming, Target, repeat};
use crate::command::retry::{Attempts, Limits};
use crate::fleet::Note;
use crate::{Breaker, Outcome, Permit, Rejected};

/// Guards the requests of a `reqwest_middleware::ClientWithMiddleware`. Add it last, so that it is
/// nearest the network, and give the reqwest client timeouts: the middleware sets none.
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
/// with the query and any password taken out of their URL. A request's extensions may hold a
/// [`Scope`](super::Scope) and [`Streaming`].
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
    #[must_use]
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// One attempt: its result, and the least wait before another if one may help.
    async fn attempt(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
        breaker: &Breaker,
        permit: Permit,
    ) -> (Result<reqwest::Response, StackError>, Option<Duration>) {
        let (clock, detection) = (self.guard.fleet.clock(), &self.guard.detection);
        let (url, is_streaming) = (request.url().clone(), extensions.get::<Streaming>().is_some());
        let started = clock.now();
        let result = permit.scope(next.run(request, extensions)).await;
        let took = clock.now().saturating_sub(started);
        match result {
            Ok(response) => {
                permit.took(took);
                let wait = repeat::wait_after(response.status(), response.headers());
                let judged =
                    Response::judge(response, permit, breaker, detection, is_streaming, None);
                (Ok(judged.await.delivered().await.into()), wait)
            }
            Err(mut error) => {
                let (outcome, wait) = self.blame(&error, &url, breaker);
                if outcome != Outcome::Ignored {
                    permit.took(took);
                }
                permit.report(outcome).await;
                error.url_mut().into_iter().for_each(redact);
                (Err(error), wait)
            }
        }
    }

    fn blame(
        &self,
        error: &StackError,
        url: &Url,
        breaker: &Breaker,
    ) -> (Outcome, Option<Duration>) {
        // Middleware further in may make requests of its own, as for a token.
        let is_ours = |error: &reqwest::Error| {
            error.is_redirect() || error.url().is_none_or(|failed| failed.origin() == url.origin())
        };
        let error = match error {
            StackError::Reqwest(error) if is_ours(error) && !error.is_decode() => error,
            _ => return (Outcome::Ignored, None),
        };
        // It may also have turned a response into an error.
        if let Some(status) = error.status() {
            let headers = HeaderMap::new();
            let fails = self.guard.detection.fails_at_head(status, &headers);
            let outcome = if fails { Outcome::Failure } else { Outcome::Success };
            return (outcome, repeat::wait_after(status, &headers));
        }
        let kind = ErrorKind::of(error);
        if matches!(kind, ErrorKind::TimedOut(_)) {
            breaker.note(Note::TimedOut);
        }
        (kind.outcome(), kind.phase().map(|_| Duration::ZERO))
    }
}

#[async_trait::async_trait]
impl Middleware for BreakerMiddleware {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<reqwest::Response, StackError> {
        let breaker = self.guard.breaker(extensions.get(), || Target::of_reqwest(&request));
        let breaker = &*breaker.map_err(|why| StackError::middleware(Error::no_breaker(why)))?;
        let rejection = |it: Rejected| StackError::middleware(Error::rejected(it, breaker));
        let mut permit = breaker.acquire().await.map_err(rejection)?;

        let limits = Limits::only_retry(self.retry);
        let mut attempts = Attempts::start(breaker, &**self.guard.fleet.clock(), limits);
        loop {
            let may_repeat =
                !attempts.is_last() && repeat::is_safe(request.method(), request.headers());
            let spare = may_repeat.then(|| request.try_clone()).flatten();
            let (result, wait) =
                self.attempt(request, extensions, next.clone(), breaker, permit).await;
            if let Some((spare, wait)) = spare.zip(wait)
                && let Some(next) = attempts.again(wait).await
            {
                (request, permit) = (spare, next);
            } else {
                return result;
            }
        }
    }
}

fn redact(url: &mut Url) {
    // These fail only for a URL that cannot hold credentials.
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.set_fragment(None);
}
