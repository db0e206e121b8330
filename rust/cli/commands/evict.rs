//! `outrigger evict`: has a daemon unload a circuit.

use bytesize::ByteSize;
use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;
use crate::filecoin::CircuitId;

#[derive(Args)]
pub struct Options {
    /// Like porep-32g
    circuit: CircuitId,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(Options { circuit, daemon }: Options) -> anyhow::Result<()> {
    match block_on(async { daemon.client().await?.evict(circuit).await })? {
        0 => eprintln!("{circuit} was not loaded"),
        bytes => eprintln!("evicted {circuit}: {} of parameters", ByteSize(bytes)),
    }
    Ok(())
}
