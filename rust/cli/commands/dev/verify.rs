//! `outrigger dev verify`: asks Filecoin's own verifier about a proof.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;

use crate::cli::arguments::{parse_miner, read_request};
use crate::cli::process::set_upstream_folder;
use crate::filecoin::Statement;
use crate::filecoin::verdict::{require_key, upstream_accepts};

#[derive(Args)]
pub struct Options {
    /// The request
    file: PathBuf,
    /// The miner that the request was proved for
    #[arg(long, value_name = "N", value_parser = parse_miner)]
    miner: u64,
    /// The proof, as `outrigger prove` writes or prints it
    #[arg(long, value_name = "FILE")]
    proof: PathBuf,
    /// The folder with the verifying key
    #[arg(long, value_name = "DIR")]
    param_cache: PathBuf,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    // SAFETY: the command has started no thread yet.
    unsafe { set_upstream_folder("FIL_PROOFS_PARAMETER_CACHE", &options.param_cache) };
    let request = read_request(&options.file, options.miner)?;
    require_key(&options.param_cache, Statement::read(&request)?.circuit)?;
    let proof = std::fs::read(&options.proof).with_context(|| format!("cannot read {}", options.proof.display()))?;
    let from_hex = crate::text::decode(proof.clone()).ok().and_then(|text| hex::decode(text.trim()).ok());
    let accepted =
        upstream_accepts(&request, &from_hex.unwrap_or(proof)).context("Filecoin's verifier cannot check the proof")?;
    ensure!(accepted, "Filecoin's verifier REJECTS the proof");
    println!("Filecoin's verifier accepts the proof");
    Ok(())
}
