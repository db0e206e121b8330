//! `outrigger cancel`: cancels one of a daemon's jobs.

use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;

#[derive(Args)]
pub struct Options {
    /// The job's id, as `outrigger status` shows it
    job: String,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(Options { job, daemon }: Options) -> anyhow::Result<()> {
    let was_running = block_on(async { daemon.client().await?.cancel(job.trim().into()).await })?;
    eprintln!("{}", if was_running { "stopped the running job" } else { "the job has left the queue, or had ended" });
    Ok(())
}
