//! One gRPC connection.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::service::{Service as _, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;

use super::answers::{self, Answering, Outbox};
use super::messages::{self, PREFIX_BYTES};
use super::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use super::service::Service;
use crate::engine::Upload;
use crate::failure::Failure;
use crate::rpc::connections::Connection;
use crate::rpc::refusal::{Interruption, Reason};
use crate::rpc::{MAX_REQUEST_BYTES, Server, Stream};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuzk.v1.descriptors"));
/// The limit on messages to the health and reflection services, which hold only names.
const MAX_NAME_BYTES: usize = 4 << 10;
/// How long a connection may stay idle after HTTP/2's GOAWAY has told its caller to leave.
const CLOSING_TIME: Duration = Duration::from_secs(1);
/// What a caller may send on one stream before the daemon reads it.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
/// HTTP/2's limit on a window.
const MAX_WINDOW_BYTES: u32 = i32::MAX as u32;
/// Calls that were cancelled before the daemon saw them, as while it is paused. One more closes the connection with its
/// other calls. It is more than the largest socket buffer holds, so only a flood can reach it.
const MAX_UNSEEN_CANCELLATIONS: usize = 1 << 18;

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
    let (stream, outbox, mut unwritten) = answers::track(stream);
    let session = Arc::new(Session { server: server.clone(), connection: connection.clone(), routes, outbox });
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
        .max_pending_accept_reset_streams(MAX_UNSEEN_CANCELLATIONS)
        .initial_stream_window_size(stream_window)
        .initial_connection_window_size(stream_window * streams);
    let mut http_session = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    let mut stalled = std::pin::pin!(unwritten.until_stalled());
    let mut is_closing = false;
    loop {
        let idle_time = if is_closing { CLOSING_TIME } else { server.access().idle_time };
        tokio::select! {
            ending = unwritten.drive(&mut http_session) => return ending.or_else(|error| if is_protocol_error(&error) {
                Err(Reason::Malformed.because(format!("{:#}", anyhow::Error::new(error))).into())
            } else {
                Ok(())
            }),
            () = tokio::time::sleep(server.engine.settings().watch_period) => health = report_health(Some(health)).await,
            ending = &mut stalled => return ending,
            () = connection.until_idle(idle_time) => {
                if std::mem::replace(&mut is_closing, true) {
                    return Ok(());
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
    outbox: Outbox,
}

impl Session {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, Status>>, Infallible> {
        let mut call = None;
        let response = self.respond(request, &mut call).await?;
        // tonic's own `Body` would drop an empty body, and so the call, before hyper has queued the headers.
        Ok(response.map(|body| {
            body.map_frame(move |frame| {
                let _owned_by_the_body = &call;
                frame
            })
            .boxed_unsync()
        }))
    }

    /// `call` is set once the call has begun.
    async fn respond(
        &self,
        request: Request<Incoming>,
        call: &mut Option<Answering>,
    ) -> Result<Response<Body>, Infallible> {
        let Self { server, connection, routes, .. } = self;
        let (head, body) = request.into_parts();
        connection.mark_active();
        let Some(method) = head.uri.path().strip_prefix(&format!("/{SERVICE_NAME}/")) else {
            // A health watch can last for ever, so it is no call.
            return TowerToHyperService::new(routes.clone()).call(Request::from_parts(head, Body::new(body))).await;
        };
        let input = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        match self.read(method, input, || *call = Some(self.outbox.answering(connection.begin_call()))).await {
            Ok((message, upload)) => {
                let service = Service { server: server.clone(), peer: connection.peer, upload: upload.into() };
                let service = ProvingEngineServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES);
                let request = Request::from_parts(head, Body::new(Full::new(Bytes::from(message))));
                TowerToHyperService::new(service).call(request).await
            }
            Err(Interruption::CallerLeft) => Ok(Status::invalid_argument("the request is cut short").into_http()),
            Err(Interruption::Refused(refusal)) => {
                server.refusals.record(connection.peer, &refusal);
                let status = match refusal.reason {
                    Reason::TooLong => Status::new(Code::OutOfRange, Failure::from(refusal).to_string()),
                    Reason::Stalled => Status::unavailable(refusal.detail),
                    _ => Failure::from(refusal).into(),
                };
                Ok(status.into_http())
            }
        }
    }

    /// A call begins when its request takes a place in the queue, and any other once its message has arrived.
    async fn read(
        &self,
        method: &str,
        input: impl AsyncRead + Unpin,
        begin_call: impl FnOnce(),
    ) -> Result<(Vec<u8>, Option<Upload>), Interruption> {
        let mut message = messages::begin(input).await?;
        let Some(path) = messages::request_path(method) else {
            message.finish_control().await?;
            begin_call();
            return Ok((message.bytes, None));
        };
        self.server.check_request_length(message.len() - PREFIX_BYTES)?;
        let announced = message.read_until(|start| messages::announcement_in(start, path)).await?.unwrap_or_default();
        begin_call();
        // HTTP/2 goes on reading beside a stream that waits, and hyper drops a call whose caller has gone.
        let upload = self.server.receive(self.connection.peer, announced, &mut message, std::future::pending()).await?;
        messages::check(&message.bytes, path)?;
        Ok((message.bytes, Some(upload)))
    }
}
