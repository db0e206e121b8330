//! The commands' side of a connection.

use std::io::{Error, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use tarpc::context::{self, Context};
use tarpc::tokio_serde::formats::Bincode;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::codec::LengthDelimitedCodec;

use super::{Compressed, OLDEST_PROTOCOL, OutriggerClient, Version};
use crate::engine::Proof;
use crate::engine::status::Status;
use crate::filecoin::{CircuitId, Request};
use crate::rpc::{Address, MAX_REQUEST_BYTES, STALL_TIME, Stream, tls};

/// The first that has `prove_compressed`.
const COMPRESSING_PROTOCOL: u32 = 4;
const CONNECTION_LOST: &str = "lost the daemon";

pub struct Client {
    calls: OutriggerClient,
    pub daemon_version: Version,
    compresses: bool,
}

impl Client {
    /// Only TCP uses `tls`.
    pub async fn connect(address: &Address, tls: Option<tls::ClientSide<'_>>) -> anyhow::Result<Self> {
        let stream = tokio::time::timeout(STALL_TIME, dial(address, tls)).await;
        let stream = stream.with_context(|| format!("no daemon answers at {address}"))??;
        let framed = LengthDelimitedCodec::builder().max_frame_length(MAX_REQUEST_BYTES).new_framed(stream);
        let transport = tarpc::serde_transport::new(framed, Bincode::default());
        let calls = OutriggerClient::new(tarpc::client::Config::default(), transport).spawn();
        let daemon_version = calls.hello(context::current(), Version::ours()).await.map_err(|error| {
            let who = match (address, tls) {
                (Address::Unix(_), _) => "this user (daemon.allowed_users)",
                (_, Some(_)) => "this certificate",
                (_, None) => "a caller without --tls",
            };
            match error {
                tarpc::client::RpcError::DeadlineExceeded => {
                    let why = "the daemon is still starting, keeps failing to, or is stuck (journalctl -u outrigger)";
                    anyhow::Error::new(Error::new(ErrorKind::TimedOut, why)).context(format!("nothing answers on {address}"))
                }
                _ => anyhow::anyhow!(
                    "what listens at {address} hung up: it is not Outrigger, is full, or refuses {who}; its log says which"
                ),
            }
        })?;
        ensure!(
            daemon_version.protocol >= OLDEST_PROTOCOL,
            "the daemon at {address} is too old for this command: restart it with this version"
        );
        let compresses = matches!(address, Address::Tcp(_)) && daemon_version.protocol >= COMPRESSING_PROTOCOL;
        Ok(Self { calls, daemon_version, compresses })
    }

    pub async fn status_json(&self) -> anyhow::Result<String> {
        self.calls.status(context::current()).await.context(CONNECTION_LOST)
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        Ok(serde_json::from_str(&self.status_json().await?)?)
    }

    pub async fn trace(&self) -> anyhow::Result<String> {
        self.calls.trace(context::current()).await.context(CONNECTION_LOST)
    }

    pub async fn cancel(&self, job_id: String) -> anyhow::Result<bool> {
        Ok(self.calls.cancel(context::current(), job_id).await.context(CONNECTION_LOST)??)
    }

    pub async fn preload(&self, circuit: CircuitId) -> anyhow::Result<bool> {
        Ok(self.calls.preload(without_deadline(), circuit.to_string()).await.context(CONNECTION_LOST)??)
    }

    pub async fn evict(&self, circuit: CircuitId) -> anyhow::Result<u64> {
        Ok(self.calls.evict(without_deadline(), circuit.to_string()).await.context(CONNECTION_LOST)??)
    }

    pub async fn prove(&self, label: String, request: Request) -> anyhow::Result<Proof> {
        ensure!(request.bytes() < MAX_REQUEST_BYTES, "the request is over 1 GiB, which no daemon takes");
        let answer = if self.compresses {
            let call = tokio::task::spawn_blocking(move || Compressed::new(&label, request)).await??;
            self.calls.prove_compressed(without_deadline(), call).await
        } else {
            self.calls.prove(without_deadline(), label, request).await
        };
        Ok(answer.context(CONNECTION_LOST)??)
    }
}

async fn dial(address: &Address, tls: Option<tls::ClientSide<'_>>) -> anyhow::Result<Stream> {
    let unanswered = |error: Error| {
        let explanation = match error.kind() {
            ErrorKind::PermissionDenied => format!("only root, its owner and its group may open {address}"),
            _ => format!("no daemon answers at {address}"),
        };
        anyhow::Error::new(error).context(explanation)
    };
    match address {
        Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await.map_err(unanswered)?)),
        Address::Tcp(endpoint) => {
            let stream = TcpStream::connect(endpoint).await.map_err(unanswered)?;
            match tls {
                Some(side) => tls::connect(stream, endpoint, side).await,
                None => Ok(Box::new(stream)),
            }
        }
    }
}

/// For a call that may take long. tarpc needs some deadline, and its default is ten seconds, so this gives a week.
fn without_deadline() -> Context {
    let mut context = context::current();
    context.deadline = Instant::now() + Duration::from_secs(7 * 24 * 3600);
    context
}
