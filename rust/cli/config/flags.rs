//! The flags that name the configuration file or override its keys. `serve` and `doctor` take the same ones.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use super::{BackendKind, Config, values};
use crate::rpc::Address;

/// Our default file, and then cuzk's.
const USUAL_CONFIGS: [&str; 2] = ["/etc/outrigger/outrigger.toml", "/data/zk/cuzk.toml"];

#[derive(Args)]
pub struct ConfigFlag {
    /// A TOML file, ours or cuzk's [default: /etc/outrigger/outrigger.toml, else /data/zk/cuzk.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct DaemonFlags {
    #[command(flatten)]
    file: ConfigFlag,
    /// unix://PATH or HOST:PORT; repeat the flag for several [default: unix:///run/curio/cuzk.sock]
    #[arg(short, long, value_name = "ADDRESS")]
    listen: Vec<Address>,
    /// The folder of parameter files [default: $FIL_PROOFS_PARAMETER_CACHE, else Curio's, else cuzk's]
    #[arg(long, value_name = "DIR")]
    param_cache: Option<PathBuf>,
    /// What makes the proofs [default: cuda]
    #[arg(long, ignore_case = true)]
    backend: Option<BackendKind>,
    /// The most of each card's memory to take, like 24GiB [default: what is free, less 2GiB]
    #[arg(long, value_name = "SIZE")]
    vram_limit: Option<String>,
    /// Accept verifying keys other than mainnet's. For tests only
    #[arg(long)]
    allow_test_params: bool,
}

impl ConfigFlag {
    pub fn is_named(&self) -> bool {
        self.config.is_some()
    }

    pub fn read(&self) -> anyhow::Result<Config> {
        let usual = || USUAL_CONFIGS.iter().map(PathBuf::from).find(|path| path.try_exists().unwrap_or(true));
        self.config.clone().or_else(usual).map_or_else(|| Ok(Config::default()), |path| Config::read(&path))
    }
}

impl DaemonFlags {
    /// Reads the file, and overrides its keys with the flags.
    pub fn read(&self) -> anyhow::Result<Config> {
        let mut config = self.file.read()?;
        if !self.listen.is_empty() {
            config.listen = self.listen.clone();
        }
        config.param_cache = self.param_cache.clone().or(config.param_cache);
        config.backend = self.backend.or(config.backend);
        config.allow_test_params |= self.allow_test_params;
        if let Some(limit) = self.vram_limit.clone() {
            config.vram_limit = values::parse_memory_limit(&limit.into()).context("--vram-limit")?;
        }
        Ok(config)
    }
}
