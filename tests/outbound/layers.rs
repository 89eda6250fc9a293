//! The tower layers.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::panic::AssertUnwindSafe;
use std::task::{Context, Poll};

use fleetbreak::http::tower::{BreakerLayer, HttpLayer, LayerError};
use fleetbreak::tower::ResponseBody;
use fleetbreak::{CallError, Outcome, State};
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::commands::fail;
use crate::rig::{AT_ONCE, OPEN_FOR, Rig, patiently, reqwest_client};
use crate::support::ms;
use crate::upstream::{DeadPort, Upstream, cut_short, json, reply, status};

pub type Transport = BoxCloneService<Request<String>, Response<reqwest::Body>, BoxError>;

/// A real HTTP client as a tower service.
pub fn transport() -> Transport {
    let client = reqwest_client();
    BoxCloneService::new(service_fn(move |request: Request<String>| {
        let client = client.clone();
        async move { Ok(client.execute(request.try_into()?).await?.into()) }
    }))
}

/// A layer's response as reqwest's, so that a test can read it like any other interface's.
pub fn whole(response: Response<ResponseBody<reqwest::Body>>) -> reqwest::Response {
    response.map(|body| reqwest::Body::wrap(body.boxed())).into()
}

pub fn get(url: &str) -> Request<String> {
    Request::get(url).body(String::new()).unwrap()
}

/// Answers with the result that it is asked for. It is not `Clone`.
struct Echo(Result<u32, &'static str>);

fn echo(Echo(result): Echo) -> Ready<Result<u32, &'static str>> {
    ready(result)
}

#[derive(Clone)]
struct NeverReady;

impl Service<()> for NeverReady {
    type Response = ();
    type Error = Infallible;
    type Future = Ready<Result<(), Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Pending
    }

    fn call(&mut self, (): ()) -> Self::Future {
        panic!("called before it was ready")
    }
}

#[tokio::test]
async fn one_layer_applied_twenty_times_is_one_circuit() {
    let rig = Rig::opening_at(20);
    let layer = BreakerLayer::new(rig.breaker.clone());
    for _ in 0..20 {
        let call = tokio::spawn(layer.layer(service_fn(echo)).oneshot(Echo(Err("down"))));
        assert_eq!(call.await.unwrap(), Err(CallError::Failed("down")));
    }
    assert!(layer.layer(service_fn(echo)).oneshot(Echo(Ok(1))).await.unwrap_err().is_rejected());
}

#[tokio::test]
async fn the_rejection_of_a_breaker_further_in_is_not_a_failure() {
    let (rig, open) = (Rig::new(), Rig::opening_at(1));
    open.breaker.call(fail).await.unwrap_err();
    let outer = BreakerLayer::new(rig.breaker.clone());
    let inner = BreakerLayer::new(open.breaker.clone());

    outer.layer(inner.layer(service_fn(|()| fail()))).oneshot(()).await.unwrap_err();
    let boxed = inner.layer(service_fn(echo)).map_err(BoxError::from);
    outer.layer(boxed).oneshot(Echo(Ok(1))).await.unwrap_err();
    let (client, dead) = (open.client(), DeadPort::new());
    outer.layer(service_fn(|()| client.get(&dead.url).send())).oneshot(()).await.unwrap_err();
    let counts = rig.counts().await;
    assert_eq!((counts.failed, counts.ignored), (0, 3));
}

#[tokio::test]
async fn a_classifier_judges_any_services_results() {
    let rig = Rig::new();
    let layer =
        BreakerLayer::new(rig.breaker.clone()).classify(|it: &Result<u32, &str>| match it {
            Ok(0) => Outcome::Failure,
            Ok(_) => Outcome::Success,
            Err(_) => Outcome::Ignored,
        });
    for result in [Ok(0), Ok(1), Ok(2), Err("mine")] {
        let answer = layer.layer(service_fn(echo)).oneshot(Echo(result)).await;
        assert_eq!(answer, result.map_err(CallError::Failed));
    }
    assert_eq!(rig.tally().await, (2, 1));
}

#[tokio::test]
async fn the_inner_service_is_made_ready_before_each_call() {
    let rig = Rig::new();
    // It panics if it is called unready, and is unready while a call is out.
    let strict = ConcurrencyLimit::new(service_fn(echo), 1);
    let mut service = BreakerLayer::new(rig.breaker.clone()).layer(strict);
    for _ in 0..50 {
        let first = service.ready().await.unwrap().call(Echo(Ok(1)));
        let mut second = Box::pin(service.ready().await.unwrap().call(Echo(Ok(2))));
        assert!((&mut second).now_or_never().is_none());
        assert_eq!((first.await, patiently(second).await), (Ok(1), Ok(2)));
        rig.clock.advance(ms(5));
    }
}

