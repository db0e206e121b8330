//! The steps that install and start the systemd service.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use nix::unistd::User;

use super::daemon;
use super::settings::{Settings, nearest_existing, replace};
use super::step::{Step, run_to_success};
use crate::cli::commands::doctor::permissions;
use crate::cli::config::flags::USUAL_CONFIGS;
use crate::cli::process::own_command;
use crate::cli::process::systemd::SERVICE_USER;
use crate::rpc::Address;

/// For a binary that was installed alone. They go where `make install` puts them, the service last.
const FILES: [(&str, &str); 4] = [
    ("/usr/local/lib/sysusers.d/outrigger.conf", include_str!("../../../../contrib/systemd/outrigger.sysusers")),
    ("/usr/local/lib/tmpfiles.d/outrigger.conf", include_str!("../../../../contrib/systemd/outrigger.tmpfiles")),
    ("/usr/local/lib/systemd/system/outrigger.socket", include_str!("../../../../contrib/systemd/outrigger.socket")),
    ("/usr/local/lib/systemd/system/outrigger.service", include_str!("../../../../contrib/systemd/outrigger.service")),
];
/// Where the units look for the program.
const PROGRAM_FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// The service cannot make a Unix socket itself.
const SOCKETS_FILE: &str = "/etc/systemd/system/outrigger.socket.d/listen.conf";

pub struct Service {
    /// The files that it lacks, with their texts.
    files: Vec<(PathBuf, String)>,
}

impl Service {
    /// `None` without systemd, and for a configuration that the service would not read.
    pub fn find(settings: &Settings) -> anyhow::Result<Option<Self>> {
        if !Path::new("/run/systemd/system").exists() || settings.file != Path::new(USUAL_CONFIGS[0]) {
            return Ok(None);
        }
        ensure!(
            PROGRAM_FOLDERS.iter().any(|folder| Path::new(folder).join("outrigger").exists()),
            "the service would not find this program: first run `sudo install {} {}`",
            std::env::current_exe()?.display(),
            PROGRAM_FOLDERS[0]
        );
        let units = Command::new("systemctl").args(["cat", "outrigger.socket", "outrigger.service"]).output()?;
        let mut files: Vec<_> =
            FILES.iter().filter(|_| !units.status.success()).map(|&(path, text)| (path.into(), text.into())).collect();
        let line = |address: &Address| match address {
            Address::Unix(path) => Some(format!("ListenStream={}\n", path.display()).replace('%', "%%")),
            Address::Tcp(_) => None,
        };
        let lines: String = settings.config.listen.iter().filter_map(line).collect();
        let usual = line(&Address::default()).unwrap_or_default();
        let sockets =
            |lines: &str| format!("[Socket]\nListenStream=\n{}", if lines.is_empty() { &usual } else { lines });
        let text = sockets(&lines);
        if text != std::fs::read_to_string(SOCKETS_FILE).unwrap_or_else(|_| sockets("")) {
            let is_listening =
                Command::new("systemctl").args(["--quiet", "is-active", "outrigger.socket"]).status()?.success();
            ensure!(
                !is_listening,
                "the socket cannot move while it is in use: when no PoSt is due, run `sudo systemctl stop outrigger.socket outrigger`"
            );
            files.insert(0, (SOCKETS_FILE.into(), text));
        }
        Ok(Some(Self { files }))
    }

    pub fn installation(&self) -> Option<Step<'_>> {
        let has_user = User::from_name(SERVICE_USER).is_ok_and(|user| user.is_some());
        let paths: String = self.files.iter().map(|(path, _)| format!("\n       {}", path.display())).collect();
        let install = || {
            self.files.iter().try_for_each(|(path, text)| replace(path, text))?;
            run_to_success("systemd-sysusers", Command::new("systemd-sysusers").arg("outrigger.conf"))?;
            systemctl(&["daemon-reload"])
        };
        (!has_user || !self.files.is_empty())
            .then(|| Step::new(format!("Install the service and its user, {SERVICE_USER}{paths}"), install))
    }

    pub fn start<'a>(&self, settings: &'a Settings) -> Step<'a> {
        Step::new("Start the service, now and at each boot, and wait until it has loaded the circuits", move || {
            require_access(settings)?;
            daemon::require_no_restart(settings)?;
            let was_running = daemon::is_running(settings);
            systemctl(&["daemon-reload"])?;
            systemctl(&["enable", "--now", "outrigger"]).context("`journalctl -u outrigger` has the cause")?;
            if was_running {
                systemctl(&["reload", "outrigger"])?;
            }
            let address = settings.config.local_address().to_string();
            run_to_success("outrigger ready", own_command("ready").args(["--wait", "--connect", &address]))?;
            run_to_success("outrigger doctor", own_command("doctor").args(["--connect", &address]))
        })
    }
}

/// Root can read anything, so no other step would notice.
pub fn require_access(settings: &Settings) -> anyhow::Result<()> {
    let user = User::from_name(SERVICE_USER)?.context("the service's user is missing")?;
    let folder = nearest_existing(&settings.folder).join(".");
    let paths =
        [folder, settings.file.clone()].into_iter().chain(permissions::files_of(&settings.config, &settings.params()));
    if let Some(path) = permissions::first_unreadable(&user, paths) {
        bail!("the service runs as {SERVICE_USER}, who cannot read {}: {}", path.display(), permissions::ADVICE);
    }
    Ok(())
}

fn systemctl(arguments: &[&str]) -> anyhow::Result<()> {
    run_to_success(&format!("systemctl {}", arguments.join(" ")), Command::new("systemctl").args(arguments))
}
