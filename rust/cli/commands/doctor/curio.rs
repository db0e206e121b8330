//! Compares Curio's folder of parameters with ours. Curio fetches into its own, and a daemon that looks elsewhere
//! never sees the files.

use std::path::PathBuf;

use super::findings::Findings;
use crate::cli::config::folders::{CURIO_PARAM_CACHE, FOLDER_VARIABLE};
use crate::filecoin::{CircuitId, ParamCache};

/// The environment of Curio's systemd unit.
const ENVIRONMENT_FILE: &str = "/etc/curio.env";

/// Those of the nodes on this host.
pub fn folders() -> Vec<PathBuf> {
    let mut folders = folders_of_running_nodes();
    folders.extend(std::fs::read(ENVIRONMENT_FILE).ok().filter(|_| folders.is_empty()).map(folder_in_file));
    folders.sort();
    folders.dedup();
    folders
}

pub fn compare_folders(findings: &mut Findings, ours: &ParamCache) {
    for folder in folders() {
        let theirs = ParamCache::with_any_keys(&folder);
        let only_theirs: Vec<CircuitId> = theirs.present().filter(|&circuit| !ours.has(circuit)).collect();
        let shown = format!("keeps its parameters in {folder:?}");
        if folder.canonicalize().is_ok_and(|folder| ours.folder.canonicalize().ok() == Some(folder)) {
            findings.ok("Curio", format!("{shown} too"));
        } else if only_theirs.is_empty() && ours.present().next().is_some() {
            findings.ok("Curio", format!("{shown}, which has nothing that the daemon's folder lacks"));
        } else {
            let lacked = if only_theirs.is_empty() { "any".into() } else { CircuitId::join(&only_theirs, ", ") };
            let fact = format!("{shown}, and the daemon looks in {}, which lacks {lacked}", ours.folder.display());
            findings.warn("Curio", fact, "set srs.param_cache to Curio's folder");
        }
    }
}

/// Only root and Curio's own user may read a process's environment.
fn folders_of_running_nodes() -> Vec<PathBuf> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    let nodes = processes.filter(|path| std::fs::read(path.join("comm")).is_ok_and(|name| name == b"curio\n"));
    let folder = |environment: Vec<u8>| {
        let text = String::from_utf8_lossy(&environment);
        or_default(text.split('\0').find_map(|entry| entry.strip_prefix(FOLDER_VARIABLE)?.strip_prefix('=')))
    };
    nodes.filter_map(|path| std::fs::read(path.join("environ")).ok()).map(folder).collect()
}

fn folder_in_file(bytes: Vec<u8>) -> PathBuf {
    let text = crate::text::decode(bytes).unwrap_or_default();
    // Each line is parsed alone, so that a password with a stray quote hides nothing.
    let entries = text.lines().filter_map(|line| dotenvy::from_read_iter(line.as_bytes()).next()?.ok());
    or_default(entries.filter(|(name, _)| name == FOLDER_VARIABLE).map(|(_, folder)| folder).next_back().as_deref())
}

fn or_default(folder: Option<&str>) -> PathBuf {
    folder.filter(|folder| !folder.is_empty()).unwrap_or(CURIO_PARAM_CACHE).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_units_file_names_the_folder_or_leaves_the_default() {
        for (text, folder) in [
            ("\u{feff}CURIO_DB_PASSWORD=a'b\r\nFIL_PROOFS_PARAMETER_CACHE=\"/my params\"\r\n", "/my params"),
            ("FIL_PROOFS_PARAMETER_CACHE=/old\nFIL_PROOFS_PARAMETER_CACHE=/new", "/new"),
            ("# FIL_PROOFS_PARAMETER_CACHE=/old\n", CURIO_PARAM_CACHE),
        ] {
            assert_eq!(folder_in_file(text.into()), PathBuf::from(folder));
        }
    }
}
