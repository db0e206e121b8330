//! `outrigger worker`: the process that the daemon starts for each card. Not for people.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use nix::sys::signal::{SigSet, Signal};

use super::cards::{Terms, choose};
use super::config::Config;
use super::logging::Logging;
use crate::engine::DeviceSpec;
use crate::failure::Result;
use crate::gpu::worker::{Patience, Worker, serve};
use crate::gpu::{Card, Gpu, Identity, cards, stay_near};

pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// The first opening may compile the kernels for a new card. CUDA keeps them for the next.
const FIRST_OPENING_TIME: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Options {
    /// Without it, list the cards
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
    // Otherwise a worker in the middle of a load would hold the card after its daemon has gone.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    // A signal that is sent to every process must not cut the daemon's drain short.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]).thread_block()?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    serve(socket, open(card));
    Ok(())
}

fn open(ordinal: usize) -> Result<Card> {
    cards()?.get(ordinal).inspect(|card| stay_near(&card.pci_address));
    let gpu = Gpu::open(ordinal)?;
    gpu.test_itself()?;
    let is_timed = tracing::enabled!(target: "outrigger::gpu", tracing::Level::TRACE);
    Card::new(&if is_timed { gpu.timed() } else { gpu })
}

/// This very binary, even if its file has been replaced by an upgrade since.
fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("outrigger").arg("worker");
    command
}

/// Even listing the cards is left to another process.
fn list_cards() -> anyhow::Result<Vec<Identity>> {
    let output = command().output().context("cannot start a worker process")?;
    let cards: Result<Vec<Identity>> = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("listing the cards ended with {}", output.status))?;
    cards.map_err(|failure| anyhow::Error::msg(failure.message))
}

pub fn devices(config: &Config, logging: &Logging) -> anyhow::Result<Vec<DeviceSpec>> {
    let cards = list_cards().context("no usable GPU (--backend cpu proves without one, slowly)")?;
    let device = |(ordinal, Terms { kinds, vram_limit }): (usize, Terms)| {
        let (logging, step) = (logging.clone(), config.step_timeout.unwrap_or(STEP_TIMEOUT));
        let opening = Cell::new(step.max(FIRST_OPENING_TIME));
        let opener = Box::new(move || {
            let mut command = command();
            command
                .args([format!("--card={ordinal}"), format!("--log-level={}", logging.level)])
                .args(logging.json.then_some("--json-log"));
            Ok(Box::new(Worker::spawn(command, Patience { opening: opening.replace(step.max(STEP_TIMEOUT)), step })?)
                as _)
        });
        let vram_limit = vram_limit.into_iter().chain(config.vram_limit).min();
        DeviceSpec { ordinal, uuid: Some(cards[ordinal].uuid.clone()), kinds, vram_limit, opener }
    };
    Ok(choose(&config.devices, &cards)?.into_iter().map(device).collect())
}
