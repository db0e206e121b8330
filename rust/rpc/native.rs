//! Outrigger's own protocol: tarpc over bincode. `docs/protocol.md` has its bytes.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tarpc::context::{self, Context};
use tarpc::serde_transport::{self, Transport};
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use super::{Address, MAX_REQUEST_BYTES};
use crate::engine::status::Status;
use crate::engine::{Engine, Proof, Receipt};
use crate::failure::Failure;
use crate::filecoin::{CircuitId, Request};

/// Rises when a method is appended. A daemon serves every earlier version too.
const PROTOCOL: u32 = 1;

/// Frozen for ever, so that any two versions can at least greet each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub protocol: u32,
    pub software: String,
}

impl Version {
    fn ours() -> Self {
        Self { protocol: PROTOCOL, software: concat!("outrigger ", env!("CARGO_PKG_VERSION")).into() }
    }
}

/// A method's place is its number on the wire: only append, and change no type.
#[tarpc::service]
pub trait Outrigger {
    async fn hello(caller: Version) -> Version;
    /// JSON, which unlike bincode can gain keys.
    async fn status() -> String;
    async fn prove(label: String, request: Request) -> Result<Proof, Failure>;
    async fn submit(label: String, request: Request) -> Result<Receipt, Failure>;
    /// `None` when the time is up; zero means no limit.
    async fn wait(job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure>;
    /// Whether the job was running.
    async fn cancel(job_id: String) -> Result<bool, Failure>;
    /// Whether the circuit was resident already.
    async fn preload(circuit: String) -> Result<bool, Failure>;
    /// The bytes freed.
    async fn evict(circuit: String) -> Result<u64, Failure>;
    /// In Prometheus's text format.
    async fn metrics() -> String;
}

#[derive(Clone)]
struct Service(Arc<Engine>);

impl Outrigger for Service {
    async fn hello(self, _: Context, _: Version) -> Version {
        Version::ours()
    }

    async fn status(self, _: Context) -> String {
        serde_json::to_string(&self.0.status()).expect("plain data is valid JSON")
    }

    async fn prove(self, _: Context, label: String, request: Request) -> Result<Proof, Failure> {
        self.0.prove(label.as_str(), request).await
    }

    async fn submit(self, _: Context, label: String, request: Request) -> Result<Receipt, Failure> {
        self.0.submit(label.as_str(), request)
    }

    async fn wait(self, _: Context, job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.0.wait(&job_id, (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms))).await
    }

    async fn cancel(self, _: Context, job_id: String) -> Result<bool, Failure> {
        self.0.cancel(&job_id).await
    }

    async fn preload(self, _: Context, circuit: String) -> Result<bool, Failure> {
        self.0.preload(circuit.parse()?).await
    }

    async fn evict(self, _: Context, circuit: String) -> Result<u64, Failure> {
        self.0.evict(circuit.parse()?).await
    }

    async fn metrics(self, _: Context) -> String {
        super::metrics::metrics(&self.0.status())
    }
}

fn transport<S: AsyncRead + AsyncWrite, In: DeserializeOwned, Out: Serialize>(
    stream: S,
    max_bytes: usize,
) -> Transport<S, In, Out, Bincode<In, Out>> {
    serde_transport::new(
        LengthDelimitedCodec::builder().max_frame_length(max_bytes).new_framed(stream),
        Bincode::default(),
    )
}

/// Serves one connection. When it ends, so do its calls, which cancels their jobs.
pub async fn serve(engine: Arc<Engine>, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
    // tarpc takes the end of the input for a half-close and finishes the calls, so it is watched for here.
    let (hung_up, (input, output)) = (CancellationToken::new(), tokio::io::split(stream));
    let at_end = futures::stream::poll_fn(|_| {
        hung_up.cancel();
        Poll::Ready(None::<std::io::Result<std::collections::VecDeque<u8>>>)
    });
    let stream = tokio::io::join(input.chain(StreamReader::new(at_end)), output);
    let channel = BaseChannel::with_defaults(transport(stream, engine.settings().max_request_bytes));
    let (mut requests, mut calls) = (std::pin::pin!(channel.requests()), tokio::task::JoinSet::new());
    while let Some(Some(request)) = hung_up.run_until_cancelled(requests.next()).await {
        match request {
            Ok(request) => drop(calls.spawn(request.execute(Service(engine.clone()).serve()))),
            Err(error) => {
                return tracing::warn!(error = ?format!("{:#}", anyhow::Error::new(error)), "dropping a connection");
            }
        }
        while calls.try_join_next().is_some() {}
    }
}

pub struct Client(OutriggerClient);

impl Client {
    pub async fn connect(address: &Address) -> anyhow::Result<Self> {
        fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> OutriggerClient {
            OutriggerClient::new(tarpc::client::Config::default(), transport(stream, MAX_REQUEST_BYTES)).spawn()
        }
        let client = match address {
            Address::Unix(path) => UnixStream::connect(path).await.map(over),
            Address::Tcp(endpoint) => TcpStream::connect(endpoint).await.map(over),
        };
        let client = client.with_context(|| format!("no daemon answers at {address}"))?;
        let daemon = client
            .hello(context::current(), Version::ours())
            .await
            .with_context(|| format!("what listens at {address} is not Outrigger"))?;
        anyhow::ensure!(
            daemon.protocol >= PROTOCOL,
            "the daemon ({:?}) has protocol {}, and this needs {PROTOCOL}",
            daemon.software,
            daemon.protocol
        );
        Ok(Self(client))
    }

