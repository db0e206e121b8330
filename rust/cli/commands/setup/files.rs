//! The steps that fetch and prepare what the circuits lack.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::ensure;
use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;

use super::settings::{Settings, nearest_existing};
use super::step::Step;
use crate::cli::commands::params::fetch::gateways;
use crate::cli::config::BackendKind;
use crate::cli::forecast::Outline;
use crate::failure::plain;
use crate::filecoin::CircuitId;
use crate::filecoin::fetching::{missing_bytes, require_aria2};
use crate::filecoin::preparation::draft_path;
use crate::groth16::Basis;

pub fn steps<'a>(settings: &'a Settings, circuits: &[CircuitId]) -> anyhow::Result<Vec<Step<'a>>> {
    let Settings { config, folder, .. } = settings;
    let params = settings.params();
    let is_prepared = |id| params.prepared_path(id).exists();
    let lacking: Vec<CircuitId> = circuits.iter().copied().filter(|&id| params.check(id).is_err()).collect();
    let download =
        |&id: &CircuitId| missing_bytes(&params.params_path(id), Outline::of(id, Basis::Coefficient).file_bytes);
    let downloads = || lacking.iter().filter(|&&id| !is_prepared(id));
    // A link leads to a disk of its own.
    let into_folder: u64 = downloads().filter(|&&id| !params.params_path(id).is_symlink()).map(download).sum();

    let mut steps = Vec::new();
    if !lacking.is_empty() {
        require_aria2().map_err(plain)?;
        let [needed, free] = [into_folder, free_bytes(folder)?].map(ByteSize);
        ensure!(
            needed <= free,
            "the parameters need {needed} in {}, which has {free} free: name another folder with --param-cache",
            folder.display()
        );
        let (list, size) = (CircuitId::join(&lacking, ","), ByteSize(downloads().map(download).sum()));
        let title = format!("Download {size} for {list} into {}, from {}", folder.display(), gateways()?.hosts());
        steps.push(Step::new(title, move || settings.run("params", &["fetch", "--circuit", &list])));
    }

    let prepared_folder = params.folder_of_prepared_files();
    let disk = |folder| nearest_existing(folder).metadata().map(|it| it.dev());
    let mut room = free_bytes(prepared_folder)?.saturating_sub(if disk(folder)? == disk(prepared_folder)? {
        into_folder
    } else {
        0
    });
    for &id in circuits.iter().filter(|&&id| !id.kind.is_post() && !is_prepared(id)) {
        let Outline { file_bytes, making_bytes, .. } = Outline::of(id, Basis::Evaluation);
        let (size, peak, place) = (ByteSize(file_bytes), ByteSize(making_bytes), prepared_folder.display());
        if config.backend == Some(BackendKind::Cpu) {
            steps.push(Step::new(format!("Leave {id} unprepared, since daemon.backend is \"cpu\""), || Ok(())));
        } else if making_bytes <= room || draft_path(&params, id).exists() {
            room = room.saturating_sub(file_bytes);
            let title = format!("Prepare {id} for faster proofs: {size} in {place}, and up to {peak} meanwhile");
            steps.push(Step::new(title, move || settings.run("params", &["prepare", "--circuit", &id.to_string()])));
        } else {
            let title = format!(
                "Leave {id} unprepared, and so slower: that takes {peak} in {place}, which will have {}",
                ByteSize(room)
            );
            steps.push(Step::new(title, || Ok(())));
        }
    }
    Ok(steps)
}

fn free_bytes(folder: &Path) -> nix::Result<u64> {
    statvfs(nearest_existing(folder)).map(|disk| disk.blocks_available() * disk.fragment_size())
}
