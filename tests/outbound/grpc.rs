//! The layer under a real tonic client.

use fleetbreak::http::tower::{BreakerLayer, HttpLayer, HttpService, LayerErrorKind};
use fleetbreak::http::{Case, Deadline, Treatment};
use fleetbreak::{Clock, Outcome, Refusal, Rejected, Settings, State};
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest as Ask, HealthCheckResponse as Answer};
use tower::{Layer, ServiceExt};

use crate::rig::{AT_ONCE, OPEN_FOR, Rig};
use crate::support::{ms, secs};
use crate::upstream::DeadPort;

/// Ends each call with the code that it names: `check` in the headers, `watch` in the trailers.
struct Obedient;

pub fn ask(code: Code) -> Ask {
    Ask { service: (code as i32).to_string() }
}

fn obey(request: &Request<Ask>) -> Result<Answer, Status> {
    match Code::from_bytes(request.get_ref().service.as_bytes()) {
        Code::Ok => Ok(Answer::default()),
        code => Err(Status::new(code, "as asked")),
    }
}

#[tonic::async_trait]
impl Health for Obedient {
    type WatchStream = BoxStream<'static, Result<Answer, Status>>;

    async fn check(&self, request: Request<Ask>) -> Result<Response<Answer>, Status> {
        if request.get_ref().service == "hang" {
            std::future::pending::<()>().await;
        }
        obey(&request).map(Response::new)
    }

    async fn watch(&self, request: Request<Ask>) -> Result<Response<Self::WatchStream>, Status> {
        let answers = stream::iter([Ok(Answer::default()), obey(&request)]);
        Ok(Response::new(answers.chain(stream::pending()).boxed()))
    }
}

pub fn client(rig: &Rig, url: String) -> HealthClient<HttpService<Channel>> {
    let channel = Endpoint::from_shared(url).unwrap().connect_lazy();
    HealthClient::new(HttpLayer::new(rig.guard()).layer(channel))
}

pub fn serve() -> String {
    serve_on(Server::builder())
}

fn serve_on(server: Server) -> String {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(server.serve_with_incoming(HealthServer::new(Obedient), incoming));
    url
}

#[tokio::test]
async fn the_settings_say_which_codes_are_failures() {
    let rig = Rig::new();
    let file = "default.grpc_failure_codes = ['RESOURCE_EXHAUSTED', 'NotFound']";
    rig.fleet.set_settings(Settings::from_toml(file).unwrap());
    let mut client = client(&rig, serve());
    for code in [Code::ResourceExhausted, Code::Internal] {
        client.check(ask(code)).await.unwrap_err();
    }
    let mut stream = client.watch(ask(Code::NotFound)).await.unwrap().into_inner();
    while stream.message().await.is_ok() {}
    assert_eq!(rig.tally().await, (1, 2));
}

#[test]
fn a_timeout_from_the_settings_arrives_as_deadline_exceeded() {
    let rig = Rig::new();
    rig.fleet.set_settings(Settings::from_toml("default.timeout = '1s'").unwrap());
    let silent = tower::service_fn(|_| {
        std::future::pending::<std::io::Result<http::Response<tonic::body::Body>>>()
    });
    let mut client = HealthClient::new(HttpLayer::new(rig.guard()).layer(silent));
    let status = rig.clock.run(client.check(ask(Code::Ok))).unwrap_err();
    assert_eq!((status.code(), rig.clock.run(rig.tally())), (Code::DeadlineExceeded, (0, 1)));
}

#[tokio::test]
async fn six_codes_are_failures_in_headers_and_in_trailers() {
    let failures = [
        Code::Cancelled,
        Code::Unavailable,
        Code::DeadlineExceeded,
        Code::Internal,
        Code::Unknown,
        Code::DataLoss,
    ];
    let url = serve();
    for code in (1..=16).map(Code::from_i32) {
        let rig = Rig::new();
        let mut client = client(&rig, url.clone());
        client.check(ask(Code::Ok)).await.unwrap();
        assert_eq!(client.check(ask(code)).await.unwrap_err().code(), code);
        let mut stream = client.watch(ask(code)).await.unwrap().into_inner();
        assert!(stream.message().await.unwrap().is_some());
        assert_eq!(stream.message().await.unwrap_err().code(), code);
        let expected = match code {
            Code::ResourceExhausted => (1, 0, 2),
            _ if failures.contains(&code) => (1, 2, 0),
            _ => (3, 0, 0),
        };
        let counts = rig.counts().await;
        assert_eq!(
            (counts.succeeded, counts.failed, counts.get("overloaded")),
            expected,
            "{code:?}"
        );
    }
}

