//! What SIGHUP does: it reads the configuration again, and applies what is safe to change under running jobs.

use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::sync::oneshot;

use super::listeners::warn_of;
use super::{Options, log_level};
use crate::cli::config::Config;
use crate::cli::config::access::{access, listener_risk};
use crate::cli::config::report::RELOADED_KEYS;
use crate::cli::terminal::logging::Log;
use crate::engine::Engine;
use crate::rpc::{Access, Address, Server};

pub struct Reloader<'a> {
    pub options: Arc<Options>,
    pub log: &'a Log,
    pub engine: Arc<Engine>,
    pub server: Arc<Server>,
    pub addresses: Vec<Address>,
    /// The configuration that the daemon started with.
    pub first: Config,
    /// The last one that was applied since.
    pub latest: Option<Config>,
}

impl Reloader<'_> {
    /// Only the keys that are reloaded may be read from this.
    pub fn config(&self) -> &Config {
        self.latest.as_ref().unwrap_or(&self.first)
    }

    /// The files may hang, so a thread of its own reads them. Dropping the future abandons that thread.
    pub fn read(&self) -> impl Future<Output = anyhow::Result<(Config, Access)>> + use<> {
        let options = self.options.clone();
        let file = self.config().file.clone();
        let read = move || {
            let config = options.flags.read()?;
            // The defaults, or the next file that is looked for, could let everyone in.
            ensure!(file.is_none_or(|file| file.exists()), "its file has gone");
            access(&config).map(|access| (config, access))
        };
        async {
            let (sender, outcome) = oneshot::channel();
            std::thread::Builder::new().spawn(move || drop(sender.send(read())))?;
            outcome.await.context("reading it has panicked")?
        }
    }

    /// A file that cannot be applied whole changes nothing.
    pub fn reload(&mut self, read: anyhow::Result<(Config, Access)>) {
        match read {
            Ok((config, access)) => self.apply(config, access),
            Err(error) => tracing::error!(error = format!("{error:#}"), "the configuration stays as it was"),
        }
    }

    fn apply(&mut self, config: Config, access: Access) {
        config.warnings.iter().for_each(|line| tracing::warn!("{line}"));
        self.addresses.iter().for_each(|address| warn_of(listener_risk(address, &access)));
        self.server.set_access(access);
        self.server.set_configuration(self.first.report(&config));
        let added = self.engine.configure_preloads(&config.preload);
        let engine = self.engine.clone();
        tokio::spawn(async move { engine.preload_all(added).await });
        let has_new_level = self.log.set_level(log_level(&self.options, &config));

        let keys = |other: &Config, is_reloaded: bool| {
            let mut keys = config.keys_that_differ(other);
            keys.retain(|key| RELOADED_KEYS.contains(key) == is_reloaded && (has_new_level || *key != "logging.level"));
            keys.join(" ")
        };
        let waiting = keys(&self.first, false);
        if !waiting.is_empty() {
            tracing::warn!(keys = waiting, "these changes need a restart");
        }
        tracing::info!(applied = keys(self.config(), true), "read the configuration again");
        self.latest = Some(config);
    }
}
