//! `outrigger preload`: has a daemon load a circuit now.

use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;
use crate::cli::terminal::progress::Progress;
use crate::filecoin::CircuitId;

#[derive(Args)]
pub struct Options {
    /// Like porep-32g
    circuit: CircuitId,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(Options { circuit, daemon }: Options) -> anyhow::Result<()> {
    let was_loaded = block_on(async {
        let client = daemon.client().await?;
        let progress = Progress::new();
        progress.stage(&format!("loading {circuit}"));
        client.preload(circuit).await
    })?;
    eprintln!("{circuit} {}", if was_loaded { "was loaded already" } else { "is loaded" });
    Ok(())
}
