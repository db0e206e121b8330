//! Checks that the daemon's user can read its files. Root can read anything, so under sudo the other checks would
//! miss this.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User, geteuid};

use super::findings::Findings;
use crate::cli::config::Config;
use crate::cli::process::systemd::SERVICE_USER;
use crate::filecoin::ParamCache;
use crate::rpc::tls;

pub const ADVICE: &str = "let that user read it, and enter each folder above it (namei -l shows them)";

pub fn check_running_daemon(findings: &mut Findings, user: u32, config: &Config, params: &ParamCache) {
    let Ok(Some(user)) = User::from_uid(Uid::from_raw(user)) else { return };
    if let Some(path) = first_unreadable(&user, config.file.iter().cloned().chain(files_of(config, params))) {
        findings.fail(
            "permissions",
            format!("the daemon runs as {}, who cannot read {}", user.name, path.display()),
            ADVICE,
        );
    }
}

/// For a host where no daemon runs yet.
pub fn check_service(findings: &mut Findings, config: &Config, params: &ParamCache) {
    let Ok(Some(user)) = User::from_name(SERVICE_USER) else { return };
    if let Some(path) = first_unreadable(&user, config.file.iter().cloned().chain(files_of(config, params))) {
        findings.warn(
            "permissions",
            format!("the service runs as {SERVICE_USER}, who cannot read {}", path.display()),
            ADVICE,
        );
    }
}

/// What a daemon reads, beside its configuration.
pub fn files_of(config: &Config, params: &ParamCache) -> Vec<PathBuf> {
    let tls = config.tls.iter().flat_map(|folder| tls::FILES.map(|name| folder.join(name)));
    let circuits = params
        .present()
        .flat_map(|circuit| [params.key_path(circuit), params.params_path(circuit), params.prepared_path(circuit)]);
    tls.chain(circuits).chain(["/dev/nvidiactl".into()]).collect()
}

pub fn first_unreadable(user: &User, paths: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    // `test` exits with 1 if the file is unreadable. If `setpriv` itself fails, the code is another.
    let is_unreadable = |path: &PathBuf| {
        let mut test = Command::new("setpriv");
        test.args([format!("--reuid={}", user.uid), format!("--regid={}", user.gid)]);
        test.args(["--init-groups", "test", "-r"]).arg(path).stderr(Stdio::null());
        test.status().is_ok_and(|status| status.code() == Some(1))
    };
    paths.filter(|path| geteuid().is_root() && path.exists()).find(is_unreadable)
}
