//! The client's breakers, its detectors and its errors.

use std::time::Duration;

use fleetbreak::http::{Client, Error, ErrorKind, Guard, Phase};
use fleetbreak::{Fleet, MemoryStore, Policy, State, Trip};
use reqwest::dns::{Name, Resolve, Resolving};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::rig::{OPEN_FOR, Rig, builder, patiently, printed, reqwest_client};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::support::{ms, secs};
use crate::upstream::{DeadPort, Upstream, hang_up, json, reply, stall, status};

/// Fails every lookup without asking anyone.
struct NoHosts;

impl Resolve for NoHosts {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(async { Err("no such host".into()) })
    }
}

fn without_dns(guard: impl Into<Guard>) -> Client {
    builder(guard).dns_resolver(NoHosts).build().unwrap()
}

async fn names(fleet: &Fleet) -> Vec<String> {
    fleet.flush().await;
    fleet.list().await.unwrap().into_iter().map(|snapshot| snapshot.name).collect()
}

fn fragile() -> Policy {
    Policy::builder().trip(Trip::failure_count(1)).open_for(secs(3600)).build().unwrap()
}

#[tokio::test]
async fn a_breaker_is_named_by_its_normalised_origin() {
    let rig = Rig::new();
    let client = without_dns(&rig.fleet);
    for url in [
        "https://rates.test/a?key=1",
        "HTTPS://user:secret@Rates.TEST.:443/b#c",
        "https://rates.test:8443",
        "http://rates.test:80",
        "http://bücher.test",
    ] {
        client.get(url).send().await.unwrap_err();
    }
    let http = ["http://rates.test", "http://xn--bcher-kva.test"];
    let https = ["https://rates.test", "https://rates.test:8443"];
    assert_eq!(names(&rig.fleet).await, [http, https].concat());
}

#[tokio::test]
async fn a_resolver_and_scopes_make_breakers_of_their_own() {
    let rig = Rig::new();
    let guard = Guard::new(&rig.fleet).policy(fragile()).scope("shop");
    let client =
        without_dns(guard.named_by(|it| (it.path() == "/search").then(|| "search".into())));
    let is_rejected = async |request: fleetbreak::http::RequestBuilder| {
        request.send().await.unwrap_err().rejection().is_some()
    };
    assert!(!is_rejected(client.get("http://a.test/search")).await);
    assert!(is_rejected(client.get("http://b.test/search")).await);
    assert!(!is_rejected(client.get("http://a.test/search").scope("acme")).await);
    assert!(!is_rejected(client.get("http://a.test/other")).await);
    assert_eq!(names(&rig.fleet).await, ["http://a.test#shop", "search#acme", "search#shop"]);
}

#[tokio::test]
async fn the_number_of_breakers_is_bounded_and_an_open_one_still_rejects() {
    let clock = fleetbreak::ManualClock::new();
    let fleet = Fleet::builder(MemoryStore::with_clock(clock.clone())).clock(clock);
    let fleet = fleet.max_breakers(8).build();
    let client = without_dns(Guard::new(&fleet).policy(fragile()));
    let origins: Vec<_> = (0..100).map(|host| format!("http://h{host}.test")).collect();
    for origin in &origins {
        assert_eq!(client.get(origin).send().await.unwrap_err().phase(), Some(Phase::Dns));
    }
    assert!(origins.iter().filter(|origin| fleet.get(origin).is_some()).count() <= 8);
    assert!(client.get(&origins[0]).send().await.unwrap_err().rejection().is_some());
}

#[tokio::test]
async fn a_5xx_is_a_failure_unread_and_still_reaches_the_caller() {
    let rig = Rig::new();
    let upstream = Upstream::start([status(503), status(404), status(429), status(200)]).await;
    let client = rig.client();
    let failing = client.get(&upstream.url).send().await.unwrap();
    assert_eq!(rig.tally().await, (0, 1));
    assert_eq!((failing.status().as_u16(), failing.text().await.unwrap()), (503, "body".into()));
    for _ in 0..3 {
        client.get(&upstream.url).send().await.unwrap();
    }
    assert_eq!(rig.tally().await, (2, 1));
    assert!(upstream.requests()[0].contains("user-agent: fleetbreak/"));
    assert!(rig.breaker.snapshot().await.latency.is_some());
}

