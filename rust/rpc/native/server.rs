//! The daemon's side of a connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures::{SinkExt, StreamExt};
use tarpc::context::Context;
use tarpc::server::{BaseChannel, Channel, Serve};
use tarpc::{ClientMessage, RequestName};
use tokio::io::AsyncRead;
use tokio::task::JoinSet;

use super::frames::{self, Frame};
use super::{OLDEST_PROTOCOL, Outrigger, OutriggerRequest, PROTOCOL, Version};
use crate::engine::{Caller, Proof, Receipt, Upload};
use crate::failure::Failure;
use crate::filecoin::Request;
use crate::rpc::connections::{CallGuard, Connection};
use crate::rpc::message_reader::Arriving;
use crate::rpc::metrics::metrics;
use crate::rpc::refusal::{Interruption, Reason, Refusal};
use crate::rpc::trace::trace;
use crate::rpc::uploads::{Multiplexing, Received};
use crate::rpc::{STALL_TIME, Server, Stream};

/// What tarpc carries from the reader to the service.
struct Call {
    request: OutriggerRequest,
    /// `None` unless the call is for a proof.
    upload: Option<Upload>,
    /// `None` for a brief call.
    guard: Option<CallGuard>,
}

impl RequestName for Call {
    fn name(&self) -> &str {
        self.request.name()
    }
}

/// What all of a connection's calls share.
struct Session {
    server: Arc<Server>,
    connection: Arc<Connection>,
    /// The one that the caller has named in its `hello`, or else ours.
    protocol: AtomicU32,
}