#[tokio::test]
async fn a_dead_server_and_then_the_rejection_both_arrive_as_unavailable() {
    let (rig, dead) = (Rig::opening_at(1), DeadPort::new());
    let mut client = client(&rig, dead.url.clone());
    assert_eq!(client.check(ask(Code::Ok)).await.unwrap_err().code(), Code::Unavailable);
    let status = tokio::spawn(async move { client.check(ask(Code::Ok)).await }).await.unwrap();
    let status = status.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "the circuit is open"));
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "20000");
    assert_eq!(Rejected::find_in(&status).map(|it| it.refusal()), Some(Refusal::Open));
    let forwarded =
        Status::with_metadata(status.code(), status.message(), status.metadata().clone());
    assert_eq!(Rejected::find_in(&forwarded), None);
}

#[tokio::test]
async fn an_endless_stream_closes_the_circuit_with_its_first_message() {
    let rig = Rig::opening_at(1);
    let mut client = client(&rig, serve());
    client.check(ask(Code::Internal)).await.unwrap_err();
    rig.clock.advance(OPEN_FOR);

    let mut stream = client.watch(ask(Code::Ok)).await.unwrap().into_inner();
    assert_eq!(rig.state().await, State::HalfOpen);
    stream.message().await.unwrap();
    assert_eq!(rig.state().await, State::Closed);
}

#[tokio::test]
async fn a_servers_own_timeout_is_a_failure_also_under_a_longer_one_of_the_callers() {
    let rig = Rig::new();
    let mut client = client(&rig, serve_on(Server::builder().timeout(ms(1))));
    let mut limited = Request::new(Ask { service: "hang".into() });
    limited.set_timeout(secs(25));
    for request in [Request::new(Ask { service: "hang".into() }), limited] {
        assert_eq!(client.check(request).await.unwrap_err().code(), Code::Cancelled);
    }
    assert_eq!(rig.tally().await, (0, 2));
}

#[tokio::test]
async fn a_callers_own_short_grpc_timeout_is_a_dropped_call() {
    let (rig, url) = (Rig::new(), serve());
    let channel = Endpoint::from_shared(url).unwrap().connect_lazy().map_request({
        let clock = rig.clock.clone();
        move |request| {
            clock.advance(ms(10));
            request
        }
    });
    let mut request = Request::new(Ask { service: "hang".into() });
    request.set_timeout(ms(10));
    let mut client = HealthClient::new(HttpLayer::new(rig.guard()).layer(channel));
    assert_eq!(client.check(request).await.unwrap_err().code(), Code::Cancelled);
    let counts = rig.counts().await;
    assert_eq!((counts.dropped, counts.finished()), (1, 0));
}

#[tokio::test]
async fn a_guard_and_the_file_change_what_a_code_means_in_headers_and_in_trailers() {
    let rig = Rig::new();
    rig.fleet
        .set_settings(Settings::from_toml("default.grpc_neutral_codes = ['internal']").unwrap());
    let fails = Treatment::new().outcome(Outcome::Failure);
    let guard = rig.guard().treat([Case::Grpc(Code::Aborted as u16)], fails);
    let channel = Endpoint::from_shared(serve()).unwrap().connect_lazy();
    let mut client = HealthClient::new(HttpLayer::new(guard).layer(channel));
    for code in [Code::Aborted, Code::Internal] {
        client.check(ask(code)).await.unwrap_err();
        let mut stream = client.watch(ask(code)).await.unwrap().into_inner();
        while stream.message().await.is_ok() {}
    }
    assert_eq!((rig.tally().await, rig.counts().await.ignored), ((0, 2), 2));
}

