//! The job that carries one breaker's requests to the store, one at a time.

use std::future::poll_fn;
use std::task::Poll;

use super::agenda::{Driven, Input};
use super::client::StoreClient;
use crate::replica::Request;
use crate::store::{Reading, StoreError};

/// Ends when `breaker` has nothing more to ask for the moment.
pub(super) async fn run(client: &StoreClient, breaker: &impl Driven) {
    let name = breaker.name();
    while let Some(request) = breaker.next_request() {
        let when_late = || {
            client.set_silent(name, true);
            breaker.handle(Input::Silence);
        };
        match client.request_with(send(client, name, &request), when_late).await {
            Ok(reading) => {
                client.set_silent(name, false);
                breaker.handle(Input::Reply(&reading));
            }
            Err(error) => breaker.handle(Input::Error(error)),
        }
        // A store that answers at once would otherwise let one breaker keep the others waiting.
        yield_now().await;
    }
}

async fn send(client: &StoreClient, name: &str, request: &Request) -> Result<Reading, StoreError> {
    match request {
        Request::Sync(batch) => client.store().sync(name, Some(batch)).await,
        Request::Read => client.store().sync(name, None).await,
        Request::Swap(swap) => Ok(client.store().swap(name, swap).await?.reading),
    }
}

/// Tokio's own would hand the waker to whichever runtime is current, even under a manual clock.
pub(in crate::fleet) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
