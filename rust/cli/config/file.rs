//! Reads the configuration file. Keys match in any letter case, and an unknown key gets a warning.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_aux::serde_introspection::serde_introspect;
use toml::{Table, Value};

use super::{Config, values};
use crate::failure::plain;

/// The one key whose value may be a table. Any other table only groups keys.
const KEY_OF_TABLES: &str = "gpus.devices";

/// Proving needs none of these, so a bad value gets a warning and the default.
const OPTIONAL_KEYS: [&str; 3] = ["daemon.status_listen", "logging.level", "logging.format"];

/// Values by their whole keys in lower case. Two configurations that mean the same are equal however they are written,
/// so this takes no part in comparing them.
#[derive(Debug, Default)]
pub struct Entries(pub(super) Table);

impl PartialEq for Entries {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Groups of cuzk's keys that have no effect here, each after its reason.
const CUZK_ONLY_KEYS: [(&str, &[&str]); 4] = [
    ("memory.total_budget covers all memory", &["memory.pinned_budget", "memory.working_memory_budget"]),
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
    /// A file that is named must be there, since the defaults could leave a socket open.
    /// `overrides` replace the file's values, and must be valid.
    pub fn read(path: Option<&Path>, overrides: Table) -> anyhow::Result<Self> {
        let overridden = overrides.keys().cloned().collect();
        let config = match path.map(|path| (path, std::fs::read(path))) {
            None => Self::from_entries(overrides)?,
            Some((path, bytes)) => {
                let entries = bytes.map_err(Into::into).and_then(parse_entries);
                let config =
                    entries.and_then(|entries| Self::from_entries(entries.into_iter().chain(overrides).collect()));
                Self { file: Some(path.into()), ..config.with_context(|| path.display().to_string())? }
            }
        };
        Ok(Self { overridden, ..config })
    }

    #[cfg(test)]
    pub fn parse(bytes: Vec<u8>) -> anyhow::Result<Self> {
        parse_entries(bytes).and_then(Self::from_entries)
    }

    /// From values by their whole keys in lower case.
    pub(super) fn from_entries(mut entries: Table) -> anyhow::Result<Self> {
        let mut warnings = Vec::new();
        for key in OPTIONAL_KEYS {
            let alone = entries.get(key).map(|value| Table::from_iter([(key.to_owned(), value.clone())]));
            if let Some(Err(error)) = alone.as_ref().map(values::from_table::<Self>) {
                warnings.push(format!("{error:#}; the default is used"));
                entries.remove(key);
            }
        }
        let mut config = Self { warnings, ..values::from_table(&entries)? };
        for key in entries.keys().filter(|key| !Self::keys().contains(&key.as_str())) {
            if let Some(meant) = access_key_like(key).filter(|&meant| !entries.contains_key(meant)) {
                bail!("{key:?} is not a known key; if it stands for {meant}, ignoring it would leave the socket open");
            }
            match CUZK_ONLY_KEYS.iter().find(|(_, keys)| keys.contains(&key.as_str())) {
                Some((reason, _)) => config.ignored.push(format!("{key} has no effect here: {reason}")),
                None => config
                    .warnings
                    .push(format!("{key:?} is not a known key, and is ignored; the nearest is {}", nearest_key(key))),
            }
        }
        Ok(Self { entries: Entries(entries), ..config })
    }

    /// The known keys whose values mean different things in the two.
    pub fn keys_that_differ(&self, other: &Self) -> Vec<&'static str> {
        let with_only = |config: &Self, key: &str| {
            let entry = config.entries.0.get(key).map(|value| (key.to_owned(), value.clone()));
            values::from_table::<Self>(&entry.into_iter().collect()).ok()
        };
        Self::keys().iter().copied().filter(|key| with_only(self, key) != with_only(other, key)).collect()
    }

    /// The keys that the fields declare.
    pub(super) fn keys() -> &'static [&'static str] {
        serde_introspect::<Self>()
    }
}

pub(super) fn parse_entries(bytes: Vec<u8>) -> anyhow::Result<Table> {
    let text = crate::text::decode(bytes).map_err(plain)?.replace("\r\n", "\n").replace('\r', "\n");
    let mut entries = Table::new();
    flatten("", text.parse()?, &mut entries)?;
    let appended: Vec<_> = entries.keys().filter_map(|key| Some((key.clone(), appended_key(key)?))).collect();
    for (written, meant) in appended {
        let value = entries.remove(&written).expect("it was listed");
        entries.insert(meant.into(), value);
    }
    Ok(entries)
}

/// A whole key that is appended to a file lands in the file's last table, as `logging.srs.preload`. It still stands for
/// that key, and replaces any earlier value.
pub(super) fn appended_key(written: &str) -> Option<&'static str> {
    let (_, rest) = written.split_once('.')?;
    Config::keys().iter().copied().find(|&key| key == rest)
}

/// Adds the values in `table` to `entries` under their whole keys in lower case, like `daemon.listen`.
fn flatten(prefix: &str, table: Table, entries: &mut Table) -> anyhow::Result<()> {
    for (key, value) in table {
        let key = format!("{prefix}{}", key.to_lowercase());
        match value {
            Value::Table(inner) if key != KEY_OF_TABLES => flatten(&format!("{key}."), inner, entries)?,
            value => ensure!(entries.insert(key.clone(), value).is_none(), "{key:?} is set twice"),
        }
    }
    Ok(())
}

/// Which of the two keys that restrict access an unknown key was probably meant to be.
fn access_key_like(key: &str) -> Option<&'static str> {
    let is_near = |word: &str, meant: &str, distance: usize| strsim::damerau_levenshtein(word, meant) <= distance;
    let is_like_tls = |word: &str| is_near(word, "tls", 1) || word == "ssl" || word.starts_with("tls");
    if key.split(['.', '_', '-']).any(is_like_tls) {
        Some("daemon.tls")
    } else {
        key.split('.')
            .any(|part| is_near(part, "allowed_users", 3) || part == "users")
            .then_some("daemon.allowed_users")
    }
}

/// The last parts are compared first, so that the right name under the wrong table is nearer than any misspelling.
fn nearest_key(key: &str) -> &'static str {
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let known = Config::keys().iter().chain(CUZK_ONLY_KEYS.iter().flat_map(|&(_, keys)| keys)).copied();
    let distance = |known: &&str| {
        (strsim::damerau_levenshtein(&last_part(key), &last_part(known)), strsim::damerau_levenshtein(key, known))
    };
    known.min_by_key(distance).expect("there are keys")
}
