//! Faults for tests to plant, in builds with the `planted-faults` feature. A test writes a fault's
//! name to the file that `OUTRIGGER_PLANTED_FAULT` names, and the next partition meets it once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::device::{Address, Buffer, Gpu, Grid, launch};
use crate::failure::Result;

/// No allocation lies this low.
const UNMAPPED: Address = 4096;

static CORRUPTS_NEXT_RESULT: AtomicBool = AtomicBool::new(false);

pub fn trigger(gpu: &Gpu, resident: &Buffer) -> Result<()> {
    let Some(path) = std::env::var_os("OUTRIGGER_PLANTED_FAULT") else { return Ok(()) };
    // If there are several workers, the fault happens in the one that removes the file.
    let Ok(name) = std::fs::read_to_string(&path).and_then(|name| std::fs::remove_file(&path).map(|()| name)) else {
        return Ok(());
    };
    tracing::warn!(name = name.trim(), "meeting a PLANTED FAULT");
    match name.trim() {
        "stray-store" => {
            launch!(gpu, "gather", Grid::covering(1, 1), resident, &gpu.copy_of(&[0u32])?, 1u32, 1u32, UNMAPPED)
        }
        "resident-bit" => flip_a_bit(resident),
        "result-bit" => {
            CORRUPTS_NEXT_RESULT.store(true, Relaxed);
            Ok(())
        }
        other => Err(failure!(Internal, "{other:?} is not stray-store, resident-bit or result-bit")),
    }
}

pub fn corrupt_if_triggered(result: &Buffer) -> Result<()> {
    if CORRUPTS_NEXT_RESULT.swap(false, Relaxed) { flip_a_bit(result) } else { Ok(()) }
}

fn flip_a_bit(buffer: &Buffer) -> Result<()> {
    buffer.upload(0, &[buffer.download::<u8>(1)?[0] ^ 1])
}
