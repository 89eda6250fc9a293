//! `POST /chat`: passes a prompt to a provider that has room for it, and streams the answer back.

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use fleetbreak::http::{self, Bytes, Client, Endpoint, Method};
use fleetbreak::{Cost, Group, Priority, Refusal};
use futures_util::{Stream, stream};
use serde::Deserialize;

pub fn routes(client: Client, providers: Group<Endpoint>) -> Router {
    Router::new().route("/chat", post(chat)).with_state((client, providers))
}

#[derive(Deserialize)]
struct Options {
    max_tokens: u32,
    priority: Option<String>,
}

async fn chat(
    State((client, providers)): State<(Client, Group<Endpoint>)>,
    Query(Options { max_tokens, priority }): Query<Options>,
    prompt: String,
) -> Response {
    let priority = match priority.as_deref() {
        Some("high") => Priority::High,
        Some("normal") | None => Priority::Normal,
        Some("low") => Priority::Low,
        Some(_) => return problem(StatusCode::BAD_REQUEST, "priority is high, normal or low"),
    };
    // Nobody knows yet how long the answer will be, so we pay for the longest.
    let prompt_tokens = prompt.split_whitespace().count() as u64;
    let cost = Cost::estimate(prompt_tokens + u64::from(max_tokens));

    let request = client
        .request_on(&providers, Method::POST, "/complete")
        .query(&[("max_tokens", max_tokens)])
        .body(prompt)
        .with(priority)
        .cost(&cost)
        .idempotent()
        .streaming();
    match async { request.send().await?.error_for_status().await }.await {
        Ok(answer) => {
            let provider = [("x-provider", answer.url().origin().ascii_serialization())];
            (provider, Body::from_stream(metered(answer, prompt_tokens, cost))).into_response()
        }
        Err(error) => no_answer(&error),
    }
}

/// Passes `answer` on, which holds its place at the provider meanwhile. At its end the true cost is
/// known, at a token a line. If it breaks off or its reader leaves, the estimate stands.
fn metered(
    answer: http::Response,
    prompt_tokens: u64,
    cost: Cost,
) -> impl Stream<Item = Result<Bytes, http::Error>> {
    stream::try_unfold((answer, prompt_tokens, cost), async |(mut answer, tokens, cost)| {
        let Some(chunk) = answer.chunk().await? else {
            cost.correct(tokens);
            return Ok(None);
        };
        let lines = chunk.iter().filter(|byte| **byte == b'\n').count() as u64;
        Ok(Some((chunk, (answer, tokens + lines, cost))))
    })
}

fn no_answer(error: &http::Error) -> Response {
    match error.rejection() {
        Some(rejected) if rejected.refusal() == Refusal::TooCostly => {
            problem(StatusCode::PAYLOAD_TOO_LARGE, rejected)
        }
        Some(rejected) => {
            let seconds = rejected.retry_after().as_millis().div_ceil(1000).to_string();
            let come_back = [(header::RETRY_AFTER, seconds)];
            (come_back, problem(StatusCode::SERVICE_UNAVAILABLE, rejected)).into_response()
        }
        None => problem(StatusCode::BAD_GATEWAY, error.kind()),
    }
}

fn problem(status: StatusCode, why: impl std::fmt::Display) -> Response {
    (status, format!("{why}\n")).into_response()
}
