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
use tokio::io::AsyncRead;
use tokio::sync::Semaphore;
use tokio_util::io::StreamReader;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;

use super::messages::{self, PREFIX_BYTES};
use super::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use super::service::Service;
use crate::failure::Failure;
use crate::rpc::connections::Connection;
use crate::rpc::refusal::{Interruption, Reason};
use crate::rpc::uploads::{Multiplexing, Received, SEALING_STREAMS};
use crate::rpc::{MAX_REQUEST_BYTES, STALL_TIME, Server, Stream};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuzk.v1.descriptors"));
/// The limit on messages to the health and reflection services, which hold only names.
const MAX_NAME_BYTES: usize = 4 << 10;
/// How long a connection may stay idle after HTTP/2's GOAWAY has told its caller to leave.
const CLOSING_TIME: Duration = Duration::from_secs(1);
/// What a caller may send on one stream before the daemon reads it.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
/// HTTP/2's limit on a window.
const MAX_WINDOW_BYTES: u32 = i32::MAX as u32;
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
    let routes = REFLECTION.clone().add_service(health.max_decoding_message_size(MAX_NAME_BYTES));
    let sealing_streams = Semaphore::new(SEALING_STREAMS);
    let session = Arc::new(Session { server: server.clone(), connection: connection.clone(), routes, sealing_streams });
    let service = service_fn(|request| session.clone().answer(request));

    let report_health = async |last: Option<ServingStatus>| {
        let current = server.engine.unhealthy_reason().map_or(ServingStatus::Serving, |_| ServingStatus::NotServing);
        for name in ["", SERVICE_NAME].into_iter().filter(|_| last != Some(current)) {
            reporter.set_service_status(name, current).await;
        }
        current
    };
    let mut health = report_health(None).await;
    // The connection's window holds those of all its streams, so that streams that wait unread never block a PoSt's.
    let streams = server.max_calls() as u32;
    let stream_window = STREAM_WINDOW_BYTES.min(MAX_WINDOW_BYTES / streams);
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(streams)
        .initial_stream_window_size(stream_window)
        .initial_connection_window_size(stream_window * streams);
    let mut http_session = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    let mut is_closing = false;
    loop {
        let (idle_time, first_call_time) =
            if is_closing { (CLOSING_TIME, CLOSING_TIME) } else { (server.access().idle_time, STALL_TIME) };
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

/// What all of a connection's calls share.
struct Session {
    server: Arc<Server>,
    connection: Arc<Connection>,
    /// Health and reflection.
    routes: Routes,
    sealing_streams: Semaphore,
}

impl Session {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let Self { server, connection, routes, .. } = &*self;
        let (head, body) = request.into_parts();
        connection.mark_active();
        let Some(method) = head.uri.path().strip_prefix(&format!("/{SERVICE_NAME}/")) else {
            // A health watch can last for ever, so it must not keep the connection open.
            connection.note_call();
            return TowerToHyperService::new(routes.clone()).call(Request::from_parts(head, Body::new(body))).await;
        };
        let input = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        match self.read(method, input).await {
            Ok((message, received)) => {
                let _call = connection.begin_call_unless_brief(matches!(method, "GetStatus" | "GetMetrics"));
                let upload = received.map(|received| received.upload).into();
                let service = Service { server: server.clone(), connection: connection.clone(), upload };
                let service = ProvingEngineServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES);
                let request = Request::from_parts(head, Body::new(Full::new(Bytes::from(message))));
                TowerToHyperService::new(service).call(request).await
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

    async fn read(
        &self,
        method: &str,
        input: impl AsyncRead + Unpin,
    ) -> Result<(Vec<u8>, Option<Received>), Interruption> {
        let mut message = messages::begin(input).await?;
        let Some(path) = messages::request_path(method) else {
            return message.finish_control().await.map(|()| (message.bytes, None));
        };
        self.server.check_request_length(message.len() - PREFIX_BYTES)?;
        let kind = message.read_until(|start| messages::kind_in(start, path)).await?;
        let multiplexing = Multiplexing::Streams(&self.sealing_streams);
        let received = self.server.receive(&self.connection, kind, &mut message, multiplexing).await?;
        messages::check(&message.bytes, path)?;
        Ok((message.bytes, Some(received)))
    }
}
