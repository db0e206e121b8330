//! `outrigger serve`: the daemon.

mod folders;
mod listeners;
mod reloading;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use futures::future::Fuse;
use futures::{FutureExt, Stream, StreamExt};
use sd_notify::NotifyState;
use tokio::task::JoinSet;

use self::reloading::Reloader;
use crate::cli::config::access::{access, listener_risk};
use crate::cli::config::flags::DaemonFlags;
use crate::cli::config::inherited::{self, Note};
use crate::cli::config::settings::settings;
use crate::cli::config::{Config, devices};
use crate::cli::process::{block_on, descriptors, signals, systemd, threads, volunteer_for_the_oom_killer};
use crate::cli::terminal::logging::{Log, Logging};
use crate::engine::{BuildInfo, Engine, Settings};
use crate::rpc::{Access, Server};

/// How often the daemon tries the status page's port again, locks its folders again, and asks systemd for time to stop.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    flags: DaemonFlags,
    /// off, error, warn, info, debug or trace; RUST_LOG wins [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

/// Why the daemon stops.
#[derive(PartialEq, Eq)]
enum Ending {
    Signal,
    /// The daemon has lost all its cards, or one of its sockets.
    Failure,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    // SAFETY: the command has started no thread yet.
    let inherited = unsafe { systemd::inherited_sockets() }?;
    let config = options.flags.read()?;
    let logging = Logging::new(log_level(&options, &config), config.json_log);
    let log = logging.start();
    tracing::info!(
        config = config.file.as_ref().and_then(|file| file.to_str()),
        overridden = config.overridden.join(" "),
        "outrigger {}",
        BuildInfo::ours()
    );
    config.ignored.iter().for_each(|line| tracing::info!("{line}"));
    config.warnings.iter().for_each(|line| tracing::warn!("{line}"));
    for Note { text, advice } in inherited::notes(&inherited::variables()) {
        match advice {
            Some(advice) => tracing::warn!("{text}: {advice}"),
            None => tracing::info!("{text}"),
        }
    }

    if block_on(serve(Arc::new(options), config, inherited, &logging, &log))? == Ending::Failure {
        // An error would be printed on standard error, which may be blocked. The log has the reason.
        drop(log);
        std::process::exit(1);
    }
    Ok(())
}

fn log_level<'a>(options: &'a Options, config: &'a Config) -> &'a str {
    options.log_level.as_deref().or(config.log_level.as_deref()).unwrap_or("info")
}

async fn serve(
    options: Arc<Options>,
    config: Config,
    inherited: Vec<OwnedFd>,
    logging: &Logging,
    log: &Log,
) -> anyhow::Result<Ending> {
    // These two are caught first, because opening the cards can take minutes.
    let hangups = signals::catch(&[signals::RELOADING])?;
    drop(signals::catch(&signals::IGNORED)?);
    let access = access(&config)?;
    let devices = devices::configured(&config, logging)?;
    let access = descriptors::plan(access, devices.len())?;
    let most_threads = threads::plan(devices.len())?;
    volunteer_for_the_oom_killer();
    let mut settings = within_connections(settings(&config)?, &access);
    settings.synthesis_threads = settings.synthesis_threads.min(most_threads);
    if settings.params.allow_test_params {
        tracing::warn!("TEST PARAMETERS are allowed: verifying keys need not be mainnet's");
    }

    // The sockets are bound first, so that a second daemon gives up before it takes a card.
    let listeners = listeners::for_callers(inherited, &config).await?;
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.clone()).collect();
    addresses.iter().for_each(|address| listeners::warn_of(listener_risk(address, &access)));
    folders::watch(&settings);
    systemd::notify(NotifyState::Status("opening the devices"));
    let engine = Engine::start(settings, devices).context("no usable GPU")?;
    log_devices(&engine);
    let preload = engine.configure_preloads(&config.preload);

    let server = Server::new(engine.clone(), access, log.dropped_lines());
    server.set_configuration(config.report(&config));
    if let Some(address) = &config.status_listen {
        listeners::start_status_page(server.clone(), address.clone()).await;
    }
    let mut stops = signals::catch(&signals::STOPPING)?;
    tokio::spawn({
        let (engine, addresses) = (engine.clone(), addresses.clone());
        async move {
            // Callers are served meanwhile.
            engine.warm_up().await;
            addresses.iter().for_each(|address| tracing::info!("listening on {address}"));
            systemd::notify(NotifyState::Ready);
            tokio::spawn(systemd::report_status(engine.clone()));
            tokio::join!(engine.preload_all(preload), engine.keep_warm(), engine.log_readiness())
        }
    });
    let mut reloader = Reloader {
        options,
        log,
        engine: engine.clone(),
        server: server.clone(),
        addresses,
        first: config,
        latest: None,
    };
    let mut accepting: JoinSet<_> = listeners.into_iter().map(|listener| server.clone().serve(listener)).collect();
    let ending = until_it_must_stop(&mut reloader, &mut accepting, hangups, &mut stops).await;
    stop(&engine, reloader.config().drain_time, &mut stops).await;
    // The socket's file is removed when its listener is dropped.
    accepting.shutdown().await;
    tokio::select! {
        () = server.finish_calls() => {}
        _ = stops.next() => {}
    }
    tracing::info!("stopped");
    Ok(ending)
}

