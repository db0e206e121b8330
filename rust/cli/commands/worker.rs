//! `outrigger worker`: the process that the daemon starts for each card. Users never run it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use clap::Args;
use nix::sys::signal::{SigSet, Signal};

use crate::cli::process::signals;
use crate::cli::process::threads::start_global_pool;
use crate::cli::terminal::logging::Logging;
use crate::failure::Result;
use crate::gpu::worker::serve;
use crate::gpu::{Card, Gpu, Identity, bind_to_numa_node, cards};

#[derive(Args)]
pub struct Options {
    /// The card's UUID. Without this flag, list the cards
    #[arg(long)]
    card: Option<String>,
    #[arg(long, default_value = "info")]
    log_level: String,
    #[arg(long)]
    json_log: bool,
    #[arg(long, default_value_t = 1)]
    threads: usize,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let Some(card) = options.card else {
        println!("{}", serde_json::to_string(&cards())?);
        return Ok(());
    };
    // A signal for the daemon may reach every process of its name or group, and the worker must go on. Threads inherit
    // the mask, so this comes before the log starts one.
    SigSet::from_iter(signals::STOPPING.into_iter().chain([signals::RELOADING]).chain(signals::IGNORED))
        .thread_block()?;
    let _log = Logging::new(&options.log_level, options.json_log).start();
    // The worker dies with its daemon. One in the middle of a load would otherwise go on holding the card.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    serve(socket, open(&card, options.threads));
    Ok(())
}

fn open(uuid: &str, threads: usize) -> Result<Card> {
    let cards = cards()?;
    let ordinal = ordinal_of(uuid, &cards)?;
    bind_to_numa_node(&cards[ordinal].pci_address);
    // The threads inherit the node.
    start_global_pool(threads).map_err(|error| failure!(Device, "{error:#}"))?;
    let gpu = Gpu::open(ordinal)?;
    gpu.self_test()?;
    let is_timed = tracing::enabled!(target: "outrigger::gpu", tracing::Level::TRACE);
    Card::new(&if is_timed { gpu.timed() } else { gpu })
}

fn ordinal_of(uuid: &str, cards: &[Identity]) -> Result<usize> {
    cards
        .iter()
        .position(|card| card.uuid == uuid)
        .ok_or_else(|| failure!(Device, "CUDA no longer shows the card {uuid}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_found_after_renumbering_and_no_other_stands_in_for_it() {
        let card = |uuid: &str| Identity { uuid: uuid.into(), ..Identity::default() };
        let without_the_first = [card("GPU-b"), card("GPU-c")];
        assert_eq!(ordinal_of("GPU-c", &without_the_first), Ok(1));
        assert!(ordinal_of("GPU-a", &without_the_first).unwrap_err().message.contains("no longer shows"));
    }
}