#[tokio::test]
async fn an_open_circuit_rejects_at_once_though_the_inner_service_is_never_ready() {
    let rig = Rig::opening_at(1);
    let service = BreakerLayer::new(rig.breaker.clone()).layer(NeverReady);
    assert!(service.clone().oneshot(()).now_or_never().is_none());
    rig.breaker.call(fail).await.unwrap_err();
    assert!(patiently(service.oneshot(())).await.unwrap_err().is_rejected());
}

#[test]
fn a_rejected_call_gives_back_the_place_that_it_had_in_the_inner_service() {
    // A busy breaker rejects at once, and a quiet one only after it has asked its store.
    for calls in [1, 50] {
        let rig = Rig::opening_at(1);
        let limited = ConcurrencyLimit::new(service_fn(echo), 1);
        let service = BreakerLayer::new(rig.breaker.clone()).layer(limited);
        rig.finish(service.clone().oneshot(Echo(Err("down")))).0.unwrap_err();
        rig.clock.advance(ms(5000));
        let mut idle = [service.clone(), service.clone()];
        for clone in &mut idle {
            for _ in 0..calls {
                assert!(
                    rig.finish((&mut *clone).oneshot(Echo(Ok(1)))).0.unwrap_err().is_rejected()
                );
            }
        }
        rig.clock.advance(OPEN_FOR);
        assert_eq!(rig.finish(service.oneshot(Echo(Ok(1)))).0, Ok(1));
        assert_eq!(rig.finish((&mut idle[0]).oneshot(Echo(Ok(2)))).0, Ok(2));
    }
}

#[test]
fn a_request_with_no_breaker_gives_back_its_place_too() {
    let rig = Rig::new();
    let answer = |_: Request<String>| ready(Ok::<_, Infallible>(Response::new(String::new())));
    let mut idle = HttpLayer::new(&rig.fleet).layer(ConcurrencyLimit::new(service_fn(answer), 1));
    rig.finish((&mut idle).oneshot(get("/only/a/path"))).0.unwrap_err();
    rig.finish(idle.clone().oneshot(get("http://rates.test/"))).0.unwrap();
}

#[tokio::test]
async fn a_panic_in_the_inner_service_is_a_failure() {
    let rig = Rig::new();
    let panics = service_fn(async |()| -> Result<(), ()> { panic!("on purpose") });
    let call = BreakerLayer::new(rig.breaker.clone()).layer(panics).oneshot(());
    assert!(AssertUnwindSafe(call).catch_unwind().await.is_err());
    assert_eq!(rig.tally().await, (0, 1));
}

#[test]
fn a_healthy_call_on_a_busy_breaker_allocates_nothing() {
    let rig = Rig::new();
    let mut any = BreakerLayer::new(rig.breaker.clone()).layer(service_fn(echo));
    let answer = |_: Request<()>| ready(Ok::<_, Infallible>(Response::new(String::new())));
    let mut http = HttpLayer::new(rig.guard()).layer(service_fn(answer));
    for _ in 0..100 {
        rig.finish((&mut any).oneshot(Echo(Ok(1)))).0.unwrap();
        rig.finish(http.ready().then(|it| it.unwrap().call(Request::new(())))).0.unwrap();
        rig.clock.advance(ms(2));
    }
    let allocations = allocation_counter::measure(|| {
        any.ready()
            .now_or_never()
            .unwrap()
            .unwrap()
            .call(Echo(Ok(1)))
            .now_or_never()
            .unwrap()
            .unwrap();
        let ready = http.ready().now_or_never().unwrap().unwrap();
        ready.call(Request::new(())).now_or_never().unwrap().unwrap();
    });
    assert_eq!(allocations.count_total, 0);
    assert_eq!(rig.finish(rig.tally()).0, (202, 0));
}