#[tokio::test]
async fn an_upstream_that_recovers_to_only_404_closes_the_circuit() {
    let rig = Rig::opening_at(1);
    let (client, upstream) = (rig.client(), Upstream::start([status(500), status(404)]).await);
    client.get(&upstream.url).send().await.unwrap();
    let error = client.get(&upstream.url).send().await.unwrap_err();
    assert!(error.rejection().is_some() && error.retry_after() == Some(OPEN_FOR), "{error:?}");

    rig.clock.advance(OPEN_FOR);
    client.get(&upstream.url).fetch_json::<u32>().await.unwrap_err();
    assert_eq!((rig.state().await, upstream.hits()), (State::Closed, 2));
}

#[tokio::test]
async fn a_status_list_replaces_the_detector() {
    let rig = Rig::new();
    let client = builder(rig.guard().failure_statuses([429])).build().unwrap();
    let upstream = Upstream::start([status(500), status(429)]).await;
    client.get(&upstream.url).send().await.unwrap();
    assert_eq!(rig.tally().await, (1, 0));
    client.get(&upstream.url).send().await.unwrap();
    assert_eq!(rig.tally().await, (1, 1));
}

#[tokio::test]
async fn a_detector_sees_a_body_that_the_caller_has_yet_to_read() {
    let rig = Rig::new();
    let guard = rig.guard().failure_if_body(|_, _, body| body == br#""busy""#);
    let client = builder(guard).build().unwrap();
    let upstream = Upstream::start([json(r#""busy""#), json("1"), json("<html>")]).await;
    let busy = client.get(&upstream.url).send().await.unwrap();
    assert_eq!((rig.tally().await, busy.content_length()), ((0, 1), Some(6)));
    assert_eq!(busy.json::<String>().await.unwrap(), "busy");
    client.get(&upstream.url).fetch_json::<u32>().await.unwrap();
    client.get(&upstream.url).fetch_json::<u32>().await.unwrap_err();
    assert_eq!(rig.tally().await, (1, 2));
}

/// An `https` URL whose server reads the client's hello, sends `answer` and hangs up.
async fn not_tls(answer: &'static [u8]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 8192]).await.unwrap() > 0);
        stream.write_all(answer).await.unwrap();
    });
    url
}

#[tokio::test]
async fn an_error_says_which_phase_failed_and_holds_no_secret() {
    let rig = Rig::new();
    let (client, dead) = (without_dns(rig.guard()), DeadPort::new());
    for (url, phase) in [
        ("http://rates.test".into(), Phase::Dns),
        (dead.url.clone(), Phase::Connect),
        (not_tls(b"HTTP/1.1 400 Bad Request\r\n\r\n").await, Phase::Tls),
        (not_tls(b"").await, Phase::Tls),
        (Upstream::start([hang_up()]).await.url, Phase::Response),
        (Upstream::start([crate::upstream::cut_short()]).await.url, Phase::Body),
    ] {
        let url = url.replace("://", "://user:hunter2@") + "/?key=hunter2";
        let request = client.get(url).header("x-key", "hunter2");
        assert!(!format!("{client:?} {request:?}").contains("hunter2"));
        let error = request.fetch_json::<u32>().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Transport(phase), "{error:?}");
        assert!(!printed(&error).contains("hunter2"), "{error:?}");
    }
    assert_eq!(rig.tally().await, (0, 6));
}

#[tokio::test]
async fn a_response_is_awaited_for_thirty_seconds_also_on_the_users_own_client() {
    let rig = Rig::new();
    let wrapped = builder(rig.guard()).wrap(reqwest_client()).unwrap();
    for client in [rig.client(), wrapped] {
        let upstream = Upstream::start([stall()]).await;
        let error =
            rig.stall(client.get(&upstream.url).send(), upstream.has_seen(1), secs(30)).await;
        let error = error.unwrap_err().to_string();
        assert_eq!(error, "upstream: timed out while waiting for the response");
    }
    let counts = rig.counts().await;
    assert_eq!((counts.failed, counts.get("timed_out")), (2, 2));
}

#[tokio::test]
async fn a_handshake_that_stalls_times_out_while_connecting_under_either_limit() {
    let rig = Rig::new();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    let mut kept = None;
    let accepted = async { kept = Some(silent.accept().await.unwrap()) };
    let error = rig.stall(rig.client().get(&url).timeout(secs(1)).send(), accepted, secs(1)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::TimedOut(Phase::Connect));

    let client = builder(rig.guard()).connect_timeout(ms(50)).build().unwrap();
    let error = patiently(client.get(&url).send()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut(Phase::Connect));
}

#[tokio::test]
async fn a_lookup_that_stalls_is_named_under_either_limit() {
    struct Silent;

    impl Resolve for Silent {
        fn resolve(&self, _: Name) -> Resolving {
            Box::pin(std::future::pending())
        }
    }

    let rig = Rig::new();
    let hasty = builder(rig.guard()).dns_resolver(Silent).connect_timeout(ms(20)).build().unwrap();
    let error = patiently(hasty.get("http://rates.test").send()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut(Phase::Dns));

    let client = builder(rig.guard()).dns_resolver(Silent).timeout(secs(1)).build().unwrap();
    let error = rig.finish(client.get("http://rates.test").send()).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut(Phase::Dns));
}

