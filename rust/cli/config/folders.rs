//! The folder of parameters and the folder for cached digests and templates, and where they are looked for by default.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use super::Config;
use crate::filecoin::{DigestCache, ParamCache, TemplateCache};

pub const FOLDER_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";
pub const CURIO_PARAM_CACHE: &str = "/var/tmp/filecoin-proof-parameters";
/// Curio's default folder, and then cuzk's.
const USUAL_PARAM_CACHES: [&str; 2] = [CURIO_PARAM_CACHE, "/data/zk/params"];

pub fn digest_cache() -> DigestCache {
    DigestCache { folder: cache_folder() }
}

pub fn template_cache() -> TemplateCache {
    TemplateCache { folder: cache_folder(), saves_in_background: false }
}

/// The folder that systemd gives the service, or else one in the user's cache folder.
fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("CACHE_DIRECTORY").or_else(|| Some(user_cache()?.join("outrigger")))
}

pub fn param_cache(config: &Config) -> anyhow::Result<ParamCache> {
    Ok(ParamCache {
        folder: find_param_cache(config.param_cache.clone())?,
        prepared_folder: config.prepared_dir.clone(),
        allow_test_params: config.allow_test_params,
        templates: template_cache(),
    })
}

/// Like [`param_cache`], but a folder that is named and not there is made. If none is named or found, that is Curio's.
pub fn make_param_cache(config: &Config) -> anyhow::Result<ParamCache> {
    param_cache(config).or_else(|_| {
        let folder = config.param_cache.clone().or_else(folder_in_variable).unwrap_or(CURIO_PARAM_CACHE.into());
        // The daemon's user must be able to enter each new folder, whatever the umask.
        let absolute = std::path::absolute(&folder)?;
        let new: Vec<_> = absolute.ancestors().take_while(|it| !it.exists()).collect();
        let made = std::fs::create_dir_all(&folder).and_then(|()| {
            new.iter().try_for_each(|it| std::fs::set_permissions(it, PermissionsExt::from_mode(0o755)))
        });
        made.with_context(|| format!("cannot make {}", folder.display()))?;
        param_cache(config)
    })
}

fn folder_in_variable() -> Option<PathBuf> {
    std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()).map(Into::into)
}

fn find_param_cache(setting: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let usual: Vec<PathBuf> = USUAL_PARAM_CACHES.iter().map(PathBuf::from).filter(|folder| folder.is_dir()).collect();
    // Curio makes its folder on every node, with or without the large files in it.
    let has_params = |folder: &&PathBuf| ParamCache::with_any_keys(folder).present().next().is_some();
    let (folder, source) = match (setting, folder_in_variable(), usual.iter().find(has_params).or(usual.first())) {
        (Some(folder), ..) => (folder, "the setting"),
        (_, Some(folder), _) => (folder, FOLDER_VARIABLE),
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
