//! Warns at the start of a folder that the daemon cannot use.

use crate::engine::Settings;

/// A folder may hang, so nothing waits for this.
pub fn check_in_background(settings: &Settings) {
    let (params, digests) = (settings.params.clone(), settings.digests.clone());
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
