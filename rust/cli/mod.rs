//! The command line.
//!
//! `commands` has one file a command. The other modules are what commands share: `arguments` (flags), `config` (the
//! configuration, and what is built from it), `forecast` (placements without a daemon), `process` (the runtime, child
//! processes, systemd) and `terminal` (the log and progress bars).

mod arguments;
mod commands;
mod config;
mod forecast;
mod process;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use self::commands::{Command, serve};

/// Makes Filecoin's Groth16 proofs for Curio. With no command it serves, and takes cuzk's flags.
#[derive(Parser)]
#[command(name = "outrigger", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match commands::run(cli.command.unwrap_or(Command::Serve(cli.serve))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("outrigger: {error:#}");
            ExitCode::FAILURE
        }
    }
}