#[tokio::test]
async fn the_systems_resolver_is_the_default() {
    let (rig, upstream) = (Rig::new(), Upstream::start([status(200)]).await);
    let url = upstream.url.replace("127.0.0.1", "localhost");
    assert_eq!(rig.client().get(url).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_upstream_that_hangs_under_the_callers_own_timeout_opens_the_circuit() {
    let rig = Rig::with(Policy::default());
    let (client, upstream) = (rig.client(), Upstream::start([stall()]).await);
    for call in 1..=200 {
        tokio::select! {
            result = client.get(&upstream.url).send() => {
                return assert!(result.unwrap_err().rejection().is_some() && call > 8);
            }
            () = async { upstream.has_seen(call).await; rig.clock.advance(ms(200)) } => {}
        }
    }
    panic!("the circuit never opened");
}

#[tokio::test]
async fn the_callers_mistakes_do_not_count_against_the_upstream() {
    let rig = Rig::opening_at(1);
    let (client, upstream) = (rig.client(), Upstream::start([status(200)]).await);
    let broken = futures_util::stream::iter([Ok("a"), Err(std::io::Error::other("disk"))]);
    for request in [
        client.get("not a url"),
        client.get("ftp://user:hunter2@127.0.0.1/"),
        client.get(&upstream.url).header("x-key", "hunter2\n"),
        client.get(&upstream.url).timeout(Duration::MAX),
        client.put(&upstream.url).body(reqwest::Body::wrap_stream(broken)),
    ] {
        let error = request.send().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRequest, "{error:?}");
        assert!(!printed(&error).contains("hunter2"));
    }
    let error = client.get(&upstream.url).scope("x".repeat(300)).send().await.unwrap_err();
    assert_eq!((error.kind(), rig.tally().await), (ErrorKind::NoBreaker, (0, 0)));
    let error = builder(rig.guard()).connect_timeout(Duration::ZERO).build().unwrap_err();
    assert!(error.to_string().contains("`connect_timeout`"));
}

#[tokio::test]
async fn a_fallback_answers_for_the_upstream_but_not_for_a_bad_request() {
    let rig = Rig::new();
    let upstream = Upstream::start([status(500), status(500), status(400)]).await;
    let client = rig.client();
    let or_status = async |error: &Error| error.status().map(u16::from).ok_or("no status");
    let spawned = tokio::spawn(client.get(&upstream.url).fetch_json_or(or_status));
    assert_eq!(spawned.await.unwrap().unwrap(), 500);

    let or_fail = async |_: &Error| Err::<u16, _>("no cache");
    let error = client.get(&upstream.url).fetch_json_or(or_fail).await.unwrap_err();
    assert_eq!(error.status().unwrap(), 500);
    assert_eq!(error.fallback_error().unwrap().to_string(), "no cache");
    let error = client.get(&upstream.url).fetch_json_or(or_status).await.unwrap_err();
    assert!(error.fallback_error().is_none());
    let counts = rig.counts().await;
    assert_eq!((counts.get("fallback_succeeded"), counts.get("fallback_failed")), (1, 1));
}

#[tokio::test]
async fn a_shared_retry_after_holds_another_worker_off_up_to_the_cap() {
    let redis = Redis::start();
    for (code, asked, at_most) in [(429, "600", 600), (503, "99999", 900)] {
        let upstream = Upstream::start([reply(code, &[("retry-after", asked)], "")]).await;
        let fleets = [redis.fleet(), redis.fleet(), redis.fleet()];
        let [plain, sharing, other] = fleets.each_ref().map(Guard::new);
        for guard in [plain, sharing.share_retry_after(secs(900))] {
            let response = builder(guard).build().unwrap().get(&upstream.url).send().await;
            assert_eq!(response.unwrap().status(), code);
        }
        let error = builder(other).build().unwrap().get(&upstream.url).send().await.unwrap_err();
        let left = error.rejection().unwrap().retry_after();
        assert!((secs(at_most - 60)..=secs(at_most + 1)).contains(&left), "{left:?}");
        assert_eq!(upstream.hits(), 2);
        fleets.iter().for_each(assert_no_store_errors);
    }
}

#[tokio::test]
async fn every_future_of_the_client_can_be_spawned() {
    let rig = Rig::new();
    let (client, upstream) = (rig.client(), Upstream::start([json("7")]).await);
    let send = async || tokio::spawn(client.get(&upstream.url).send()).await.unwrap().unwrap();
    let checked = tokio::spawn(send().await.error_for_status()).await.unwrap().unwrap();
    assert_eq!(tokio::spawn(checked.json::<u32>()).await.unwrap().unwrap(), 7);
    assert_eq!(tokio::spawn(send().await.text()).await.unwrap().unwrap(), "7");
    assert_eq!(tokio::spawn(send().await.bytes()).await.unwrap().unwrap(), "7");
    let request = reqwest::Request::new(reqwest::Method::GET, upstream.url.parse().unwrap());
    let fetched = tokio::spawn(client.prepare(request).fetch_json::<u32>()).await.unwrap();
    assert_eq!(fetched.map_err(anyhow::Error::new).unwrap(), 7);
}

#[tokio::test]
async fn a_callers_own_short_timeout_is_not_the_upstreams_failure() {
    let rig = Rig::opening_at(1);
    let upstream = Upstream::start([stall(), crate::upstream::drip(1), stall()]).await;
    let get = || rig.client().get(&upstream.url).timeout(ms(10)).send();
    let error = rig.stall(get(), upstream.has_seen(1), ms(10)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut(Phase::Response));
    rig.stall(get().await.unwrap().bytes(), async {}, ms(10)).await.unwrap_err();

    let stack = reqwest_middleware::ClientBuilder::new(reqwest_client());
    let stack = stack.with(fleetbreak::http::BreakerMiddleware::new(rig.guard())).build();
    assert!(stack.get(&upstream.url).timeout(ms(10)).send().await.unwrap_err().is_timeout());
    let counts = rig.counts().await;
    assert_eq!((counts.dropped, counts.failed, rig.state().await), (3, 0, State::Closed));
}

#[tokio::test]
async fn failures_are_labelled_by_their_kind_and_never_by_their_text() {
    let rig = Rig::new();
    let secret = reply(503, &[], "password=hunter2");
    let upstream =
        Upstream::start([secret, status(503), status(404), status(429), hang_up()]).await;
    let (client, dead) = (without_dns(rig.guard()), DeadPort::new());
    for url in [&*upstream.url; 5].into_iter().chain([&*dead.url, "http://rates.test"]) {
        let _ = client.get(url).send().await;
    }
    rig.fleet.flush().await;
    let failures = rig.breaker.snapshot().await.failures;
    let seen: Vec<_> = failures.iter().map(|it| (&*it.label, it.count)).collect();
    let once = ["connect error", "dns error", "status 429", "transport error"].map(|it| (it, 1));
    assert_eq!((seen[0], &seen[1..]), (("status 503", 2), &once[..]));
}
