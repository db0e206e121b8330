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

/// When it ends, so do its calls, which cancels their jobs.
pub async fn serve(server: Arc<Server>, connection: Arc<Connection>, stream: Stream) -> Result<(), Interruption> {
    let (mut input, mut output) = tokio::io::split(stream);
    let (ours, tarpcs) = tarpc::transport::channel::bounded(0);
    let ((mut to_tarpc, answers), (mut refuse, refusals)) = (ours.split(), futures::channel::mpsc::channel(0));
    // The far ends of both channels last as long as this does.
    let reading = async {
        loop {
            match frames::read(&server.reader, &mut input, || connection.mark_active()).await? {
                Frame::Whole(message) => drop(to_tarpc.send(*message).await),
                Frame::Refused(call, refusal, mut rest) => {
                    server.refusals.record(&connection.caller, &refusal);
                    drop(refuse.send(call.answer(refusal.into())).await);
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
        let channel = BaseChannel::with_defaults(tarpcs).max_concurrent_requests(server.max_calls());
        let (mut requests, mut calls) = (std::pin::pin!(channel.requests()), JoinSet::new());
        while let Some(Ok(request)) = requests.next().await {
            let (call, work) =
                (connection.begin_call(), request.execute(Service(server.clone(), connection.clone()).serve()));
            calls.spawn(async move { (work.await, drop(call)) });
            while calls.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        // After a pause of the daemon, what has come meanwhile counts before the time that has passed.
        biased;
        ending = reading => ending,
        ending = writing => ending,
        () = serving => Ok(()),
        ending = connection.until_idle(server.access.idle_time, STALL_TIME) => Ok(ending?),
    }
}

#[derive(Clone)]
struct Service(Arc<Server>, Arc<Connection>);

impl Outrigger for Service {
    async fn hello(self, _: Context, _: Version) -> Version {
        Version::ours()
    }

    async fn status(self, _: Context) -> String {
        serde_json::to_string(&self.0.engine.status()).expect("plain data is valid JSON")
    }

    async fn prove(self, _: Context, label: String, request: Request) -> Result<Proof, Failure> {
        let caller = label.as_str().into();
        // It may be as long as the frame, and no limit would count it.
        drop(label);
        self.0.prove(&self.1, caller, request).await
    }

    async fn submit(self, _: Context, label: String, request: Request) -> Result<Receipt, Failure> {
        self.0.submit(&self.1, label.as_str().into(), request)
    }

    async fn wait(self, _: Context, job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.0.wait(&job_id, timeout_ms).await
    }

    async fn cancel(self, _: Context, job_id: String) -> Result<bool, Failure> {
        self.0.engine.cancel(&job_id, &self.1.caller).await
    }

    async fn preload(self, _: Context, circuit: String) -> Result<bool, Failure> {
        self.0.engine.preload(circuit.parse()?).await
    }

    async fn evict(self, _: Context, circuit: String) -> Result<u64, Failure> {
        self.0.engine.evict(circuit.parse()?).await
    }

    async fn metrics(self, _: Context) -> String {
        metrics(&self.0)
    }

    async fn trace(self, _: Context) -> String {
        trace(&self.0.engine)
    }
}
