//! Reads a circuit's files whole, with a progress bar, to find any damage.

use super::config::folders::digest_cache;
use super::terminal::progress::Progress;
use crate::failure::Result;
use crate::filecoin::{CircuitId, MainnetFile};
use crate::groth16::BaseFile;

pub fn verify_digest(circuit: CircuitId, file: &MainnetFile) -> Result<()> {
    let progress = Progress::new();
    progress.counted_stage(
        &format!("reading {circuit}"),
        file.path.metadata().map_or(0, |metadata| metadata.len() as usize),
    );
    file.check_digest(digest_cache().fresh_digest_of(&file.path, |bytes| progress.advance(bytes)))
}

pub fn verify_checksums(circuit: CircuitId, prepared: &BaseFile) -> Result<()> {
    let progress = Progress::new();
    progress.counted_stage(&format!("reading the prepared {circuit}"), prepared.bytes() as usize);
    prepared.read_all(|bytes| progress.advance(bytes))
}
