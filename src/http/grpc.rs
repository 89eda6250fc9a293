//! The little of gRPC that shows at the HTTP level.

use http::{HeaderMap, HeaderName, StatusCode};

use crate::Outcome;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");

const UNKNOWN: u16 = 2;
const DEADLINE_EXCEEDED: u16 = 4;
const INTERNAL: u16 = 13;
const UNAVAILABLE: u16 = 14;
const DATA_LOSS: u16 = 15;

/// What the `grpc-status` in these headers or trailers says, if there is one.
pub(super) fn outcome(headers: &HeaderMap) -> Option<Outcome> {
    let code = headers.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
    Some(match code.unwrap_or(UNKNOWN) {
        UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE | DATA_LOSS => Outcome::Failure,
        _ => Outcome::Success,
    })
}

/// The outcome of a call, if its response has ended it at the headers.
pub(super) fn early_outcome(status: StatusCode, headers: &HeaderMap) -> Option<Outcome> {
    // A proxy's reply has no `grpc-status`, and clients map its HTTP status to one.
    outcome(headers).or(match status.as_u16() {
        200 => None,
        401 | 403 | 404 => Some(Outcome::Success),
        _ => Some(Outcome::Failure),
    })
}

/// Whether a request is gRPC. gRPC-Web is not: its trailers are inside its body.
#[cfg(feature = "tower")]
#[inline]
pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    let rest = content_type.and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// A rejection as a server would send it, which every client reads as `Unavailable`.
#[cfg(feature = "tower")]
pub(super) fn unavailable<B>(rejected: crate::Rejected, no_body: B) -> http::Response<B> {
    use http::HeaderValue;

    let mut response = http::Response::new(no_body);
    let pushback = u64::try_from(rejected.retry_after().as_millis()).unwrap_or(u64::MAX);
    let headers = response.headers_mut();
    headers.insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(STATUS, UNAVAILABLE.into());
    headers.insert("grpc-retry-pushback-ms", pushback.into());
    if let Ok(message) = HeaderValue::try_from(rejected.refusal().to_string()) {
        headers.insert("grpc-message", message);
    }
    response.extensions_mut().insert(rejected);
    response
}
