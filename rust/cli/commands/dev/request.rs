//! `outrigger dev request`: makes a valid request from a seed.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::cli::arguments::parse_miner;
use crate::cli::process::set_upstream_folder;
use crate::cli::terminal::progress::Progress;
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, request_file};

#[derive(Args)]
pub struct Options {
    /// Like porep-2k
    #[arg(long, value_name = "ID")]
    circuit: CircuitId,
    /// Chooses the request. For a PoRep it is also the sector's number
    #[arg(long, value_name = "N")]
    seed: u64,
    /// Where to write the request
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The miner that the request is for
    #[arg(long, value_name = "N", default_value_t = Sample::MINER, value_parser = parse_miner)]
    miner: u64,
    /// Have upstream really seal the sectors (2 KiB and 8 MiB only)
    #[arg(long)]
    sealed: bool,
    /// The proof type's number; synthetic and non-interactive ones imply --sealed [default: today's]
    #[arg(long, value_name = "N")]
    registered_proof: Option<u64>,
    /// WindowPoSt: how many sectors [default: a full partition]
    #[arg(long, value_name = "N")]
    sectors: Option<usize>,
    /// WindowPoSt: the partition's index
    #[arg(long, value_name = "K", default_value_t = 0)]
    partition_index: u32,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let Options { circuit, seed, out, miner, sealed, registered_proof, sectors, partition_index } = options;
    let parents = tempfile::tempdir()?;
    // SAFETY: the command has started no thread yet.
    unsafe { set_upstream_folder("FIL_PROOFS_PARENT_CACHE", parents.path()) };

    let progress = Progress::new();
    let action = if sealed { "sealing for" } else { "making" };
    progress.stage(&format!("{action} a {circuit} request"));
    let request = Sample { circuit, seed, miner, registered_proof, sectors, partition_index, sealed }.request()?;
    std::fs::write(&out, request_file::write(&request)).with_context(|| format!("cannot write {}", out.display()))?;
    drop(progress);
    eprintln!("wrote a {circuit} request for --miner {miner} to {}", out.display());
    Ok(())
}
