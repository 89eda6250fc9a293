//! Every way that a request can fail, as a status and a JSON `error`.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use fleetbreak::http;
use serde_json::json;

pub enum Problem {
    /// The client's mistake, which the message explains.
    Refused(StatusCode, String),
    Lookup(http::Error),
    Internal(anyhow::Error),
}

impl Problem {
    pub fn invalid(why: impl Into<String>) -> Self {
        Self::Refused(StatusCode::UNPROCESSABLE_ENTITY, why.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        match self {
            Self::Refused(status, why) => (status, Json(json!({ "error": why }))).into_response(),
            Self::Lookup(error) => failed_lookup(error),
            Self::Internal(error) => {
                tracing::error!("{error:#}");
                let body = Json(json!({ "error": "internal error" }));
                (StatusCode::INTERNAL_SERVER_ERROR, body).into_response()
            }
        }
    }
}

fn failed_lookup(error: http::Error) -> Response {
    if let Some(rejected) = error.rejection() {
        let seconds = rejected.retry_after().as_millis().div_ceil(1000).max(1).to_string();
        let body = json!({ "error": "rates are unavailable", "detail": rejected.to_string() });
        let headers = [(header::RETRY_AFTER, seconds)];
        return (StatusCode::SERVICE_UNAVAILABLE, headers, Json(body)).into_response();
    }
    let body = json!({ "error": "the rate lookup failed", "detail": error.kind().to_string() });
    tracing::warn!("{:#}", anyhow::Error::new(error));
    (StatusCode::BAD_GATEWAY, Json(body)).into_response()
}
