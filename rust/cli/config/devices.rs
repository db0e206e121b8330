//! The engine's devices: the CPU, or a worker process for each card.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Context;

use super::cards::{ChosenDevice, choose};
use super::{BackendKind, Config};
use crate::cli::process::own_command;
use crate::cli::terminal::logging::Logging;
use crate::cpu::CpuBackend;
use crate::engine::DeviceSpec;
use crate::failure::{Result, plain};
use crate::filecoin::Kind;
use crate::gpu::Identity;
use crate::gpu::worker::{Timeouts, Worker};

pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// The first time that a card is opened, CUDA may have to compile the kernels for it. Later openings use CUDA's cache.
const FIRST_OPENING_TIME: Duration = Duration::from_secs(300);

pub fn configured(config: &Config, logging: &Logging) -> anyhow::Result<Vec<DeviceSpec>> {
    if config.backend == Some(BackendKind::Cpu) {
        let opener = Box::new(|| Ok(Box::new(CpuBackend) as _));
        return Ok(vec![DeviceSpec { ordinal: 0, uuid: None, kinds: Kind::ALL.into(), vram_limit: None, opener }]);
    }
    let cards = list_cards().context("no usable GPU (--backend cpu proves without one, slowly)")?;
    let device = |ChosenDevice { ordinal, kinds, vram_limit }| {
        let logging = logging.clone();
        // CUDA's numbers change when a card drops out.
        let uuid = cards[ordinal].uuid.clone();
        let step = config.step_timeout.unwrap_or(STEP_TIMEOUT);
        let next_opening_time = Cell::new(step.max(FIRST_OPENING_TIME));
        let opener = Box::new(move || {
            let mut command = own_command("worker");
            command
                .args([format!("--card={uuid}"), format!("--log-level={}", logging.level())])
                .arg(format!("--threads={}", rayon::current_num_threads()))
                .args(logging.json.then_some("--json-log"));
            let timeouts = Timeouts { opening: next_opening_time.replace(step.max(STEP_TIMEOUT)), step };
            Ok(Box::new(Worker::spawn(command, timeouts)?) as _)
        });
        let vram_limit = vram_limit.into_iter().chain(config.vram_limit).min();
        DeviceSpec { ordinal, uuid: Some(cards[ordinal].uuid.clone()), kinds, vram_limit, opener }
    };
    Ok(choose(&config.devices, &cards)?.into_iter().map(device).collect())
}

/// Asks a worker process, because the daemon never opens CUDA.
pub fn list_cards() -> anyhow::Result<Vec<Identity>> {
    let output = own_command("worker").output().context("cannot start a worker process")?;
    let cards: Result<Vec<Identity>> = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("listing the cards ended with {}", output.status))?;
    cards.map_err(plain)
}
