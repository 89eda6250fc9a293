//! HTTP for tests that are not async: a router on loopback, requests, and event streams.

use std::sync::LazyLock;
use std::time::Instant;

use axum::Router;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::support::PATIENCE;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub static CLIENT: LazyLock<Client> =
    LazyLock::new(|| Client::builder().no_proxy().read_timeout(2 * PATIENCE).build().unwrap());

pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

/// The status and the body.
pub fn fetch(request: RequestBuilder) -> (u16, String) {
    let response = send(request);
    (response.status().as_u16(), block_on(response.text()).unwrap())
}

pub fn send(request: RequestBuilder) -> Response {
    block_on(async { request.send().await }).unwrap()
}

pub struct Site {
    /// With no trailing slash.
    pub url: String,
    server: JoinHandle<()>,
}

impl Site {
    pub fn serve(router: Router) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, server: RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() }) }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        CLIENT.get(format!("{}{path}", self.url))
    }

    pub fn order(&self, order: &Value) -> RequestBuilder {
        CLIENT.post(format!("{}/orders", self.url)).json(order)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// A stream of server-sent events.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

impl Events {
    pub fn open(request: RequestBuilder) -> Self {
        let response = send(request);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new() }
    }

    /// The next event as it was sent, unless the stream has ended.
    pub fn next_text(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].windows(2).position(|it| it == b"\n\n") {
                let event: Vec<_> = self.unread.drain(..searched + end + 2).collect();
                return Some(String::from_utf8(event).unwrap());
            }
            searched = self.unread.len().saturating_sub(1);
            self.unread.extend(block_on(self.response.chunk()).unwrap()?);
        }
    }

    /// Skips to the unnamed event whose data is as wanted.
    #[track_caller]
    pub fn find(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let started = Instant::now();
        loop {
            let text = self.next_text().expect("the stream goes on");
            let data = text.strip_prefix("data: ").map(|it| serde_json::from_str(it).unwrap());
            if let Some(data) = data.filter(&is_wanted) {
                return data;
            }
            assert!(started.elapsed() < PATIENCE, "no such event; the last was {text}");
        }
    }
}
