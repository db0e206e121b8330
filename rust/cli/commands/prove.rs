//! `outrigger prove`: sends one request file to a daemon.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;

use crate::cli::arguments::{ConnectFlags, parse_miner, read_request};
use crate::cli::process::block_on;
use crate::cli::terminal::progress::Progress;
use crate::engine::status::Phase;
use crate::rpc::native::Client;

#[derive(Args)]
pub struct Options {
    /// A request: for a PoRep, the SectorNum/Phase1Out/SectorSize JSON
    file: PathBuf,
    /// The miner that the sector belongs to, like 1000 or f01000
    #[arg(long, value_name = "N", value_parser = parse_miner)]
    miner: u64,
    /// Write the proof's bytes here instead of printing them in hex
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let request = read_request(&options.file, options.miner)?;
    let label = format!("prove-{:016x}", rand::random::<u64>());
    let (proof, status) = block_on(async {
        let client = options.daemon.client().await?;
        let status = client.status().await?;
        tokio::select! {
            proof = client.prove(label.clone(), request) => Ok((proof?, status)),
            never = show_progress(&client, &label) => never,
        }
    })?;
    let caveat = if status.test_params_allowed { " (it allows TEST PARAMETERS)" } else { "" };
    eprintln!("proved in {:.1?}: {} bytes, verified by the daemon{caveat}", proof.time("total"), proof.bytes.len());

    let hex = hex::encode(&proof.bytes);
    let Some(path) = options.out else {
        return writeln!(std::io::stdout(), "{hex}").context("cannot print the proof");
    };
    // The proof took long to make, so it is printed if the file cannot be written.
    std::fs::write(&path, &proof.bytes)
        .inspect_err(|_| println!("{hex}"))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Polls the job's phase for ever. Errors are ignored, because the call for the proof reports a lost daemon.
async fn show_progress<T>(client: &Client, label: &str) -> T {
    let progress = Progress::new();
    progress.stage("sending the request");
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let Ok(status) = client.status().await else { continue };
        let Some(job) = status.jobs.iter().find(|job| job.label == label) else { continue };
        match job.phase {
            Phase::Reading => progress.stage("checking the request"),
            Phase::Loading => progress.stage("loading the circuit"),
            Phase::Queued => progress.stage("waiting for earlier jobs"),
            Phase::Synthesizing => progress.stage("making the witnesses"),
            Phase::Proving => progress.counted_stage("proving the partitions", job.partitions.len()),
            Phase::Verifying => progress.stage("verifying"),
        }
        progress.set_position(job.partitions_done());
    }
}
