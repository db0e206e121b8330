//! Checks whether the daemon can listen, whether Curio can reach it, and who else can.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use nix::unistd::{AccessFlags, Gid, Group, Uid, User};

use super::daemon::Running;
use super::findings::Findings;
use crate::cli::config::Config;
use crate::cli::config::access::{access, listener_risk, status_page_risk};
use crate::rpc::{Access, Address, AllowedUsers};

pub fn check(findings: &mut Findings, config: &Config) {
    let access = match access(config) {
        Ok(access) => access,
        Err(error) => return findings.fail("socket", format!("{error:#}"), "the manual shows how to make these files"),
    };
    for address in config.addresses() {
        match (&address, listener_risk(&address, &access)) {
            (_, Some(risk)) => findings.warn("socket", risk.description, risk.advice),
            (Address::Unix(path), _) => check_unix_socket(findings, path, &access),
            _ if access.tls.is_some() => findings.ok("socket", format!("{address}, with mutual TLS")),
            _ => findings.ok("socket", format!("{address}, which every user of this host may use")),
        }
    }
    if let Some(risk) = config.status_listen.as_ref().and_then(status_page_risk) {
        findings.warn("HTTP", risk.description, risk.advice);
    }
}

/// A port that the running daemon holds will be free for its next start.
pub fn check_ports_are_free(findings: &mut Findings, config: &Config, running: Option<&Running>) {
    for address in config.addresses() {
        if let Address::Tcp(endpoint) = address
            && !running.is_some_and(|daemon| daemon.may_hold_port_of(&endpoint))
            && let Err(error) = std::net::TcpListener::bind(&endpoint)
        {
            let advice = "free the port (ss -ltnp shows who has it), or change daemon.listen";
            findings.fail("socket", format!("cannot listen on {endpoint}: {error}"), advice);
        }
    }
}

pub fn check_status_port(findings: &mut Findings, config: &Config, running: Option<&Running>) {
    let Some(Address::Tcp(endpoint)) = &config.status_listen else { return };
    let is_ours = running.is_some_and(|it| it.status.has_status_page && !it.has_changed("daemon.status_listen"));
    match std::net::TcpListener::bind(endpoint) {
        Err(error) if !is_ours => findings.warn(
            "HTTP",
            format!("cannot listen on {endpoint}: {error}, so there is no status page, /readyz or /metrics"),
            "free the port (ss -ltnp shows who has it), or change daemon.status_listen",
        ),
        _ => findings.ok("HTTP", format!("http://{endpoint}/")),
    }
}

fn check_unix_socket(findings: &mut Findings, path: &Path, access: &Access) {
    let Ok(socket) = path.metadata() else { return check_absent_socket(findings, path) };
    let shown = path.display();
    if !socket.file_type().is_socket() {
        return findings.fail("socket", format!("{shown} is not a socket"), "move it away, or change daemon.listen");
    }
    let owner = user_name(socket.uid());
    let group = group_name(socket.gid());
    let mode = socket.mode() & 0o777;
    let fact = format!("{shown} is {owner}:{group}, mode {mode:04o}");
    if mode & 0o002 != 0 && access.users == AllowedUsers::Any {
        findings.warn("socket", format!("{fact}: every user may connect"), "make it 0660, or set daemon.allowed_users");
    } else {
        findings.ok("socket", fact);
    }
    let curios = Process::named("curio");
    if curios.is_empty() {
        let or_member = if socket.gid() == 0 { String::new() } else { format!(" or in the group {group}") };
        findings.ok("Curio", format!("is not running here; its user must be {owner}{or_member}"));
    }
    for curio in curios {
        let user = user_name(curio.user);
        if !curio.may_write(socket.uid(), socket.gid(), mode) {
            let advice = match socket.gid() {
                0 => format!("run the daemon as {user} or as the systemd service, and not as root"),
                _ => format!("run `sudo usermod -aG {group} {user}`, then restart Curio from a fresh login"),
            };
            findings.fail("Curio", format!("runs as {user}, who may not open the socket"), advice);
        } else if !access.users.includes(curio.user, socket.uid()) {
            findings.fail("Curio", format!("runs as {user}, who is refused"), "add that user to daemon.allowed_users");
        } else {
            findings.ok("Curio", format!("runs as {user}, who may open the socket"));
        }
    }
}

fn check_absent_socket(findings: &mut Findings, path: &Path) {
    let absolute = std::path::absolute(path).unwrap_or_default();
    let folder = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(path);
    if nix::unistd::access(folder, AccessFlags::W_OK | AccessFlags::X_OK).is_ok() {
        let is_usual = Address::Unix(path.into()) == Address::default();
        let caveat = if is_usual { "" } else { "; the service needs it named in outrigger.socket too" };
        findings.ok("socket", format!("this user can make {}, with mode 0660{caveat}", path.display()));
    } else {
        let advice = "have systemd make it (sudo systemctl enable --now outrigger), or change daemon.listen";
        findings.warn("socket", format!("this user cannot make {}", path.display()), advice);
    }
}

fn user_name(user: u32) -> String {
    User::from_uid(Uid::from_raw(user)).ok().flatten().map_or(user.to_string(), |user| user.name)
}

fn group_name(group: u32) -> String {
    Group::from_gid(Gid::from_raw(group)).ok().flatten().map_or(group.to_string(), |group| group.name)
}

/// A running process's user and groups. A change to /etc/group reaches a process only when it restarts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Process {
    user: u32,
    groups: Vec<u32>,
}

impl Process {
    fn named(name: &str) -> std::collections::BTreeSet<Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let statuses = entries.filter_map(|entry| std::fs::read_to_string(entry.path().join("status")).ok());
        statuses.filter_map(|status| Self::parse(&status, name)).collect()
    }

    fn parse(status: &str, name: &str) -> Option<Self> {
        let line = |key: &str| status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        let numbers = |key: &str| line(key).split_whitespace().filter_map(|number| number.parse().ok());
        // The second number on the Uid and Gid lines is the effective id.
        let user = numbers("Uid:").nth(1)?;
        let groups = numbers("Gid:").nth(1).into_iter().chain(numbers("Groups:"));
        (line("Name:").trim() == name).then(|| Self { user, groups: groups.collect() })
    }

    fn may_write(&self, owner: u32, group: u32, mode: u32) -> bool {
        let bit = match (self.user == owner, self.groups.contains(&group)) {
            (true, _) => 0o200,
            (_, true) => 0o020,
            _ => 0o002,
        };
        self.user == 0 || mode & bit != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn write_access_follows_the_effective_user_and_the_groups() {
        let status = "Name:\tcurio\nUid:\t0\t1000\t0\t1000\nGid:\t0\t100\t0\t100\nGroups:\t27 998 \n";
        assert!(Process::parse(status, "curio-web").is_none());
        let curio = Process::parse(status, "curio").unwrap();
        let sockets =
            [(1000, 5, 0o600), (5, 998, 0o660), (5, 100, 0o660), (5, 5, 0o666), (5, 5, 0o660), (5, 998, 0o640)];
        assert_eq!(
            sockets.map(|(owner, group, mode)| curio.may_write(owner, group, mode)),
            [true, true, true, true, false, false]
        );
    }
}
