//! The daemon's side of a connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures::{SinkExt, StreamExt};
use tarpc::context::Context;
use tarpc::server::{BaseChannel, Channel, Serve};
use tarpc::{ClientMessage, RequestName, Response};
use tokio::io::AsyncRead;
use tokio::task::JoinSet;

use super::frames::{self, Frame, ProofCall};
use super::{
    Availability, Compressed, OLDEST_PROTOCOL, Outrigger, OutriggerRequest, OutriggerResponse, PROTOCOL, Version,
};
use crate::engine::{Caller, Proof, Receipt, Upload};
use crate::failure::Failure;
use crate::filecoin::Request;
use crate::rpc::connections::{CallGuard, Connection};
use crate::rpc::message_reader::Arriving;
use crate::rpc::metrics::metrics;
use crate::rpc::refusal::{Interruption, Reason, Refusal};
use crate::rpc::socket::Socket;
use crate::rpc::trace::trace;
use crate::rpc::uploads::Announcement;
use crate::rpc::{Server, Stream};

/// What tarpc carries from the reader to the service.
struct Call {
    request: OutriggerRequest,
    /// `None` unless the call is for a proof.
    upload: Option<Upload>,
    guard: CallGuard,
}

/// What tarpc carries from the service to the writer.
struct Answer {
    value: OutriggerResponse,
    guard: CallGuard,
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
    socket: Socket,
    /// The one that the caller has named in its `hello`, or else ours.
    protocol: AtomicU32,
}

