//! The configuration file: cuzk's TOML, old and new, with a few keys of our own.

pub mod access;
mod cards;
pub mod devices;
pub mod flags;
pub mod folders;
pub mod settings;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use toml::{Table, Value};

use self::cards::Choice;
use self::values::*;
use crate::failure::plain;
use crate::filecoin::CircuitId;
use crate::rpc::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum BackendKind {
    Cuda,
    Cpu,
}

#[derive(Debug, Default, PartialEq)]
pub struct Config {
    pub listen: Option<Address>,
    pub status_listen: Option<Address>,
    pub allowed_users: Vec<u32>,
    pub tls: Option<PathBuf>,
    pub max_connections: Option<usize>,
    pub idle_time: Option<Duration>,
    pub max_queued_bytes: Option<u64>,
    pub backend: Option<BackendKind>,
    pub max_request_bytes: Option<usize>,
    pub max_jobs: Option<usize>,
    pub param_cache: Option<PathBuf>,
    pub prepared_dir: Option<PathBuf>,
    pub preload: Vec<CircuitId>,
    pub allow_test_params: bool,
    pub drain_time: Option<Duration>,
    pub total_budget: Option<u64>,
    pub safety_margin: Option<u64>,
    pub eviction_min_idle: Option<Duration>,
    pub devices: Vec<Choice>,
    pub vram_limit: Option<u64>,
    pub vram_reserve: Option<u64>,
    pub step_timeout: Option<Duration>,
    pub synthesis_threads: usize,
    pub log_level: Option<String>,
    pub json_log: bool,
    /// For the log, which cannot start until the file is read.
    pub file: Option<PathBuf>,
    pub ignored: Vec<String>,
    pub warnings: Vec<String>,
}

type Setter = fn(&mut Config, &Value) -> anyhow::Result<()>;

const KEYS: [(&str, Setter); 25] = [
    ("daemon.listen", |config, value| set(&mut config.listen, Some(text(value)?.parse().map_err(plain)?))),
    ("daemon.status_listen", |config, value| {
        set(&mut config.status_listen, optional_text(value)?.map(endpoint).transpose()?)
    }),
    ("daemon.allowed_users", |config, value| set(&mut config.allowed_users, list(value, user)?)),
    ("daemon.tls", |config, value| set(&mut config.tls, optional_text(value)?.map(Into::into))),
    ("daemon.max_connections", |config, value| set(&mut config.max_connections, Some(number(value, 1, 100_000)?))),
    ("daemon.idle_time", |config, value| set(&mut config.idle_time, Some(time_limit(value)?))),
    ("daemon.max_queued_size", |config, value| set(&mut config.max_queued_bytes, memory_limit(value)?)),
    ("daemon.backend", |config, value| {
        set(
            &mut config.backend,
            Some(BackendKind::from_str(text(value)?, true).ok().context("it must be cuda or cpu")?),
        )
    }),
    ("daemon.max_request_size", |config, value| set(&mut config.max_request_bytes, Some(request_size(value)?))),
    ("daemon.max_jobs", |config, value| set(&mut config.max_jobs, Some(number(value, 1, 100_000)?))),
    ("daemon.drain_time", |config, value| set(&mut config.drain_time, Some(duration(value)?))),
    ("srs.param_cache", |config, value| set(&mut config.param_cache, optional_text(value)?.map(Into::into))),
    ("srs.prepared_dir", |config, value| set(&mut config.prepared_dir, optional_text(value)?.map(Into::into))),
    ("srs.preload", |config, value| set(&mut config.preload, list(value, |id| text(id)?.parse().map_err(plain))?)),
    ("srs.allow_test_params", |config, value| {
        set(&mut config.allow_test_params, value.as_bool().context("it must be true or false")?)
    }),
    ("memory.total_budget", |config, value| set(&mut config.total_budget, memory_limit(value)?)),
    ("memory.safety_margin", |config, value| set(&mut config.safety_margin, Some(margin(value)?))),
    ("memory.eviction_min_idle", |config, value| set(&mut config.eviction_min_idle, Some(duration(value)?))),
    ("gpus.devices", |config, value| set(&mut config.devices, list(value, card_choice)?)),
    ("gpus.vram_limit", |config, value| set(&mut config.vram_limit, memory_limit(value)?)),
    ("gpus.vram_reserve", |config, value| set(&mut config.vram_reserve, Some(margin(value)?))),
    ("gpus.step_timeout", |config, value| set(&mut config.step_timeout, Some(time_limit(value)?))),
    ("synthesis.threads", |config, value| set(&mut config.synthesis_threads, number(value, 0, 4096)?)),
    ("logging.level", |config, value| set(&mut config.log_level, optional_text(value)?.map(Into::into))),
    ("logging.format", |config, value| set(&mut config.json_log, is_json(value)?)),
];

