//! One gRPC connection.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::TryStreamExt;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::service::{Service as _, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio_util::io::StreamReader;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;

use super::messages::read_call;
use super::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use super::service::Service;
use crate::failure::Failure;
use crate::rpc::connections::Connection;
use crate::rpc::refusal::{Interruption, Reason};
use crate::rpc::{MAX_REQUEST_BYTES, STALL_TIME, Server, Stream};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuzk.v1.descriptors"));
/// The limit on messages to the health and reflection services, which hold only names.
const MAX_NAME_BYTES: usize = 4 << 10;
/// How long a connection may stay idle after HTTP/2's GOAWAY has told its caller to leave.
const CLOSING_TIME: Duration = Duration::from_secs(1);
const HEALTH_PERIOD: Duration = Duration::from_secs(1);

/// The same for every connection, so the descriptors are decoded only once.
static REFLECTION: LazyLock<Routes> = LazyLock::new(|| {
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let reason = "the descriptors are those of the build";
    Routes::new(reflection().build_v1().expect(reason).max_decoding_message_size(MAX_NAME_BYTES))
        .add_service(reflection().build_v1alpha().expect(reason).max_decoding_message_size(MAX_NAME_BYTES))
});

pub async fn serve(server: Arc<Server>, connection: Arc<Connection>, stream: Stream) -> Result<(), Interruption> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let proving = ProvingEngineServer::new(Service { server: server.clone(), connection: connection.clone() });
    let routes = REFLECTION
        .clone()
        .add_service(proving.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health.max_decoding_message_size(MAX_NAME_BYTES));
    let service = service_fn(|request| answer(server.clone(), connection.clone(), routes.clone(), request));

    let report_health = async |last: Option<ServingStatus>| {
        let current = server.engine.unhealthy_reason().map_or(ServingStatus::Serving, |_| ServingStatus::NotServing);
        for name in ["", SERVICE_NAME].into_iter().filter(|_| last != Some(current)) {
            reporter.set_service_status(name, current).await;
        }
        current
    };
    let mut health = report_health(None).await;
    let mut http = http2::Builder::new(TokioExecutor::new());
    let mut http_session = std::pin::pin!(
        http.max_concurrent_streams(server.max_calls() as u32).serve_connection(TokioIo::new(stream), service)
    );
    let mut is_closing = false;
    loop {
        let (idle_time, first_call_time) =
            if is_closing { (CLOSING_TIME, CLOSING_TIME) } else { (server.access.idle_time, STALL_TIME) };
        tokio::select! {
            ending = &mut http_session => return ending.or_else(|error| if is_protocol_error(&error) {
                Err(Reason::Malformed.because(format!("{:#}", anyhow::Error::new(error))).into())
            } else {
                Ok(())
            }),
            () = tokio::time::sleep(HEALTH_PERIOD) => health = report_health(Some(health)).await,
            ending = connection.until_idle(idle_time, first_call_time) => {
                if std::mem::replace(&mut is_closing, true) {
                    return Ok(ending?);
                }
                // This sends GOAWAY. A call that was sent before the caller saw it is still served.
                http_session.as_mut().graceful_shutdown();
                connection.mark_active();
            }
        }
    }
}

/// Whether the caller broke HTTP/2. An I/O error means only that the caller has gone.
fn is_protocol_error(error: &hyper::Error) -> bool {
    std::error::Error::source(error).is_some_and(|source| !source.is::<std::io::Error>())
}

async fn answer(
    server: Arc<Server>,
    connection: Arc<Connection>,
    routes: Routes,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let routes = TowerToHyperService::new(routes);
    let (head, body) = request.into_parts();
    connection.mark_active();
    let Some(method) = head.uri.path().strip_prefix(&format!("/{SERVICE_NAME}/")) else {
        // A call to health or reflection. A health watch can last for ever, so it must not keep the connection open.
        connection.note_call();
        return routes.call(Request::from_parts(head, Body::new(body))).await;
    };
    let input = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    match read_call(&server.reader, method, input, || connection.mark_active()).await {
        Ok(message) => {
            let _call = connection.begin_call();
            routes.call(Request::from_parts(head, Body::new(Full::new(Bytes::from(message))))).await
        }
        Err(Interruption::CallerLeft) => Ok(Status::invalid_argument("the request is cut short").into_http()),
        Err(Interruption::Refused(refusal)) => {
            server.refusals.record(&connection.caller, &refusal);
            let status = match refusal.reason {
                Reason::TooLong => Status::new(Code::OutOfRange, Failure::from(refusal).to_string()),
                Reason::Stalled => Status::unavailable(refusal.detail),
                _ => Failure::from(refusal).into(),
            };
            Ok(status.into_http())
        }
    }
}
