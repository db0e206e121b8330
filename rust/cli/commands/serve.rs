//! `outrigger serve`: the daemon.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::config::access::{access, exposure, page_exposure};
use crate::cli::config::flags::DaemonFlags;
use crate::cli::config::settings::settings;
use crate::cli::config::{Config, devices};
use crate::cli::process::{block_on, systemd};
use crate::cli::terminal::logging::Logging;
use crate::engine::Engine;
use crate::rpc::{self, Access, Address, Listener, Server};

pub const DRAIN_TIME: Duration = Duration::from_secs(60);
/// For the last proofs to reach their callers.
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

    let (access, devices) = (access(&config)?, devices::configured(&config, &logging)?);
    let settings = settings(&config)?;
    block_on(async {
        // Bound first, so that a second daemon gives up before it takes a card.
        let listeners = listeners(inherited, config.listen.as_ref()).await?;
        let page = match &config.status_listen {
            Some(address) => Some(Listener::bind(address).await.context("daemon.status_listen")?),
            None => None,
        };
        let risks = listeners.iter().map(|listener| exposure(&listener.address, &access));
        for (risk, cure) in risks.chain(page.iter().map(|page| page_exposure(&page.address))).flatten() {
            tracing::warn!("{risk}: {cure}");
        }
        systemd::notify(NotifyState::Status("opening the devices"));
        let engine = Engine::start(settings, devices).context("no usable GPU")?;
        serve(engine, access, (listeners, page), config).await
    })
}

/// systemd's sockets take the place of the default address, but not of one that is set.
async fn listeners(inherited: Vec<OwnedFd>, wanted: Option<&Address>) -> anyhow::Result<Vec<Listener>> {
    let inherited: anyhow::Result<Vec<Listener>> = inherited.into_iter().map(Listener::inherit).collect();
    let (mut listeners, default) = (inherited.context("cannot use systemd's socket")?, Address::default());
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
    (listeners, page): (Vec<Listener>, Option<Listener>),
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
    if let Some(page) = page {
        tracing::info!("the status page is at http://{}/", page.address);
        tokio::spawn(rpc::serve_http(server.clone(), page));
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
    listeners.iter().for_each(|listener| tracing::info!("listening on {}", listener.address));
    systemd::notify(NotifyState::Ready);
    tokio::spawn(systemd::report(engine.clone()));
    tokio::select! {
        _ = futures::future::join_all(listeners.into_iter().map(|listener| server.clone().serve(listener))) => {}
        () = stopping => {}
    }
    Ok(())
}

async fn drain(engine: &Engine, patience: Duration) {
    systemd::notify(NotifyState::Stopping);
    // The unit's own time-out need not follow the setting.
    systemd::notify(NotifyState::ExtendTimeoutUsec(u32::try_from((patience * 2).as_micros()).unwrap_or(u32::MAX)));
    let (jobs, seconds) = (engine.status().jobs.len(), patience.as_secs_f64());
    tracing::info!(jobs, seconds, "stopping once the jobs are done or the time is up; a second signal stops at once");
    let drained = async {
        // A PoSt may come in while the last proofs leave.
        loop {
            engine.drain().await;
            tokio::time::sleep(DELIVERY_TIME).await;
            if engine.status().jobs.is_empty() {
                break;
            }
        }
    };
    // The last line of the log counts what was left.
    let _ = tokio::time::timeout(patience, drained).await;
}
