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
        Some(id) => status.readiness.remove(&id).map(|it| it.reason.iter().map(|why| format!("{id}: {why}")).collect()),
        None => status.unready_reasons,
    };
    let reasons: Vec<String> = reasons.context("the daemon is too old to say: restart it with this version")?;
    ensure!(reasons.is_empty(), "not ready: {}", reasons.join("; "));
    println!("ready");
    Ok(())
}
