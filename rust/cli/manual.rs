//! `outrigger completions` and `man`, both made from the commands' own help.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;

#[derive(Args)]
pub struct CompletionOptions {
    /// The shell that is to load them
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
pub struct ManOptions {
    /// Where to write them, like /usr/local/share/man/man1
    folder: PathBuf,
}

pub fn completions(CompletionOptions { shell }: CompletionOptions) -> anyhow::Result<()> {
    // clap_complete would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "outrigger", &mut script);
    std::io::stdout().write_all(&script).context("cannot print the completions")
}

pub fn man(ManOptions { folder }: ManOptions) -> anyhow::Result<()> {
    let written = std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
