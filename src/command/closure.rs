use std::fmt;
use std::future::Ready;

use super::{BoxError, CacheKey, Cause, Command};

/// A command for one-off use. `work` is called once for each attempt, and may borrow.
pub fn from_fn<T, E, W, F>(name: &str, work: W) -> FnCommand<'_, T, E, W>
where
    W: Fn() -> F,
    F: Future<Output = Result<T, E>> + Send,
{
    FnCommand {
        name,
        work,
        fallback: None,
        is_idempotent: false,
        is_bad_request: |_| false,
        cache_key: None,
    }
}

/// A [`Command`] made by [`from_fn`].
#[must_use = "a command does nothing until `Commands::run` is given it"]
pub struct FnCommand<'a, T, E, W, B = fn(Cause) -> Ready<Result<T, E>>> {
    name: &'a str,
    work: W,
    fallback: Option<B>,
    is_idempotent: bool,
    is_bad_request: fn(&E) -> bool,
    cache_key: Option<CacheKey<T>>,
}

impl<'a, T, E, W, B> FnCommand<'a, T, E, W, B> {
    /// See [`Command::fallback`].
    pub fn fallback<C, F>(self, fallback: C) -> FnCommand<'a, T, E, W, C>
    where
        C: Fn(Cause) -> F,
        F: Future<Output = Result<T, E>> + Send,
    {
        let Self { name, work, is_idempotent, is_bad_request, cache_key, .. } = self;
        FnCommand { name, work, fallback: Some(fallback), is_idempotent, is_bad_request, cache_key }
    }

    /// Says that the work is safe to repeat. See [`Command::is_idempotent`].
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// See [`Command::is_bad_request`].
    pub fn bad_request_if(self, is_bad_request: fn(&E) -> bool) -> Self {
        Self { is_bad_request, ..self }
    }

    /// See [`Command::cache_key`].
    pub fn cached_as(self, key: impl Into<String>) -> Self
    where
        T: Clone + Send + Sync + 'static,
    {
        Self { cache_key: Some(CacheKey::new(key)), ..self }
    }
}

impl<T, E, W, WF, B, BF> Command for FnCommand<'_, T, E, W, B>
where
    E: Into<BoxError>,
    W: Fn() -> WF,
    WF: Future<Output = Result<T, E>> + Send,
    B: Fn(Cause) -> BF,
    BF: Future<Output = Result<T, E>> + Send,
{
    type Output = T;
    type Error = E;

    fn name(&self) -> &str {
        self.name
    }

    fn run(&self) -> impl Future<Output = Result<T, E>> + Send {
        (self.work)()
    }

    fn fallback(&self, cause: &Cause) -> impl Future<Output = Option<Result<T, E>>> + Send {
        let answer = self.fallback.as_ref().map(|fallback| fallback(cause.clone()));
        futures_util::future::OptionFuture::from(answer)
    }

    fn is_idempotent(&self) -> bool {
        self.is_idempotent
    }

    fn is_bad_request(&self, error: &E) -> bool {
        (self.is_bad_request)(error)
    }

    fn cache_key(&self) -> Option<CacheKey<T>> {
        self.cache_key.clone()
    }
}

impl<T, E, W, B> fmt::Debug for FnCommand<'_, T, E, W, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnCommand").field("name", &self.name).finish_non_exhaustive()
    }
}
