//! Commands, and the tower layers beside their peers.

use std::convert::Infallible;
use std::future::{poll_fn, ready};

use fleetbreak::command::{self, Commands};
use fleetbreak::http::Guard;
use fleetbreak::http::tower::{BreakerLayer, HttpLayer};
use fleetbreak::{Fleet, Policy};
use http::{Request, Response, Uri};
use http_body_util::Empty;
use tower::{Layer, Service, service_fn};
use tower_resilience_circuitbreaker::CircuitBreakerLayer;

use crate::calls::{healthy, seatbelt_layer};
use crate::support::redis::{Redis, assert_no_store_errors};
use crate::timing::{Contender, drive, race};

type Body = Empty<bytes::Bytes>;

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

/// A command and an HTTP layer, each going by name to any of the breakers called `origins`.
pub fn by_name<'a>(fleet: &Fleet, origins: &'a [String]) -> [Contender<'a>; 2] {
    let pick = move |nth: u64| nth as usize * 7_919 % origins.len();
    let uris: Vec<Uri> = origins.iter().map(|origin| origin.parse().unwrap()).collect();
    let request = move |nth| {
        let mut request = Request::new(Body::new());
        *request.uri_mut() = uris[pick(nth)].clone();
        request
    };
    let web = service_fn(|_: Request<Body>| ready(Ok::<_, Infallible>(Response::new(Body::new()))));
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

    let web = service_fn(|_: Request<Body>| ready(Ok::<_, Infallible>(Response::new(Body::new()))));
    let request = |_| {
        let mut request = Request::new(Body::new());
        *request.uri_mut() = Uri::from_static("https://rates.example/rates?to=GBP");
        request
    };
    let named = HttpLayer::new(Guard::new(&fleet).named("web"));
    let origin = ["https://rates.example".to_owned()];
    let mut others = vec![
        contender("An HTTP service with no layer", web, request),
        contender("`HttpLayer`, with a fixed name", named.layer(web), request),
    ];
    others.extend(by_name(&fleet, &origin));
    race("With no peer, 1 thread", 1, others, Vec::new());
    assert_no_store_errors(&fleet);
}
