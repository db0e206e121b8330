//! `outrigger serve`: the daemon.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::config::Config;
use super::logging::Logging;
use super::{BackendKind, block_on, worker};
use crate::cpu::CpuBackend;
use crate::engine::{Engine, Opener, Settings};
use crate::filecoin::{CircuitId, ParamCache};
use crate::groth16::Backend;
use crate::rpc::{self, Address, Listener};

const DEFAULT_CONFIG: &str = "/data/zk/cuzk.toml";
/// Curio's, then cuzk's.
const USUAL_PARAM_CACHES: [&str; 2] = ["/var/tmp/filecoin-proof-parameters", "/data/zk/params"];
pub const MAX_JOBS: usize = 128;
/// The most that Curio sends.
pub const MAX_REQUEST_BYTES: usize = 256 << 20;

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
    /// Accept verifying keys other than mainnet's. For tests only
    #[arg(long)]
    allow_test_params: bool,
    /// off, error, warn, info, debug or trace; RUST_LOG wins [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let config = read_config(options.config.as_deref())?;
    let logging = Logging {
        level: options.log_level.or(config.log_level.clone()).unwrap_or("info".into()),
        json: config.json_log,
    };
    logging.start()?;
    config.ignored.iter().for_each(|line| tracing::info!("{line}"));
    config.warnings.iter().for_each(|line| tracing::warn!("{line}"));

    let devices = match options.backend.or(config.backend).unwrap_or(BackendKind::Cuda) {
        BackendKind::Cpu => vec![(0, Box::new(|| Ok::<Box<dyn Backend>, _>(Box::new(CpuBackend))) as Opener)],
        BackendKind::Cuda => worker::openers(&config.devices, &logging)
            .context("no usable GPU (--backend cpu proves without one, slowly)")?,
    };
    let folder = find_param_cache(options.param_cache.or(config.param_cache.clone()))?;
    let params = ParamCache { folder, allow_test_params: options.allow_test_params || config.allow_test_params };
    survey(&params);
    let settings = Settings {
        params,
        max_jobs: config.max_jobs.unwrap_or(MAX_JOBS),
        max_request_bytes: config.max_request_bytes.unwrap_or(MAX_REQUEST_BYTES),
        synthesis_threads: config.synthesis_threads,
    };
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

fn find_param_cache(setting: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let variable = std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|folder| !folder.is_empty());
    let usual: Vec<PathBuf> = USUAL_PARAM_CACHES.iter().map(PathBuf::from).filter(|folder| folder.is_dir()).collect();
    // Curio makes its folder on every node, with or without the large files in it.
    let has_params = |folder: &&PathBuf| {
        CircuitId::all()
            .any(|id| ParamCache { folder: folder.into(), allow_test_params: false }.params_path(id).exists())
    };
    let (folder, source) = match (setting, variable, usual.iter().find(has_params).or(usual.first())) {
        (Some(folder), ..) => (folder, "the setting"),
        (_, Some(folder), _) => (folder.into(), "FIL_PROOFS_PARAMETER_CACHE"),
        (.., Some(folder)) => (folder.clone(), "the usual places"),
        _ => bail!(
            "there is no folder of parameters at {}: name one with --param-cache",
            USUAL_PARAM_CACHES.join(" or ")
        ),
    };
    ensure!(folder.is_dir(), "{} is not a folder of parameters (it comes from {source})", folder.display());
    tracing::info!(?folder, source, "parameters");
    Ok(folder)
}

/// Says at the start what would otherwise come out with the first request.
fn survey(params: &ParamCache) {
    if params.allow_test_params {
        tracing::warn!("TEST PARAMETERS are allowed: verifying keys need not be mainnet's");
    }
    let mut usable = Vec::new();
    for circuit in CircuitId::all().filter(|&circuit| params.params_path(circuit).exists()) {
        match params.read_key(circuit) {
            Ok(_) => usable.push(circuit.to_string()),
            Err(error) => tracing::warn!("{circuit} will be refused: {error}"),
        }
    }
    if usable.is_empty() {
        tracing::warn!("the folder has no usable parameters yet");
    } else {
        tracing::info!(circuits = usable.join(" "), "found parameters");
    }
}

async fn serve(listener: Listener, engine: Arc<Engine>, config: Config) -> anyhow::Result<()> {
    for device in engine.status().devices {
        tracing::info!(ordinal = device.ordinal, name = device.name, free_mib = device.free_bytes >> 20, "device");
    }
    if let Some(endpoint) = &config.status_listen {
        let page = TcpListener::bind(endpoint)
            .await
            .with_context(|| format!("cannot listen on {endpoint:?} (daemon.status_listen)"))?;
        tracing::info!("the status page is at http://{}/status", page.local_addr()?);
        tokio::spawn(rpc::serve_status(page, engine.clone()));
    }
    let preloading = engine.clone();
    tokio::spawn(async move {
        for circuit in config.preload {
            if let Err(error) = preloading.preload(circuit).await {
                tracing::warn!("cannot preload {circuit}: {error}");
            }
        }
    });

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tracing::info!("listening on {}", listener.address()?);
    if let Err(error) = sd_notify::notify(false, &[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that the daemon is ready");
    }
    tokio::select! {
        result = listener.serve(engine) => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}
