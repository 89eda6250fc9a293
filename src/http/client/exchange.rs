//! How the client makes one attempt at a request, and reads its result.

use std::pin::pin;
use std::sync::Arc;

use reqwest::Request;
use tracing::Instrument;

use super::destination::{Destination, Destinations};
use super::endpoint::{Endpoint, is_http};
use super::error::{Error, ErrorKind, History, Phase};
use super::progress::Progress;
use super::redirect;
use super::response::Response;
use crate::call::{self, Attempt, BoxError, Judgement, Work};
use crate::http::guard::Guard;
use crate::http::judge::Judge;
use crate::http::naming::Target;
use crate::http::repeat;
use crate::http::trace::Trace;
use crate::policy::Limits;
use crate::rules::Rejected;

/// Changes the request of an attempt, whose number it is told.
pub(super) type Hook = Box<dyn Fn(&mut Request, u32) -> Result<(), BoxError> + Send + Sync>;

/// What the clones of a client share.
pub(super) struct Shared {
    pub reqwest: reqwest::Client,
    /// Whether we built it, and so hear of its redirects.
    pub is_ours: bool,
    pub guard: Guard,
    /// Those that were set in code, over the client's defaults.
    pub limits: Limits,
    pub hooks: Vec<Hook>,
}

/// All that one request goes by.
pub(super) struct Exchange {
    pub client: Arc<Shared>,
    pub to: Destinations,
    /// By its method, or by its caller's word.
    pub is_idempotent: bool,
    /// The request's own, which run after the client's.
    pub hooks: Vec<Hook>,
}

/// An attempt that brought no response.
struct Unanswered {
    error: Error,
    judgement: Judgement,
    /// Whether it is certain that no server saw the request.
    is_unsent: bool,
}

impl Exchange {
    /// Sends `request`, and again while that is safe and may help. `read` is part of each attempt.
    pub async fn run<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: Box<Request>,
        read: impl Fn(Response) -> F,
    ) -> Result<T, Error> {
        let first = self.to.get(0);
        if first.limits.deadline().is_zero() {
            return Err(first.error(ErrorKind::TimedOut(Phase::Connect)));
        }
        let trace = match self.to {
            Destinations::One(_) => Trace::start(&first.breaker, || Target::of_reqwest(&request)),
            Destinations::Group(..) => Trace::default(),
        };
        let mut work = Attempts {
            exchange: self,
            member: 0,
            request: Some(request),
            judge: first.judge.clone(),
            history: History::default(),
            trace,
            read: &read,
        };
        call::run(self.to.route(), &mut work).await.unwrap_or_else(|rejected| {
            work.trace.rejected(rejected);
            Err(Error::rejected(rejected, &work.destination().breaker))
        })
    }
}

/// A request as the attempt loop sees it.
struct Attempts<'a, R> {
    exchange: &'a Exchange,
    /// Where the next attempt goes.
    member: usize,
    /// For the next attempt, with nothing of any endpoint's. `None` once there can be no other.
    request: Option<Box<Request>>,
    judge: Judge,
    history: History,
    trace: Trace,
    read: &'a R,
}

impl<'a, R> Attempts<'a, R> {
    fn destination(&self) -> &'a Destination {
        self.exchange.to.get(self.member)
    }

    fn is_safe(&self, request: &Request) -> bool {
        self.exchange.is_idempotent || repeat::has_key(request.headers())
    }

    /// Makes `request` that of this attempt: gives it its endpoint, and runs the hooks.
    fn prepare(&self, request: &mut Request) -> Result<(), Unanswered> {
        let Exchange { client, to, hooks, .. } = self.exchange;
        let endpoint = to.endpoint(self.member).inspect(|endpoint| endpoint.address(request));
        let hooks = client.hooks.iter().chain(hooks).map(|hook| &**hook);
        for hook in hooks.chain(endpoint.into_iter().flat_map(Endpoint::hooks)) {
            hook(request, self.history.attempts).map_err(|error| Unanswered {
                error: self.destination().error(ErrorKind::InvalidRequest).caused_by(error),
                judgement: Judgement::IGNORED,
                is_unsent: true,
            })?;
        }
        Ok(())
    }

    /// Sends one attempt, inside [`Progress::track`].
    async fn send(
        &self,
        mut request: Box<Request>,
        attempt: &mut Attempt,
    ) -> Result<reqwest::Response, Unanswered> {
        self.prepare(&mut request)?;
        Progress::update(|progress| progress.can_travel = redirect::can_travel(request.headers()));
        // It outlives a timeout, since dropping it would end the connecting that `Progress` shows.
        let mut pending = pin!(self.exchange.client.reqwest.execute(*request));
        match attempt.run(pending.as_mut()).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(self.unanswered(error)),
            Err(_) => Err(Unanswered {
                error: self.destination().error(ErrorKind::TimedOut(Progress::current().phase())),
                judgement: self.judge.timeout(&**self.destination().breaker.clock()),
                // Even while one connection opens, the request may have left on another.
                is_unsent: false,
            }),
        }
    }

    fn unanswered(&self, error: reqwest::Error) -> Unanswered {
        let (progress, to) = (Progress::current(), self.destination());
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
        let is_unsent = self.exchange.client.is_ours
            && kind.phase().is_some_and(Phase::is_before_sending)
            && !progress.was_redirected;
        let judgement = kind.judge(&self.judge, &**to.breaker.clock());
        Unanswered { error: to.error(kind).caused_by(error.without_url()), judgement, is_unsent }
    }
}

