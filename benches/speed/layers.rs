//! Commands, and the tower layers beside their peers.

use std::convert::Infallible;
use std::future::{poll_fn, ready};

use fleetbreak::Policy;
use fleetbreak::command::{self, Commands};
use fleetbreak::http::Guard;
use fleetbreak::http::tower::{BreakerLayer, HttpLayer};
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
    let commands = Commands::new(&fleet);
    let command = |nth| {
        let work = move || ready(healthy(nth).map_err(|()| std::fmt::Error));
        drive(commands.run(command::from_fn("command", work))).is_ok()
    };
    let named = HttpLayer::new(Guard::new(&fleet).named("web"));
    let others = vec![
        contender("An HTTP service with no layer", web, request),
        contender("`HttpLayer`, with one name", named.layer(web), request),
        contender("`HttpLayer`, named by origin", HttpLayer::new(&fleet).layer(web), request),
        Contender::new("A command, with its timeout, bulkhead and timing", command),
    ];
    race("With no peer, 1 thread", 1, others, Vec::new());
    assert_no_store_errors(&fleet);
}