/// cuzk's keys that mean nothing here, and why.
const IGNORED: [(&str, &[&str]); 4] = [
    ("memory.total_budget covers it all", &["memory.pinned_budget", "memory.working_memory_budget"]),
    ("each card has one worker, which needs no threads for G2", &["gpus.gpu_threads", "gpus.gpu_workers_per_device"]),
    (
        "PoSts go first, and the rest by priority and age, grouped by circuit",
        &["scheduler.max_batch_size", "scheduler.max_batch_wait_ms", "scheduler.sort_by_type"],
    ),
    (
        "synthesis always runs one job ahead of the cards",
        &[
            "synthesis.partition_workers",
            "pipeline.enabled",
            "pipeline.synthesis_lookahead",
            "pipeline.synthesis_concurrency",
            "pipeline.max_parallel_synthesis",
            "pipeline.slot_size",
            "pipeline.max_gpu_queue_depth",
        ],
    ),
];

impl Config {
    pub fn parse(bytes: Vec<u8>) -> anyhow::Result<Self> {
        let text = crate::text::decode(bytes).map_err(plain)?.replace("\r\n", "\n").replace('\r', "\n");
        let (mut config, mut entries) = (Self::default(), Vec::new());
        flatten("", text.parse()?, &mut entries);
        for (index, (key, value)) in entries.iter().enumerate() {
            ensure!(entries[..index].iter().all(|(earlier, _)| earlier != key), "{key:?} is set twice");
            if let Some((_, set)) = KEYS.iter().find(|(known, _)| known == key) {
                set(&mut config, value).with_context(|| format!("{key} = {value}"))?;
            } else if let Some((why, _)) = IGNORED.iter().find(|(_, keys)| keys.contains(&key.as_str())) {
                config.ignored.push(format!("{key} has no effect here: {why}"));
            } else {
                config
                    .warnings
                    .push(format!("{key:?} is not a known key, and is ignored; the nearest is {}", nearest(key)));
            }
        }
        Ok(config)
    }
}

/// Keys are matched in lower case.
fn flatten(prefix: &str, table: Table, entries: &mut Vec<(String, Value)>) {
    for (key, value) in table {
        let key = format!("{prefix}{}", key.to_lowercase());
        match value {
            Value::Table(inner) if key != "gpus.devices" => flatten(&format!("{key}."), inner, entries),
            value => entries.push((key, value)),
        }
    }
}

/// A key under the wrong table is nearer than any misspelling.
fn nearest(key: &str) -> &'static str {
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let known = KEYS.iter().map(|&(key, _)| key).chain(IGNORED.iter().flat_map(|(_, keys)| keys.iter().copied()));
    let distance = |known: &&str| {
        (strsim::damerau_levenshtein(&last_part(key), &last_part(known)), strsim::damerau_levenshtein(key, known))
    };
    known.min_by_key(distance).expect("there are keys")
}

