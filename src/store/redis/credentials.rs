use std::fmt;
use std::panic::AssertUnwindSafe;

use futures_util::future::{BoxFuture, FutureExt};
use redis::RedisConnectionInfo;

use super::fault::Fault;

/// What a connection logs in with. See [`RedisStoreBuilder::credentials`].
///
/// [`RedisStoreBuilder::credentials`]: super::RedisStoreBuilder::credentials
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    user: Option<String>,
    password: String,
}

impl Credentials {
    /// For an ACL user.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: Some(user.into()), password: password.into() }
    }

    /// For the default user, whose password `requirepass` sets.
    pub fn password(password: impl Into<String>) -> Self {
        Self { user: None, password: password.into() }
    }

    pub(super) fn apply(self, settings: RedisConnectionInfo) -> RedisConnectionInfo {
        let settings = settings.set_password(self.password);
        match self.user {
            Some(user) => settings.set_username(user),
            None => settings,
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(super) type Fetch =
    Box<dyn Fn() -> BoxFuture<'static, Result<Credentials, Fault>> + Send + Sync>;

/// Where a new connection gets its credentials.
pub(super) enum Login {
    Fixed(Option<Credentials>),
    Rotating(Fetch),
}

impl Login {
    pub async fn credentials(&self) -> Result<Option<Credentials>, Fault> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            Self::Rotating(fetch) => {
                // It may be running on the fleet's thread, which must outlive it.
                let fetched = AssertUnwindSafe(async { fetch().await }).catch_unwind().await;
                fetched.map_err(|_| Fault::unavailable("fetching credentials panicked"))?.map(Some)
            }
        }
    }
}
