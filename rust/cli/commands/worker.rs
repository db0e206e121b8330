//! `outrigger worker`: the process that the daemon starts for each card. Users never run it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use clap::Args;
use nix::sys::signal::{SigSet, Signal};

use crate::cli::terminal::logging::Logging;
use crate::failure::Result;
use crate::gpu::worker::serve;
use crate::gpu::{Card, Gpu, bind_to_numa_node, cards};

#[derive(Args)]
pub struct Options {
    /// The card's ordinal. Without this flag, list the cards
    #[arg(long)]
    card: Option<usize>,
    #[arg(long, default_value = "info")]
    log_level: String,
    #[arg(long)]
    json_log: bool,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let Some(card) = options.card else {
        println!("{}", serde_json::to_string(&cards())?);
        return Ok(());
    };
    Logging { level: options.log_level, json: options.json_log }.start()?;
    // The worker dies with its daemon. One in the middle of a load would otherwise go on holding the card.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    // Ctrl-C signals the whole process group, but the worker must go on while the daemon finishes its jobs.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]).thread_block()?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    serve(socket, open(card));
    Ok(())
}

fn open(ordinal: usize) -> Result<Card> {
    cards()?.get(ordinal).inspect(|card| bind_to_numa_node(&card.pci_address));
    let gpu = Gpu::open(ordinal)?;
    gpu.self_test()?;
    let is_timed = tracing::enabled!(target: "outrigger::gpu", tracing::Level::TRACE);
    Card::new(&if is_timed { gpu.timed() } else { gpu })
}