#[tokio::test]
async fn a_500_inside_ok_a_broken_body_and_an_error_are_failures() {
    let (rig, dead) = (Rig::opening_at(3), DeadPort::new());
    let upstream = Upstream::start([status(404), status(500), cut_short()]).await;
    let service = HttpLayer::new(rig.guard()).layer(transport());
    let call = async |url| tokio::spawn(service.clone().oneshot(get(url))).await.unwrap();

    let body = call(&upstream.url).await.unwrap().into_body().collect().await.unwrap();
    assert_eq!(body.to_bytes(), "body");
    assert_eq!(call(&upstream.url).await.unwrap().status(), 500);
    call(&upstream.url).await.unwrap().into_body().collect().await.unwrap_err();
    assert_eq!((rig.tally().await, upstream.hits()), ((1, 2), 3), "nothing is retried");
    assert!(matches!(call(&dead.url).await, Err(LayerError::Failed(_))));
    assert!(matches!(call(&upstream.url).await, Err(LayerError::Rejected(_))));
}

#[tokio::test]
async fn the_layer_names_breakers_as_the_client_does() {
    let rig = Rig::new();
    let answer = |_: Request<String>| ready(Ok::<_, Infallible>(Response::new(String::new())));
    let service = HttpLayer::new(&rig.fleet).layer(service_fn(answer));
    service.clone().oneshot(get("https://user:secret@Rates.TEST:443/a?key=1")).await.unwrap();
    service.clone().oneshot(get("http://[::1]:8080/")).await.unwrap();
    assert!(
        ["https://rates.test", "http://[::1]:8080"].iter().all(|it| rig.fleet.get(it).is_some())
    );
    let error = service.oneshot(get("/only/a/path")).await.unwrap_err();
    assert!(
        matches!(error, LayerError::NoBreaker(why) if why.to_string().contains("Guard::named"))
    );
}

#[tokio::test]
async fn errors_that_are_not_the_upstreams_can_be_ignored() {
    let rig = Rig::new();
    let refuse = |_: Request<String>| ready(Err::<Response<String>, _>(std::fmt::Error));
    let layer = HttpLayer::new(rig.guard()).ignore_errors_if(|error| error.is::<std::fmt::Error>());
    layer.layer(service_fn(refuse)).oneshot(get("/")).await.unwrap_err();
    assert_eq!((rig.tally().await, rig.counts().await.ignored), ((0, 0), 1));
}

#[tokio::test]
async fn a_detector_sees_the_body_as_it_passes() {
    let (rig, upstream) = (Rig::new(), Upstream::start([json("busy"), json("fine")]).await);
    let layer = HttpLayer::new(rig.guard().failure_if_body(|_, _, body| body == b"busy"));
    for expected in ["busy", "fine"] {
        let response = layer.layer(transport()).oneshot(get(&upstream.url)).await.unwrap();
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), expected);
    }
    assert_eq!(rig.tally().await, (1, 1));
}

#[tokio::test]
async fn two_layers_in_one_stack_share_a_breaker_and_recover() {
    let (rig, upstream) = (Rig::opening_at(1), Upstream::start([status(500), status(200)]).await);
    let layer = HttpLayer::new(rig.guard());
    let service = layer.layer(layer.layer(transport()));
    service.clone().oneshot(get(&upstream.url)).await.unwrap();
    assert_eq!(rig.state().await, State::Open);
    rig.clock.advance(OPEN_FOR);
    service.oneshot(get(&upstream.url)).await.unwrap();
    assert_eq!(rig.state().await, State::Closed);
}

#[tokio::test]
async fn the_layer_retries_when_asked_and_only_what_is_safe() {
    let (rig, upstream) = (Rig::new(), Upstream::start([status(503)]).await);
    let service = HttpLayer::new(rig.guard()).retry(AT_ONCE).layer(transport());
    assert_eq!(service.clone().oneshot(get(&upstream.url)).await.unwrap().status(), 503);
    assert_eq!(upstream.hits(), 3);
    service.oneshot(Request::post(&upstream.url).body("pay".into()).unwrap()).await.unwrap();
    assert_eq!((upstream.hits(), rig.tally().await), (4, (0, 2)));
}

#[tokio::test]
async fn the_layer_shares_retry_after() {
    let rig = Rig::new();
    let upstream = Upstream::start([reply(429, &[("retry-after", "7")], "")]).await;
    let guard = rig.guard().share_retry_after(ms(5000));
    let service = HttpLayer::new(guard).layer(transport());
    service.clone().oneshot(get(&upstream.url)).await.unwrap();
    let error = service.oneshot(get(&upstream.url)).await.unwrap_err();
    assert!(matches!(error, LayerError::Rejected(it) if it.retry_after() == ms(5000)));
}
