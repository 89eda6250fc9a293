//! The same upstream behaviours and the same settings, through every interface.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fleetbreak::command::{Commands, from_fn};
use fleetbreak::http::BreakerMiddleware;
use fleetbreak::tower::{BreakerLayer, HttpLayer, LayerError};
use fleetbreak::{CallError, Refusal, Rejected, State};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::commands::fail;
use crate::layers::{get, transport, whole};
use crate::rig::{AT_ONCE, NAME, Rig, patiently, reqwest_client};
use crate::support::{ms, secs};
use crate::upstream::{Upstream, hang_up, reply, stall, status};

#[derive(Clone, Copy, Debug)]
enum Interface {
    Command,
    Client,
    Middleware,
    RetryLayer,
    WebLayer,
    AnyLayer,
}

use Interface::{AnyLayer, Client, Command, Middleware, RetryLayer, WebLayer};

const ALL: [Interface; 6] = [Command, Client, Middleware, RetryLayer, WebLayer, AnyLayer];
/// The others cannot copy a request.
const RETRYING: [Interface; 4] = [Command, Client, Middleware, RetryLayer];
/// The other cannot make its service's error.
const TIMED: [Interface; 5] = [Command, Client, Middleware, RetryLayer, WebLayer];
const HTTP: [Interface; 4] = [Client, Middleware, RetryLayer, WebLayer];

impl Interface {
    /// Gets `url` and reads its body. Any status but 200 is an error.
    async fn get(self, rig: &Rig, url: &str) -> Result<(), BoxError> {
        let bare = async || reqwest_client().get(url).send().await?.error_for_status().map(drop);
        let layer = HttpLayer::new(rig.guard());
        let response = match self {
            Command => {
                let command = from_fn(NAME, &bare).idempotent();
                return Ok(Commands::new(&rig.fleet).run(command).await?);
            }
            AnyLayer => {
                let service = BreakerLayer::new(rig.breaker.clone()).layer(service_fn(|()| bare()));
                return Ok(service.oneshot(()).await?);
            }
            Client => rig.client().get(url).send().await?.into(),
            Middleware => {
                let stack = reqwest_middleware::ClientBuilder::new(reqwest_client());
                stack.with(BreakerMiddleware::new(rig.guard())).build().get(url).send().await?
            }
            RetryLayer => whole(layer.retry(AT_ONCE).layer(transport()).oneshot(get(url)).await?),
            WebLayer => whole(layer.layer(transport()).oneshot(get(url)).await?),
        };
        let status = response.status();
        response.bytes().await?;
        if status == 200 { Ok(()) } else { Err(status.to_string().into()) }
    }
}

fn refusal(result: Result<(), BoxError>) -> Option<Refusal> {
    Rejected::find_in(&*result.unwrap_err()).map(|rejected| rejected.refusal())
}

#[tokio::test]
async fn the_files_trip_rule_opens_the_circuit_and_the_rejection_is_found() {
    for interface in ALL {
        let rig = Rig::configured("trip = { failure_count = 2 }");
        let upstream = Upstream::start([status(200), status(500), hang_up()]).await;
        interface.get(&rig, &upstream.url).await.unwrap();
        for expected in [None, None, Some(Refusal::Open)] {
            assert_eq!(
                refusal(interface.get(&rig, &upstream.url).await),
                expected,
                "{interface:?}"
            );
        }
        assert_eq!((rig.tally().await, upstream.hits()), ((1, 2), 3), "{interface:?}");
    }
}

#[tokio::test]
async fn a_retried_call_is_one_outcome_and_makes_the_files_attempts() {
    for interface in RETRYING {
        let rig = Rig::configured("attempts = 4");
        let upstream = Upstream::start([hang_up(), status(503)]).await;
        interface.get(&rig, &upstream.url).await.unwrap_err();
        assert_eq!((rig.tally().await, upstream.hits()), ((0, 1), 4), "{interface:?}");
    }
}

#[tokio::test]
async fn the_files_timeout_ends_an_attempt_as_a_failure() {
    for interface in TIMED {
        let (rig, upstream) = (Rig::configured("timeout = '3s'"), Upstream::start([stall()]).await);
        let call = interface.get(&rig, &upstream.url);
        assert_eq!(refusal(rig.stall(call, upstream.has_seen(1), secs(3)).await), None);
        let counts = rig.counts().await;
        assert_eq!((counts.failed, counts.get("timed_out")), (1, 1), "{interface:?}");
    }
}

#[tokio::test]
async fn latency_is_recorded_and_only_a_set_timeout_cuts_a_stack_short() {
    for interface in ALL {
        let wait = if matches!(interface, Command | Client) { secs(8) } else { secs(100) };
        let (rig, upstream) =
            (Rig::configured(""), Upstream::start([[stall(), status(200)].concat()]).await);
        let delay = async {
            upstream.has_seen(1).await;
            rig.clock.advance(wait);
            upstream.release();
        };
        tokio::join!(interface.get(&rig, &upstream.url), delay).0.unwrap();
        rig.fleet.flush().await;
        let median = rig.breaker.snapshot().await.latency.unwrap().percentile(50.0);
        assert!((wait / 2..wait * 2).contains(&median), "{interface:?}: {median:?}");
    }
}

