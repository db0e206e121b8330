//! `outrigger serve`: the daemon.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::cards::Terms;
use super::config::{Config, values};
use super::logging::Logging;
use super::settings::settings;
use super::{BackendKind, block_on, worker};
use crate::cpu::CpuBackend;
use crate::engine::{DeviceSpec, Engine};
use crate::rpc::{self, Address, Listener};

const DEFAULT_CONFIG: &str = "/data/zk/cuzk.toml";
pub const DRAIN_TIME: Duration = Duration::from_secs(60);
/// For the last proofs to reach their callers.
const PARTING_TIME: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Options {
    /// A TOML file, ours or cuzk's [default: /data/zk/cuzk.toml, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// unix://PATH or HOST:PORT [default: unix:///run/curio/cuzk.sock]
    #[arg(short, long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// The folder of parameter files [default: $FIL_PROOFS_PARAMETER_CACHE, else Curio's, else cuzk's]
    #[arg(long, value_name = "DIR")]
    param_cache: Option<PathBuf>,
    /// What makes the proofs [default: cuda]
    #[arg(long, ignore_case = true)]
    backend: Option<BackendKind>,
    /// The most of each card's memory to take, like 24GiB [default: what is free, less 1GiB]
    #[arg(long, value_name = "SIZE")]
    vram_limit: Option<String>,
    /// Accept verifying keys other than mainnet's. For tests only
    #[arg(long)]
    allow_test_params: bool,
    /// off, error, warn, info, debug or trace; RUST_LOG wins [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let mut config = read_config(options.config.as_deref())?;
    config.param_cache = options.param_cache.or(config.param_cache);
    config.allow_test_params |= options.allow_test_params;
    if let Some(limit) = options.vram_limit {
        config.vram_limit = values::memory_limit(&limit.into()).context("--vram-limit")?;
    }
    let logging = Logging {
        level: options.log_level.or(config.log_level.clone()).unwrap_or("info".into()),
        json: config.json_log,
    };
    logging.start()?;
    config.ignored.iter().for_each(|line| tracing::info!("{line}"));
    config.warnings.iter().for_each(|line| tracing::warn!("{line}"));

    let devices = match options.backend.or(config.backend).unwrap_or(BackendKind::Cuda) {
        BackendKind::Cpu => {
            let (kinds, opener) = (Terms::default().kinds, Box::new(|| Ok(Box::new(CpuBackend) as _)));
            vec![DeviceSpec { ordinal: 0, uuid: None, kinds, vram_limit: None, opener }]
        }
        BackendKind::Cuda => worker::devices(&config, &logging)?,
    };
    let settings = settings(&config)?;
    let address = options.listen.or(config.listen.clone()).map_or_else(|| Address::DEFAULT.parse(), Ok)?;
    block_on(async {
        // Bound first, so that a second daemon gives up before it takes a card.
        let listener = Listener::bind(&address).await?;
        serve(listener, Engine::start(settings, devices).context("no usable GPU")?, config).await
    })
}

/// As in cuzk, a missing file means the defaults: its documented unit names one either way.
fn read_config(given: Option<&Path>) -> anyhow::Result<Config> {
    let path = given.unwrap_or(Path::new(DEFAULT_CONFIG));
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let warning = given.map(|path| format!("{} does not exist: using the defaults", path.display()));
            Ok(Config { warnings: warning.into_iter().collect(), ..Config::default() })
        }
        bytes => bytes.map_err(Into::into).and_then(Config::parse).with_context(|| path.display().to_string()),
    }
}

async fn serve(listener: Listener, engine: Arc<Engine>, config: Config) -> anyhow::Result<()> {
    for device in engine.status().devices {
        tracing::info!(
            ordinal = device.ordinal,
            name = device.name,
            uuid = device.uuid,
            free_mib = device.free_bytes >> 20,
            "device"
        );
    }
    if let Some(endpoint) = &config.status_listen {
        let page = TcpListener::bind(endpoint)
            .await
            .with_context(|| format!("cannot listen on {endpoint:?} (daemon.status_listen)"))?;
        tracing::info!("the status page is at http://{}/status", page.local_addr()?);
        tokio::spawn(rpc::serve_http(page, engine.clone()));
    }
    engine.warm_up().await;
    let preloading = engine.clone();
    tokio::spawn(async move { preloading.preload_all(config.preload).await });

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut next_signal = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    let stopping = async {
        next_signal().await;
        tokio::select! {
            () = drain(&engine, config.drain_time.unwrap_or(DRAIN_TIME)) => {}
            () = next_signal() => {}
        }
        tracing::info!(unfinished_jobs = engine.status().jobs.len(), "stopped");
    };
    tracing::info!("listening on {}", listener.address()?);
    tell_systemd(NotifyState::Ready);
    tokio::select! {
        result = listener.serve(engine.clone()) => result,
        () = stopping => Ok(()),
    }
}

async fn drain(engine: &Engine, patience: Duration) {
    tell_systemd(NotifyState::Stopping);
    let (jobs, seconds) = (engine.status().jobs.len(), patience.as_secs_f64());
    tracing::info!(jobs, seconds, "stopping once the jobs are done or the time is up; a second signal stops at once");
    let drained = async {
        // A PoSt may come in while the last proofs leave.
        loop {
            engine.drain().await;
            tokio::time::sleep(PARTING_TIME).await;
            if engine.status().jobs.is_empty() {
                break;
            }
        }
    };
    // The last line of the log counts what was left.
    let _ = tokio::time::timeout(patience, drained).await;
}

fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
