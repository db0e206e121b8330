//! The engine's settings, from the configuration and from what the host has.

use std::sync::Arc;

use super::folders::{digest_cache, param_cache};
use super::{BackendKind, Config};
use crate::engine::MemoryLimits;
use crate::engine::Settings;
use crate::filecoin::ParamCache;

pub const SAFETY_MARGIN: u64 = 5 << 30;

pub fn settings(config: &Config) -> anyhow::Result<Settings> {
    let memory = MemoryLimits::detect();
    let margin = margin(config, memory) as i64;
    let spare_memory = Arc::new(move || MemoryLimits::detect().available as i64 - margin);
    Ok(Settings { spare_memory, ..settings_within(config, param_cache(config)?, memory) })
}

/// For a host that has this much memory, now and later.
pub fn settings_within(config: &Config, params: ParamCache, memory: MemoryLimits) -> Settings {
    let defaults = Settings::new(params, budget(config, memory));
    let spare = memory.available as i64 - margin(config, memory) as i64;
    Settings {
        spare_memory: Arc::new(move || spare),
        digests: digest_cache(),
        max_jobs: config.max_jobs.unwrap_or(defaults.max_jobs),
        max_request_bytes: config.max_request_bytes.unwrap_or(defaults.max_request_bytes),
        max_queued_bytes: config.max_queued_bytes.map_or(defaults.max_queued_bytes, |bytes| bytes as usize),
        synthesis_threads: config
            .synthesis_threads
            .filter(|&threads| threads > 0)
            .unwrap_or(defaults.synthesis_threads),
        vram_reserve: config.vram_reserve,
        has_cpu_backup: config.cpu_backup.unwrap_or(defaults.has_cpu_backup)
            && config.backend != Some(BackendKind::Cpu),
        release_after: config.release_after,
        min_idle: config.eviction_min_idle.unwrap_or(defaults.min_idle),
        ..defaults
    }
}

/// It is at most a quarter of the memory, or a small host would have no budget.
fn margin(config: &Config, memory: MemoryLimits) -> u64 {
    config.safety_margin.unwrap_or(SAFETY_MARGIN).min(memory.limit / 4)
}

/// The memory budget in bytes. It goes by the limit, since what is available changes with Curio's work.
pub fn budget(config: &Config, memory: MemoryLimits) -> u64 {
    let MemoryLimits { limit, available, .. } = memory;
    let budget = config.total_budget.unwrap_or(u64::MAX).min(limit - margin(config, memory));
    if config.total_budget.is_some_and(|wanted| wanted > budget) {
        tracing::warn!("memory.total_budget is cut, to leave a margin below the host's or the cgroup's limit");
    }
    tracing::info!(mib = budget >> 20, available_mib = available >> 20, limit_mib = limit >> 20, "memory budget");
    budget
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_the_limit_less_the_margin_or_what_is_set() {
        let gib = |text: &str, limit: u64, available: u64| {
            let config = Config::parse(format!("[memory]\n{text}").into()).unwrap();
            budget(&config, MemoryLimits { total: limit << 30, limit: limit << 30, available: available << 30 }) >> 30
        };
        assert_eq!([gib("", 128, 100), gib("", 8, 8), gib("safety_margin = '10GiB'", 128, 100)], [123, 6, 118]);
        assert_eq!([gib("total_budget = '110GiB'", 128, 100), gib("total_budget = '128GiB'", 128, 100)], [110, 123]);
    }
}
