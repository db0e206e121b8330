//! The configuration that a set-up aims at. It is written only once the host has qualified, since a daemon that
//! restarted with it earlier would not be ready. Until then the commands get it in variables.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::unistd::{AccessFlags, access};
use toml::Table;

use super::step::{Step, run_to_success};
use crate::cli::commands::doctor::curio;
use crate::cli::config::editing::with_values;
use crate::cli::config::flags::{DaemonFlags, USUAL_CONFIGS};
use crate::cli::config::folders::{FOLDER_VARIABLE, intended_param_cache, make_folders, param_cache};
use crate::cli::config::{Config, variables};
use crate::cli::process::own_command;
use crate::filecoin::{CircuitId, ParamCache};

pub struct Settings {
    /// Its `file` is the one that was read, which may be cuzk's. That one is copied, and never changed.
    /// Its `preload` has all that the host will prove.
    pub config: Config,
    pub folder: PathBuf,
    pub file: PathBuf,
    /// What the set-up sets, by its keys.
    values: Table,
    /// The file's new text, if it changes.
    text: Option<String>,
}

impl Settings {
    pub fn new(flags: &DaemonFlags, circuits: &[CircuitId]) -> anyhow::Result<Self> {
        let [ours, cuzks] = USUAL_CONFIGS.map(Path::new);
        let file = flags.named_file().unwrap_or(ours).to_owned();
        ensure!(
            std::path::absolute(&file)? != cuzks,
            "{} is cuzk's, which setup never changes: leave out --config, and it is copied to {}",
            cuzks.display(),
            ours.display()
        );
        let mut config = flags.read_or_begin()?;
        if config.param_cache.is_none() && std::env::var_os(FOLDER_VARIABLE).is_none() {
            config.param_cache = curio::folders().pop();
        }
        let folder = std::path::absolute(intended_param_cache(&config))?;
        let is_rehearsed =
            config.allow_test_params && !config.overridden.iter().any(|key| key == "srs.allow_test_params");
        if let Some(file) = config.file.as_ref().filter(|_| is_rehearsed) {
            bail!(
                "{} allows TEST PARAMETERS: remove what a rehearsal has left in it, or give --allow-test-params",
                file.display()
            );
        }
        let added: Vec<CircuitId> = circuits.iter().copied().filter(|id| !config.preload.contains(id)).collect();
        config.preload.extend(added);
        let preload: Vec<String> = config.preload.iter().map(CircuitId::to_string).collect();
        // The service sees no flag and no variable of this command.
        let mut values = config.overrides();
        values.insert("srs.param_cache".into(), folder.to_str().context("the folder's name is not UTF-8")?.into());
        values.insert("srs.preload".into(), preload.into());

        let old = config.file.as_ref().map(fs::read).transpose()?.unwrap_or_default();
        let text = with_values(old, &values).with_context(|| format!("cannot update {}", file.display()))?;
        Ok(Self { config, folder, file, values, text })
    }

    /// All that the daemon will need to be ready, and not only what this run adds.
    pub fn circuits(&self) -> Vec<CircuitId> {
        let missing = self.config.missing_files(&self.params()).required;
        self.config.preload.iter().copied().chain(missing).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A change of folder must not take a circuit from the host. `circuits` will be fetched.
    pub fn require_nothing_left_behind(&self, circuits: &[CircuitId]) -> anyhow::Result<()> {
        let Some(file) = &self.config.file else { return Ok(()) };
        let Ok(old) = param_cache(&Config::read(Some(file), Table::new())?) else { return Ok(()) };
        let kept: Vec<CircuitId> = self.params().present().chain(circuits.iter().copied()).collect();
        let lost: Vec<CircuitId> = old.present().filter(|id| !kept.contains(id)).collect();
        ensure!(
            lost.is_empty(),
            "this host would no longer prove {}, whose files are in {} and not in {}: link them there, or set them up \
             too. To do without them, first set srs.param_cache in {}",
            CircuitId::join(&lost, ","),
            old.folder.display(),
            self.folder.display(),
            file.display()
        );
        Ok(())
    }

    pub fn params(&self) -> ParamCache {
        ParamCache {
            prepared_folder: self.config.prepared_dir.clone(),
            allow_test_params: self.config.allow_test_params,
            ..ParamCache::with_any_keys(&self.folder)
        }
    }

    /// Runs one of our commands with these settings.
    pub fn run(&self, name: &str, arguments: &[&str]) -> anyhow::Result<()> {
        let mut command = own_command(name);
        command
            .args(arguments)
            .envs(self.values.iter().map(|(key, value)| (variables::name_of(key), value.to_string())));
        if let Some(file) = &self.config.file {
            command.arg("--config").arg(file);
        }
        run_to_success(&format!("outrigger {name}"), &mut command)
    }

    /// So that hours of fetching do not end in that error.
    pub fn require_writable(&self) -> anyhow::Result<()> {
        let folder = std::path::absolute(&self.file)?.with_file_name("");
        let outcome = if self.text.is_some() { access(nearest_existing(&folder), AccessFlags::W_OK) } else { Ok(()) };
        outcome.with_context(|| {
            format!("cannot write {}: use sudo, or name another file with --config", self.file.display())
        })
    }

    pub fn writing(&self) -> Option<Step<'_>> {
        let text = self.text.as_ref()?;
        let source =
            self.config.file.as_ref().map_or(String::new(), |old| format!(", beside all that {} has", old.display()));
        let lines: String = self.values.iter().map(|(key, value)| format!("\n       {key} = {value}")).collect();
        let title = format!("Write {} with these settings{source}:{lines}", self.file.display());
        Some(Step::new(title, move || replace(&self.file, text)))
    }
}

pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|it| it.exists()).unwrap_or(".".as_ref())
}

/// A file is the old one or the new one at any moment, and keeps its owner and its mode.
pub fn replace(file: &Path, text: &str) -> anyhow::Result<()> {
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let folder = file.with_file_name("");
    make_folders(&folder)?;
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(text.as_bytes())?;
        let old = file.metadata().ok();
        fchown(draft.as_file(), old.as_ref().map(MetadataExt::uid), old.as_ref().map(MetadataExt::gid))?;
        draft.as_file().set_permissions(old.map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist(&file).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
