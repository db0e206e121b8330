//! `outrigger serve`: the daemon.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::config::access::{Risk, access, listener_risk, status_page_risk};
use crate::cli::config::flags::DaemonFlags;
use crate::cli::config::settings::settings;
use crate::cli::config::{Config, devices};
use crate::cli::process::{block_on, systemd};
use crate::cli::terminal::logging::Logging;
use crate::engine::Engine;
use crate::rpc::{self, Access, Address, Listener, Server};

pub const DRAIN_TIME: Duration = Duration::from_secs(60);
/// How long the daemon stays after its last job has ended, so that the proof can reach its caller.
const DELIVERY_TIME: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    flags: DaemonFlags,
    /// off, error, warn, info, debug or trace; RUST_LOG wins [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    // SAFETY: the command has started no thread yet.
    let inherited = unsafe { systemd::inherited_sockets() }?;
    let config = options.flags.read()?;
    let logging = Logging {
        level: options.log_level.or(config.log_level.clone()).unwrap_or("info".into()),
        json: config.json_log,
    };
    logging.start()?;
    tracing::info!(
        config = config.file.as_ref().and_then(|file| file.to_str()),
        "outrigger {}",
        env!("CARGO_PKG_VERSION")
    );
    config.ignored.iter().for_each(|line| tracing::info!("{line}"));
    config.warnings.iter().for_each(|line| tracing::warn!("{line}"));
    // Connections and witnesses each take a descriptor, and the usual soft limit is only 1,024.
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))?;

    let access = access(&config)?;
    let devices = devices::configured(&config, &logging)?;
    let settings = settings(&config)?;
    block_on(async {
        // The sockets are bound first, so that a second daemon gives up before it takes a card.
        let listeners = listeners(inherited, config.listen.as_ref()).await?;
        let http_listener = match &config.status_listen {
            Some(address) => Some(Listener::bind(address).await.context("daemon.status_listen")?),
            None => None,
        };
        let risks = listeners.iter().map(|listener| listener_risk(&listener.address, &access));
        for Risk { description, advice } in
            risks.chain(http_listener.iter().map(|http_listener| status_page_risk(&http_listener.address))).flatten()
        {
            tracing::warn!("{description}: {advice}");
        }
        systemd::notify(NotifyState::Status("opening the devices"));
        let engine = Engine::start(settings, devices).context("no usable GPU")?;
        serve(engine, access, listeners, http_listener, config).await
    })
}

/// systemd's sockets replace the default address. An address that was configured is bound as well, unless one of
/// systemd's sockets has it.
async fn listeners(inherited: Vec<OwnedFd>, wanted: Option<&Address>) -> anyhow::Result<Vec<Listener>> {
    let inherited: anyhow::Result<Vec<Listener>> = inherited.into_iter().map(Listener::inherit).collect();
    let mut listeners = inherited.context("cannot use systemd's socket")?;
    let default = Address::default();
    let wanted = wanted.or(listeners.is_empty().then_some(&default));
    if let Some(address) =
        wanted.filter(|&wanted| listeners.iter().all(|listener| !listener.address.is_same_socket(wanted)))
    {
        let mut bound = Listener::bind(address).await;
        if !listeners.is_empty() && matches!(address, Address::Unix(_)) {
            bound = bound.context("daemon.listen must be the ListenStream of outrigger.socket");
        }
        listeners.push(bound?);
    }
    Ok(listeners)
}

async fn serve(
    engine: Arc<Engine>,
    access: Access,
    listeners: Vec<Listener>,
    http_listener: Option<Listener>,
    config: Config,
) -> anyhow::Result<()> {
    for device in engine.status().devices {
        tracing::info!(
            ordinal = device.ordinal,
            name = device.name,
            uuid = device.uuid,
            free_mib = device.free_bytes >> 20,
            "device"
        );
    }
    let server = Server::new(engine.clone(), access);
    if let Some(http_listener) = http_listener {
        tracing::info!("the status page is at http://{}/", http_listener.address);
        tokio::spawn(rpc::serve_http(server.clone(), http_listener));
    }
    engine.warm_up().await;
    let preloading = engine.clone();
    tokio::spawn(async move { preloading.preload_all(config.preload).await });

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut next_signal = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    let stopping = async {
        next_signal().await;
        tokio::select! {
            () = drain(&engine, config.drain_time.unwrap_or(DRAIN_TIME)) => {}
            () = next_signal() => {}
        }
        tracing::info!(unfinished_jobs = engine.status().jobs.len(), "stopped");
    };
    listeners.iter().for_each(|listener| tracing::info!("listening on {}", listener.address));
    systemd::notify(NotifyState::Ready);
    tokio::spawn(systemd::report_status(engine.clone()));
    tokio::select! {
        _ = futures::future::join_all(listeners.into_iter().map(|listener| server.clone().serve(listener))) => {}
        () = stopping => {}
    }
    Ok(())
}

/// Waits until no job is left, for `drain_time` at most.
async fn drain(engine: &Engine, drain_time: Duration) {
    systemd::notify(NotifyState::Stopping);
    // This spares the operator from keeping the unit's TimeoutStopSec in step with daemon.drain_time.
    systemd::notify(NotifyState::ExtendTimeoutUsec(u32::try_from((drain_time * 2).as_micros()).unwrap_or(u32::MAX)));
    let jobs = engine.status().jobs.len();
    let seconds = drain_time.as_secs_f64();
    tracing::info!(jobs, seconds, "stopping once the jobs are done or the time is up; a second signal stops at once");
    let drained = async {
        // PoSts are still admitted, so one may arrive while the last proofs are being delivered.
        loop {
            engine.drain().await;
            tokio::time::sleep(DELIVERY_TIME).await;
            if engine.status().jobs.is_empty() {
                break;
            }
        }
    };
    // A time-out needs no report here: the last line of the log counts the unfinished jobs.
    let _ = tokio::time::timeout(drain_time, drained).await;
}
