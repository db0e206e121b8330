//! systemd's socket activation, notifications and watchdog. Without systemd these functions do nothing.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;

use crate::engine::Engine;
use crate::engine::status::Status;

/// The user and the group of the systemd units.
pub const SERVICE_USER: &str = "outrigger";

const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// The listening sockets that a socket unit has passed to this process.
///
/// # Safety
/// No other thread may have been started, because this changes the environment.
pub unsafe fn inherited_sockets() -> anyhow::Result<Vec<OwnedFd>> {
    let sockets = sd_notify::listen_fds().context("cannot take over systemd's sockets (LISTEN_FDS)")?;
    // SAFETY: the descriptors were passed to this process, and `listen_fds` has removed the variables that name them,
    // so nothing else owns them.
    Ok(sockets.map(|socket| unsafe { OwnedFd::from_raw_fd(socket) }).collect())
}

pub fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// Keeps systemd's status line up to date, and pings its watchdog. Reading the engine's status takes each of the
/// engine's locks, so the pings stop if one is stuck, and systemd restarts the daemon.
pub async fn report_status(engine: Arc<Engine>) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let mut micros = 0;
    let ping_period = sd_notify::watchdog_enabled(false, &mut micros).then(|| Duration::from_micros(micros) / 2);
    let mut last_line = String::new();
    loop {
        let line = summary(&engine.status(), engine.unhealthy_reason());
        if line != last_line {
            notify(NotifyState::Status(&line));
            last_line = line;
        }
        ping_period.inspect(|_| notify(NotifyState::Watchdog));
        tokio::time::sleep(ping_period.map_or(STATUS_PERIOD, |period| period.min(STATUS_PERIOD))).await;
    }
}

fn summary(status: &Status, unavailable_because: Option<&str>) -> String {
    let (waiting, running) = status.count_jobs(|_| true);
    let proved = status.total(|totals| totals.completed);
    let failed = status.total(|totals| totals.failed);
    let is_unready = !status.unready_reasons.is_empty();
    let unavailable_because = unavailable_because.or(is_unready.then_some("not ready"));
    let warning = unavailable_because.map(|reason| format!("{}; ", reason.to_uppercase())).unwrap_or_default();
    format!("{warning}{running} running, {waiting} waiting; {proved} proved, {failed} failed")
}
