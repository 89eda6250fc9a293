//! How far an attempt has come, which reqwest does not tell.
//!
//! reqwest opens connections and follows redirects inside the request's own future, so hooks on the
//! client can find the attempt through a task-local.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use reqwest::redirect::Policy;
use tower_service::Service;

tokio::task_local! {
    static PROGRESS: RefCell<Progress>;
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// Alive while a connection that this attempt began is being opened.
    connecting: Weak<()>,
    pub was_redirected: bool,
}

impl Progress {
    /// Runs one attempt.
    pub fn track<F: Future>(attempt: F) -> impl Future<Output = F::Output> {
        PROGRESS.scope(RefCell::default(), attempt)
    }

    /// That of the attempt that is running.
    pub fn current() -> Self {
        PROGRESS.try_with(|progress| progress.borrow().clone()).unwrap_or_default()
    }

    pub fn is_connecting(&self) -> bool {
        self.connecting.strong_count() > 0
    }
}

fn update(change: impl FnOnce(&mut Progress)) {
    let _ = PROGRESS.try_with(|progress| change(&mut progress.borrow_mut()));
}

/// Installs the hooks.
pub(super) fn watch(client: reqwest::ClientBuilder, redirects: usize) -> reqwest::ClientBuilder {
    let limit = if redirects == 0 { Policy::none() } else { Policy::limited(redirects) };
    let policy = Policy::custom(move |redirect| {
        update(|progress| progress.was_redirected = true);
        limit.redirect(redirect)
    });
    client.redirect(policy).connector_layer(tower_layer::layer_fn(Connector))
}

#[derive(Clone)]
struct Connector<S>(S);

impl<S: Service<R, Future: Send + 'static>, R> Service<R> for Connector<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, destination: R) -> Self::Future {
        let (connection, alive) = (self.0.call(destination), Arc::new(()));
        update(|progress| progress.connecting = Arc::downgrade(&alive));
        Box::pin(async move {
            let _until_connected = alive;
            connection.await
        })
    }
}
