//! The configuration: cuzk's TOML, old and new, with a few keys of our own.
//!
//! [`Config`] declares the keys, `values` parses their values, and `file`, `variables` and `flags` read them, each
//! overriding the one before. `editing` changes a file. `access`, `devices`, `folders` and `settings` build the daemon's parts from a [`Config`].

pub mod access;
mod cards;
pub mod devices;
pub mod editing;
mod file;
pub mod flags;
pub mod folders;
pub mod inherited;
pub mod report;
pub mod settings;
#[cfg(test)]
mod tests;
mod values;
pub mod variables;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::Deserialize;

use self::cards::DeviceEntry;
use self::file::Entries;
use crate::filecoin::{CircuitId, MissingFiles, ParamCache};
use crate::rpc::Address;

/// A new key is one more field here. `None` leaves the choice to the default of the code that uses the key.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(rename = "daemon.listen", deserialize_with = "values::addresses")]
    pub listen: Vec<Address>,
    #[serde(rename = "daemon.status_listen", deserialize_with = "values::tcp_address")]
    pub status_listen: Option<Address>,
    #[serde(rename = "daemon.allowed_users", deserialize_with = "values::users")]
    pub allowed_users: Vec<u32>,
    #[serde(rename = "daemon.tls", deserialize_with = "values::optional_text")]
    pub tls: Option<PathBuf>,
    #[serde(rename = "daemon.backend", deserialize_with = "values::backend")]
    pub backend: Option<BackendKind>,
    #[serde(rename = "daemon.max_request_size", deserialize_with = "values::request_size")]
    pub max_request_bytes: Option<usize>,
    #[serde(rename = "daemon.max_jobs", deserialize_with = "values::count::<1, 100_000, _>")]
    pub max_jobs: Option<usize>,
    #[serde(rename = "daemon.max_queued_size", deserialize_with = "values::memory_limit")]
    pub max_queued_bytes: Option<u64>,
    #[serde(rename = "daemon.max_connections", deserialize_with = "values::count::<1, 100_000, _>")]
    pub max_connections: Option<usize>,
    #[serde(rename = "daemon.idle_time", deserialize_with = "values::time_limit")]
    pub idle_time: Option<Duration>,
    #[serde(rename = "daemon.drain_time", deserialize_with = "values::duration_or_never")]
    pub drain_time: Option<Duration>,
    #[serde(rename = "daemon.cpu_backup", deserialize_with = "values::optional_boolean")]
    pub cpu_backup: Option<bool>,
    #[serde(rename = "daemon.exit_without_gpu", deserialize_with = "values::boolean")]
    pub exit_without_gpu: bool,

    #[serde(rename = "srs.param_cache", deserialize_with = "values::optional_text")]
    pub param_cache: Option<PathBuf>,
    #[serde(rename = "srs.prepared_dir", deserialize_with = "values::optional_text")]
    pub prepared_dir: Option<PathBuf>,
    #[serde(rename = "srs.preload", deserialize_with = "values::circuits")]
    pub preload: Vec<CircuitId>,
    #[serde(rename = "srs.allow_test_params", deserialize_with = "values::boolean")]
    pub allow_test_params: bool,

    #[serde(rename = "memory.total_budget", deserialize_with = "values::memory_limit")]
    pub total_budget: Option<u64>,
    #[serde(rename = "memory.safety_margin", deserialize_with = "values::margin")]
    pub safety_margin: Option<u64>,
    #[serde(rename = "memory.eviction_min_idle", deserialize_with = "values::duration")]
    pub eviction_min_idle: Option<Duration>,

    #[serde(rename = "gpus.devices", deserialize_with = "values::device_entries")]
    pub devices: Vec<DeviceEntry>,
    #[serde(rename = "gpus.vram_limit", deserialize_with = "values::memory_limit")]
    pub vram_limit: Option<u64>,
    #[serde(rename = "gpus.vram_reserve", deserialize_with = "values::margin_or_auto")]
    pub vram_reserve: Option<u64>,
    #[serde(rename = "gpus.release_after", deserialize_with = "values::duration_or_never")]
    pub release_after: Option<Duration>,
    #[serde(rename = "gpus.step_timeout", deserialize_with = "values::time_limit")]
    pub step_timeout: Option<Duration>,

    #[serde(rename = "synthesis.threads", deserialize_with = "values::count::<0, 4096, _>")]
    pub synthesis_threads: Option<usize>,

    #[serde(rename = "logging.level", deserialize_with = "values::optional_text")]
    pub log_level: Option<String>,
    #[serde(rename = "logging.format", deserialize_with = "values::is_json")]
    pub json_log: bool,

    /// Each key's value as it was written, so that a later reading can be compared with it.
    #[serde(skip)]
    pub entries: Entries,
    /// The keys that a variable or a flag has set.
    #[serde(skip)]
    pub overridden: Vec<String>,
    /// The file that was read. This and the two lists below are kept for the log, which starts only afterwards.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// A line for each of cuzk's keys that is set, but has no effect here.
    #[serde(skip)]
    pub ignored: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Config {
    /// Where a daemon listens if systemd passes it no socket. There is at least one address.
    pub fn addresses(&self) -> Vec<Address> {
        if self.listen.is_empty() { vec![Address::default()] } else { self.listen.clone() }
    }

    /// Where a command on this host finds the daemon. Under systemd it has the default socket, whatever else is set.
    pub fn local_address(&self) -> Address {
        let is_there = |address: &Address| matches!(address, Address::Unix(path) if path.exists());
        let socket = self.listen.iter().cloned().chain([Address::default()]).find(is_there);
        socket.unwrap_or_else(|| self.addresses()[0].for_dialling())
    }

    pub fn missing_files(&self, params: &ParamCache) -> MissingFiles {
        let is_taken = |kind| self.backend == Some(BackendKind::Cpu) || cards::take(&self.devices, kind);
        MissingFiles::of(params, &self.preload, is_taken)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum BackendKind {
    Cuda,
    Cpu,
}