#[tokio::test]
async fn all_interfaces_share_one_bulkhead() {
    for holder in ALL {
        let rig = Rig::configured("");
        let upstream = Upstream::start([status(200), stall(), status(200)]).await;
        holder.get(&rig, &upstream.url).await.unwrap();
        let mut running = Box::pin(holder.get(&rig, &upstream.url));
        tokio::select! {
            _ = &mut running => panic!("it did not stall"),
            () = patiently(upstream.has_seen(2)) => {}
        }
        rig.configure("max_concurrent = 1");
        for interface in ALL {
            let refusal = refusal(interface.get(&rig, &upstream.url).await);
            assert_eq!(refusal, Some(Refusal::BulkheadFull), "{interface:?} behind {holder:?}");
        }
        drop(running);
        for interface in ALL {
            interface.get(&rig, &upstream.url).await.unwrap();
        }
        let counts = rig.counts().await;
        assert_eq!((counts.failed, counts.get("bulkhead_full")), (0, 6), "{holder:?}");
    }
}

#[tokio::test]
async fn a_call_inside_another_on_the_same_breaker_shares_its_place() {
    for interface in ALL {
        let rig = Rig::configured("max_concurrent = 1");
        let upstream = Upstream::start([status(200)]).await;
        let outer = BreakerLayer::new(rig.breaker.clone());
        let service = outer.layer(service_fn(|()| interface.get(&rig, &upstream.url)));
        assert!(service.oneshot(()).await.is_ok(), "{interface:?}");
    }
}

#[tokio::test]
async fn a_retry_waits_as_long_as_it_was_asked_and_has_its_own_place_back() {
    for interface in [Client, Middleware, RetryLayer] {
        let rig = Rig::configured("attempts = 2\nmax_concurrent = 1\nmax_wait = '4s'");
        let asks = reply(429, &[("retry-after", "4")], "slow down");
        let upstream = Upstream::start([asks, status(200)]).await;
        // The first attempt's latency is recorded just before its wait begins.
        let is_waiting = async {
            while rig.breaker.snapshot().await.latency.is_none() {
                rig.fleet.flush().await;
                tokio::task::yield_now().await;
            }
        };
        rig.stall(interface.get(&rig, &upstream.url), is_waiting, secs(4)).await.unwrap();
        assert_eq!(upstream.hits(), 2, "{interface:?}");
    }
}

#[tokio::test]
async fn the_files_http_keys_judge_responses_and_share_a_pause() {
    for interface in HTTP {
        let rig = Rig::configured("failure_statuses = [404]\nshare_retry_after = '5s'");
        let asks = reply(429, &[("retry-after", "7")], "");
        let upstream = Upstream::start([status(404), status(500), status(500), asks]).await;
        for _ in 0..3 {
            interface.get(&rig, &upstream.url).await.unwrap_err();
        }
        assert_eq!(rig.tally().await, (2, 1), "{interface:?}");
        interface.get(&rig, &upstream.url).await.unwrap_err();
        let error = interface.get(&rig, &upstream.url).await.unwrap_err();
        let pause = Rejected::find_in(&*error).map(|rejected| rejected.retry_after());
        assert_eq!((pause, rig.state().await), (Some(ms(5000)), State::Open), "{interface:?}");
    }
}

/// How often `error` is tried and counted as a failure, under each interface that takes any error.
fn tries_and_failures(error: impl Fn() -> BoxError + Send + Sync + 'static) -> [(usize, u64); 4] {
    let error = Arc::new(error);
    [Command, RetryLayer, WebLayer, AnyLayer].map(|interface| {
        let (rig, tries) = (Rig::configured("attempts = 2"), Arc::new(AtomicUsize::new(0)));
        let (error, counter) = (Arc::clone(&error), Arc::clone(&tries));
        let work = move || {
            counter.fetch_add(1, Relaxed);
            ready(Err::<http::Response<String>, _>(error()))
        };
        let (layer, request) = (HttpLayer::new(rig.guard()), get("/"));
        let service = service_fn({
            let work = work.clone();
            move |_| work()
        });
        assert!(rig.clock.run(async {
            match interface {
                Command => {
                    Commands::new(&rig.fleet).run(from_fn(NAME, work).idempotent()).await.is_err()
                }
                RetryLayer => layer.retry(AT_ONCE).layer(service).oneshot(request).await.is_err(),
                WebLayer => layer.layer(service).oneshot(request).await.is_err(),
                _ => BreakerLayer::new(rig.breaker.clone())
                    .layer(service)
                    .oneshot(request)
                    .await
                    .is_err(),
            }
        }));
        (tries.load(Relaxed), rig.clock.run(rig.tally()).1)
    })
}

#[test]
fn our_own_rejection_is_known_by_its_type_and_never_by_its_text() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Rejected);

    let open = Rig::opening_at(1);
    open.clock.run(open.breaker.call(fail)).unwrap_err();
    let rejected = open.clock.run(open.breaker.acquire()).unwrap_err();

    let wrapped: [fn(Rejected) -> BoxError; 5] = [
        |it| it.into(),
        |it| anyhow::Error::from(it).into(),
        |it| Transparent(it).into(),
        |it| CallError::Failed(CallError::<io::Error>::Rejected(it)).into(),
        |it| CallError::Failed(LayerError::Rejected(it)).into(),
    ];
    for wrap in wrapped {
        assert_eq!(tries_and_failures(move || wrap(rejected)), [(1, 0); 4], "{:?}", wrap(rejected));
    }
    #[derive(Debug, thiserror::Error)]
    #[error("{0}; and the database is down")]
    struct AndMore(Rejected);

    // An upstream that runs fleetbreak too sends such text.
    let quoted: [fn(Rejected) -> BoxError; 4] = [
        |it| AndMore(it).into(),
        |it| it.to_string().into(),
        |it| io::Error::other(it.to_string()).into(),
        |it| anyhow::anyhow!("{it}").into(),
    ];
    for quote in quoted {
        assert_eq!(tries_and_failures(move || quote(rejected)), [(2, 1), (2, 1), (1, 1), (1, 1)]);
    }
}