impl<T, R, F> Work for Attempts<'_, R>
where
    R: Fn(Response) -> F,
    F: Future<Output = Result<T, Error>>,
{
    type Output = Result<T, Error>;

    async fn attempt(&mut self, mut attempt: Attempt, is_last: bool) -> (Self::Output, Judgement) {
        let request = repeat::take_request(&mut self.request, !is_last);
        let is_safe = self.is_safe(&request);
        if self.history.may_have_been_sent {
            self.judge.retrying(request.headers());
        }
        self.history.attempts += 1;
        self.trace.begin_attempt();
        let sending = self.send(request, &mut attempt);
        let sent = Progress::track(sending).instrument(self.trace.span()).await;
        let (result, status, judgement) = match sent {
            Ok(response) => {
                self.history.may_have_been_sent = true;
                let status = response.status();
                let Destination { breaker, limits, .. } = self.destination();
                let attempt = (attempt, self.history.attempts);
                let (mut response, mut head) =
                    Response::judge(response, attempt, breaker, &self.judge, limits);
                response.inspect(&self.judge, &mut head).await;
                let result = (self.read)(response).await;
                let fault = result.as_ref().err().and_then(Error::body_case);
                let judgement = fault.map_or(head, |it| self.judge.fault(it, &**breaker.clock()));
                (result, Some(status), judgement.retry_only_if(is_safe))
            }
            Err(Unanswered { error, mut judgement, is_unsent }) => {
                self.history.may_have_been_sent |= !is_unsent;
                attempt.finish(&mut judgement).await;
                (
                    Err(error.after(self.history)),
                    None,
                    judgement.retry_only_if(is_safe || is_unsent),
                )
            }
        };
        self.trace.end_attempt(status, &judgement);
        (result, judgement.retry_only_if(self.request.is_some()))
    }

    fn aim(&mut self, member: usize, is_hurried: bool) {
        self.member = member;
        let Destination { breaker, judge, .. } = self.destination();
        self.judge = judge.clone();
        if is_hurried {
            self.judge.hurry();
        }
        // A request's span names its breaker and its server, so each member has one of its own.
        if let Some((endpoint, request)) =
            self.exchange.to.endpoint(member).zip(self.request.as_ref())
        {
            let bare = Request::new(request.method().clone(), endpoint.base().clone());
            self.trace = Trace::start(breaker, || Target::of_reqwest(&bare));
        }
    }

    fn must_stay(&self) -> bool {
        let Exchange { to, is_idempotent, .. } = self.exchange;
        self.history.may_have_been_sent && !is_idempotent && !to.share_keys()
    }

    fn fork(&mut self) -> Option<Self> {
        let request = self.request.as_ref().filter(|it| self.is_safe(it))?.try_clone()?;
        // The hedge may arrive first, and make this attempt the one that repeats a key.
        self.judge.retrying(request.headers());
        let next_attempt = self.trace.split_attempt();
        Some(Self {
            request: Some(Box::new(request)),
            judge: self.judge.clone(),
            history: History { attempts: self.history.attempts + 1, may_have_been_sent: true },
            trace: std::mem::replace(&mut self.trace, next_attempt),
            ..*self
        })
    }

    fn retry_rejected(&mut self, rejected: Rejected) {
        self.trace.rejected(rejected);
    }
}
