//! Preparing a circuit's parameters, which `groth16::prepare` computes.

mod advice;
mod run;
mod work_file;

pub use advice::{advice, remedy};
#[cfg(test)]
pub use run::peak_bytes;
pub use run::{Run, draft_path};
