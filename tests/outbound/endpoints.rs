//! The HTTP client with several base URLs.

use std::error::Error as _;

use fleetbreak::http::{Endpoint, ErrorKind, Method, Retry};
use fleetbreak::{Fleet, Force, Group, Policy, State, Trip};

use crate::rig::{AT_ONCE, Rig, builder, patiently, printed};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{eventually, ms, secs};
use crate::upstream::{DeadPort, Upstream, hang_up, json, redirect, reply, stall, status};

/// Their breakers are called `0`, `1` and so on.
fn in_order(fleet: &Fleet, endpoints: impl IntoIterator<Item = Endpoint>) -> Group<Endpoint> {
    let breaker = |nth: usize| fleet.breaker(nth.to_string(), Policy::default()).unwrap();
    Group::in_order((0..).map(breaker).zip(endpoints)).unwrap()
}

fn at(url: impl AsRef<str>) -> Endpoint {
    Endpoint::new(url.as_ref()).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_one_dead_replica_of_five_no_post_fails_and_the_fleet_learns_to_skip_it() {
    let (redis, dead) = (Redis::start(), DeadPort::new());
    let mut live = Vec::new();
    for _ in 0..4 {
        live.push(Upstream::start([json("1")]).await);
    }
    let policy = Policy::builder().trip(Trip::failure_count(3)).open_for(secs(600));
    let policy = policy.window(fleetbreak::Window::sliding(secs(600))).build().unwrap();
    let workers = [redis.fleet(), redis.fleet()].map(|fleet| {
        let urls = [&dead.url].into_iter().chain(live.iter().map(|it| &it.url));
        let members = urls.map(|url| (fleet.breaker(url, policy.clone()).unwrap(), at(url)));
        let client = builder(&fleet).retry(Retry::default()).build().unwrap();
        (Group::spread(members).unwrap(), client, fleet)
    });
    let post = async |worker: usize, calls| {
        let (group, client, _) = &workers[worker];
        for _ in 0..calls {
            let post = client.request_on(group, Method::POST, "/orders").body("tea");
            assert_eq!(post.fetch_json::<u32>().await.unwrap(), 1);
        }
    };
    post(1, 5).await;
    post(0, 20).await;
    let dead = &workers[1].0.members()[0].0;
    eventually("the other worker hears of the trip", || dead.state() == State::Open);
    post(1, 20).await;

    assert_eq!(live.iter().map(Upstream::hits).sum::<usize>(), 45, "each was sent once");
    workers[0].2.flush().await;
    let counts = dead.snapshot().await.counts;
    assert_eq!((counts.failed, counts.rejected, counts.get("skipped")), (3, 0, 6));
    workers.iter().for_each(|(.., fleet)| assert_no_store_errors(fleet));
}

#[tokio::test]
async fn a_post_that_may_have_been_sent_moves_on_only_if_it_is_called_idempotent() {
    for failure in [hang_up(), status(503)] {
        let (rig, first) = (Rig::new(), Upstream::start([failure]).await);
        let second = Upstream::start([json("2")]).await;
        let group = in_order(&rig.fleet, [at(&first.url), at(&second.url)]);
        let post = || rig.retrying_client().request_on(&group, Method::POST, "/pay");
        assert!(post().fetch_json::<u32>().await.unwrap_err().may_have_been_sent());
        assert_eq!((first.hits(), second.hits()), (1, 0));
        assert_eq!(post().idempotent().fetch_json::<u32>().await.unwrap(), 2);
    }
}

#[tokio::test]
async fn an_idempotency_key_is_good_among_replicas_but_not_at_another_provider() {
    let (rig, first) = (Rig::new(), Upstream::start([status(503)]).await);
    let second = Upstream::start([json("2")]).await;
    let providers = in_order(&rig.fleet, [at(&first.url), at(&second.url)]);
    let replicas = Group::spread(providers.members().to_vec()).unwrap();
    let pay = |group| {
        let post = rig.retrying_client().request_on(group, Method::POST, "/pay");
        post.idempotency_key("7").fetch_json::<u32>()
    };
    assert_eq!(pay(&providers).await.unwrap_err().attempts(), 3);
    assert_eq!((first.hits(), second.hits()), (3, 0));
    assert_eq!([pay(&replicas).await.unwrap(), pay(&replicas).await.unwrap()], [2, 2]);
    assert_eq!(first.hits(), 4);
}

#[tokio::test]
async fn one_members_pause_does_not_hold_up_a_call_and_is_not_cut_short() {
    let rig = Rig::new();
    let first = Upstream::start([reply(429, &[("retry-after", "600")], "")]).await;
    let second = Upstream::start([status(500), json("2")]).await;
    let group = in_order(&rig.fleet, [at(&first.url), at(&second.url)]);
    let response = rig.retrying_client().request_on(&group, Method::GET, "/").send();
    let response = patiently(response).await.unwrap();
    assert_eq!((response.status().as_u16(), response.attempts(), first.hits()), (200, 3, 1));
}

#[tokio::test]
async fn each_endpoint_gets_its_own_path_headers_and_hooks_and_no_others() {
    let (rig, first) = (Rig::new(), Upstream::start([status(500)]).await);
    let second = Upstream::start([status(500)]).await;
    let signed = at(format!("{}/v1/", first.url)).bearer_auth("first-secret").unwrap();
    let signed = signed.before_attempt(|request, _| {
        request.headers_mut().insert("x-signature", "first-signature".parse()?);
        Ok(())
    });
    let keyed = at(&second.url).header("x-api-key", "second-secret").unwrap();
    let group = in_order(&rig.fleet, [signed, keyed]);
    let request = rig.retrying_client().request_on(&group, Method::GET, "/../rates?to=GBP");
    request.query(&[("from", "EUR")]).header("x-request-id", "7").send().await.unwrap();

    assert_eq!((first.hits(), second.hits()), (2, 1));
    for sent in first.requests() {
        assert!(sent.starts_with("GET /v1/rates?to=GBP&from=EUR "), "{sent}");
        assert!(sent.contains("Bearer first-secret") && sent.contains("first-signature"));
        assert!(sent.contains("x-request-id: 7") && !sent.contains("second"), "{sent}");
    }
    let sent = &second.requests()[0];
    assert!(sent.starts_with("GET /rates?to=GBP&from=EUR "), "{sent}");
    assert!(sent.contains("x-api-key: second-secret") && !sent.contains("first"), "{sent}");
    assert!(!format!("{group:?} {:?}", group.members()).contains("secret"));
}

#[tokio::test]
async fn an_endpoints_key_does_not_follow_a_redirect_to_another() {
    let (rig, second) = (Rig::new(), Upstream::start([json("2")]).await);
    let first = Upstream::start([redirect(307, &second.url)]).await;
    let keyed = at(&first.url).header("x-api-key", "secret").unwrap();
    let group = in_order(&rig.fleet, [keyed, at(&second.url)]);
    let response = rig.retrying_client().request_on(&group, Method::GET, "/").send().await;
    assert_eq!((response.unwrap().status().as_u16(), second.hits()), (307, 0));
}

#[tokio::test]
async fn a_requests_own_credentials_go_only_to_a_group_that_is_trusted_with_them() {
    let (rig, upstream) = (Rig::new(), Upstream::start([json("1")]).await);
    let keyed = at(&upstream.url).header("x-api-key", "its own").unwrap().trusted();
    let wary = in_order(&rig.fleet, [keyed, at(&upstream.url)]);
    for header in ["authorization", "proxy-authorization", "cookie", "x-api-key"] {
        let request = rig.client().request_on(&wary, Method::GET, "/").header(header, "secret");
        let error = request.send().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        let why = error.source().unwrap().to_string();
        assert!(why.contains(&format!("`{header}` could go to \"1\"")), "{why}");
        assert!(!printed(&error).contains("secret"));
    }
    assert_eq!(upstream.hits(), 0);

    let trusted = in_order(&rig.fleet, [at(&upstream.url).trusted()]);
    rig.client().request_on(&trusted, Method::GET, "/").bearer_auth("ada").send().await.unwrap();
    assert!(upstream.requests()[0].contains("Bearer ada"));
}

#[tokio::test]
async fn a_path_cannot_name_another_server() {
    let (rig, ours) = (Rig::new(), Upstream::start([json("1")]).await);
    let other = Upstream::start([json("2")]).await;
    let (group, host) = (in_order(&rig.fleet, [at(&ours.url)]), &other.url["http://".len()..]);
    let get = |path: String| rig.client().request_on(&group, Method::GET, path).fetch_json::<u32>();
    for path in [other.url.clone(), format!("@{host}"), String::new()] {
        let error = get(path).await.unwrap_err();
        assert!(printed(&error).contains("a path that starts with `/`"), "{}", printed(&error));
    }
    for path in [format!("//{host}"), format!("/\\{host}"), format!("/..//{host}")] {
        assert_eq!(get(path).await.unwrap(), 1);
    }
}

#[test]
fn a_bad_endpoint_is_an_error_that_repeats_no_secret() {
    let urls = ["secret", "ftp://a.test/secret", "http://u:secret@a.test", "http://a.test?secret"];
    let headers =
        [at("http://a.test").bearer_auth("secret\n"), at("http://a.test").header(" ", "")];
    for bad in urls.map(Endpoint::new).into_iter().chain(headers) {
        assert!(!printed(&bad.unwrap_err()).contains("secret"));
    }
}

#[tokio::test]
async fn a_rejection_names_its_member_and_a_scope_has_breakers_of_its_own() {
    let (rig, upstream) = (Rig::new(), Upstream::start([json("1")]).await);
    let group = in_order(&rig.fleet, [at(&upstream.url), at(&upstream.url)]);
    group.members()[0].0.back_off(secs(60)).await;
    group.members()[1].0.force(Force::open()).await.unwrap();
    let get = || rig.client().request_on(&group, Method::GET, "/");
    let error = get().send().await.unwrap_err();
    assert_eq!(error.to_string(), "1: the circuit breaker rejected the call");

    assert_eq!(get().scope("acme").fetch_json::<u32>().await.unwrap(), 1);
    assert_eq!(rig.fleet.get("0#acme").unwrap().snapshot().await.counts.succeeded, 1);
}

#[tokio::test]
async fn a_stalled_get_is_hedged_at_its_own_url_or_at_the_next_member() {
    for is_group in [false, true] {
        let (rig, first) = (Rig::new(), Upstream::start([stall(), json("1")]).await);
        let second = Upstream::start([json("2")]).await;
        let members = [(rig.breaker.clone(), at(&first.url))].into_iter();
        let spare = rig.fleet.breaker("spare", Policy::default()).unwrap();
        let group = Group::in_order(members.chain([(spare, at(&second.url))])).unwrap();
        let client = builder(rig.guard()).retry(AT_ONCE.hedge_after(ms(50))).build().unwrap();
        let get = match is_group {
            true => client.request_on(&group, Method::GET, "/"),
            false => client.get(&first.url),
        };
        let answer = rig.stall(get.fetch_json::<u32>(), first.has_seen(1), ms(50)).await;
        assert_eq!(answer.unwrap(), if is_group { 2 } else { 1 });
        let counts = rig.counts().await;
        assert_eq!((counts.failed, counts.dropped, counts.retried), (0, 1, 1));
    }
}

#[tokio::test]
async fn a_post_is_not_hedged() {
    let (rig, upstream) = (Rig::new(), Upstream::start([stall(), json("1")]).await);
    let client = builder(rig.guard()).retry(AT_ONCE.hedge_after(ms(50))).build().unwrap();
    let result = rig.stall(client.post(&upstream.url).send(), upstream.has_seen(1), secs(30)).await;
    assert_eq!((result.unwrap_err().attempts(), rig.counts().await.retried), (1, 0));
}
