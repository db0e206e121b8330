//! The log, on standard error.

use std::io::IsTerminal;

use anyhow::Context;
use tracing_subscriber::EnvFilter;

/// tarpc reports every call at `info`, and upstream's crates every step.
const QUIET_CRATES: &str =
    "tarpc=error,h2=warn,hyper=warn,tonic=warn,bellperson=warn,filecoin_proofs=warn,storage_proofs=warn";

#[derive(Clone)]
pub struct Logging {
    pub level: String,
    pub json: bool,
}

impl Logging {
    /// `RUST_LOG` wins over the level, as in cuzk.
    pub fn start(&self) -> anyhow::Result<()> {
        let filter = match std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty()) {
            Some(filter) => filter,
            // A lone word would otherwise pass for a module's name, and silence the log.
            None if self.level.contains('=') => self.level.clone(),
            None => {
                let level = self.level.trim().to_ascii_lowercase().replace("warning", "warn");
                level.parse::<tracing::level_filters::LevelFilter>().ok().with_context(|| {
                    format!("the log level {level:?} is not off, error, warn, info, debug or trace")
                })?;
                level
            }
        };
        let filter = EnvFilter::try_new(format!("{QUIET_CRATES},{filter}"))
            .with_context(|| format!("the log filter {filter:?} is malformed"))?;
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
        if self.json {
            log.json().init()
        } else {
            log.with_ansi(std::io::stderr().is_terminal()).init()
        }
        Ok(())
    }
}