    pub async fn status_json(&self) -> anyhow::Result<String> {
        self.0.status(context::current()).await.context("lost the daemon")
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        Ok(serde_json::from_str(&self.status_json().await?)?)
    }

    pub async fn cancel(&self, job_id: String) -> anyhow::Result<bool> {
        Ok(self.0.cancel(context::current(), job_id).await.context("lost the daemon")??)
    }

    pub async fn preload(&self, circuit: CircuitId) -> anyhow::Result<bool> {
        Ok(self.0.preload(patiently(), circuit.to_string()).await.context("lost the daemon")??)
    }

    pub async fn evict(&self, circuit: CircuitId) -> anyhow::Result<u64> {
        Ok(self.0.evict(patiently(), circuit.to_string()).await.context("lost the daemon")??)
    }

    pub async fn prove(&self, label: String, request: Request) -> anyhow::Result<Proof> {
        // The daemon can only hang up on a frame that is too long.
        let (bytes, limit) = (bincode::serialized_size(&request)? as usize, self.status().await?.max_request_bytes);
        anyhow::ensure!(
            bytes <= limit,
            "the request has {bytes} bytes, and the daemon takes {limit} (daemon.max_request_size)"
        );
        Ok(self.0.prove(patiently(), label, request).await.context("lost the daemon")??)
    }
}

/// tarpc's own deadline is ten seconds.
fn patiently() -> Context {
    let mut context = context::current();
    context.deadline = Instant::now() + Duration::from_secs(7 * 24 * 3600);
    context
}

#[cfg(test)]
mod tests {
    use bincode::Options;
    use tarpc::{ClientMessage, Response};

    use super::*;
    use crate::failure::Cause;
    use crate::filecoin::Kind;

    fn golden(name: &str) -> Vec<u8> {
        let mut lines = include_str!("../../testdata/frames.hex").lines();
        hex::decode(lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap().replace(' ', ""))
            .unwrap()
    }

    fn read<T: DeserializeOwned>(name: &str) -> T {
        let frame = golden(name);
        assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
        bincode::options().deserialize(&frame[4..]).unwrap()
    }

    #[test]
    fn the_golden_calls_are_understood() {
        let request = Request {
            kind: Kind::WindowPoSt,
            registered_proof: Some(13),
            sector_size: 32 << 30,
            miner: 65536,
            sector: 1000,
            vanilla_proofs: vec![vec![1, 2].into(), vec![3].into()],
            randomness: vec![4].into(),
            partition_index: 5,
            comm_r_old: vec![6].into(),
            comm_r_new: vec![7].into(),
            comm_d_new: vec![8].into(),
        };
        for (name, id, expected) in [
            ("hello-call", 1, OutriggerRequest::Hello { caller: Version { protocol: 1, software: "test".into() } }),
            ("status-call", 250, OutriggerRequest::Status {}),
            ("prove-call", 251, OutriggerRequest::Prove { label: "é".into(), request }),
        ] {
            let before = Instant::now();
            let ClientMessage::<OutriggerRequest>::Request(call) = read(name) else { panic!("{name} is no call") };
            assert_eq!((call.id, format!("{:?}", call.message)), (id, format!("{expected:?}")));
            assert!((before..=Instant::now()).contains(&(call.context.deadline - Duration::from_secs(10))));
        }
        assert!(matches!(read("cancel"), ClientMessage::<OutriggerRequest>::Cancel { request_id: 251, .. }));
    }

    #[test]
    fn answers_are_the_golden_frames() {
        let micros = [("device".into(), 900), ("total".into(), 70_000)].into();
        let proof = Proof { job_id: "j-1".into(), bytes: vec![0xaa, 0xbb], micros };
        for (name, request_id, message) in [
            ("hello-answer", 1, Ok(OutriggerResponse::Hello(Version { protocol: 1, software: "daemon".into() }))),
            ("status-answer", 250, Ok(OutriggerResponse::Status("{}".into()))),
            ("prove-answer", 251, Ok(OutriggerResponse::Prove(Ok(proof)))),
            ("failure-answer", 251, Ok(OutriggerResponse::Prove(Err(failure!(Busy, "full"))))),
            ("refusal-answer", 251, Err(tarpc::ServerError::new(std::io::ErrorKind::Other, "no".into()))),
        ] {
            assert_eq!(bincode::options().serialize(&Response { request_id, message }).unwrap(), golden(name)[4..]);
        }
    }

    #[test]
    fn kinds_and_causes_keep_their_numbers() {
        use Cause::*;
        let causes = [Input, Parameters, Device, Busy, Cancelled, Internal, Memory, UnknownJob, Stopping];
        assert_eq!(bincode::options().serialize(&Kind::ALL).unwrap(), golden("kinds"));
        assert_eq!(bincode::options().serialize(&causes).unwrap(), golden("causes"));
    }
}
