use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::destination::{Destination, Destinations};
use super::endpoint::{self, Endpoint, is_http};
use super::error::{Error, ErrorKind};
use super::exchange::{Exchange, Hook, Shared};
use super::response::Response;
use crate::call::{self, BoxError, Group};
use crate::fleet::{Breaker, Cost, Terms};
use crate::http::naming::{Scope, Target};
use crate::http::repeat::IDEMPOTENCY_KEY;
use crate::policy::{Limits, Retry, SettingsError};
use crate::rules::Priority;

/// A request that is being put together. Mistakes in it are reported when it is sent.
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder {
    client: Arc<Shared>,
    reqwest: reqwest::RequestBuilder,
    /// This request's own, which lie above all others.
    limits: Limits,
    scope: Option<Scope>,
    terms: Terms,
    group: Option<Group<Endpoint>>,
    is_streaming: bool,
    is_idempotent: bool,
    hooks: Vec<Hook>,
}

impl RequestBuilder {
    pub(super) fn new(client: Arc<Shared>, reqwest: reqwest::RequestBuilder) -> Self {
        let (limits, hooks) = (Limits::UNSET, Vec::new());
        Self {
            client,
            reqwest,
            limits,
            scope: None,
            terms: Terms::default(),
            group: None,
            is_streaming: false,
            is_idempotent: false,
            hooks,
        }
    }

    pub(super) fn on(self, group: Group<Endpoint>) -> Self {
        Self { group: Some(group), ..self }
    }

    /// Adds a header.
    pub fn header<N, V>(self, name: N, value: V) -> Self
    where
        HeaderName: TryFrom<N, Error: Into<http::Error>>,
        HeaderValue: TryFrom<V, Error: Into<http::Error>>,
    {
        self.configure(|request| request.header(name, value))
    }

