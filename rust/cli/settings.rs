//! The engine's settings, from the configuration and from what the host has.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::config::Config;
use crate::engine::Settings;
use crate::engine::memory::Allowance;
use crate::filecoin::{DigestCache, ParamCache};

/// Curio's, then cuzk's.
const USUAL_PARAM_CACHES: [&str; 2] = ["/var/tmp/filecoin-proof-parameters", "/data/zk/params"];
pub const SAFETY_MARGIN: u64 = 5 << 30;

pub fn settings(config: &Config) -> anyhow::Result<Settings> {
    let params = ParamCache {
        folder: find_param_cache(config.param_cache.clone())?,
        allow_test_params: config.allow_test_params,
    };
    survey(&params);
    let defaults = Settings::new(params, budget(config, Allowance::detect()));
    let max_request_bytes = config.max_request_bytes.unwrap_or(defaults.max_request_bytes);
    let max_queued_bytes = config.max_queued_bytes.map_or(defaults.max_queued_bytes, |bytes| bytes as usize);
    Ok(Settings {
        digests: digest_cache(),
        max_jobs: config.max_jobs.unwrap_or(defaults.max_jobs),
        max_request_bytes,
        // The largest request must fit, with the small calls that pass it.
        max_queued_bytes: max_queued_bytes.max(max_request_bytes + (1 << 20)),
        synthesis_threads: config.synthesis_threads,
        vram_reserve: config.vram_reserve.unwrap_or(defaults.vram_reserve),
        min_idle: config.eviction_min_idle.unwrap_or(defaults.min_idle),
        ..defaults
    })
}

/// The margin shrinks on a small host, which would otherwise have no budget at all.
pub fn budget(config: &Config, Allowance { limit, available, .. }: Allowance) -> u64 {
    let less_margin = |bytes: u64| bytes - config.safety_margin.unwrap_or(SAFETY_MARGIN).min(bytes / 4);
    let budget = config.total_budget.map_or(less_margin(available), |budget| budget.min(less_margin(limit)));
    if config.total_budget.is_some_and(|wanted| wanted > budget) {
        tracing::warn!("memory.total_budget is cut, to leave a margin below the host's or the cgroup's limit");
    }
    tracing::info!(mib = budget >> 20, available_mib = available >> 20, limit_mib = limit >> 20, "memory budget");
    budget
}

/// In systemd's folder, or the user's.
pub fn digest_cache() -> DigestCache {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    DigestCache { folder: variable("CACHE_DIRECTORY").or_else(|| Some(users()?.join("outrigger"))) }
}

pub fn find_param_cache(setting: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let variable = std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|folder| !folder.is_empty());
    let usual: Vec<PathBuf> = USUAL_PARAM_CACHES.iter().map(PathBuf::from).filter(|folder| folder.is_dir()).collect();
    // Curio makes its folder on every node, with or without the large files in it.
    let has_params =
        |folder: &&PathBuf| ParamCache { folder: folder.into(), allow_test_params: false }.present().next().is_some();
    let (folder, source) = match (setting, variable, usual.iter().find(has_params).or(usual.first())) {
        (Some(folder), ..) => (folder, "the setting"),
        (_, Some(folder), _) => (folder.into(), "FIL_PROOFS_PARAMETER_CACHE"),
        (.., Some(folder)) => (folder.clone(), "the usual places"),
        _ => bail!(
            "there is no folder of parameters at {}: name one with --param-cache",
            USUAL_PARAM_CACHES.join(" or ")
        ),
    };
    ensure!(folder.is_dir(), "{} is not a folder of parameters (it comes from {source})", folder.display());
    tracing::info!(?folder, source, "parameters");
    Ok(folder)
}

/// Says at the start what would otherwise come out with the first request.
fn survey(params: &ParamCache) {
    if params.allow_test_params {
        tracing::warn!("TEST PARAMETERS are allowed: verifying keys need not be mainnet's");
    }
    let mut usable = Vec::new();
    for circuit in params.present() {
        match params.read_key(circuit) {
            Ok(_) => usable.push(circuit.to_string()),
            Err(error) => tracing::warn!("{circuit} will be refused: {error}"),
        }
    }
    if usable.is_empty() {
        tracing::warn!("the folder has no usable parameters yet");
    } else {
        tracing::info!(circuits = usable.join(" "), "found parameters");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_what_is_available_or_what_is_set_and_never_past_the_limit() {
        let gib = |text: &str, limit: u64, available: u64| {
            let config = Config::parse(format!("[memory]\n{text}").into()).unwrap();
            budget(&config, Allowance { total: limit << 30, limit: limit << 30, available: available << 30 }) >> 30
        };
        assert_eq!([gib("", 128, 100), gib("", 8, 8), gib("safety_margin = '10GiB'", 128, 100)], [95, 6, 90]);
        assert_eq!([gib("total_budget = '110GiB'", 128, 100), gib("total_budget = '128GiB'", 128, 100)], [110, 123]);
    }
}
