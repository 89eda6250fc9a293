//! The little of gRPC that shows at the HTTP level.

use std::time::Duration;

use http::{HeaderMap, HeaderName};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

pub(super) const OK: u16 = 0;
pub(super) const CANCELLED: u16 = 1;
pub(super) const UNKNOWN: u16 = 2;
pub(super) const DEADLINE_EXCEEDED: u16 = 4;
pub(super) const RESOURCE_EXHAUSTED: u16 = 8;
pub(super) const INTERNAL: u16 = 13;
pub(super) const UNAVAILABLE: u16 = 14;
pub(super) const DATA_LOSS: u16 = 15;
const LAST_CODE: u16 = 16;

/// The code in these headers or trailers. Clients read one that they do not know as `Unknown`.
pub(super) fn code(headers: &HeaderMap) -> Option<u16> {
    let code = headers.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
    Some(code.filter(|code| *code <= LAST_CODE).unwrap_or(UNKNOWN))
}

/// The wait that the server asks for. `Some(None)` is a negative or unreadable one, by which it
/// forbids a retry.
pub(super) fn pushback(headers: &HeaderMap) -> Option<Option<Duration>> {
    let millis = headers.get(PUSHBACK)?.to_str().ok().and_then(|millis| millis.parse().ok());
    Some(millis.map(Duration::from_millis))
}

/// The time limit that a caller has put in its request.
#[cfg(feature = "tower")]
pub(super) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Whether a request is gRPC. gRPC-Web is not: its trailers are inside its body.
#[cfg(feature = "tower")]
#[inline]
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    let rest = content_type.and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// A rejection as a server would send it, which every client reads as `Unavailable`.
#[cfg(feature = "tower")]
pub(crate) fn unavailable<B>(rejected: crate::rules::Rejected, no_body: B) -> http::Response<B> {
    let mut response = reply(UNAVAILABLE, &rejected.refusal().to_string(), no_body);
    response.headers_mut().insert(PUSHBACK, rejected.wait().into());
    response.extensions_mut().insert(rejected);
    response
}

/// The same for a tonic client. It keeps the source of an error, and nothing of a response but its
/// headers, so only in this form can the rejection be found in its `Status`.
#[cfg(feature = "tower")]
pub(crate) fn unavailable_status(rejected: crate::rules::Rejected) -> tonic::Status {
    let mut status = tonic::Status::unavailable(rejected.refusal().to_string());
    status.metadata_mut().insert("grpc-retry-pushback-ms", rejected.wait().into());
    status.set_source(std::sync::Arc::new(rejected));
    status
}

/// Our own timeout as a server would send it.
#[cfg(feature = "tower")]
pub(crate) fn deadline_exceeded<B>(no_body: B) -> http::Response<B> {
    reply(DEADLINE_EXCEEDED, "the request timed out", no_body)
}

#[cfg(feature = "tower")]
fn reply<B>(code: u16, message: &str, no_body: B) -> http::Response<B> {
    use http::HeaderValue;

    let mut response = http::Response::new(no_body);
    let headers = response.headers_mut();
    headers.insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(STATUS, code.into());
    if let Ok(message) = HeaderValue::try_from(message) {
        headers.insert("grpc-message", message);
    }
    response
}
