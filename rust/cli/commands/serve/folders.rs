//! Looks after the daemon's folders. A folder may hang, so nothing waits for any of this.

use std::fs::File;
use std::path::PathBuf;

use super::RETRY_PERIOD;
use crate::engine::Settings;

pub fn watch(settings: &Settings) {
    let (params, digests) = (settings.params.clone(), settings.digests.clone());
    for folder in [params.folder.clone()].into_iter().chain(params.prepared_folder.clone()) {
        tokio::task::spawn_blocking(|| protect_from_ageing(folder));
    }
    tokio::task::spawn_blocking(move || {
        if let Err(error) = digests.check() {
            tracing::warn!(%error, folder = ?digests.folder, "templates and digests cannot be cached, so each start records the circuits and reads mainnet's files in full");
        }
        if let Err(error) = params.folder.join(".").metadata() {
            tracing::warn!("cannot look into {}: {error}", params.folder.display());
        }
        params.unreachable_prepared_folder().inspect(|problem| tracing::warn!("{problem}"));
    });
}

/// `systemd-tmpfiles` deletes old files below `/var/tmp`, but passes over a folder that has a `flock`, even one from
/// inside a container. The path may come to name another folder, so the lock is taken again and again.
fn protect_from_ageing(folder: PathBuf) {
    let mut _locked = None;
    loop {
        if let Ok(locked) = File::open(&folder).and_then(|opened| opened.lock_shared().map(|()| opened)) {
            _locked = Some(locked);
        }
        std::thread::sleep(RETRY_PERIOD);
    }
}