#[test]
fn pushback_is_honoured_as_retry_after_is() {
    for (code, pushback, is_retried, is_paused) in [
        (Code::Unavailable, "4000", true, false),
        (Code::ResourceExhausted, "4000", true, false),
        (Code::Unavailable, "-1", false, false),
        (Code::Unavailable, "60000", false, false),
        (Code::ResourceExhausted, "4000", false, true),
    ] {
        let rig = Rig::new();
        let server = tower::service_fn(move |_: http::Request<String>| async move {
            let reply = http::Response::builder().header("grpc-status", code as i32);
            reply.header("grpc-retry-pushback-ms", pushback).body(String::new())
        });
        let guard = if is_paused { rig.guard().share_retry_after(secs(60)) } else { rig.guard() };
        let request = http::Request::put("/a.B/C").header("content-type", "application/grpc");
        let service = HttpLayer::new(guard).retry(AT_ONCE).layer(server);
        let (_, took) = rig.finish(service.oneshot(request.body(String::new()).unwrap()));
        let retries = rig.clock.run(rig.counts()).retried;
        assert_eq!(
            (retries == 2, took >= secs(8)),
            (is_retried, is_retried),
            "{code:?} {pushback}"
        );
        let pause = rig.clock.run(rig.breaker.acquire()).err().map(|it| it.retry_after());
        assert_eq!(pause, is_paused.then_some(secs(4)));
    }
}

#[tokio::test]
async fn a_servers_own_timeout_is_a_failure_also_under_a_short_deadline() {
    let rig = Rig::new();
    let mut client = client(&rig, serve());
    for code in [Code::Cancelled, Code::DeadlineExceeded] {
        let mut request = Request::new(ask(code));
        request.extensions_mut().insert(Deadline::after(secs(5)));
        client.check(request).await.unwrap_err();
    }
    assert_eq!(rig.tally().await, (0, 2));
}

#[test]
fn a_stream_that_lasts_until_its_callers_deadline_is_no_failure() {
    for (limit, has_message, lasts, failed) in [
        ("300S", true, secs(300), 0),
        ("300S", true, secs(100), 1),
        ("300S", false, secs(300), 1),
        ("2S", false, secs(2), 0),
        ("2S", false, secs(1), 1),
    ] {
        // Some servers send a code when the time is up, and others reset the stream.
        for is_reset in [false, true] {
            let rig = Rig::new();
            let server = tower::service_fn(|_: http::Request<()>| async {
                let code = [("grpc-status".parse().unwrap(), 4.into())];
                let end = match is_reset {
                    true => Err(std::io::Error::other("reset")),
                    false => Ok(Frame::trailers(http::HeaderMap::from_iter(code))),
                };
                let message = has_message.then(|| Ok(Frame::data(bytes::Bytes::from("x"))));
                let end = stream::once(rig.clock.sleep_until(lasts).map(|()| end));
                std::io::Result::Ok(http::Response::new(StreamBody::new(
                    stream::iter(message).chain(end),
                )))
            });
            let request = http::Request::post("/a.B/C").header("content-type", "application/grpc");
            let request = request.header("grpc-timeout", limit).body(()).unwrap();
            let call = HttpLayer::new(rig.guard()).layer(server).oneshot(request);
            drop(rig.clock.run(async { BodyExt::collect(call.await.unwrap().into_body()).await }));
            assert_eq!(rig.clock.run(rig.tally()), (0, failed), "{limit} {lasts:?} {is_reset}");
        }
    }
}

/// The body of a gRPC reply that has come whole: these messages, and then this code.
fn whole_reply(
    rig: &Rig,
    messages: &[&'static str],
    code: Code,
) -> impl http_body::Body<Data = bytes::Bytes, Error = std::io::Error> + Unpin + use<> {
    let code = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), (code as i32).into())]);
    let messages: Vec<_> = messages.iter().map(|message| bytes::Bytes::from(*message)).collect();
    let server = tower::service_fn(move |_: http::Request<()>| {
        let frames =
            messages.clone().into_iter().map(Frame::data).chain([Frame::trailers(code.clone())]);
        let body = StreamBody::new(stream::iter(frames.map(std::io::Result::Ok)));
        std::future::ready(std::io::Result::Ok(http::Response::new(body)))
    });
    let request = http::Request::post("/a.B/C").header("content-type", "application/grpc");
    let call = HttpLayer::new(rig.guard()).layer(server).oneshot(request.body(()).unwrap());
    rig.clock.run(call).unwrap().into_body()
}

