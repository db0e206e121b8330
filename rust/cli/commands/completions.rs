//! `outrigger completions`: prints a shell's completions, made from the commands' own help.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::cli::Cli;

#[derive(Args)]
pub struct Options {
    /// The shell that is to load the completions
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Options { shell }: Options) -> anyhow::Result<()> {
    // The script is buffered, because clap_complete would panic if it wrote to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "outrigger", &mut script);
    print!("{}", String::from_utf8(script)?);
    Ok(())
}
