//! What systemd hands over, and what it is told. Without systemd all of it does nothing.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;

use crate::engine::Engine;
use crate::engine::status::Status;

const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// Those of a socket unit.
///
/// # Safety
/// No other thread may have been started: it changes the environment.
pub unsafe fn inherited_sockets() -> anyhow::Result<Vec<OwnedFd>> {
    let sockets = sd_notify::listen_fds().context("cannot take over systemd's sockets (LISTEN_FDS)")?;
    // SAFETY: they were passed to this process, and the variables that name them are gone, so nothing else owns them.
    Ok(sockets.map(|socket| unsafe { OwnedFd::from_raw_fd(socket) }).collect())
}

pub fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// A status takes each of the engine's locks, so the watchdog goes hungry if any is stuck.
pub async fn report(engine: Arc<Engine>) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let (mut micros, mut told) = (0, String::new());
    let watchdog = sd_notify::watchdog_enabled(false, &mut micros).then(|| Duration::from_micros(micros) / 2);
    loop {
        let line = summary(&engine.status(), engine.ailment());
        if line != told {
            notify(NotifyState::Status(&line));
            told = line;
        }
        watchdog.inspect(|_| notify(NotifyState::Watchdog));
        tokio::time::sleep(watchdog.map_or(STATUS_PERIOD, |period| period.min(STATUS_PERIOD))).await;
    }
}

fn summary(status: &Status, ailment: Option<&str>) -> String {
    let (waiting, running) = status.count_jobs(|_| true);
    let (proved, failed) = (status.total(|totals| totals.completed), status.total(|totals| totals.failed));
    let ailment = ailment.map(|ailment| format!("{}; ", ailment.to_uppercase())).unwrap_or_default();
    format!("{ailment}{running} running, {waiting} waiting; {proved} proved, {failed} failed")
}
