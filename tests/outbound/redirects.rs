//! Which redirects the client follows, and what it takes along.

use fleetbreak::http::ErrorKind;
use reqwest::header::{HeaderMap, HeaderValue};

use crate::rig::{Rig, builder, printed};
use crate::upstream::{Upstream, redirect, status};

#[tokio::test]
async fn three_redirects_are_followed_and_a_fourth_is_an_error() {
    let rig = Rig::new();
    let (client, again) = (rig.retrying_client(), || redirect(302, "/next?key=hunter2"));
    let upstream = Upstream::start([again(), again(), again(), status(200), again()]).await;
    assert_eq!(client.get(&upstream.url).send().await.unwrap().url().path(), "/next");
    let error = client.get(&upstream.url).send().await.unwrap_err();
    assert_eq!((error.kind(), upstream.hits()), (ErrorKind::Redirect, 8));
    assert!(
        !printed(&error).contains("hunter2") && !upstream.requests().concat().contains("referer")
    );

    let client = builder(rig.guard()).max_redirects(0).build().unwrap();
    assert_eq!(client.get(&upstream.url).send().await.unwrap().status(), 302);
}

#[tokio::test]
async fn a_key_in_a_header_does_not_follow_a_redirect_to_another_origin() {
    let (rig, other) = (Rig::new(), Upstream::start([status(200)]).await);
    let upstream = Upstream::start([redirect(302, &other.url)]).await;
    let response = rig.client().get(&upstream.url).header("x-api-key", "hunter2").send().await;
    assert_eq!(response.unwrap().status(), 302);

    for is_sensitive in [false, true] {
        let mut key = HeaderValue::from_static("hunter2");
        key.set_sensitive(is_sensitive);
        let defaults = HeaderMap::from_iter([("x-api-key".parse().unwrap(), key)]);
        let client = builder(rig.guard()).configure(|it| it.default_headers(defaults));
        assert_eq!(client.build().unwrap().get(&upstream.url).send().await.unwrap().status(), 302);
    }
    assert_eq!(other.hits(), 0);
}

#[tokio::test]
async fn a_key_follows_a_redirect_on_its_own_origin_or_to_a_trusted_one() {
    let (rig, other) = (Rig::new(), Upstream::start([status(200)]).await);
    let upstream = Upstream::start([redirect(302, "/next"), redirect(302, &other.url)]).await;
    let trusted = reqwest::Url::parse(&other.url).unwrap().origin();
    let client = builder(rig.guard()).trust_redirects_to(move |url| url.origin() == trusted);
    let request = client.build().unwrap().get(&upstream.url).header("x-api-key", "hunter2");
    assert_eq!(request.send().await.unwrap().status(), 200);
    assert!(other.requests()[0].contains("hunter2"));
}

#[tokio::test]
async fn standard_headers_go_to_another_origin_without_the_credentials() {
    let (rig, other) = (Rig::new(), Upstream::start([status(200)]).await);
    let upstream = Upstream::start([redirect(302, &other.url)]).await;
    let pinned =
        builder(rig.guard()).configure(|it| it.resolve("a.test", ([127, 0, 0, 1], 0).into()));
    let request = pinned.build().unwrap().get(&upstream.url).header("range", "bytes=0-");
    let request = request.bearer_auth("hunter2").header("cookie", "hunter2");
    assert_eq!(request.send().await.unwrap().status(), 200);
    assert!(!other.requests()[0].contains("hunter2"));
}

#[tokio::test]
async fn a_redirect_that_is_not_to_http_is_the_upstreams_failure() {
    let (rig, upstream) = (Rig::new(), Upstream::start([redirect(302, "ftp://a.test/")]).await);
    let error = rig.client().get(&upstream.url).send().await.unwrap_err();
    assert_eq!((error.kind(), rig.tally().await), (ErrorKind::Redirect, (0, 1)));
}
