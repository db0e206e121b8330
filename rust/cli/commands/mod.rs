//! The commands, one file or folder each.

mod bench;
mod cancel;
mod completions;
mod demo;
mod dev;
mod doctor;
mod evict;
mod man;
mod params;
mod plan;
mod preload;
mod prove;
mod qualify;
mod ready;
pub mod serve;
mod setup;
mod status;
mod trace;
mod worker;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// From an installed program to a ready daemon: check, fetch, prepare, qualify, configure and start
    Setup(setup::Options),
    /// Run the daemon
    Serve(serve::Options),
    /// Check the driver, the cards, the memory, the parameters and the socket, and say what to do
    Doctor(doctor::Options),
    /// Prove made-up requests on each card with this host's files, and ask Filecoin's verifier
    Qualify(qualify::Options),
    /// Calculate the placements, the RAM wanted, and the floors that the disk and the PCIe link set
    Plan(plan::Options),
    /// Prove a small sector with test parameters, and ask Filecoin's verifier
    Demo(demo::Options),
    /// Show a daemon's devices, circuits and jobs
    Status(status::Options),
    /// Succeed only if a daemon is ready to prove, for a health check
    Ready(ready::Options),
    /// Save the timeline of a daemon's latest jobs, for Perfetto
    Trace(trace::Options),
    /// Cancel a daemon's job, by its id, its sector or its label
    Cancel(cancel::Options),
    /// Have a daemon load a circuit now
    Preload(preload::Options),
    /// Have a daemon unload a circuit
    Evict(evict::Options),
    /// Fetch, list or verify the parameter files, or prepare them for faster proofs
    Params(params::Options),
    /// Send a request file to a daemon
    Prove(prove::Options),
    /// Measure a daemon with distinct requests
    Bench(bench::Options),
    /// Print a shell's completions
    Completions(completions::Options),
    /// Write the man pages
    Man(man::Options),
    /// Test parameters, test requests and checks against upstream
    #[command(subcommand)]
    Dev(dev::Command),
    #[command(hide = true)]
    Worker(worker::Options),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Setup(options) => setup::run(options),
        Command::Serve(options) => serve::run(options),
        Command::Doctor(options) => doctor::run(options),
        Command::Qualify(options) => qualify::run(options),
        Command::Plan(options) => plan::run(options),
        Command::Demo(options) => demo::run(options),
        Command::Status(options) => status::run(options),
        Command::Ready(options) => ready::run(options),
        Command::Trace(options) => trace::run(options),
        Command::Cancel(options) => cancel::run(options),
        Command::Preload(options) => preload::run(options),
        Command::Evict(options) => evict::run(options),
        Command::Params(options) => params::run(options),
        Command::Prove(options) => prove::run(options),
        Command::Bench(options) => bench::run(options),
        Command::Completions(options) => completions::run(options),
        Command::Man(options) => man::run(options),
        Command::Dev(command) => dev::run(command),
        Command::Worker(options) => worker::run(options),
    }
}