fn within_connections(settings: Settings, access: &Access) -> Settings {
    let max_jobs = settings.max_jobs.min(access.places());
    if max_jobs < settings.max_jobs {
        tracing::warn!(
            "daemon.max_jobs is lowered to {max_jobs}: {} needs {} connections (daemon.max_connections, ulimit -n)",
            settings.max_jobs,
            Access::connections_for(settings.max_jobs)
        );
    }
    Settings { max_jobs, ..settings }
}

fn log_devices(engine: &Engine) {
    for device in engine.status().devices {
        tracing::info!(
            ordinal = device.ordinal,
            name = device.name,
            uuid = device.uuid,
            free_mib = device.free_bytes >> 20,
            "device"
        );
    }
}

async fn until_it_must_stop(
    reloader: &mut Reloader<'_>,
    accepting: &mut JoinSet<anyhow::Error>,
    mut hangups: impl Stream + Unpin,
    mut stops: impl Stream + Unpin,
) -> Ending {
    let engine = reloader.engine.clone();
    let mut reading = std::pin::pin!(Fuse::terminated());
    loop {
        tokio::select! {
            _ = stops.next() => return Ending::Signal,
            _ = hangups.next() => reading.set(reloader.read().fuse()),
            read = &mut reading => reloader.reload(read),
            Some(Ok(error)) = accepting.join_next() => {
                tracing::error!("the daemon has lost its socket, and stops (under systemd, restart outrigger.socket): {error:#}");
                return Ending::Failure;
            }
            () = engine.until_devices_are_lost(), if reloader.config().exit_without_gpu => {
                tracing::error!("no card can be opened any more, so the daemon exits (daemon.exit_without_gpu)");
                return Ending::Failure;
            }
        }
    }
}

async fn stop(engine: &Engine, drain_time: Option<Duration>, mut stops: impl Stream + Unpin) {
    // Sealing is refused before the stop is announced.
    let drained = engine.stop(drain_time);
    systemd::notify(NotifyState::Stopping);
    tracing::info!(jobs = engine.status().jobs.len(), "stopping once the jobs are done; a second signal stops at once");
    // The unit's TimeoutStopSec then limits only a daemon that is stuck.
    let ask_for_time = async {
        loop {
            systemd::notify(NotifyState::ExtendTimeoutUsec((12 * RETRY_PERIOD).as_micros() as u32));
            tokio::time::sleep(RETRY_PERIOD).await;
        }
    };
    tokio::select! {
        () = drained => {}
        () = ask_for_time => {}
        _ = stops.next() => engine.stop_now().await,
    }
}
