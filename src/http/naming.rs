//! Which breaker a request belongs to.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method};

/// Sets a caller's breakers apart from those of others on the same origin, as when one tenant's
/// credentials fail and the rest are fine. The breaker is then called `name#scope`.
///
/// For the middleware and the layer, put it in a request's extensions. It is shown to operators and
/// kept in the store, so use an account's name and never its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope(pub(super) Arc<str>);

impl Scope {
    /// A scope called `name`.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(name.as_ref().into())
    }
}

/// What a [resolver](super::Guard::named_by) sees of a request. It holds no password or query.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    method: &'a Method,
    scheme: Option<&'a str>,
    host: Option<&'a str>,
    port: Option<u16>,
    path: &'a str,
    headers: &'a HeaderMap,
}

impl<'a> Target<'a> {
    #[cfg(feature = "http")]
    pub(super) fn of_reqwest(request: &'a reqwest::Request) -> Self {
        let (method, url, headers) = (request.method(), request.url(), request.headers());
        let (scheme, host) = (Some(url.scheme()), url.host_str());
        Self { method, scheme, host, port: url.port(), path: url.path(), headers }
    }

    #[cfg(feature = "tower")]
    pub(crate) fn of_http<B>(request: &'a http::Request<B>) -> Self {
        let (method, uri, headers) = (request.method(), request.uri(), request.headers());
        // Taking an authority apart is slow, and most are only a host.
        let (host, port) = match uri.authority().map(http::uri::Authority::as_str) {
            Some(it) if it.bytes().any(|byte| matches!(byte, b':' | b'@')) => {
                (uri.host(), uri.port_u16())
            }
            host => (host, None),
        };
        let scheme = uri.scheme_str();
        Self { method, scheme, host, port, path: uri.path(), headers }
    }

    /// The method.
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The default name, such as `https://rates.example` or `http://[::1]:8080`: in lower case,
    /// with no default port and no final dot. `None` for a URI that is only a path.
    pub fn origin(&self) -> Option<String> {
        let (scheme, host) = (self.scheme?, self.host?);
        let mut origin = String::with_capacity(scheme.len() + host.len() + "://:65535".len());
        origin.push_str(scheme);
        origin.push_str("://");
        origin.push_str(host.strip_suffix('.').unwrap_or(host));
        origin.make_ascii_lowercase();
        match (&origin[..scheme.len()], self.port) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => {}
            (_, Some(port)) => push_port(&mut origin, port),
        }
        Some(origin)
    }

    /// The scheme, the host and the port, as far as they are known.
    pub(super) fn server(&self) -> (Option<&'a str>, Option<&'a str>, Option<u16>) {
        let usual_port = self.scheme.map(|scheme| if scheme == "https" { 443 } else { 80 });
        (self.scheme, self.host, self.port.or(usual_port))
    }

    /// The path, with no query.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// The headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }
}

/// `write!` would take longer than all the rest of finding a breaker.
fn push_port(origin: &mut String, port: u16) {
    let powers = [10_000, 1_000, 100, 10, 1].into_iter().filter(|power| *power <= port.max(1));
    origin.push(':');
    origin.extend(powers.map(|power| char::from(b'0' + (port / power % 10) as u8)));
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut target = f.debug_struct("Target");
        target.field("method", self.method).field("origin", &self.origin()).finish_non_exhaustive()
    }
}

#[cfg(all(test, feature = "tower"))]
mod tests {
    use super::*;

    fn origin(uri: &str) -> Option<String> {
        Target::of_http(&http::Request::get(uri).body(()).unwrap()).origin()
    }

    #[test]
    fn an_origin_has_the_host_and_any_unusual_port_and_no_credentials() {
        for uri in
            ["https://a.test/x", "https://A.test.:443", "https://u:p@a.test", "https://u@a.test"]
        {
            assert_eq!(origin(uri).unwrap(), "https://a.test");
        }
        for host in ["a.test", "[::1]"] {
            for port in ["", ":0", ":9", ":10", ":443", ":1000", ":8080", ":65535"] {
                let uri = format!("http://{host}{port}");
                assert_eq!(origin(&uri), Some(uri));
            }
        }
        assert_eq!(origin("/path"), None);
    }
}
