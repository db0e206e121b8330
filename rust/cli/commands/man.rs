//! `outrigger man`: writes the man pages, made from the commands' own help.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};

use crate::cli::Cli;

#[derive(Args)]
pub struct Options {
    /// Where to write the pages, like /usr/local/share/man/man1
    folder: PathBuf,
}

pub fn run(Options { folder }: Options) -> anyhow::Result<()> {
    let written = std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
