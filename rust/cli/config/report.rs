//! What a running daemon says of its configuration, so that the doctor can compare that with the file.

use toml::Table;

use super::{Config, inherited};
use crate::engine::status::Configuration;

/// The keys that SIGHUP applies. Any other needs a restart.
pub const RELOADED_KEYS: [&str; 7] = [
    "daemon.allowed_users",
    "daemon.tls",
    "daemon.idle_time",
    "daemon.drain_time",
    "daemon.exit_without_gpu",
    "srs.preload",
    "logging.level",
];

impl Config {
    /// For a daemon that started with this configuration, and has reloaded `latest` since.
    pub fn report(&self, latest: &Self) -> Configuration {
        let text = |&key: &&str| {
            let config = if RELOADED_KEYS.contains(&key) { latest } else { self };
            Some((key.to_owned(), config.entries.0.get(key)?.to_string()))
        };
        let file = self.file.as_ref().and_then(|file| std::path::absolute(file).ok());
        Configuration {
            file: file.map(|file| file.display().to_string()),
            keys: Self::keys().iter().filter_map(text).collect(),
            overridden: self.overridden.clone(),
            variables: inherited::variables(),
        }
    }

    pub fn from_report(report: &Configuration) -> anyhow::Result<Self> {
        Self::from_entries(values_in(report).collect())
    }

    /// A key's value as it was written.
    pub fn text_of(&self, key: &str) -> String {
        self.entries.0.get(key).map_or("unset".into(), ToString::to_string)
    }
}

/// What the daemon's flags and variables set. A restart would set these again.
pub(super) fn overrides_in(report: &Configuration) -> Table {
    values_in(report).filter(|(key, _)| report.overridden.contains(key)).collect()
}

fn values_in(report: &Configuration) -> impl Iterator<Item = (String, toml::Value)> {
    report.keys.iter().filter_map(|(key, text)| Some((key.clone(), text.parse().ok()?)))
}
