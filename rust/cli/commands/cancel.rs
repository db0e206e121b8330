//! `outrigger cancel`: cancels a daemon's job by its id, or the jobs of a sector or with a label.

use std::collections::BTreeSet;

use anyhow::ensure;
use clap::{ArgGroup, Args};

use crate::cli::arguments::{ConnectFlags, parse_miner};
use crate::cli::process::block_on;
use crate::engine::Caller;
use crate::engine::status::JobStatus;
use crate::failure::{Cause, Failure};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).args(["job", "sector", "label"]))]
pub struct Options {
    /// The job's id, as `outrigger status` shows it
    job: Option<String>,
    /// Cancel this sector's PoRep or Snap. No PoSt is cancelled
    #[arg(long, value_name = "N")]
    sector: Option<u64>,
    /// The sector's miner, like f01000. It is needed only if several miners have a job for that number
    #[arg(long, value_name = "ID", conflicts_with_all = ["job", "label"], value_parser = parse_miner)]
    miner: Option<u64>,
    /// Cancel every job with exactly this label
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    block_on(async {
        let client = options.daemon.client().await?;
        if let Some(id) = &options.job {
            eprintln!("{}", describe(client.cancel(id.trim().into()).await?));
            return Ok(());
        }
        for JobStatus { id, .. } in options.choose(client.status().await?.jobs)? {
            let was_running = match client.cancel(id.clone()).await {
                // The job has ended since the status was taken.
                Err(error) if error.downcast_ref().is_some_and(|it: &Failure| it.cause == Cause::UnknownJob) => false,
                outcome => outcome?,
            };
            eprintln!("{id}: {}", describe(was_running));
        }
        Ok(())
    })
}

fn describe(was_running: bool) -> &'static str {
    if was_running { "stopped the running job" } else { "the job has left the queue, or had ended" }
}

impl Options {
    fn choose(&self, mut jobs: Vec<JobStatus>) -> anyhow::Result<Vec<JobStatus>> {
        if let Some(label) = &self.label {
            jobs.retain(|job| job.label == Caller::from(label.as_str()).label);
            ensure!(!jobs.is_empty(), "no unfinished job has the label {label:?}");
            return Ok(jobs);
        }
        jobs.retain(|job| job.subject.sector == self.sector);
        jobs.retain(|job| self.miner.is_none() || job.subject.miner == self.miner);
        let miners: BTreeSet<_> = jobs.iter().map(|job| job.subject.miner).collect();
        ensure!(!miners.is_empty(), "no unfinished job is for that sector; `outrigger status` lists them");
        ensure!(miners.len() == 1, "{} miners have a job for that sector: choose one with --miner", miners.len());
        Ok(jobs)
    }
}
