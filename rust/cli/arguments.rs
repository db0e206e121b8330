//! Arguments that several commands take.

use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use clap::Args;

use crate::cli::config::flags::ConfigFlag;
use crate::filecoin::{Request, request_file};
use crate::rpc::Address;
use crate::rpc::native::Client;
use crate::rpc::tls::ClientSide;

#[derive(Args)]
pub struct ConnectFlags {
    /// Where the daemon listens: unix://PATH or HOST:PORT [default: where this host's is set to listen]
    #[arg(long, value_name = "ADDRESS", env = "OUTRIGGER_ADDRESS")]
    connect: Option<Address>,
    #[command(flatten)]
    tls: TlsFlag,
}

#[derive(Args, Default)]
pub struct TlsFlag {
    /// For a daemon with mutual TLS: the folder with ca.pem, cert.pem and key.pem
    #[arg(long = "tls", value_name = "DIR", env = "OUTRIGGER_TLS")]
    folder: Option<PathBuf>,
    /// The name that the daemon's certificate must have [default: the host that is dialled]
    #[arg(long = "tls-name", value_name = "NAME", env = "OUTRIGGER_TLS_NAME")]
    name: Option<String>,
}

impl TlsFlag {
    pub fn client_side(&self) -> Option<ClientSide<'_>> {
        self.folder.as_deref().map(|folder| ClientSide { folder, daemon_name: self.name.as_deref() })
    }
}

impl ConnectFlags {
    pub async fn client(&self) -> anyhow::Result<Client> {
        // A caller need not be able to read the daemon's configuration.
        let local = || ConfigFlag::default().read().unwrap_or_default().local_address();
        Client::connect(&self.connect.clone().unwrap_or_else(local), self.tls.client_side()).await
    }
}

/// Parses a miner's id as people write it: 1000, f01000 or t01000.
pub fn parse_miner(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("f0").or(text.strip_prefix("t0")).unwrap_or(&text);
    digits.parse().map_err(|_| "a miner is a number like 1000 or f01000".into())
}

/// Parses an amount of memory, which must have its unit.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse().ok().map(|ByteSize(bytes)| bytes);
    bytes
        .filter(|bytes| (1 << 20..1 << 50).contains(bytes))
        .ok_or_else(|| "it must be a size with its unit, like 24GiB".into())
}

pub fn read_request(path: &Path, miner: u64) -> anyhow::Result<Request> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    request_file::read(bytes, miner).with_context(|| path.display().to_string())
}
