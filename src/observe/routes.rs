use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Query, RawQuery, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response, Result};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::future::{BoxFuture, Shared};
use futures_util::stream::{Stream, StreamExt};
use serde::Deserialize;

use super::details::Details;
use super::feed::Feed;
use super::form::Form;
use super::guard::Guard;
use super::updates::Viewer;
use super::{Report, hystrix, prometheus};
use crate::{Error, Fleet};

const PAGE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/text.js"),
    include_str!("page/facts.js"),
    include_str!("page/bars.js"),
    include_str!("page/card.js"),
    include_str!("page/row.js"),
    include_str!("page/orders.js"),
    include_str!("page/hour.js"),
    include_str!("page/details.js"),
    include_str!("page/board.js"),
);

/// Nothing is loaded from elsewhere, no text can become markup, and no other page can frame this.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

const UNKNOWN: (StatusCode, &str) =
    (StatusCode::NOT_FOUND, "the store holds no breaker of that name");

pub(super) struct Service {
    pub fleet: Fleet,
    pub feed: Feed,
    pub title: Option<String>,
    pub guard: Guard,
    pub shutdown: Shared<BoxFuture<'static, ()>>,
}

pub(super) fn router(service: Service) -> Router {
    let service = Arc::new(service);
    Router::new()
        .route("/", get(page))
        .route("/updates", get(updates))
        .route("/details", get(details))
        .route("/hystrix.stream", get(hystrix_stream))
        .route("/metrics", get(metrics))
        .route("/orders", post(order))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&service), protect))
        .with_state(service)
}

async fn protect(service: State<Arc<Service>>, request: Request, next: Next) -> Result<Response> {
    service.guard.check_host(&request)?;
    let headers = [
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, next.run(request).await).into_response())
}

/// The page's parts are told apart by a query, since a link to one resolves the same under any
/// path, with or without a trailing slash.
async fn page(RawQuery(part): RawQuery) -> impl IntoResponse {
    let (media_type, text) = match part.as_deref() {
        Some("style") => ("text/css; charset=utf-8", STYLE),
        Some("script") => ("text/javascript; charset=utf-8", SCRIPT),
        _ => ("text/html; charset=utf-8", PAGE),
    };
    ([(CONTENT_TYPE, media_type)], text)
}

async fn updates(service: State<Arc<Service>>) -> Response {
    let mut viewer = Viewer::new(service.title.as_deref(), service.guard.takes_orders());
    event_stream(&service, service.feed.frames().map(move |frame| viewer.update(frame)))
}

async fn hystrix_stream(service: State<Arc<Service>>) -> Response {
    event_stream(&service, service.feed.frames().map(|frame| hystrix::events(&frame)))
}

async fn metrics(service: State<Arc<Service>>) -> Result<impl IntoResponse> {
    let frame = pin!(service.feed.frames()).next().await.ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(([(CONTENT_TYPE, prometheus::MEDIA_TYPE)], prometheus::render(&frame)))
}

fn event_stream(service: &Service, events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let events = events.take_until(service.shutdown.clone()).map(Ok::<_, Infallible>);
    let nginx_buffering = HeaderName::from_static("x-accel-buffering");
    let headers = [(CONTENT_TYPE, "text/event-stream"), (nginx_buffering, "no")];
    (headers, Body::from_stream(events)).into_response()
}

#[derive(Deserialize)]
struct Pick {
    breaker: String,
}

async fn details(service: State<Arc<Service>>, pick: Query<Pick>) -> Result<Json<Details>> {
    let read = Details::read(&service.fleet, &pick.breaker).await;
    Ok(Json(read.map_err(|error| (status_of(&error), error.to_string()))?.ok_or(UNKNOWN)?))
}

async fn order(service: State<Arc<Service>>, request: Request) -> Result<Json<Report>> {
    service.guard.check_order(&request)?;
    let Json(form) = Json::<Form>::from_request(request, &()).await?;
    let order = form.order().map_err(refusal)?;
    let after = order.give_as(&service.fleet, &form.breaker, Some(&form.author())).await;
    Ok(Json(after.map_err(refusal)?.ok_or(UNKNOWN)?.into()))
}

fn refusal(error: Error) -> (StatusCode, String) {
    let why = match &error {
        Error::Store(error) => {
            format!("the store failed, so the order may not have taken effect: {error}")
        }
        Error::Overridden(existing) => {
            format!("it is already {existing}, and this would end sooner; choose to replace it")
        }
        _ => error.to_string(),
    };
    (status_of(&error), why)
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Overridden(_) => StatusCode::CONFLICT,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}
