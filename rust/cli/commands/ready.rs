//! `outrigger ready`: a health check, whose exit status says whether a daemon can prove.

use anyhow::{Context, ensure};
use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;
use crate::filecoin::CircuitId;

#[derive(Args)]
pub struct Options {
    /// Ask only about this circuit, like wpost-32g [default: those that /readyz covers]
    #[arg(long, value_name = "ID")]
    circuit: Option<CircuitId>,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(Options { circuit, daemon }: Options) -> anyhow::Result<()> {
    let mut status = block_on(async { daemon.client().await?.status().await })?;
    let reasons = match circuit.map(|id| id.to_string()) {
        Some(id) => {
            let circuit = status.readiness.remove(&id).with_context(|| format!("the daemon does not know {id}"))?;
            circuit.reason.iter().map(|why| format!("{id}: {why}")).collect()
        }
        None => status.unready_reasons,
    };
    ensure!(reasons.is_empty(), "not ready: {}", reasons.join("; "));
    println!("ready");
    Ok(())
}
