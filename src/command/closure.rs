use std::fmt;
use std::future::Ready;
use std::time::Duration;

use parking_lot::Mutex;

use super::cache::CacheKey;
use super::definition::Command;
use super::error::Cause;
use crate::call::BoxError;
use crate::fleet::{Cost, Terms};
use crate::rules::Priority;

/// A command for one-off use. `work` is called once for each attempt, and may borrow.
///
/// If the error is a `Box<dyn Error + Send + Sync>`, the compiler cannot prove that a future which
/// awaits the command is `Send`, and says "one type is more general than the other". Box the run,
/// here and for [`from_fn_once`]:
///
/// ```
/// use fleetbreak::command::{self, BoxError, Commands};
/// use futures_util::FutureExt;
///
/// # async fn work() -> Result<u32, BoxError> { Ok(1) }
/// fn start(commands: Commands) {
///     tokio::spawn(async move {
///         commands.run(command::from_fn("rates", work)).boxed().await?;
///         commands.run(command::from_fn_once("rates", work)).boxed().await
///     });
/// }
/// ```
pub fn from_fn<T, E, W, F>(name: &str, work: W) -> FnCommand<'_, T, E, W>
where
    W: Fn() -> F,
    F: Future<Output = Result<T, E>> + Send,
{
    FnCommand::new(name, work)
}

/// A command whose work can run only once, as when it borrows `&mut` or moves a value in. It has
/// everything but retries.
///
/// ```
/// use fleetbreak::command::{self, CommandError, Commands};
///
/// # struct Transaction;
/// # async fn insert(_: &mut Transaction) -> std::io::Result<u64> { Ok(1) }
/// async fn save(commands: &Commands, transaction: &mut Transaction) -> Result<u64, CommandError> {
///     commands.run(command::from_fn_once("orders-db", || insert(transaction))).await
/// }
/// ```
pub fn from_fn_once<T, E, W, F>(name: &str, work: W) -> FnCommand<'_, T, E, Once<W>>
where
    W: FnOnce() -> F,
    F: Future<Output = Result<T, E>> + Send,
{
    FnCommand::new(name, Once(Mutex::new(Some(work))))
}

/// The work of a [`from_fn_once`] command. Calling its [`Command::run`] a second time panics.
pub struct Once<W>(Mutex<Option<W>>);

impl<W> fmt::Debug for Once<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

/// Either kind of work. It is not exported, so there are no others.
pub trait Start {
    type Future;

    fn start(&self) -> Self::Future;
}

impl<W: Fn() -> F, F> Start for W {
    type Future = F;

    fn start(&self) -> F {
        self()
    }
}

impl<W: FnOnce() -> F, F> Start for Once<W> {
    type Future = F;

    fn start(&self) -> F {
        let work = self.0.lock().take();
        work.expect("a command that is not idempotent is run once")()
    }
}

/// A [`Command`] made by [`from_fn`] or [`from_fn_once`].
#[must_use = "a command does nothing until `Commands::run` is given it"]
pub struct FnCommand<'a, T, E, W, B = fn(Cause) -> Ready<Result<T, E>>> {
    name: &'a str,
    work: W,
    fallback: Option<B>,
    is_idempotent: bool,
    is_unsent: fn(&E) -> bool,
    is_bad_request: fn(&E) -> bool,
    failure_label: fn(&E) -> Option<&'static str>,
    deadline: Option<Duration>,
    terms: Terms,
    cache_key: Option<CacheKey<T>>,
}

impl<'a, T, E, W> FnCommand<'a, T, E, W> {
    fn new(name: &'a str, work: W) -> Self {
        Self {
            name,
            work,
            fallback: None,
            is_idempotent: false,
            is_unsent: |_| false,
            is_bad_request: |_| false,
            failure_label: |_| None,
            deadline: None,
            terms: Terms::default(),
            cache_key: None,
        }
    }
}

impl<'a, T, E, W, B> FnCommand<'a, T, E, W, B> {
    /// See [`Command::fallback`].
    pub fn fallback<C, F>(self, fallback: C) -> FnCommand<'a, T, E, W, C>
    where
        C: Fn(Cause) -> F,
        F: Future<Output = Result<T, E>> + Send,
    {
        FnCommand {
            name: self.name,
            work: self.work,
            fallback: Some(fallback),
            is_idempotent: self.is_idempotent,
            is_unsent: self.is_unsent,
            is_bad_request: self.is_bad_request,
            failure_label: self.failure_label,
            deadline: self.deadline,
            terms: self.terms,
            cache_key: self.cache_key,
        }
    }

    /// Says that the work is safe to repeat. See [`Command::is_idempotent`].
    pub fn idempotent<F>(self) -> Self
    where
        W: Fn() -> F,
    {
        Self { is_idempotent: true, ..self }
    }

    /// See [`Command::is_unsent`].
    pub fn unsent_if<F>(self, is_unsent: fn(&E) -> bool) -> Self
    where
        W: Fn() -> F,
    {
        Self { is_unsent, ..self }
    }

    /// See [`Command::is_bad_request`].
    pub fn bad_request_if(self, is_bad_request: fn(&E) -> bool) -> Self {
        Self { is_bad_request, ..self }
    }

    /// See [`Command::failure_label`].
    pub fn label_failures(self, failure_label: fn(&E) -> Option<&'static str>) -> Self {
        Self { failure_label, ..self }
    }

    /// See [`Command::deadline`].
    pub fn deadline(self, time_left: Duration) -> Self {
        Self { deadline: Some(time_left), ..self }
    }

    /// See [`Command::priority`].
    pub fn with(mut self, priority: Priority) -> Self {
        self.terms.priority = priority;
        self
    }

    /// See [`Command::cost`].
    pub fn cost(mut self, cost: impl Into<Cost>) -> Self {
        self.terms.cost = cost.into();
        self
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
    W: Start<Future = WF>,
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
        self.work.start()
    }

    fn fallback(&self, cause: &Cause) -> impl Future<Output = Option<Result<T, E>>> + Send {
        let answer = self.fallback.as_ref().map(|fallback| fallback(cause.clone()));
        futures_util::future::OptionFuture::from(answer)
    }

    fn is_idempotent(&self) -> bool {
        self.is_idempotent
    }

    fn is_unsent(&self, error: &E) -> bool {
        (self.is_unsent)(error)
    }

    fn is_bad_request(&self, error: &E) -> bool {
        (self.is_bad_request)(error)
    }

    fn failure_label(&self, error: &E) -> Option<&'static str> {
        (self.failure_label)(error)
    }

    fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    fn priority(&self) -> Priority {
        self.terms.priority
    }

    fn cost(&self) -> Cost {
        self.terms.cost.clone()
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
