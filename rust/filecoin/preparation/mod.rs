//! Preparing a circuit's parameters, which `groth16::prepare` computes.

mod advice;
mod run;
mod work_file;

pub use advice::{advice, cure};
pub use run::{Run, draft_path};
