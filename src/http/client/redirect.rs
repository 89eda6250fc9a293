//! Which redirects are followed.
//!
//! On the way to another origin reqwest drops the standard credentials, but not a key in a header of
//! the upstream's own, and it offers no way to drop one. So such a request stays on its origin.

use reqwest::Url;
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;

use super::progress::Progress;

pub(super) type Trust = Box<dyn Fn(&Url) -> bool + Send + Sync>;

/// Sets the policy. Call it once `client` has all its default headers.
pub(super) fn limit(
    client: reqwest::ClientBuilder,
    redirects: usize,
    is_trusted: Trust,
) -> reqwest::ClientBuilder {
    let limit = if redirects == 0 { Policy::none() } else { Policy::limited(redirects) };
    let defaults_can_travel = defaults_can_travel(&client);
    client.redirect(Policy::custom(move |redirect| {
        Progress::update(|progress| progress.was_redirected = true);
        let to = redirect.url();
        let is_safe = defaults_can_travel && Progress::current().can_travel
            || redirect.previous().first().is_some_and(|from| is_same_site(from, to))
            || is_trusted(to);
        if is_safe { limit.redirect(redirect) } else { redirect.stop() }
    }))
}

/// Whether a request with these headers tells another origin no secret.
pub(super) fn can_travel(headers: &HeaderMap) -> bool {
    headers.keys().all(|name| is_harmless(name.as_str()))
}

fn is_harmless(header: &str) -> bool {
    let is_dropped = matches!(header, "authorization" | "cookie" | "proxy-authorization");
    is_dropped
        || matches!(header, "accept" | "cache-control" | "range" | "user-agent")
        || ["accept-", "content-", "if-"].iter().any(|family| header.starts_with(family))
}

/// Only its `Debug` output shows a builder's default headers, each as `"name": value`. If that
/// changes, not even the user agent is found, and the answer is no.
fn defaults_can_travel(client: &reqwest::ClientBuilder) -> bool {
    let text = format!("{client:?}");
    // A list belongs to a DNS override.
    let keys =
        text.match_indices("\": ").filter(|(at, end)| !text[at + end.len()..].starts_with('['));
    let names: Vec<_> = keys.filter_map(|(at, _)| text[..at].rsplit('"').next()).collect();
    names.contains(&"user-agent") && names.into_iter().all(is_harmless)
}

/// The same origin, or its move from `http` to `https`.
fn is_same_site(from: &Url, to: &Url) -> bool {
    let is_upgrade = to.scheme() == "https" && from.port().is_none() && to.port().is_none();
    from.origin() == to.origin() || is_upgrade && from.host() == to.host()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_to_https_stays_on_the_site_and_a_downgrade_does_not() {
        let stays =
            |from: &str, to: &str| is_same_site(&from.parse().unwrap(), &to.parse().unwrap());
        assert!(stays("http://a.test/x", "https://a.test/y"));
        assert!(!stays("https://a.test", "http://a.test"));
        assert!(!stays("http://a.test", "https://b.test"));
        assert!(!stays("https://a.test", "https://a.test:8443"));
    }
}
