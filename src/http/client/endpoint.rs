//! One of several base URLs that a request may go to.

use std::fmt;
use std::sync::Arc;

use reqwest::header::{
    AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue, PROXY_AUTHORIZATION,
};
use reqwest::{IntoUrl, Request, Url};

use crate::call::{BoxError, Group};
use crate::fleet::Error;

/// The origin of a request that has yet to be given an endpoint. It can never be resolved.
const UNADDRESSED: &str = "http://group.invalid";

type Hook = dyn Fn(&mut Request, u32) -> Result<(), BoxError> + Send + Sync;

/// A base URL, with the headers that are meant for it alone. It is a member of the [`Group`] that
/// [`Client::request_on`](super::Client::request_on) takes.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    base: Url,
    headers: HeaderMap,
    hooks: Vec<Arc<Hook>>,
    is_trusted: bool,
}

impl Endpoint {
    /// A request's path is added to that of `base_url`, such as `https://eu.rates.example/v2`.
    ///
    /// # Errors
    ///
    /// Unless it is an `http` or `https` URL with no user, password, query or fragment.
    pub fn new(base_url: impl IntoUrl) -> Result<Self, Error> {
        let invalid = |problem| Error::Invalid(format!("a base URL {problem}"));
        let base = base_url.into_url().ok().filter(is_http);
        let base = base.ok_or_else(|| invalid("must be a whole http:// or https:// URL"))?;
        if !base.username().is_empty() || base.password().is_some() {
            return Err(invalid("must hold no user or password; use `Endpoint::header`"));
        }
        if base.query().or(base.fragment()).is_some() {
            return Err(invalid("must have no query or fragment; use `Endpoint::before_attempt`"));
        }
        Ok(Self { base, headers: HeaderMap::new(), hooks: Vec::new(), is_trusted: false })
    }

    /// Sets a header on the attempts that go here, and on no others.
    ///
    /// # Errors
    ///
    /// If the name or the value is not valid in a header.
    pub fn header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl TryInto<HeaderValue>,
    ) -> Result<Self, Error> {
        let invalid = |part| Error::Invalid(format!("{part} is not valid in a header"));
        let name = name.try_into().map_err(|_| invalid("the name".to_owned()))?;
        let mut value = value.try_into().map_err(|_| invalid(format!("the value for `{name}`")))?;
        value.set_sensitive(true);
        self.headers.try_insert(name, value).map_err(|full| Error::Invalid(full.to_string()))?;
        Ok(self)
    }

    /// Sets a bearer token in the same way.
    ///
    /// # Errors
    ///
    /// If the token is not valid in a header.
    pub fn bearer_auth(self, token: impl fmt::Display) -> Result<Self, Error> {
        self.header(AUTHORIZATION, format!("Bearer {token}"))
    }

    /// A [hook](super::ClientBuilder::before_attempt) for the attempts that go here, as to sign them
    /// or to name this provider's model. It runs after the client's and the request's.
    pub fn before_attempt(
        mut self,
        hook: impl Fn(&mut Request, u32) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Lets a request's own credentials come here, as when a user's token is passed on to replicas.
    /// Default: a request that has some is [not valid](super::ErrorKind::InvalidRequest).
    ///
    /// Credentials are `Authorization`, `Proxy-Authorization`, `Cookie`, a value that is marked as
    /// sensitive, and any header that an endpoint of the group sets for itself.
    pub fn trusted(self) -> Self {
        Self { is_trusted: true, ..self }
    }

    pub(super) fn base(&self) -> &Url {
        &self.base
    }

    pub(super) fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.hooks.iter().map(|hook| &**hook)
    }

    /// Has a request with an [`unaddressed`] URL come here. Any `..` in its path has been resolved
    /// already, so it stays beneath the base.
    pub(super) fn address(&self, request: &mut Request) {
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}{}",
            self.base.path().trim_end_matches('/'),
            request.url().path()
        ));
        url.set_query(request.url().query());
        *request.url_mut() = url;
        request.headers_mut().extend(self.headers.clone());
    }
}

/// It shows only the origin, since a path or a header may hold a key.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.base.origin().ascii_serialization();
        f.debug_struct("Endpoint").field("origin", &origin).finish_non_exhaustive()
    }
}

/// The URL that holds `path` until a request is sent. If that is no path, [`check`] refuses it.
pub(super) fn unaddressed(path: &str) -> String {
    if path.starts_with('/') { format!("{UNADDRESSED}{path}") } else { "http://invalid".into() }
}

/// Checks that `request` may go to any member of `group`.
pub(super) fn check(request: &Request, group: &Group<Endpoint>) -> Result<(), BoxError> {
    if request.url().origin().ascii_serialization() != UNADDRESSED {
        return Err("a request on a group takes a path that starts with `/`, not a URL".into());
    }
    let is_credential = |(name, value): &(&HeaderName, &HeaderValue)| {
        [AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
            || value.is_sensitive()
            || group.members().iter().any(|(_, endpoint)| endpoint.headers.contains_key(*name))
    };
    let untrusted = group.members().iter().find(|(_, endpoint)| !endpoint.is_trusted);
    match untrusted.zip(request.headers().iter().find(is_credential)) {
        None => Ok(()),
        Some(((breaker, _), (header, _))) => Err(format!(
            "the request's `{header}` could go to {:?}; set it on the `Endpoint` that it is meant \
             for, or mark each as `trusted`",
            breaker.name()
        )
        .into()),
    }
}

pub(super) fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}
