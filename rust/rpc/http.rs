//! The optional HTTP listener. It only shows things.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use super::{cuzk, metrics};
use crate::engine::Engine;

pub async fn serve_http(listener: TcpListener, engine: Arc<Engine>) -> std::io::Result<()> {
    let routes =
        Router::new().route("/status", get(status)).route("/metrics", get(scrape)).route("/healthz", get(health));
    axum::serve(listener, routes.with_state(engine)).await
}

/// As in cuzk, a dashboard on another origin may ask.
async fn status(State(engine): State<Arc<Engine>>) -> impl IntoResponse {
    ([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(cuzk::status_document(&engine.status())))
}

async fn scrape(State(engine): State<Arc<Engine>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::metrics(&engine.status()))
}

async fn health(State(engine): State<Arc<Engine>>) -> impl IntoResponse {
    match engine.status() {
        status if status.stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        status if status.devices.iter().all(|device| device.benched) => {
            (StatusCode::SERVICE_UNAVAILABLE, "every device is benched\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}
