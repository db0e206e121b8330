//! The log, on standard error.

use std::io::IsTerminal;

use anyhow::{Context, ensure};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// Without these filters, tarpc would log every call at `info`, and upstream's crates every step of their work.
const QUIET_CRATES: &str =
    "tarpc=error,h2=warn,hyper=warn,tonic=warn,bellperson=warn,filecoin_proofs=warn,storage_proofs=warn";

#[derive(Clone)]
pub struct Logging {
    pub level: String,
    pub json: bool,
}

impl Logging {
    /// Starts the log. As in cuzk, `RUST_LOG` overrides `level`.
    pub fn start(&self) -> anyhow::Result<()> {
        let variable = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
        let wanted = variable.as_ref().unwrap_or(&self.level).to_ascii_lowercase().replace("warning", "warn");
        let is_understood = variable.is_some() || wanted.contains('=') || wanted.trim().parse::<LevelFilter>().is_ok();
        ensure!(is_understood, "the log level {wanted:?} is not off, error, warn, info, debug or trace");
        // A directive for one of cuzk's modules applies to all of ours.
        let translate = |directive: &str| match directive.split_once('=') {
            Some((module, level)) if module.starts_with("cuzk") => format!("outrigger={level}"),
            _ => directive.into(),
        };
        let directives: Vec<String> = wanted.split(',').map(str::trim).map(translate).collect();
        // `info` comes first, so that a filter that names only some modules does not silence the others.
        let filter = EnvFilter::try_new(format!("info,{QUIET_CRATES},{}", directives.join(",")));
        let filter = filter.with_context(|| format!("the log filter {wanted:?} is malformed"))?;
        // By default a failed write is reported on standard error. That is the broken stream, so it would panic.
        let log = tracing_subscriber::fmt().log_internal_errors(false);
        let log = log.with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
        if self.json {
            log.json().init()
        } else {
            log.with_ansi(std::io::stderr().is_terminal()).init()
        }
        Ok(())
    }
}
