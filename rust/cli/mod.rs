//! The command line: one file a command.

mod access;
mod bench;
mod cards;
mod config;
mod control;
mod demo;
mod dev;
mod devices;
mod doctor;
mod folders;
mod logging;
mod manual;
mod params;
mod prepare;
mod process;
mod progress;
mod prove;
mod requests;
mod serve;
mod settings;
mod setup;
mod status;
mod systemd;
mod trace;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};

use self::process::{block_on, own_command, tell_upstream};
use self::requests::{parse_miner, read_request};
use crate::rpc::Address;
use crate::rpc::native::Client;

/// Makes Filecoin's Groth16 proofs for Curio. With no command it serves, and takes cuzk's flags.
#[derive(Parser)]
#[command(name = "outrigger", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Options),
    /// Check the driver, the cards, the memory, the parameters and the socket, and say what to do
    Doctor(doctor::Options),
    /// Prove a small sector with test parameters, and ask Filecoin's verifier
    Demo(demo::Options),
    /// Show a daemon's devices, circuits and jobs
    Status(status::Options),
    /// Save the timeline of a daemon's latest jobs, for Perfetto
    Trace(trace::Options),
    /// Cancel one of a daemon's jobs
    Cancel(control::JobOptions),
    /// Have a daemon load a circuit now
    Preload(control::CircuitOptions),
    /// Have a daemon let go of a circuit
    Evict(control::CircuitOptions),
    /// List or verify the parameter files, or prepare them for faster proofs
    Params(params::Options),
    /// Send a request file to a daemon
    Prove(prove::Options),
    /// Measure a daemon with distinct requests
    Bench(bench::Options),
    /// Print a shell's completions
    Completions(manual::CompletionOptions),
    /// Write the man pages
    Man(manual::ManOptions),
    /// Test parameters, test requests and checks against upstream
    #[command(subcommand)]
    Dev(dev::Command),
    #[command(hide = true)]
    Worker(worker::Options),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum BackendKind {
    Cuda,
    Cpu,
}

#[derive(Args)]
struct Daemon {
    /// Where the daemon listens: unix://PATH or HOST:PORT
    #[arg(long, value_name = "ADDRESS", default_value = Address::DEFAULT, env = "OUTRIGGER_ADDRESS")]
    connect: Address,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(Args)]
struct Credentials {
    /// For a daemon with mutual TLS: the folder with ca.pem, cert.pem and key.pem
    #[arg(long, value_name = "DIR", env = "OUTRIGGER_TLS")]
    tls: Option<PathBuf>,
}

impl Daemon {
    async fn client(&self) -> anyhow::Result<Client> {
        Client::connect(&self.connect, self.credentials.tls.as_deref()).await
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(options) => serve::run(options),
        Command::Status(options) => status::run(options),
        Command::Doctor(options) => doctor::run(options),
        Command::Demo(options) => demo::run(options),
        Command::Trace(options) => trace::run(options),
        Command::Completions(options) => manual::completions(options),
        Command::Man(options) => manual::man(options),
        Command::Cancel(options) => control::cancel(options),
        Command::Preload(options) => control::preload(options),
        Command::Evict(options) => control::evict(options),
        Command::Params(options) => params::run(options),
        Command::Prove(options) => prove::run(options),
        Command::Bench(options) => bench::run(options),
        Command::Dev(command) => dev::run(command),
        Command::Worker(options) => worker::run(options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("outrigger: {error:#}");
            ExitCode::FAILURE
        }
    }
}
