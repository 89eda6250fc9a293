//! One request on its way through its attempts.

use std::pin::pin;
use std::time::Duration;

use reqwest::{Request, Url};

use super::incoming::Patience;
use super::progress::Progress;
use super::{Client, Error, ErrorKind, Phase, Response, Shared, redirect};
use crate::command::retry::{Attempts, Limits};
use crate::command::timeout::within;
use crate::fleet::Note;
use crate::http::repeat;
use crate::{Breaker, Outcome, Permit};

pub(super) struct Exchange {
    pub client: Client,
    pub breaker: Breaker,
    pub limits: Limits,
    pub is_streaming: bool,
}

/// An attempt that brought no response.
struct Unanswered {
    error: Error,
    /// Whether it is certain that no server saw the request.
    is_unsent: bool,
}

impl Exchange {
    /// Sends `request`, and again while that is safe and may help. `read` is part of each attempt.
    pub async fn run<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut request: Request,
        read: impl Fn(Response) -> F,
    ) -> Result<T, Error> {
        let clock = &**self.client.0.guard.fleet.clock();
        let is_safe = repeat::is_safe(request.method(), request.headers());
        let permit = self.breaker.acquire().await;
        let mut permit = permit.map_err(|rejected| Error::rejected(rejected, &self.breaker))?;
        let mut attempts = Attempts::start(&self.breaker, clock, self.limits);
        loop {
            let spare = if attempts.is_last() { None } else { request.try_clone() };
            let (result, asked, is_unsent) = match self.attempt(request, permit, &attempts).await {
                Ok(response) => {
                    let status = response.status();
                    let asked = repeat::wait_after(status, response.headers());
                    (read(response).await, asked, false)
                }
                Err(Unanswered { error, is_unsent }) => (Err(error), None, is_unsent),
            };
            let failed_in_transit = result.as_ref().is_err_and(|error| error.phase().is_some());
            if (is_safe || is_unsent)
                && let Some(wait) = asked.or(failed_in_transit.then_some(Duration::ZERO))
                && let Some(spare) = spare
                && let Some(next) = attempts.again(wait).await
            {
                (request, permit) = (spare, next);
            } else {
                return result;
            }
        }
    }

    async fn attempt(
        &self,
        request: Request,
        permit: Permit,
        attempts: &Attempts<'_>,
    ) -> Result<Response, Unanswered> {
        let (guard, clock) = (&self.client.0.guard, self.client.0.guard.fleet.clock());
        let started = clock.now();
        let allowance = attempts.allowance(started);
        let can_travel = redirect::can_travel(request.headers());
        let sent = Progress::track(can_travel, self.send(request, started + allowance)).await;
        let took = clock.now().saturating_sub(started);
        match sent {
            Ok(response) => {
                permit.took(took);
                let Self { breaker, limits, is_streaming, .. } = self;
                let left =
                    if *is_streaming { limits.timeout } else { allowance.saturating_sub(took) };
                let patience = Some(Patience::new(clock, left, *is_streaming));
                let detection = &guard.detection;
                Ok(Response::judge(response, permit, breaker, detection, *is_streaming, patience)
                    .await)
            }
            Err(unanswered) => {
                let kind = unanswered.error.kind();
                if matches!(kind, ErrorKind::TimedOut(_)) {
                    self.breaker.note(Note::TimedOut);
                }
                if kind.outcome() != Outcome::Ignored {
                    permit.took(took);
                }
                permit.report(kind.outcome()).await;
                Err(unanswered)
            }
        }
    }

    async fn send(
        &self,
        request: Request,
        cutoff: Duration,
    ) -> Result<reqwest::Response, Unanswered> {
        let Shared { reqwest, is_ours, guard, .. } = &*self.client.0;
        let mut pending = pin!(reqwest.execute(request));
        match within(&**guard.fleet.clock(), cutoff, pending.as_mut()).await {
            Some(Ok(response)) => Ok(response),
            Some(Err(error)) => {
                let progress = Progress::current();
                let kind = match ErrorKind::of(&error) {
                    ErrorKind::TimedOut(Phase::Connect) if progress.is_resolving => {
                        ErrorKind::TimedOut(Phase::Dns)
                    }
                    // The caller's own URL has been checked, so the upstream named this one.
                    ErrorKind::InvalidRequest if error.url().is_some_and(|url| !is_http(url)) => {
                        ErrorKind::Redirect
                    }
                    kind => kind,
                };
                let is_unsent = *is_ours
                    && kind.phase().is_some_and(Phase::is_before_sending)
                    && !progress.was_redirected;
                let error = Error::new(kind, Some(&self.breaker)).caused_by(error.without_url());
                Err(Unanswered { error, is_unsent })
            }
            None => {
                let phase = Progress::current().phase();
                let error = Error::new(ErrorKind::TimedOut(phase), Some(&self.breaker));
                // Even while one connection opens, the request may have left on another.
                Err(Unanswered { error, is_unsent: false })
            }
        }
    }
}

pub(super) fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}
