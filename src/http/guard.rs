use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::judge::Judge;
use super::naming::{Scope, Target};
use super::table::{Criteria, Detector, Table};
use super::treatment::{Case, Treatment};
use crate::fleet::{Breaker, Error, Fleet};
use crate::policy::Policy;

type Resolver = dyn Fn(&Target<'_>) -> Option<String> + Send + Sync;

/// Which breaker each request belongs to, and which responses count against it. The client, the
/// middleware and the layer each take one, or just a `&Fleet` for the defaults.
///
/// By default each origin has a breaker, and transport errors, timeouts and 5xx are failures. A
/// failing response counts at its headers, and still goes to the caller. A healthy one counts when
/// its body ends or is dropped, so a body that breaks is a failure.
///
/// ```
/// use std::time::Duration;
/// use fleetbreak::{Fleet, http::Guard};
///
/// let guard = Guard::new(&Fleet::in_memory())
///     .named("rates")
///     .failure_if(|status, _headers| status.is_server_error() || status == 408)
///     .share_retry_after(Duration::from_secs(60));
/// ```
///
/// The fleet's [settings](crate::Settings) lie above what is set here, key by key.
///
/// The fleet [bounds](crate::FleetBuilder::max_breakers) the number of breakers, and forgets idle ones.
#[derive(Clone)]
#[must_use]
pub struct Guard {
    pub(super) fleet: Fleet,
    /// `None` until something is set.
    criteria: Option<Arc<Criteria>>,
    naming: Naming,
    scope: Option<Scope>,
    policy: Policy,
    /// The breaker of a static name, once it has been looked up.
    fixed: OnceLock<Breaker>,
}

#[derive(Clone)]
enum Naming {
    Origin,
    Static(String),
    Resolver(Arc<Resolver>),
}

impl Guard {
    /// The defaults, on `fleet`.
    pub fn new(fleet: &Fleet) -> Self {
        Self {
            fleet: fleet.clone(),
            criteria: None,
            naming: Naming::Origin,
            scope: None,
            policy: Policy::default(),
            fixed: OnceLock::new(),
        }
    }

    /// One breaker for all requests.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { naming: Naming::Static(name.into()), ..self }
    }

    /// A name of your own for each request; `None` means its origin. Keep the names few, and free of
    /// secrets.
    pub fn named_by(
        self,
        resolver: impl Fn(&Target<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { naming: Naming::Resolver(Arc::new(resolver)), ..self }
    }

    /// The [`Scope`] of requests that have none of their own.
    pub fn scope(self, scope: impl AsRef<str>) -> Self {
        Self { scope: Some(Scope::new(scope)), ..self }
    }

    /// The policy of the breakers that this makes. One that the fleet has already keeps its own.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Changes what these `cases` mean. It lies above the three `failure_` methods.
    ///
    /// ```
    /// use fleetbreak::http::{Case, Guard, Treatment};
    /// use fleetbreak::{Fleet, Outcome};
    ///
    /// let guard = Guard::new(&Fleet::in_memory())
    ///     .treat([401, 403], Treatment::new().outcome(Outcome::Ignored))
    ///     .treat([Case::Timeout], Treatment::new().retry(false));
    /// ```
    pub fn treat(
        mut self,
        cases: impl IntoIterator<Item = impl Into<Case>>,
        treatment: Treatment,
    ) -> Self {
        for case in cases {
            let cells = self.criteria().treatments.entry(case.into()).or_default();
            *cells = treatment.over(*cells);
        }
        self
    }

    /// These statuses are failures, in place of 5xx.
    pub fn failure_statuses(self, statuses: impl IntoIterator<Item = u16>) -> Self {
        let statuses: Vec<_> = statuses.into_iter().collect();
        self.failure_if(move |status, _| statuses.contains(&status.as_u16()))
    }

    /// The responses for which `is_failure` holds are failures, in place of 5xx.
    pub fn failure_if(
        mut self,
        is_failure: impl Fn(StatusCode, &HeaderMap) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.criteria().detector = Detector::Head(Arc::new(is_failure));
        self
    }

    /// Like [`failure_if`](Self::failure_if), for an upstream that reports its errors in the body.
    ///
    /// The client and the middleware read the body, up to [`max_body`](Self::max_body), before they
    /// return the response. Under the layer, `is_failure` sees as much as the caller has read when
    /// the body ends or is dropped. Of a [`Streaming`](super::Streaming) reply, or of server-sent
    /// events, it sees the first chunk.
    pub fn failure_if_body(
        mut self,
        is_failure: impl Fn(StatusCode, &HeaderMap, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.criteria().detector = Detector::Body(Arc::new(is_failure));
        self
    }

    /// The most bytes of a body that are gathered in memory, for a detector or by the client's
    /// `bytes`, `text` and JSON helpers. Default: 16 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.criteria().keys.max_body = Some(bytes);
        self
    }

    /// Lets a 429 or 503 with `Retry-After` open the circuit for that long, for the whole fleet, up
    /// to `cap` and never more than an hour. So does any other sign of overload, and gRPC's
    /// `grpc-retry-pushback-ms`. Default: off.
    ///
    /// If the upstream limits each account apart, give each account a [`Scope`].
    pub fn share_retry_after(mut self, cap: Duration) -> Self {
        self.criteria().keys.share_retry_after = Some(cap);
        self
    }

    fn criteria(&mut self) -> &mut Criteria {
        Arc::make_mut(self.criteria.get_or_insert_default())
    }

    /// How to judge one request to `breaker`.
    #[inline]
    pub(crate) fn judge(&self, breaker: &Breaker) -> Judge {
        Judge::new(Table::new(self.criteria.clone(), breaker.overrides()))
    }

    #[inline]
    pub(crate) fn breaker<'t>(
        &self,
        scope: Option<&Scope>,
        target: impl FnOnce() -> Target<'t>,
    ) -> Result<Cow<'_, Breaker>, Error> {
        match self.fixed.get() {
            Some(breaker) if scope.is_none() => Ok(Cow::Borrowed(breaker)),
            _ => self.look_up(scope, &target()).map(Cow::Owned),
        }
    }

    /// The same for a request with these `extensions`, which may also give its priority and cost.
    #[cfg(any(feature = "middleware", feature = "tower"))]
    #[inline]
    pub(crate) fn breaker_for<'t>(
        &self,
        extensions: &http::Extensions,
        target: impl FnOnce() -> Target<'t>,
    ) -> Result<Cow<'_, Breaker>, Error> {
        if extensions.is_empty() {
            return self.breaker(None, target);
        }
        let mut breaker = self.breaker(extensions.get(), target)?;
        let priority = extensions.get().copied().unwrap_or_default();
        let terms =
            crate::fleet::Terms { priority, cost: extensions.get().cloned().unwrap_or_default() };
        if !terms.are_usual() {
            breaker.to_mut().set_terms(&terms);
        }
        Ok(breaker)
    }

    /// The breaker for a request that goes to a group's `member`, which is another in each scope.
    #[cfg(feature = "http")]
    pub(super) fn scoped(&self, member: Breaker, scope: Option<&Scope>) -> Result<Breaker, Error> {
        match scope.or(self.scope.as_ref()) {
            None => Ok(member),
            Some(Scope(scope)) => {
                let name = format!("{}#{scope}", member.name());
                let make =
                    || self.fleet.get_or_make(&name, &member.code_policy().over(&self.policy));
                Ok(self.fleet.get(&name).map_or_else(make, Ok)?.on(member.terms()))
            }
        }
    }

    fn look_up(&self, scope: Option<&Scope>, target: &Target<'_>) -> Result<Breaker, Error> {
        let name = match &self.naming {
            Naming::Origin => target.origin(),
            Naming::Static(name) => Some(name.clone()),
            Naming::Resolver(resolver) => resolver(target).or_else(|| target.origin()),
        };
        let mut name = name.ok_or_else(|| {
            Error::Invalid("the request has no scheme and host; use `Guard::named`".into())
        })?;
        if let Some(Scope(scope)) = scope.or(self.scope.as_ref()) {
            name.extend(["#", scope]);
        }
        let breaker = self.fleet.get_or_make(&name, &self.policy)?;
        if matches!(self.naming, Naming::Static(_)) && scope.is_none() {
            self.fixed.get_or_init(|| breaker.clone());
        }
        Ok(breaker)
    }
}

impl From<&Fleet> for Guard {
    fn from(fleet: &Fleet) -> Self {
        Self::new(fleet)
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut guard = f.debug_struct("Guard");
        if let Naming::Static(name) = &self.naming {
            guard.field("name", name);
        }
        guard.field("scope", &self.scope).field("policy", &self.policy).finish_non_exhaustive()
    }
}