/// When the connection ends, its calls are dropped, which cancels the jobs of those that were waiting for a proof.
///
/// Frames are read and written here, within the limits. tarpc sees only whole messages, through a channel in memory.
pub async fn serve(server: Arc<Server>, connection: Arc<Connection>, stream: Stream) -> Result<(), Interruption> {
    let (mut input, mut output) = tokio::io::split(stream);
    let (our_end, tarpc_end) = tarpc::transport::channel::bounded(0);
    let (mut to_tarpc, answers) = our_end.split();
    let (mut to_writer, refusals) = futures::channel::mpsc::channel(0);
    let session =
        Arc::new(Session { server: server.clone(), connection: connection.clone(), protocol: PROTOCOL.into() });
    // No send can fail, because both receivers live until this function returns.
    let reading = async {
        loop {
            let Frame { call, mut payload } = frames::begin(&mut input, || connection.mark_active()).await?;
            match (session.read(&mut payload, call.is_some()).await, call) {
                (Err(Interruption::Refused(refusal)), Some(call)) if refusal.reason != Reason::Stalled => {
                    server.refusals.record(&connection.caller, &refusal);
                    // A refused request gets no guard, so that a PoSt can displace its connection during the discard.
                    connection.note_call();
                    drop(to_writer.send(call.answer(refusal.into())).await);
                    payload.discard(|| connection.mark_active()).await?;
                }
                (message, _) => {
                    drop(payload);
                    drop(to_tarpc.send(message?).await);
                }
            }
        }
    };
    let writing = async {
        let mut answers = futures::stream::select(answers, refusals.map(Ok));
        while let Some(Ok(answer)) = answers.next().await {
            frames::write(&mut output, &answer).await?;
        }
        Ok(())
    };
    let serving = async {
        let channel = BaseChannel::with_defaults(tarpc_end).max_concurrent_requests(server.max_calls());
        let mut requests = std::pin::pin!(channel.requests());
        let mut calls = JoinSet::new();
        while let Some(Ok(request)) = requests.next().await {
            let session = session.clone();
            calls.spawn(request.execute(tarpc::server::serve(
                move |context, Call { request, upload, guard }| async move {
                    // The call ends before its answer leaves, so the caller's next one never finds it still in flight.
                    let _guard = guard;
                    Service { session, upload }.serve().serve(context, request).await
                },
            )));
            while calls.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        // Reading comes first. If the daemon was paused, the bytes that came meanwhile then count before the idle time.
        biased;
        ending = reading => ending,
        ending = writing => ending,
        () = serving => Ok(()),
        ending = connection.until_idle(server.access().idle_time, STALL_TIME) => Ok(ending?),
    }
}

impl Session {
    /// An older caller sends every kind on one connection, where a request that waits would hold up a WinningPoSt.
    fn check_protocol(&self) -> Result<(), Refusal> {
        match self.protocol.load(Relaxed) {
            OLDEST_PROTOCOL.. => Ok(()),
            older => Err(Reason::Malformed.because(format!(
                "the caller has protocol {older}, and this daemon proves only from {OLDEST_PROTOCOL} on: rebuild the caller with the current Go package or Curio patch"
            ))),
        }
    }

    async fn read(
        &self,
        payload: &mut Arriving<impl AsyncRead + Unpin>,
        is_for_a_proof: bool,
    ) -> Result<ClientMessage<Call>, Interruption> {
        let received = if is_for_a_proof {
            self.check_protocol()?;
            self.server.check_request_length(payload.len())?;
            let kind = payload.read_until(frames::kind_in).await?;
            Some(self.server.receive(&self.connection, kind, payload, Multiplexing::None).await?)
        } else {
            payload.finish_control().await.map(|()| None)?
        };
        Ok(match frames::decode(&std::mem::take(&mut payload.bytes))? {
            ClientMessage::Request(tarpc::Request { context, id, message: request }) => {
                // Noted here and not by the service, so that it holds for the very next frame.
                if let OutriggerRequest::Hello { caller } = &request {
                    self.protocol.store(caller.protocol, Relaxed);
                }
                let (upload, guard) = match received {
                    Some(Received { upload, call }) => (Some(upload), Some(call)),
                    None => (None, self.connection.begin_call_unless_brief(is_brief(&request))),
                };
                ClientMessage::Request(tarpc::Request { context, id, message: Call { request, upload, guard } })
            }
            ClientMessage::Cancel { trace_context, request_id } => ClientMessage::Cancel { trace_context, request_id },
            _ => unreachable!("a frame is a call or a cancel"),
        })
    }
}

fn is_brief(request: &OutriggerRequest) -> bool {
    use OutriggerRequest::{Hello, Metrics, Status, Trace};
    matches!(request, Hello { .. } | Status {} | Metrics {} | Trace {})
}

/// It serves one call.
struct Service {
    session: Arc<Session>,
    upload: Option<Upload>,
}

impl Service {
    /// The whole label may be as long as the frame, so it is dropped here. The caller keeps its start.
    fn caller(&mut self, label: String) -> Caller {
        Caller { upload: self.upload.take(), ..label.as_str().into() }
    }
}

impl Outrigger for Service {
    async fn hello(self, _: Context, _: Version) -> Version {
        Version::ours()
    }

    async fn status(self, _: Context) -> String {
        serde_json::to_string(&self.session.server.status()).expect("plain data is valid JSON")
    }

    async fn prove(mut self, _: Context, label: String, request: Request) -> Result<Proof, Failure> {
        let caller = self.caller(label);
        self.session.server.engine.prove(caller, request).await
    }

    async fn prove_persistently(mut self, _: Context, label: String, request: Request) -> Result<Proof, Failure> {
        let caller = Caller { is_persistent: true, ..self.caller(label) };
        self.session.server.engine.prove(caller, request).await
    }

    async fn submit(mut self, _: Context, label: String, request: Request) -> Result<Receipt, Failure> {
        let caller = self.caller(label);
        self.session.server.engine.submit(caller, request)
    }

    async fn wait(self, _: Context, job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.session.server.wait(&job_id, timeout_ms).await
    }

    async fn cancel(self, _: Context, job_id: String) -> Result<bool, Failure> {
        self.session.server.engine.cancel(&job_id, &self.session.connection.caller).await
    }

    async fn preload(self, _: Context, circuit: String) -> Result<bool, Failure> {
        self.session.server.engine.preload(circuit.parse()?).await
    }

    async fn evict(self, _: Context, circuit: String) -> Result<u64, Failure> {
        self.session.server.engine.evict(circuit.parse()?).await
    }

    async fn metrics(self, _: Context) -> String {
        metrics(&self.session.server)
    }

    async fn trace(self, _: Context) -> String {
        trace(&self.session.server.engine)
    }
}
