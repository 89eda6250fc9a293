use std::fmt;
use std::sync::Arc;

use reqwest::{IntoUrl, Method};

use super::endpoint::{self, Endpoint};
use super::exchange::Shared;
use super::request::RequestBuilder;
use crate::call::Group;

/// An HTTP client whose calls go through the fleet's breakers. It is cheap to clone, and clones
/// share connections. Like reqwest, it needs a Tokio runtime.
///
/// ```no_run
/// use fleetbreak::{Fleet, http::Client};
///
/// #[derive(serde::Deserialize)]
/// struct Quote {
///     rate: f64,
/// }
///
/// # async fn quote(fleet: &Fleet) -> anyhow::Result<()> {
/// let client = Client::new(fleet)?;
/// let quote: Quote = client.get("https://rates.example/rates?to=GBP").fetch_json().await?;
/// # Ok(()) }
/// ```
///
/// A transport failure, most 5xx, or a 429 with `Retry-After` is [tried again](crate::http::Retry) if that is
/// safe: the method is idempotent, the request has an `Idempotency-Key`, or it is known that nothing
/// was sent. A request with a streamed body is sent once.
#[derive(Clone)]
pub struct Client(pub(super) Arc<Shared>);

impl Client {
    /// Starts a GET request.
    pub fn get(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::GET, url)
    }

    /// Starts a HEAD request.
    pub fn head(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::HEAD, url)
    }

    /// Starts a POST request.
    pub fn post(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::POST, url)
    }

    /// Starts a PUT request.
    pub fn put(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::PUT, url)
    }

    /// Starts a PATCH request.
    pub fn patch(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::PATCH, url)
    }

    /// Starts a DELETE request.
    pub fn delete(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::DELETE, url)
    }

    /// Starts a request.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        RequestBuilder::new(Arc::clone(&self.0), self.0.reqwest.request(method, url))
    }

    /// Starts a request that may go to any member of `group`. `path` starts with `/` and may have a
    /// query. It is added to the base URL of each member that is tried.
    ///
    /// The members' breakers take the place of those that the client's guard would name.
    ///
    /// ```no_run
    /// use fleetbreak::http::{Client, Endpoint, Method};
    /// use fleetbreak::{Fleet, Group, Policy};
    ///
    /// # async fn rate(fleet: &Fleet, [acme_key, zenith_key]: [&str; 2]) -> anyhow::Result<f64> {
    /// let acme = Endpoint::new("https://acme.example/v1")?.bearer_auth(acme_key)?;
    /// let zenith = Endpoint::new("https://zenith.example")?.header("x-api-key", zenith_key)?;
    /// let providers = Group::in_order([
    ///     (fleet.breaker("acme", Policy::default())?, acme),
    ///     (fleet.breaker("zenith", Policy::default())?, zenith),
    /// ])?;
    ///
    /// let client = Client::new(fleet)?;
    /// Ok(client.request_on(&providers, Method::GET, "/rates?to=GBP").fetch_json().await?)
    /// # }
    /// ```
    pub fn request_on(
        &self,
        group: &Group<Endpoint>,
        method: Method,
        path: impl AsRef<str>,
    ) -> RequestBuilder {
        self.request(method, endpoint::unaddressed(path.as_ref())).on(group.clone())
    }

    /// Starts from a request that was built with reqwest.
    pub fn prepare(&self, request: reqwest::Request) -> RequestBuilder {
        let builder = reqwest::RequestBuilder::from_parts(self.0.reqwest.clone(), request);
        RequestBuilder::new(Arc::clone(&self.0), builder)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { guard, limits, .. } = &*self.0;
        f.debug_struct("Client").field("guard", guard).field("limits", limits).finish()
    }
}
