//! The optional HTTP listener. Every route is read-only.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::Serialize;

use super::connections::{Connection, Connections};
use super::listener::Listener;
use super::refusal::Reason;
use super::{STALL_TIME, Server, cuzk, metrics, trace};
use crate::engine::status::Status;
use crate::engine::timeline::Timeline;

const MAX_HEAD_BYTES: usize = 16 << 10;
/// A connection is closed this long after its last request, even if the caller has not read the answer.
const IDLE_TIME: Duration = Duration::from_secs(60);

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<style>",
    include_str!("page.css"),
    "</style><script>",
    include_str!("timeline.js"),
    include_str!("page.js"),
    "</script>"
);
/// The page's Content-Security-Policy: it may load nothing from elsewhere.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:";

type ServerState = State<Arc<Server>>;

pub async fn serve_http(server: Arc<Server>, listener: Listener) -> Infallible {
    server.has_status_page.store(true, Relaxed);
    let routes = Router::new()
        .route("/", get(async || ([(CONTENT_SECURITY_POLICY, POLICY)], Html(PAGE))))
        .route("/page/{seconds}", get(page_data))
        .route("/trace", get(download_trace))
        .route("/status", get(status))
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness));
    let routes = TowerToHyperService::new(routes.with_state(server.clone()));
    let connections = Connections::new(server.access().max_http_connections);
    loop {
        let (socket, peer) = listener.accept().await;
        let routes = routes.clone();
        let serve = async move |connection: Arc<Connection>| {
            let service = service_fn(|request| {
                connection.mark_active();
                routes.call(request)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(STALL_TIME).max_buf_size(MAX_HEAD_BYTES).half_close(true);
            tokio::select! {
                ending = http.serve_connection(TokioIo::new(socket), service) => match ending {
                    Err(error) if error.is_parse() => Err(Reason::Malformed.because(error).into()),
                    _ => Ok(()),
                },
                () = connection.until_idle(IDLE_TIME) => Ok(()),
            }
        };
        server.spawn_connection(&connections, peer, "HTTP's limit", serve).await;
    }
}

#[derive(Serialize)]
struct PageData {
    status: Status,
    timeline: Timeline,
}

/// Only the status page reads this JSON, so its keys may change.
async fn page_data(State(server): ServerState, Path(seconds): Path<u64>) -> impl IntoResponse {
    Json(PageData { status: server.engine.status(), timeline: server.engine.timeline(Duration::from_secs(seconds)) })
}

async fn download_trace(State(server): ServerState) -> impl IntoResponse {
    let headers =
        [(CONTENT_TYPE, "application/json"), (CONTENT_DISPOSITION, "attachment; filename=outrigger-trace.json")];
    (headers, trace::trace(&server.engine))
}

/// As in cuzk, a dashboard on another origin may read this.
async fn status(State(server): ServerState) -> impl IntoResponse {
    ([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(cuzk::status_document(&server.engine.status())))
}

async fn scrape(State(server): ServerState) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::metrics(&server))
}

async fn health(State(server): ServerState) -> impl IntoResponse {
    match server.engine.unhealthy_reason() {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn readiness(State(server): ServerState) -> impl IntoResponse {
    match server.engine.status().unready_reasons {
        reasons if reasons.is_empty() => (StatusCode::OK, "ready\n".into()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
