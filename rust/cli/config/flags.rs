//! The flags that name the configuration file or override its keys. `serve`, `setup`, `doctor` and `qualify` take the same ones.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, ValueEnum};
use toml::{Table, Value};

use super::report::overrides_in;
use super::{BackendKind, Config, values, variables};
use crate::engine::status::Configuration;
use crate::rpc::Address;

/// Our default file, and then cuzk's.
pub const USUAL_CONFIGS: [&str; 2] = ["/etc/outrigger/outrigger.toml", "/data/zk/cuzk.toml"];

#[derive(Args, Default)]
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
    /// The most of each card's memory to take, like 24GiB [default: what is free, less gpus.vram_reserve]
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

    /// Reads the file, and overrides its keys with the variables.
    pub fn read(&self) -> anyhow::Result<Config> {
        let running = Configuration::default();
        read(self.path(&running).as_deref(), Table::new(), &running)
    }

    fn path(&self, running: &Configuration) -> Option<PathBuf> {
        let usual = || USUAL_CONFIGS.iter().map(PathBuf::from).find(|path| path.try_exists().unwrap_or(true));
        let running_file = || running.file.as_ref().map(PathBuf::from).filter(|path| path.exists());
        self.config.clone().or_else(running_file).or_else(usual)
    }
}

/// Later sources win: the file, a running daemon's overrides, the variables, and the flags.
fn read(file: Option<&Path>, flags: Table, running: &Configuration) -> anyhow::Result<Config> {
    let variables = variables::read(std::env::vars_os())?;
    let overrides = overrides_in(running).into_iter().chain(variables.values).chain(flags).collect();
    let mut config = Config::read(file, overrides)?;
    config.warnings.extend(variables.warnings);
    Ok(config)
}

impl DaemonFlags {
    pub fn named_file(&self) -> Option<&Path> {
        self.file.config.as_deref()
    }

    /// Like [`Self::read`], for a command that makes the named file if it is not there.
    pub fn read_or_begin(&self) -> anyhow::Result<Config> {
        let running = Configuration::default();
        self.read_from(self.file.path(&running).filter(|path| path.try_exists().unwrap_or(true)), &running)
    }

    /// Reads the file, and overrides its keys with the variables and then with the flags.
    pub fn read(&self) -> anyhow::Result<Config> {
        self.read_like(&Configuration::default())
    }

    /// Reads what a running daemon would read at a restart: its own file, flags and variables, unless these flags
    /// replace them.
    pub fn read_like(&self, running: &Configuration) -> anyhow::Result<Config> {
        self.read_from(self.file.path(running), running)
    }

    fn read_from(&self, file: Option<PathBuf>, running: &Configuration) -> anyhow::Result<Config> {
        let mut config = read(file.as_deref(), self.values()?, running)?;
        // A path need not be UTF-8, as a key's value must.
        config.param_cache = self.param_cache.clone().or(config.param_cache);
        Ok(config)
    }

    /// By their keys.
    fn values(&self) -> anyhow::Result<Table> {
        let vram_limit = self.vram_limit.clone().map(Value::String);
        vram_limit.as_ref().map(values::parse_memory_limit).transpose().context("--vram-limit")?;
        let addresses: Vec<String> = self.listen.iter().map(Address::to_string).collect();
        let folder = self.param_cache.as_ref().map(std::path::absolute).transpose().context("--param-cache")?;
        let values = [
            ("daemon.listen", (!addresses.is_empty()).then(|| addresses.into())),
            ("srs.param_cache", folder.map(|folder| folder.display().to_string().into())),
            ("daemon.backend", self.backend.and_then(|it| it.to_possible_value()).map(|it| it.get_name().into())),
            ("gpus.vram_limit", vram_limit),
            ("srs.allow_test_params", self.allow_test_params.then_some(true.into())),
        ];
        Ok(values.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
    }
}
