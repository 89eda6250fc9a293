//! Who may read the dashboard, and who may give orders through it.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::Error;

/// Guesses are not throttled, so the token itself must be out of their reach.
const SHORTEST_TOKEN: usize = 16;

#[derive(Default)]
pub(super) struct Guard {
    hosts: Vec<String>,
    token: Option<String>,
}

/// Why a request is turned away.
#[derive(Debug, thiserror::Error)]
pub(super) enum Denied {
    #[error(
        "this dashboard does not answer to that host name; \
         allow it with `--allow-host` or `Dashboard::allow_host`"
    )]
    UnknownHost,
    #[error("this dashboard is read-only, since it was started without a token")]
    ReadOnly,
    #[error("orders are not taken from another origin")]
    CrossOrigin,
    #[error("the token is missing or wrong")]
    WrongToken,
}

impl Guard {
    pub fn set_token(&mut self, token: String) -> Result<(), Error> {
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("a token is at least {SHORTEST_TOKEN} visible ASCII characters");
            return Err(Error::Invalid(rule));
        }
        self.token = Some(token);
        Ok(())
    }

    pub fn allow_host(&mut self, name: &str) {
        self.hosts.push(without_port(name.as_bytes()).unwrap_or_else(|| name.into()));
    }

    pub fn takes_orders(&self) -> bool {
        self.token.is_some()
    }

    /// Stops DNS rebinding, which needs a name that the attacker controls.
    pub fn check_host<B>(&self, request: &Request<B>) -> Result<(), Denied> {
        // A browser always names the host.
        let Some(authority) = authority(request) else { return Ok(()) };
        let host = without_port(authority).ok_or(Denied::UnknownHost)?;
        let is_known = host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.contains(&host);
        is_known.then_some(()).ok_or(Denied::UnknownHost)
    }

    pub fn check_order<B>(&self, request: &Request<B>) -> Result<(), Denied> {
        let token = self.token.as_ref().ok_or(Denied::ReadOnly)?;
        // The header alone would stop other origins, but not behind a service's lax CORS layer.
        if is_cross_origin(request) {
            return Err(Denied::CrossOrigin);
        }
        let offered = request.headers().get(AUTHORIZATION).and_then(bearer).unwrap_or_default();
        let is_right = bool::from(offered.as_bytes().ct_eq(token.as_bytes()));
        is_right.then_some(()).ok_or(Denied::WrongToken)
    }
}

/// The host and port that the client asked for. HTTP/2 puts them in the URI.
fn authority<B>(request: &Request<B>) -> Option<&[u8]> {
    let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    in_uri.or_else(|| request.headers().get(HOST).map(HeaderValue::as_bytes))
}

fn without_port(authority: &[u8]) -> Option<String> {
    Some(Authority::try_from(authority).ok()?.host().to_ascii_lowercase())
}

fn is_cross_origin<B>(request: &Request<B>) -> bool {
    // The browser's own word holds behind a proxy that rewrites `Host`, but it is given only over
    // HTTPS and on loopback.
    if let Some(site) = request.headers().get("sec-fetch-site") {
        return site != "same-origin";
    }
    request.headers().get(ORIGIN).is_some_and(|origin| {
        let theirs = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        theirs.is_none_or(|(_, theirs)| Some(theirs.as_bytes()) != authority(request))
    })
}

fn bearer(authorization: &HeaderValue) -> Option<&str> {
    let (scheme, token) = authorization.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        let why = self.to_string();
        match self {
            Self::WrongToken => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], why).into_response()
            }
            _ => (StatusCode::FORBIDDEN, why).into_response(),
        }
    }
}
