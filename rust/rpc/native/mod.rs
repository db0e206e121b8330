//! Outrigger's own protocol: tarpc over bincode. `docs/protocol.md` has its bytes.

mod availability;
mod client;
mod compression;
pub mod frames;
mod server;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::availability::Availability;
pub use self::client::Client;
use self::compression::Compressed;
pub(super) use self::server::serve;
use crate::engine::{Proof, Receipt};
use crate::failure::Failure;
use crate::filecoin::Request;

/// Rises when a method is appended.
const PROTOCOL: u32 = 4;
/// The oldest that the daemon proves for, and that the commands speak to.
const OLDEST_PROTOCOL: u32 = 3;

/// This layout never changes, so that `hello` works between any two versions.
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

/// A method's position is its number on the wire. Only append methods, and change no type.
#[tarpc::service]
pub trait Outrigger {
    async fn hello(caller: Version) -> Version;
    /// The status as JSON, which unlike bincode can gain keys.
    async fn status() -> String;
    async fn prove(label: String, request: Request) -> Result<Proof, Failure>;
    async fn submit(label: String, request: Request) -> Result<Receipt, Failure>;
    /// `None` if the time runs out first. A `timeout_ms` of zero means no limit.
    async fn wait(job_id: String, timeout_ms: u64) -> Result<Option<Proof>, Failure>;
    /// Whether the job was running.
    async fn cancel(job_id: String) -> Result<bool, Failure>;
    /// Whether the circuit was loaded already.
    async fn preload(circuit: String) -> Result<bool, Failure>;
    /// The bytes freed.
    async fn evict(circuit: String) -> Result<u64, Failure>;
    /// In Prometheus's text format.
    async fn metrics() -> String;
    /// The timeline, in the Trace Event format.
    async fn trace() -> String;
    /// Like `prove`, but a PoSt waits out trouble that may pass.
    async fn prove_persistently(label: String, request: Request) -> Result<Proof, Failure>;
    /// `prove` or `prove_persistently`, for a slow link.
    async fn prove_compressed(call: Compressed) -> Result<Proof, Failure>;
    /// What a caller polls for. `known` is the digest in the last answer.
    async fn availability(known: u64) -> Availability;
}
