use std::fmt;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};

use super::feed::Feed;
use super::guard::Guard;
use super::routes::{self, Service};
use crate::{Error, Fleet};

/// A live page of a fleet's breakers, as an axum router.
///
/// ```no_run
/// use fleetbreak::{Fleet, observe::Dashboard};
///
/// # async fn serve(fleet: Fleet) -> std::io::Result<()> {
/// let app = axum::Router::new().nest_service("/breakers", Dashboard::new(&fleet).router());
/// axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await
/// # }
/// ```
///
/// | Route | |
/// |---|---|
/// | `GET /` | The page. It loads nothing from elsewhere. |
/// | `GET /updates` | The page's own stream. |
/// | `GET /details?breaker=NAME` | One breaker's history, last hour and workers, for the page. |
/// | `GET /hystrix.stream` | The same figures, for a Hystrix dashboard. |
/// | `GET /metrics` | The same figures, for Prometheus. |
/// | `POST /orders` | Overrides and live settings. Refused without a [`token`](Self::token). |
///
/// It reads the store twice a second while anyone is looking, however many they are, and not at all
/// otherwise. Whoever can reach it can read it: beyond loopback, put it behind your own login.
#[must_use]
pub struct Dashboard {
    fleet: Fleet,
    title: Option<String>,
    guard: Guard,
    shutdown: BoxFuture<'static, ()>,
}

impl Dashboard {
    /// A read-only dashboard that answers to `localhost` and to IP addresses.
    pub fn new(fleet: &Fleet) -> Self {
        let (title, guard, shutdown) = (None, Guard::default(), pending().boxed());
        Self { fleet: fleet.clone(), title, guard, shutdown }
    }

    /// Says on the page which fleet this is, so that nobody takes production for staging.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Turns on the buttons for overrides and live settings, for those who know `token`.
    ///
    /// # Errors
    ///
    /// Unless it is at least 16 visible ASCII characters.
    pub fn token(mut self, token: impl Into<String>) -> Result<Self, Error> {
        self.guard.set_token(token.into())?;
        Ok(self)
    }

    /// Also answers to a host name, such as `ops.example.com`, on any port.
    ///
    /// Other names are refused. Otherwise any web site could point its own name at this address,
    /// and read the dashboard through a visitor's browser.
    pub fn allow_host(mut self, name: impl AsRef<str>) -> Self {
        self.guard.allow_host(name.as_ref());
        self
    }

    /// Ends the streams when `signal` completes. A server's own graceful shutdown would otherwise
    /// wait for the last viewer to leave.
    pub fn with_graceful_shutdown(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { shutdown: signal.boxed(), ..self }
    }

    /// The router. Serve it as it is, or mount it under any path with [`Router::nest_service`],
    /// which answers both with and without a trailing slash.
    pub fn router(self) -> Router {
        let Self { fleet, title, guard, shutdown } = self;
        let (feed, shutdown) = (Feed::new(fleet.clone()), shutdown.shared());
        routes::router(Service { fleet, feed, title, guard, shutdown })
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard")
            .field("title", &self.title)
            .field("takes_orders", &self.guard.takes_orders())
            .finish_non_exhaustive()
    }
}
