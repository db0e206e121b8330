//! The command line.
//!
//! `commands` has one file a command. The other modules are what commands share: `arguments` (flags), `config` (the
//! configuration, and what is built from it), `forecast` (placements without a daemon), `process` (the runtime, child
//! processes, systemd), `terminal` (printing, the log, progress bars and tables) and `verification` (reading files whole).

#[macro_use]
mod terminal;

mod arguments;
mod commands;
mod config;
mod forecast;
mod process;
mod verification;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::Parser;

use self::commands::{Command, serve};
use self::terminal::printing;
use crate::engine::BuildInfo;

static LONG_VERSION: LazyLock<String> = LazyLock::new(|| BuildInfo::ours().to_string());

/// Makes Filecoin's Groth16 proofs for Curio. With no command it serves, and takes cuzk's flags.
#[derive(Parser)]
#[command(name = "outrigger", version, long_version = LONG_VERSION.as_str(), args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match commands::run(cli.command.unwrap_or(Command::Serve(cli.serve))).and_then(|()| printing::check()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("outrigger: {error:#}");
            ExitCode::FAILURE
        }
    }
}
