//! `outrigger qualify`: proves made-up requests on each card with the host's own files, and asks Filecoin's verifier.
//!
//! Each card gets an engine of its own, one after another, so that no other card and no CPU backup can cover for it.

mod report;
mod trial;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;

use self::report::{BESIDE_DAEMON, Report, Row};
use crate::cli::config::Config;
use crate::cli::config::devices;
use crate::cli::config::flags::DaemonFlags;
use crate::cli::config::folders::{FOLDER_VARIABLE, param_cache};
use crate::cli::config::settings::settings;
use crate::cli::process::{block_on, set_upstream_folder};
use crate::cli::terminal::logging::Logging;
use crate::cli::verification::{verify_checksums, verify_digest};
use crate::engine::{DeviceSpec, Engine, Policy, Settings};
use crate::failure::Result;
use crate::filecoin::{CircuitId, Kind, ParamCache, verdict};
use crate::gpu::monitor::Monitor;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    flags: DaemonFlags,
    /// Only these, with commas between them [default: all in the folder]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    circuit: Vec<CircuitId>,
    /// Keep each card proving for this long, like 10m, shared among its circuits [default: four proofs of each]
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    burn_in: Option<Duration>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// off, error, warn, info, debug or trace; RUST_LOG wins
    #[arg(long, value_name = "LEVEL", default_value = "warn")]
    log_level: String,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let mut report = Report::new();
    if let Err(error) = qualify(&options, &mut report) {
        report.problems.push(format!("{error:#}"));
    }
    report.conclude(options.json)
}

fn qualify(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let config = options.flags.read()?;
    let params = param_cache(&config)?;
    // SAFETY: the command has started no thread yet.
    unsafe { set_upstream_folder(FOLDER_VARIABLE, &params.folder) };
    let logging = Logging::new(&options.log_level, false);
    let _log = logging.start();
    config.warnings.iter().for_each(|line| tracing::warn!("{line}"));
    report.beside_daemon = is_used_by_a_daemon(&params.folder);
    if report.beside_daemon {
        tracing::warn!("{BESIDE_DAEMON}");
    }
    let specs = devices::configured(&config, &logging)?;

    let circuits = sound_circuits(&options.circuit, &config, &params, report)?;
    let is_required = |id: &&CircuitId| options.circuit.contains(id) || config.preload.contains(id);
    let untaken = circuits.iter().filter(is_required).filter(|id| specs.iter().all(|it| !it.kinds.contains(&id.kind)));
    report.problems.extend(untaken.map(|id| format!("no card is set to take {id} (gpus.devices)")));
    let settings = Settings { has_cpu_backup: false, ..settings(&config)? };
    for spec in specs {
        let circuits: Vec<CircuitId> = circuits.iter().copied().filter(|id| spec.kinds.contains(&id.kind)).collect();
        let ordinal = spec.ordinal;
        match block_on(try_device(settings.clone(), spec, &circuits, options.burn_in.unwrap_or_default())) {
            Ok(rows) => report.rows.extend(rows),
            Err(error) => report.problems.push(format!("card {ordinal}: {error:#}")),
        }
    }
    ensure!(
        !report.rows.is_empty() || !report.problems.is_empty(),
        "no card is set to take these circuits (gpus.devices)"
    );
    Ok(())
}

/// A daemon locks its folder. Asking at its socket instead would have systemd start a stopped one.
fn is_used_by_a_daemon(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
}

/// The circuits whose files are intact, in the order in which a daemon would load them. The others are reported.
fn sound_circuits(
    chosen: &[CircuitId],
    config: &Config,
    params: &ParamCache,
    report: &mut Report,
) -> anyhow::Result<Vec<CircuitId>> {
    let is_wanted = |id: &CircuitId| if chosen.is_empty() { params.has(*id) } else { chosen.contains(id) };
    let mut circuits: Vec<CircuitId> = CircuitId::all().filter(is_wanted).collect();
    ensure!(
        !circuits.is_empty(),
        "{} has no parameter files; `outrigger params fetch` gets them",
        params.folder.display()
    );
    if chosen.is_empty() {
        let missing = config.missing_files(params).required;
        report.problems.extend(
            missing.iter().map(|id| format!("{id} has no parameter file, and the daemon is not ready without it")),
        );
    }
    circuits.sort_by_key(|id| Policy::of(id.kind).preload_order);
    circuits.retain(|&id| match verify_files(params, id) {
        Ok(is_mainnet) => {
            report.test_params |= !is_mainnet;
            true
        }
        Err(error) => {
            report.problems.push(format!("{id}: {}", error.message));
            false
        }
    });
    Ok(circuits)
}

/// Returns whether they are mainnet's. A daemon would prove from one good file of two, but here both must be good.
fn verify_files(params: &ParamCache, circuit: CircuitId) -> Result<bool> {
    let key = params.check(circuit)?;
    if let Some(file) = params.mainnet_file(circuit)? {
        verify_digest(circuit, &file)?;
    }
    if params.prepared_stamp(circuit).is_some() {
        verify_checksums(circuit, &params.open_prepared(circuit)?)?;
    }
    Ok(key.is_mainnet)
}

async fn try_device(
    settings: Settings,
    spec: DeviceSpec,
    circuits: &[CircuitId],
    burn_in: Duration,
) -> anyhow::Result<Vec<Row>> {
    let uuid = spec.uuid.clone();
    let engine = Engine::start(settings, vec![spec])?;
    let mut rows = Vec::new();
    for &circuit in circuits {
        let monitor = uuid.as_deref().map(Monitor::start);
        let outcome = trial::run(&engine, circuit, burn_in / circuits.len() as u32, verdict::upstream_accepts).await;
        rows.push(Row::new(circuit, &engine.status(), outcome, monitor.map(Monitor::finish).unwrap_or_default()));
        // Each circuit is to have the card to itself, but for WinningPoSt, which a daemon never unloads.
        if circuit.kind != Kind::WinningPoSt
            && let Err(error) = engine.evict(circuit).await
        {
            tracing::warn!("{circuit} stays loaded: {error}");
        }
    }
    Ok(rows)
}