#[test]
fn a_reply_that_has_come_whole_is_read_in_order_and_judged_by_what_is_read() {
    for messages in [&["a"][..], &["a", "b", "c"]] {
        for (code, tally) in [(Code::Ok, (1, 0)), (Code::Internal, (0, 1))] {
            let rig = Rig::new();
            let read = rig.clock.run(BodyExt::collect(whole_reply(&rig, messages, code))).unwrap();
            assert_eq!(read.trailers().unwrap()["grpc-status"], (code as i32).to_string());
            assert_eq!(read.to_bytes(), messages.concat());
            assert_eq!(rig.clock.run(rig.tally()), tally);

            let rig = Rig::new();
            rig.clock.run(whole_reply(&rig, messages, code).frame()).unwrap().unwrap();
            assert_eq!(rig.clock.run(rig.tally()), (1, 0), "its reader has left");
        }
    }
}

#[test]
fn a_unary_reply_that_has_come_whole_is_counted_with_its_message() {
    let rig = Rig::new();
    let mut body = whole_reply(&rig, &["a"], Code::Ok);
    rig.clock.run(body.frame()).unwrap().unwrap();
    assert_eq!(rig.clock.run(rig.tally()), (1, 0));
    assert!(!http_body::Body::is_end_stream(&body));
    assert!(rig.clock.run(body.frame()).unwrap().unwrap().is_trailers());
}

#[tokio::test]
async fn a_rejection_in_tonics_form_has_its_kind_and_is_no_failure_further_out() {
    let (rig, open, dead) = (Rig::new(), Rig::opening_at(1), DeadPort::new());
    let channel = Endpoint::from_shared(dead.url.clone()).unwrap().connect_lazy();
    let kinds = std::sync::Mutex::new(Vec::new());
    let service = HttpLayer::new(open.guard()).layer(channel).map_err(|error| {
        kinds.lock().unwrap().push(error.kind());
        error
    });
    let check = async |()| HealthClient::new(service.clone()).check(ask(Code::Ok)).await;
    let outer = BreakerLayer::new(rig.breaker.clone()).layer(tower::service_fn(&check));
    for _ in 0..2 {
        outer.clone().oneshot(()).await.unwrap_err();
    }
    let kinds = kinds.lock().unwrap().clone();
    assert!(
        matches!(kinds[..], [LayerErrorKind::Failed, LayerErrorKind::Rejected(_)]),
        "{kinds:?}"
    );
    assert_eq!((rig.tally().await, rig.counts().await.ignored), ((0, 1), 1));
}

#[test]
fn a_subscription_that_stays_quiet_ends_its_probe_after_a_second() {
    let rig = Rig::opening_at(1);
    rig.fleet.set_settings(Settings::from_toml("default.timeout = '5s'").unwrap());
    rig.clock.run(rig.breaker.call(crate::commands::fail)).unwrap_err();
    rig.clock.advance(OPEN_FOR);
    let server = tower::service_fn(|_: http::Request<()>| async {
        let frames = stream::pending::<std::io::Result<Frame<bytes::Bytes>>>();
        std::io::Result::Ok(http::Response::new(StreamBody::new(frames)))
    });
    let request = http::Request::post("/a.B/C").header("content-type", "application/grpc");
    let call = HttpLayer::new(rig.guard()).layer(server).oneshot(request.body(()).unwrap());
    let mut body = rig.clock.run(call).unwrap().into_body();
    for (time, state) in
        [(ms(0), State::HalfOpen), (secs(1), State::Closed), (secs(600), State::Closed)]
    {
        rig.clock.advance(time);
        assert!(body.frame().now_or_never().is_none());
        assert_eq!(rig.clock.run(rig.state()), state);
    }
}