/// When the connection ends, its calls are dropped, which cancels the jobs of those that were waiting for a proof.
///
/// Frames are read and written here, within the limits. tarpc sees only whole messages, through a channel in memory.
pub async fn serve(
    server: Arc<Server>,
    connection: Arc<Connection>,
    socket: Socket,
    stream: Stream,
) -> Result<(), Interruption> {
    let (mut input, mut output) = tokio::io::split(stream);
    let (our_end, tarpc_end) = tarpc::transport::channel::bounded(0);
    let (mut to_tarpc, answers) = our_end.split();
    let (mut to_writer, refusals) = futures::channel::mpsc::channel(0);
    let session =
        Arc::new(Session { server: server.clone(), connection: connection.clone(), socket, protocol: PROTOCOL.into() });
    // No send can fail, because both receivers live until this function returns.
    let reading = async {
        loop {
            let Frame { call, mut payload } = frames::begin(&mut input, || connection.mark_active()).await?;
            let Some(call) = call else {
                drop(to_tarpc.send(session.read_control(payload).await?).await);
                continue;
            };
            let announced = payload.read_until(frames::announcement_in).await?.unwrap_or_default();
            let guard = connection.begin_call();
            match session.read_request(announced, &mut payload).await {
                Ok((message, upload)) => drop(to_tarpc.send(to_call(message, Some(upload), guard)).await),
                Err(Interruption::Refused(refusal)) if refusal.reason != Reason::Stalled => {
                    server.refusals.record(connection.peer, &refusal);
                    drop(to_writer.send(refuse(call, refusal, guard)).await);
                    payload.discard(|| connection.mark_active()).await?;
                }
                Err(ending) => return Err(ending),
            }
        }
    };
    let writing = async {
        let mut answers = futures::stream::select(answers, refusals.map(Ok));
        while let Some(Ok(Response { request_id, message })) = answers.next().await {
            let (message, _guard) = match message {
                Ok(Answer { value, guard }) => (Ok(value), Some(guard)),
                Err(error) => (Err(error), None),
            };
            frames::write(&mut output, &Response { request_id, message }).await?;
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
                    let value = Service { session, upload }.serve().serve(context, request).await?;
                    Ok(Answer { value, guard })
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
        () = connection.until_idle(server.access().idle_time) => Ok(()),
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

    /// Reads the rest of a frame that carries no proof request.
    async fn read_control(
        &self,
        mut payload: Arriving<impl AsyncRead + Unpin>,
    ) -> Result<ClientMessage<Call>, Interruption> {
        payload.finish_control().await?;
        let message = frames::decode(&payload.bytes)?;
        // Noted here and not by the service, so that it holds for the very next frame.
        if let ClientMessage::Request(tarpc::Request { message: OutriggerRequest::Hello { caller }, .. }) = &message {
            self.protocol.store(caller.protocol, Relaxed);
        }
        Ok(to_call(message, None, self.connection.begin_call()))
    }

    async fn read_request(
        &self,
        announced: Announcement,
        payload: &mut Arriving<impl AsyncRead + Unpin>,
    ) -> Result<(ClientMessage<OutriggerRequest>, Upload), Interruption> {
        self.check_protocol()?;
        self.server.check_request_length(payload.len().max(announced.plain_bytes))?;
        let upload = self.server.receive(self.connection.peer, announced, payload, self.socket.until_hung_up()).await?;
        Ok((frames::decode(&std::mem::take(&mut payload.bytes))?, upload))
    }
}

fn to_call(message: ClientMessage<OutriggerRequest>, upload: Option<Upload>, guard: CallGuard) -> ClientMessage<Call> {
    match message {
        ClientMessage::Request(tarpc::Request { context, id, message: request }) => {
            ClientMessage::Request(tarpc::Request { context, id, message: Call { request, upload, guard } })
        }
        ClientMessage::Cancel { trace_context, request_id } => ClientMessage::Cancel { trace_context, request_id },
        _ => unreachable!("a frame is a call or a cancel"),
    }
}

fn refuse(call: ProofCall, refusal: Refusal, guard: CallGuard) -> Response<Answer> {
    let Response { request_id, message } = call.answer(refusal.into());
    Response { request_id, message: message.map(|value| Answer { value, guard }) }
}

/// It serves one call.
struct Service {
    session: Arc<Session>,
    upload: Option<Upload>,
}

impl Service {
    /// The whole label may be as long as the frame, so it is dropped here. The caller keeps its start.
    fn caller(&mut self, label: String) -> Caller {
        Caller {
            upload: self.upload.take(),
            sender: self.session.connection.peer.sender().to_string(),
            ..label.as_str().into()
        }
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

    async fn prove_compressed(mut self, _: Context, call: Compressed) -> Result<Proof, Failure> {
        let is_persistent = call.head.is_persistent;
        let upload = self.upload.take().expect("the reader gives every proof call an upload");
        let (upload, (label, request)) = upload.compute(|| call.open()).await?;
        let caller = Caller { is_persistent, upload: Some(upload), ..self.caller(label) };
        self.session.server.engine.prove(caller, request).await
    }

    async fn availability(self, _: Context, known: u64) -> Availability {
        Availability::of(&self.session.server.engine.status(), known)
    }

    async fn submit(mut self, _: Context, label: String, request: Request) -> Result<Receipt, Failure> {
        let caller = self.caller(label);
        self.session.server.engine.submit(caller, request)
    }

    async fn wait(self, _: Context, job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.session.server.wait(self.session.connection.peer, &job_id, timeout_ms).await
    }

    async fn cancel(self, _: Context, job_id: String) -> Result<bool, Failure> {
        self.session.server.cancel(self.session.connection.peer, &job_id).await
    }

    async fn preload(self, _: Context, circuit: String) -> Result<bool, Failure> {
        self.session.server.preload(self.session.connection.peer, circuit.parse()?).await
    }

    async fn evict(self, _: Context, circuit: String) -> Result<u64, Failure> {
        self.session.server.evict(self.session.connection.peer, circuit.parse()?).await
    }

    async fn metrics(self, _: Context) -> String {
        metrics(&self.session.server)
    }

    async fn trace(self, _: Context) -> String {
        trace(&self.session.server.engine)
    }
}
