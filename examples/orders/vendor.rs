//! A rate vendor on loopback that misbehaves on request: `PUT /mode/{mode}`. `GET /calls` counts the
//! lookups that have reached it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;

const RATES: [(&str, f64); 4] = [("GBP", 0.86), ("USD", 1.08), ("CHF", 0.94), ("JPY", 162.5)];

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    #[default]
    Healthy,
    /// Answers after ten seconds.
    Slow,
    /// Fails one call in four.
    Flaky,
    /// Fails every call.
    Broken,
    /// Answers 200 with a page of HTML.
    NotJson,
}

#[derive(Default)]
struct Conduct {
    mode: Mode,
    calls: u64,
}

type Shared = State<Arc<Mutex<Conduct>>>;

#[derive(Deserialize)]
struct Pair {
    from: String,
    to: String,
}

pub struct Vendor {
    pub url: String,
}

impl Vendor {
    /// Serves on a free port for as long as the runtime lives.
    pub async fn start() -> std::io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let routes = Router::new()
            .route("/rates", get(rate))
            .route("/mode/{mode}", put(set_mode))
            .route("/calls", get(async |State(conduct): Shared| Json(conduct.lock().calls)))
            .with_state(Arc::default());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url })
    }
}

async fn set_mode(State(conduct): Shared, Path(mode): Path<Mode>) -> StatusCode {
    conduct.lock().mode = mode;
    StatusCode::NO_CONTENT
}

async fn rate(State(conduct): Shared, Query(pair): Query<Pair>) -> Response {
    let (mode, call) = {
        let mut conduct = conduct.lock();
        conduct.calls += 1;
        (conduct.mode, conduct.calls)
    };
    let refuse = |status, why| (status, Json(json!({ "error": why }))).into_response();
    match mode {
        Mode::Broken => return refuse(StatusCode::INTERNAL_SERVER_ERROR, "broken"),
        Mode::Flaky if call % 4 == 1 => {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, "try again");
        }
        Mode::NotJson => return Html("<h1>Back soon</h1>").into_response(),
        Mode::Slow => tokio::time::sleep(Duration::from_secs(10)).await,
        Mode::Healthy | Mode::Flaky => {}
    }
    match RATES.iter().find(|(to, _)| pair.from == "EUR" && pair.to == *to) {
        Some((_, rate)) => Json(json!({ "rate": rate })).into_response(),
        None => refuse(StatusCode::NOT_FOUND, "no such pair"),
    }
}
