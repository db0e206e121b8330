//! `outrigger dev`: tools for testing without mainnet's parameters or a sealed sector.

mod audit;
mod kernels;
mod params;
mod request;
mod verify;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Make INSECURE test parameters, under upstream's names and in its format
    Params(params::Options),
    /// Make a valid request, a different one for each seed
    Request(request::Options),
    /// Ask Filecoin's own verifier about a proof
    Verify(verify::Options),
    /// Compare our rows and witness with those of upstream's whole circuit
    Audit(audit::Options),
    /// Time the GPU's MSM and NTT kernels on random data
    Kernels(kernels::Options),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Params(options) => params::run(options),
        Command::Request(options) => request::run(options),
        Command::Verify(options) => verify::run(options),
        Command::Audit(options) => audit::run(options),
        Command::Kernels(options) => kernels::run(options),
    }
}
