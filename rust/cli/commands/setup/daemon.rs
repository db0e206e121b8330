//! A daemon that runs already. A set-up never restarts it, since a PoSt may be due.

use anyhow::ensure;
use toml::Table;

use super::settings::Settings;
use crate::cli::config::Config;
use crate::cli::config::report::RELOADED_KEYS;
use crate::cli::process::block_on;
use crate::rpc::native::Client;

pub fn is_running(settings: &Settings) -> bool {
    block_on(Client::connect(&settings.config.local_address(), None)).is_ok()
}

/// Fails if the written file differs from the running daemon in a key that a reload does not apply. Keys that the
/// daemon's own flags or variables override are not compared.
pub fn require_no_restart(settings: &Settings) -> anyhow::Result<()> {
    let status = block_on(async { Client::connect(&settings.config.local_address(), None).await?.status().await });
    let Ok(running) = status.map(|status| status.configuration) else { return Ok(()) };
    let mut keys = Config::read(Some(&settings.file), Table::new())?.keys_that_differ(&Config::from_report(&running)?);
    keys.retain(|key| !RELOADED_KEYS.contains(key) && !running.overridden.iter().any(|own| own == key));
    ensure!(
        keys.is_empty(),
        "the running daemon still has its old {}: when no PoSt is due, stop it (`sudo systemctl stop outrigger.socket \
         outrigger`), and run setup again",
        keys.join(", ")
    );
    Ok(())
}
