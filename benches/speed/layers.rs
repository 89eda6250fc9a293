//! Commands, and the tower layers beside their peers.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, poll_fn, ready};
use std::hint::black_box;

use bytes::Bytes;
use fleetbreak::command::{self, Commands};
use fleetbreak::http::Guard;
use fleetbreak::http::tower::{BreakerLayer, HttpLayer};
use fleetbreak::{Fleet, Policy};
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use tower::{Layer, Service, service_fn};
use tower_resilience_circuitbreaker::CircuitBreakerLayer;

use crate::calls::{healthy, seatbelt_layer};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::timing::{Contender, drive, race};

type Body = Empty<Bytes>;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

fn contender<'a, S, R>(
    name: &str,
    service: S,
    request: impl Fn(u64) -> R + Sync + 'a,
) -> Contender<'a>
where
    S: Service<R> + Clone + Sync + 'a,
{
    let call = move |service: &mut S, nth| {
        drive(poll_fn(|cx| service.poll_ready(cx))).is_ok()
            && drive(service.call(request(nth))).is_ok()
    };
    Contender::with_state(name, move || service.clone(), call)
}

/// The same for an HTTP service whose bodies are read to their end.
fn reader<'a, S, R, B>(
    name: &str,
    service: S,
    request: impl Fn(u64) -> R + Sync + 'a,
) -> Contender<'a>
where
    S: Service<R, Response = Response<B>, Error: Debug> + Clone + Sync + 'a,
    B: http_body::Body + Unpin,
{
    let call = move |service: &mut S, nth| {
        drive(poll_fn(|cx| service.poll_ready(cx))).unwrap();
        let mut body = drive(service.call(request(nth))).unwrap().into_body();
        while black_box(drive(body.frame())).is_some() {}
    };
    Contender::with_state(name, move || service.clone(), call)
}

fn answer<B>(body: B) -> Ready<Result<Response<B>, Infallible>> {
    ready(Ok(Response::new(body)))
}

/// A command and an HTTP layer, each going by name to any of the breakers called `origins`.
pub fn by_name<'a>(fleet: &Fleet, origins: &'a [String]) -> [Contender<'a>; 2] {
    let pick = move |nth: u64| nth as usize * 7_919 % origins.len();
    let uris: Vec<Uri> = origins.iter().map(|origin| origin.parse().unwrap()).collect();
    let request = move |nth| {
        let mut request = Request::new(Body::new());
        *request.uri_mut() = uris[pick(nth)].clone();
        request
    };
    let web = service_fn(|_: Request<Body>| answer(Body::new()));
    let commands = Commands::new(fleet);
    let command = move |nth| {
        let work = move || ready(healthy(nth).map_err(|()| std::fmt::Error));
        drive(commands.run(command::from_fn(origins[pick(nth)].as_str(), work))).is_ok()
    };
    let among = origins.len();
    [
        contender(
            &format!("`HttpLayer`, to {among} origin(s)"),
            HttpLayer::new(fleet).layer(web),
            request,
        ),
        Contender::new(&format!("A command, under {among} name(s)"), command),
    ]
}

pub fn run(redis: &Redis) {
    let fleet = redis.fleet();
    let plain = service_fn(|nth| ready(healthy(nth)));
    let ours = BreakerLayer::new(fleet.breaker("tower", Policy::default()).unwrap());
    let resilience = CircuitBreakerLayer::builder().build().unwrap();
    for (title, threads) in [("tower layer, 1 thread", 1), ("tower layer, 2 threads", 2)] {
        let peers = vec![
            contender("seatbelt", seatbelt_layer().layer(plain), |nth| nth),
            contender("tower-resilience", resilience.layer_fn(plain), |nth| nth),
        ];
        race(
            title,
            threads,
            vec![contender("`BreakerLayer`", ours.layer(plain), |nth| nth)],
            peers,
        );
    }

    let web = service_fn(|_: Request<Body>| answer(Body::new()));
    let request = |_| {
        let mut request = Request::new(Body::new());
        *request.uri_mut() = Uri::from_static("https://rates.example/rates?to=GBP");
        request
    };
    let named = HttpLayer::new(Guard::new(&fleet).named("web"));
    let with_body = service_fn(|_: Request<Body>| answer(Full::new(Bytes::from_static(b"0.86"))));
    let unary = service_fn(|_: Request<Body>| {
        let code = (GRPC_STATUS, HeaderValue::from_static("0"));
        let trailers = Frame::trailers(HeaderMap::from_iter([code]));
        let frames = [Frame::data(Bytes::from_static(b"0.86")), trailers];
        answer(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))))
    });
    let grpc_request = |_| {
        let mut request = Request::new(Body::new());
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        request
    };
    let origin = ["https://rates.example".to_owned()];
    let mut others = vec![
        contender("An HTTP service with no layer", web, request),
        contender("`HttpLayer`, with a fixed name", named.layer(web), request),
    ];
    others.extend(by_name(&fleet, &origin));
    others.extend([
        reader("A service whose body is read", with_body, request),
        reader("The same under `HttpLayer`", named.layer(with_body), request),
        reader("A unary gRPC service", unary, grpc_request),
        reader("The same under `HttpLayer`", named.layer(unary), grpc_request),
    ]);
    race("With no peer, 1 thread", 1, others, Vec::new());
    assert_no_store_errors(&fleet);
}
