//! The routes.

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use super::database::Database;
use super::order::{NewOrder, Order};
use super::problem::Problem;
use super::rates::Rates;

#[derive(Clone)]
struct Service {
    rates: Rates,
    database: Database,
}

pub fn routes(rates: Rates, database: Database) -> Router {
    Router::new()
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/orders", post(create))
        .route("/orders/{reference}", get(show))
        .with_state(Service { rates, database })
}

/// Validate, call the vendor, and only then open the transaction. A bad request costs no I/O, a slow
/// vendor holds no lock, and a failed lookup leaves nothing to roll back.
async fn create(
    State(service): State<Service>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Order>, Problem> {
    let body = body.map_err(|why| Problem::Refused(why.status(), why.body_text()))?;
    let order = NewOrder::parse(&body).map_err(Problem::invalid)?;

    let rate = service.rates.to(&order.currency).await.map_err(Problem::Lookup)?;
    let cents = rate.convert(order.total_cents);
    let cents = cents.ok_or_else(|| Problem::invalid("totalCents is too large to convert"))?;

    service.database.insert(order, cents).await.map(Json).map_err(Problem::Internal)
}

async fn show(
    State(service): State<Service>,
    reference: Result<Path<String>, PathRejection>,
) -> Result<Json<Order>, Problem> {
    let unknown = || Problem::Refused(StatusCode::NOT_FOUND, "no such order".into());
    let Path(reference) = reference.map_err(|_| unknown())?;
    let order = service.database.find(reference).await.map_err(Problem::Internal)?;
    order.map(Json).ok_or_else(unknown)
}

/// axum's own 404 and 405 have no body.
pub fn with_json_errors(routes: Router) -> Router {
    let refuse =
        |status, why: &'static str| move || async move { Problem::Refused(status, why.into()) };
    routes
        .fallback(refuse(StatusCode::NOT_FOUND, "no such path"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "method not allowed"))
}

/// Installs Prometheus as the process's recorder, and gives the route that it is scraped at.
#[cfg(feature = "metrics")]
pub fn metrics() -> anyhow::Result<axum::routing::MethodRouter> {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        // Histograms grow until they are drained, whether or not anyone scrapes.
        let mut ticks = tokio::time::interval(std::time::Duration::from_secs(5));
        loop {
            ticks.tick().await;
            upkeep.run_upkeep();
        }
    });
    Ok(get(move || async move { recorder.render() }))
}
