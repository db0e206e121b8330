//! `outrigger ready`: a health check, whose exit status says whether a daemon can prove.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;
use crate::engine::status::{Readiness, Status};
use crate::filecoin::CircuitId;

#[derive(Args)]
pub struct Options {
    /// Ask only about this circuit, like wpost-32g [default: those that /readyz covers]
    #[arg(long, value_name = "ID")]
    circuit: Option<CircuitId>,
    /// Wait while the daemon is not ready only because a preload is under way
    #[arg(long, conflicts_with = "circuit")]
    wait: bool,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(Options { circuit, wait, daemon }: Options) -> anyhow::Result<()> {
    let mut status = block_on(async {
        let client = daemon.client().await?;
        loop {
            let status = client.status().await?;
            if !(wait && is_only_preloading(&status)) {
                return Ok(status);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    })?;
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

/// A circuit is ready during its preload, and the daemon as a whole is not.
fn is_only_preloading(status: &Status) -> bool {
    let is_unseen = |circuit: &Readiness| circuit.reason.as_deref() == Some(Readiness::UNSEEN);
    let required: Vec<_> = status.readiness.values().filter(|circuit| circuit.required).collect();
    !status.unready_reasons.is_empty() && !required.is_empty() && required.iter().all(|it| it.ready || is_unseen(it))
}