fn set<T>(place: &mut T, value: T) -> anyhow::Result<()> {
    *place = value;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::commands::serve;
    use crate::engine::Settings;
    use crate::filecoin::ParamCache;

    const CLEAN: &str = "[daemon]\nlisten = \"unix:///run/a.sock\"\nmax_request_size = \"1GiB\"\n[srs]\npreload = [\"porep-32g\"]\n[gpus]\ndevices = [1, 0]\n";

    fn parse(text: &str) -> anyhow::Result<Config> {
        Config::parse(text.into())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = parse(CLEAN).unwrap();
        assert_eq!(
            (&clean.listen, clean.max_request_bytes),
            (&Some(Address::Unix("/run/a.sock".into())), Some(1 << 30))
        );
        assert_eq!((clean.preload[0].to_string(), clean.devices.len()), ("porep-32g".into(), 2));
        let saved = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        let typed = CLEAN
            .replace("[daemon]", "[Daemon]")
            .replace("listen", "Listen")
            .replace("unix://", "")
            .replace("1GiB", "1 gib")
            .replace("porep-32g", "PoRep-32G");
        assert_eq!(parse(&saved).unwrap(), clean);
        assert_eq!(parse(&typed).unwrap(), clean);
    }

    #[test]
    fn idle_keys_get_a_line_and_unknown_ones_their_nearest() {
        let config =
            parse("param_cache = \"/a\"\n[memory]\npinned_budget = \"5 GB\"\n[daemon]\nlisetn = \"b\"\n").unwrap();
        assert!(matches!(&config.ignored[..], [line] if line.starts_with("memory.pinned_budget has no effect")));
        assert!(
            config.warnings[0].ends_with("daemon.listen") && config.warnings[1].ends_with("srs.param_cache"),
            "{config:?}"
        );
    }

    #[test]
    fn a_bad_value_is_named() {
        for (text, words) in [
            (
                "[daemon]\nmax_request_size = \"5GB\"",
                "daemon.max_request_size = \"5GB\": it must be from 1 KiB to 1 GiB",
            ),
            ("[logging]\nformat = \"jsno\"", "text or json"),
            ("[daemon]\nstatus_listen = \"9821\"", "HOST:PORT"),
            ("[gpus]\ndevices = [-1]", "gpus.devices = [-1]"),
            ("[gpus]\nvram_limit = 24", "with its unit"),
            ("[memory]\ntotal_budget = \"lots\"", "it must be a size"),
            ("[daemon]\ndrain_time = \"soon\"", "it must be a time"),
            ("[daemon]\nallowed_users = ['root', 'no such user']", "this host has no user \"no such user\""),
            ("[daemon]\nidle_time = 0", "at least a second"),
            ("[srs]\npreload = [\"porep\"]", "is no circuit"),
            ("[daemon]\nlisten = \"a.sock\"\nLISTEN = \"b.sock\"", "set twice"),
            ("[daemon]\nlisten = /run/a.sock", "line 2"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn our_example_sets_every_key_to_its_default() {
        let example = include_str!("../../../contrib/outrigger.toml");
        assert!(KEYS.iter().all(|(key, _)| example.contains(&format!("{} = ", key.split_once('.').unwrap().1))));
        assert!(KEYS.iter().all(|(key, _)| include_str!("../../../docs/configuration.md").contains(key)));
        let config = parse(example).unwrap();
        assert!(config.ignored.is_empty() && config.warnings.is_empty());
        let defaults =
            Settings::new(ParamCache { prepared_folder: None, folder: "".into(), allow_test_params: false }, 0);
        assert_eq!(
            (config.max_jobs, config.max_request_bytes),
            (Some(defaults.max_jobs), Some(defaults.max_request_bytes))
        );
        assert_eq!(
            (config.vram_reserve, config.eviction_min_idle),
            (Some(defaults.vram_reserve), Some(defaults.min_idle))
        );
        assert_eq!((config.drain_time, config.step_timeout), (Some(serve::DRAIN_TIME), Some(devices::STEP_TIMEOUT)));
        let access = crate::rpc::Access::default();
        assert_eq!((config.max_connections, config.idle_time), (Some(access.max_connections), Some(access.idle_time)));
        assert_eq!((config.total_budget, config.safety_margin), (None, Some(settings::SAFETY_MARGIN)));
    }

    #[test]
    #[ignore = "skipped: needs the public test files"]
    fn with_public_data_cuzks_example_loads() {
        let config =
            Config::parse(std::fs::read(crate::testing::public_data().join("cuzk/cuzk.example.toml")).unwrap())
                .unwrap();
        assert_eq!(
            (config.listen, config.param_cache),
            (Some(Address::Tcp("0.0.0.0:9820".into())), Some("/data/zk/params".into()))
        );
        assert!(config.warnings.is_empty() && config.ignored.len() == 8, "{:?}", config.ignored);
    }
}
