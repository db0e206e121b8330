//! `outrigger worker`: the process that the daemon starts for each card. Not for people.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use clap::Args;

use super::logging::Logging;
use crate::engine::Opener;
use crate::gpu::worker::{Worker, serve};
use crate::gpu::{Gpu, card_count};
use crate::groth16::Backend;

#[derive(Args)]
pub struct Options {
    /// Without it, print how many cards there are
    #[arg(long)]
    card: Option<usize>,
    #[arg(long, default_value = "info")]
    log_level: String,
    #[arg(long)]
    json_log: bool,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let Some(card) = options.card else {
        println!("{}", serde_json::to_string(&card_count())?);
        return Ok(());
    };
    Logging { level: options.log_level, json: options.json_log }.start()?;
    // Otherwise a worker in the middle of a load would hold the card after its daemon has gone.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let is_timed = tracing::enabled!(target: "outrigger::gpu", tracing::Level::TRACE);
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    serve(socket, Gpu::open(card).map(|gpu| if is_timed { gpu.timed() } else { gpu }));
    Ok(())
}

/// This very binary, even if its file has been replaced by an upgrade since.
fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("outrigger").arg("worker");
    command
}

/// For the chosen cards, or for all. Even counting them is left to another process.
pub fn openers(chosen: &[usize], logging: &Logging) -> anyhow::Result<Vec<(usize, Opener)>> {
    let output = command().output().context("cannot start a worker process")?;
    let count: crate::failure::Result<usize> = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("counting the cards ended with {}", output.status))?;
    let count = count.map_err(|failure| anyhow::Error::msg(failure.message))?;
    let opener = |card: usize| {
        let logging = logging.clone();
        let open = move || -> crate::failure::Result<Box<dyn Backend>> {
            let mut command = command();
            command
                .args([format!("--card={card}"), format!("--log-level={}", logging.level)])
                .args(logging.json.then_some("--json-log"));
            Ok(Box::new(Worker::spawn(command)?))
        };
        (card, Box::new(open) as Opener)
    };
    Ok(if chosen.is_empty() { (0..count).map(opener).collect() } else { chosen.iter().copied().map(opener).collect() })
}
