//! `outrigger trace`: saves a daemon's timeline.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;

#[derive(Args)]
pub struct Options {
    /// Where to write the trace
    #[arg(long, value_name = "FILE", default_value = "outrigger-trace.json")]
    out: PathBuf,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(Options { out, daemon }: Options) -> anyhow::Result<()> {
    let trace = block_on(async { daemon.client().await?.trace().await })?;
    std::fs::write(&out, trace).with_context(|| format!("cannot write {}", out.display()))?;
    eprintln!("wrote {}, which https://ui.perfetto.dev opens", out.display());
    Ok(())
}
