//! Which requests may be sent again, and when.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName};

pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Whether the request does no harm if it is applied twice.
#[cfg(any(feature = "middleware", feature = "tower"))]
pub(crate) fn is_safe(method: &http::Method, headers: &HeaderMap) -> bool {
    method.is_idempotent() || has_key(headers)
}

pub(super) fn has_key(headers: &HeaderMap) -> bool {
    headers.get(IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
}

/// The request for this attempt. It leaves a copy for the next, if one is wanted and can be made.
#[cfg(feature = "http")]
pub(super) fn take_request(
    next: &mut Option<Box<reqwest::Request>>,
    keep_copy: bool,
) -> Box<reqwest::Request> {
    let request = next.take().expect("an attempt that keeps no copy is not retried");
    if keep_copy {
        *next = request.try_clone().map(Box::new);
    }
    request
}

/// The `Retry-After` header, if it is a count of seconds or a date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text| httpdate::parse_http_date(text).ok();
    let value = text(RETRY_AFTER).filter(|value| !value.is_empty())?;
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    // By the upstream's own clock, if it tells the time: ours may differ.
    let now = text(DATE).and_then(date).unwrap_or_else(SystemTime::now);
    Some(date(value)?.duration_since(now).unwrap_or_default())
}
