//! Lets code that runs as a breaker's probe use that same breaker inside.

tokio::task_local! {
    /// The breakers whose probe the running code is part of.
    static ENTERED: Vec<ProbeScope>;
}

/// Marks code as part of one breaker's probe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ProbeScope(usize);

impl ProbeScope {
    /// A breaker is known by its address, which stays put while a probe of it is running.
    #[inline]
    pub fn of<T>(breaker: &T) -> Self {
        Self(std::ptr::from_ref(breaker).addr())
    }

    pub fn is_entered(self) -> bool {
        ENTERED.try_with(|scopes| scopes.contains(&self)).unwrap_or(false)
    }

    pub async fn around<F: Future>(self, work: F) -> F::Output {
        ENTERED.scope(self.with_outer(), work).await
    }

    #[cold]
    pub fn around_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        ENTERED.sync_scope(self.with_outer(), work)
    }

    fn with_outer(self) -> Vec<Self> {
        let mut scopes = ENTERED.try_with(Vec::clone).unwrap_or_default();
        scopes.push(self);
        scopes
    }
}