    /// Sets these headers.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.configure(|request| request.headers(headers))
    }

    /// Sets a bearer token.
    pub fn bearer_auth(self, token: impl fmt::Display) -> Self {
        self.configure(|request| request.bearer_auth(token))
    }

    /// Adds to the query string.
    pub fn query(self, query: &(impl Serialize + ?Sized)) -> Self {
        self.configure(|request| request.query(query))
    }

    /// Sets the body. A request with a streamed body is never retried.
    pub fn body(self, body: impl Into<reqwest::Body>) -> Self {
        self.configure(|request| request.body(body))
    }

    /// Sets a JSON body.
    pub fn json(self, body: &(impl Serialize + ?Sized)) -> Self {
        self.configure(|request| request.json(body))
    }

    /// Sets anything else that reqwest can, such as basic authentication or a form.
    pub fn configure(
        self,
        change: impl FnOnce(reqwest::RequestBuilder) -> reqwest::RequestBuilder,
    ) -> Self {
        Self { reqwest: change(self.reqwest), ..self }
    }

    /// Sends `key` as the `Idempotency-Key` of every attempt, which allows a POST or a PATCH to be
    /// retried. Use it only with an upstream that honours the header.
    ///
    /// Providers do not know each other's keys, so in a group that is tried
    /// [in order](Group::in_order) it stays with the first member that may have received it.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        self.header(IDEMPOTENCY_KEY, key.as_ref())
    }

    /// Says that the request does no harm if it is applied twice, whatever its method, as for a POST
    /// that only asks a question. It is then retried, hedged and moved on as a GET is.
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// A [hook](super::ClientBuilder::before_attempt) for this request, which runs after the client's.
    pub fn before_attempt(
        mut self,
        hook: impl Fn(&mut reqwest::Request, u32) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    /// In place of the client's [timeout](super::ClientBuilder::timeout). If it is shorter than that,
    /// running out of it is a dropped call and not a failure.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.configure(|request| request.timeout(timeout))
    }

    /// In place of the client's [deadline](super::ClientBuilder::deadline), as for a caller who has
    /// only this much time left. If it is shorter than the client's timeout, running out of it is a
    /// dropped call and not a failure. With no time left, nothing is sent.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.limits.deadline = Some(deadline);
        self
    }

    /// In place of the client's [retries](super::ClientBuilder::retry).
    pub fn retry(mut self, retry: Retry) -> Self {
        self.limits = self.limits.with_retry(retry);
        self
    }

    /// Says how much the request matters, when not every call can be made. Default: normal.
    pub fn with(mut self, priority: Priority) -> Self {
        self.terms.priority = priority;
        self
    }

    /// What each attempt spends of its breaker's [quotas](crate::PolicyBuilder::quota). Default: 1.
    pub fn cost(mut self, cost: impl Into<Cost>) -> Self {
        self.terms.cost = cost.into();
        self
    }

    /// Puts the request in a [`Scope`].
    pub fn scope(self, scope: impl AsRef<str>) -> Self {
        Self { scope: Some(Scope::new(scope)), ..self }
    }

    /// Says that the reply may go on for long, like a model's or a download. Its first chunk ends a
    /// probe, and its end decides its outcome. The timeout becomes an idle one: it limits the wait for
    /// the headers, and each wait for a chunk. Server-sent events need no such mark if you read
    /// them chunk by chunk.
    pub fn streaming(self) -> Self {
        Self { is_streaming: true, ..self }
    }

    /// Sends the request, and gives the response whatever its status.
    ///
    /// # Errors
    ///
    /// If the breaker rejects the call, or if no response came.
    pub async fn send(self) -> Result<Response, Error> {
        let (exchange, request) = self.finish()?;
        let deliver = |mut response: Response| async move {
            response.delivered().await;
            Ok(response)
        };
        exchange.run(request, deliver).await
    }

    /// Asks for JSON, checks that the status is 2xx, and decodes the body.
    ///
    /// A body that stalls or breaks is retried like any transport failure. One that is not a `T`, or
    /// is over the [size limit](crate::http::Guard::max_body), is not.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), [`Response::error_for_status`] and [`Response::json`].
    pub async fn fetch_json<T: DeserializeOwned>(self) -> Result<T, Error> {
        let (exchange, request) = self.finish()?;
        fetch_json(&exchange, request).await
    }

    /// [`fetch_json`](Self::fetch_json), with a fallback that is told the cause.
    ///
    /// The caller's own mistakes get no fallback: a request that is not valid, or a 4xx other than
    /// 408, 429 and a 409 in answer to a retry.
    ///
    /// # Errors
    ///
    /// The call's error, which holds the [fallback's](Error::fallback_error) if that ran.
    pub async fn fetch_json_or<T: DeserializeOwned, E: Into<BoxError>>(
        self,
        fallback: impl AsyncFnOnce(&Error) -> Result<T, E>,
    ) -> Result<T, Error> {
        let (exchange, request) = self.finish()?;
        let error = match fetch_json(&exchange, request).await {
            Err(error) if !is_bad_request(&error) => error,
            result => return result,
        };
        let answer = fallback(&error).await;
        call::count_fallback(&exchange.to.get(0).breaker, answer)
            .map_err(|it| error.with_fallback_error(it))
    }

    /// The request is boxed, since each future that it passes through would hold a copy.
    fn finish(self) -> Result<(Exchange, Box<reqwest::Request>), Error> {
        let Self {
            client,
            reqwest,
            mut limits,
            scope,
            terms,
            group,
            is_streaming,
            is_idempotent,
            hooks,
        } = self;
        let invalid = |why: BoxError| Error::new(ErrorKind::InvalidRequest, None).caused_by(why);
        let mut request = reqwest.build().map_err(|error| invalid(error.without_url().into()))?;
        if !is_http(request.url()) {
            return Err(invalid("the URL must start with http:// or https://".into()));
        }
        // reqwest would run it on while nobody reads the body.
        if request.timeout().is_some() {
            limits.timeout = request.timeout_mut().take();
        }
        // What is left of a caller's deadline may be as short as it likes.
        let deadline = limits.deadline.map(|deadline| deadline.max(Duration::from_millis(1)));
        Limits { deadline, ..limits }
            .check()
            .map_err(|error| invalid(SettingsError::from(error).into()))?;

        let through = |mut breaker: Breaker| {
            breaker.set_terms(&terms);
            let mut judge = client.guard.judge(&breaker);
            judge.is_streaming = is_streaming;
            let usual = judge.limits().over(&client.limits);
            for time in [limits.timeout, limits.deadline].into_iter().flatten() {
                judge.caller_waits_for(time, &usual);
            }
            Destination { breaker, judge, limits: limits.over(&usual) }
        };
        let (guard, scope) = (&client.guard, scope.as_ref());
        let to = match group {
            None => {
                let breaker = guard.breaker(scope, || Target::of_reqwest(&request));
                Destinations::One(through(breaker.map_err(Error::no_breaker)?.into_owned()))
            }
            Some(group) => {
                endpoint::check(&request, &group).map_err(invalid)?;
                let members = group.handles().map(|(it, _)| guard.scoped(it, scope));
                let members = members.map(|it| it.map(through)).collect::<Result<_, _>>();
                let members = members.map_err(Error::no_breaker)?;
                Destinations::Group(group, members)
            }
        };
        let is_idempotent = is_idempotent || request.method().is_idempotent();
        Ok((Exchange { client, to, is_idempotent, hooks }, Box::new(request)))
    }
}

async fn fetch_json<T: DeserializeOwned>(
    exchange: &Exchange,
    mut request: Box<reqwest::Request>,
) -> Result<T, Error> {
    request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
    exchange
        .run(request, |response| async { response.error_for_status().await?.json().await })
        .await
}

fn is_bad_request(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Status(status) if status == 409 => error.attempts() == 1,
        ErrorKind::Status(status) => status.is_client_error() && status != 408 && status != 429,
        kind => kind == ErrorKind::InvalidRequest,
    }
}

impl fmt::Debug for RequestBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
