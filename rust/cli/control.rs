//! `outrigger cancel`, `preload` and `evict`.

use bytesize::ByteSize;
use clap::Args;

use super::progress::Progress;
use super::{Daemon, block_on};
use crate::filecoin::CircuitId;

#[derive(Args)]
pub struct JobOptions {
    /// Its id, as `outrigger status` shows it
    job: String,
    #[command(flatten)]
    daemon: Daemon,
}

#[derive(Args)]
pub struct CircuitOptions {
    /// Like porep-32g
    circuit: CircuitId,
    #[command(flatten)]
    daemon: Daemon,
}

pub fn cancel(JobOptions { job, daemon }: JobOptions) -> anyhow::Result<()> {
    let was_running = block_on(async { daemon.client().await?.cancel(job.trim().into()).await })?;
    eprintln!("{}", if was_running { "stopped the running job" } else { "the job has left the queue, or had ended" });
    Ok(())
}

pub fn preload(CircuitOptions { circuit, daemon }: CircuitOptions) -> anyhow::Result<()> {
    let was_loaded = block_on(async {
        let (client, progress) = (daemon.client().await?, Progress::new());
        progress.stage(&format!("loading {circuit}"), 0);
        client.preload(circuit).await
    })?;
    eprintln!("{circuit} {}", if was_loaded { "was loaded already" } else { "is loaded" });
    Ok(())
}

pub fn evict(CircuitOptions { circuit, daemon }: CircuitOptions) -> anyhow::Result<()> {
    match block_on(async { daemon.client().await?.evict(circuit).await })? {
        0 => eprintln!("{circuit} was not loaded"),
        bytes => eprintln!("evicted {circuit}: {} of parameters", ByteSize(bytes)),
    }
    Ok(())
}
