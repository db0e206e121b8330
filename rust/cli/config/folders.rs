//! The folder of parameters and the folder for cached digests, and where they are looked for by default.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::Config;
use crate::filecoin::{DigestCache, ParamCache};

pub const FOLDER_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";
pub const CURIO_PARAM_CACHE: &str = "/var/tmp/filecoin-proof-parameters";
/// Curio's default folder, and then cuzk's.
const USUAL_PARAM_CACHES: [&str; 2] = [CURIO_PARAM_CACHE, "/data/zk/params"];

/// The cache is in the folder that systemd gives the service, or else in the user's cache folder.
pub fn digest_cache() -> DigestCache {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    DigestCache { folder: variable("CACHE_DIRECTORY").or_else(|| Some(user_cache()?.join("outrigger"))) }
}

pub fn param_cache(config: &Config) -> anyhow::Result<ParamCache> {
    Ok(ParamCache {
        folder: find_param_cache(config.param_cache.clone())?,
        prepared_folder: config.prepared_dir.clone(),
        allow_test_params: config.allow_test_params,
    })
}

fn find_param_cache(setting: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let variable = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
    let usual: Vec<PathBuf> = USUAL_PARAM_CACHES.iter().map(PathBuf::from).filter(|folder| folder.is_dir()).collect();
    // Curio makes its folder on every node, with or without the large files in it.
    let has_params = |folder: &&PathBuf| ParamCache::with_any_keys(folder).present().next().is_some();
    let (folder, source) = match (setting, variable, usual.iter().find(has_params).or(usual.first())) {
        (Some(folder), ..) => (folder, "the setting"),
        (_, Some(folder), _) => (folder.into(), FOLDER_VARIABLE),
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
