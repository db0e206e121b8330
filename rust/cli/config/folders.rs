//! The folder of parameters and the folder for cached digests and templates, and where they are looked for by default.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::unistd::{Group, geteuid};

use super::Config;
use crate::cli::process::systemd::SERVICE_USER;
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

/// The folder that [`make_param_cache`] would use or make. If none is named or found, that is Curio's.
pub fn intended_param_cache(config: &Config) -> PathBuf {
    let found = || find_param_cache(None).ok();
    config.param_cache.clone().or_else(folder_in_variable).or_else(found).unwrap_or(CURIO_PARAM_CACHE.into())
}

/// Like [`param_cache`], but a folder that is not there is made.
pub fn make_param_cache(config: &Config) -> anyhow::Result<ParamCache> {
    let folder = std::path::absolute(intended_param_cache(config))?;
    if !folder.exists() {
        make_folders(&folder)?;
        share_with_curio(&folder).with_context(|| format!("cannot let Curio write to {}", folder.display()))?;
    }
    param_cache(config)
}

/// The daemon's user can enter each new folder, whatever the umask.
pub fn make_folders(folder: &Path) -> anyhow::Result<()> {
    let new: Vec<_> = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    let open = |()| new.iter().try_for_each(|it| std::fs::set_permissions(it, PermissionsExt::from_mode(0o755)));
    std::fs::create_dir_all(folder).and_then(open).with_context(|| format!("cannot make {}", folder.display()))
}

/// Curio fetches its own keys into the folder, and never starts if it cannot. Its user is in the service's group, and
/// without that group may be anyone. The sticky bit keeps each user from the others' files, as in `/var/tmp`.
fn share_with_curio(folder: &Path) -> anyhow::Result<()> {
    if geteuid().is_root() {
        let group = Group::from_name(SERVICE_USER)?.map(|group| group.gid.as_raw());
        std::os::unix::fs::chown(folder, None, group)?;
        std::fs::set_permissions(folder, PermissionsExt::from_mode(if group.is_some() { 0o1775 } else { 0o1777 }))?;
    }
    Ok(())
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
    if let Err(error) = folder.try_exists() {
        bail!("cannot look into {} (it comes from {source}): {error}", folder.display());
    }
    ensure!(folder.is_dir(), "{} is not a folder of parameters (it comes from {source})", folder.display());
    tracing::info!(?folder, source, "parameters");
    Ok(folder)
}
