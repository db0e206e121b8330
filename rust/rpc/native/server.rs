//! The daemon's side of a connection.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use tarpc::context::Context;
use tarpc::server::{BaseChannel, Channel};
use tokio::task::JoinSet;

use super::frames::{self, Frame};
use super::{Outrigger, Version};
use crate::engine::{Proof, Receipt};
use crate::failure::Failure;
use crate::filecoin::Request;
use crate::rpc::connections::Connection;
use crate::rpc::message_reader::discard;
use crate::rpc::metrics::metrics;
use crate::rpc::refusal::Interruption;
use crate::rpc::trace::trace;
use crate::rpc::{STALL_TIME, Server, Stream};

/// When the connection ends, its calls are dropped, which cancels the jobs of those that were waiting for a proof.
///
/// Frames are read and written here, within the limits. tarpc sees only whole messages, through a channel in memory.
pub async fn serve(server: Arc<Server>, connection: Arc<Connection>, stream: Stream) -> Result<(), Interruption> {
    let (mut input, mut output) = tokio::io::split(stream);
    let (our_end, tarpc_end) = tarpc::transport::channel::bounded(0);
    let (mut to_tarpc, answers) = our_end.split();
    let (mut to_writer, refusals) = futures::channel::mpsc::channel(0);
    // No send can fail, because both receivers live until this function returns.
    let reading = async {
        loop {
            match frames::read(&server.reader, &mut input, || connection.mark_active()).await? {
                Frame::Whole(message) => drop(to_tarpc.send(*message).await),
                Frame::Refused { call, refusal, mut rest } => {
                    server.refusals.record(&connection.caller, &refusal);
                    drop(to_writer.send(call.answer(refusal.into())).await);
                    discard(&mut rest).await?;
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
            let guard = connection.begin_call();
            let call = request.execute(Service { server: server.clone(), connection: connection.clone() }.serve());
            calls.spawn(async move {
                call.await;
                drop(guard);
            });
            while calls.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        // Reading comes first. If the daemon was paused, the bytes that came meanwhile then count before the idle time.
        biased;
        ending = reading => ending,
        ending = writing => ending,
        () = serving => Ok(()),
        ending = connection.until_idle(server.access.idle_time, STALL_TIME) => Ok(ending?),
    }
}

#[derive(Clone)]
struct Service {
    server: Arc<Server>,
    connection: Arc<Connection>,
}

impl Outrigger for Service {
    async fn hello(self, _: Context, _: Version) -> Version {
        Version::ours()
    }

    async fn status(self, _: Context) -> String {
        serde_json::to_string(&self.server.engine.status()).expect("plain data is valid JSON")
    }

    async fn prove(self, _: Context, label: String, request: Request) -> Result<Proof, Failure> {
        let caller = label.as_str().into();
        // The whole label may be as long as the frame, and no limit counts it. `caller` keeps its start.
        drop(label);
        self.server.prove(&self.connection, caller, request).await
    }

    async fn submit(self, _: Context, label: String, request: Request) -> Result<Receipt, Failure> {
        self.server.submit(&self.connection, label.as_str().into(), request)
    }

    async fn wait(self, _: Context, job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.server.wait(&job_id, timeout_ms).await
    }

    async fn cancel(self, _: Context, job_id: String) -> Result<bool, Failure> {
        self.server.engine.cancel(&job_id, &self.connection.caller).await
    }

    async fn preload(self, _: Context, circuit: String) -> Result<bool, Failure> {
        self.server.engine.preload(circuit.parse()?).await
    }

    async fn evict(self, _: Context, circuit: String) -> Result<u64, Failure> {
        self.server.engine.evict(circuit.parse()?).await
    }

    async fn metrics(self, _: Context) -> String {
        metrics(&self.server)
    }

    async fn trace(self, _: Context) -> String {
        trace(&self.server.engine)
    }
}
