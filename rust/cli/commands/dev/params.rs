//! `outrigger dev params`: makes insecure test parameters.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::cli::config::BackendKind;
use crate::cli::config::folders::template_cache;
use crate::cli::terminal::progress::Progress;
use crate::cpu::CpuMultiples;
use crate::filecoin::{CircuitId, test_params};
use crate::gpu::{Gpu, GpuMultiples};
use crate::groth16::Basis;
use crate::groth16::setup::{Multiples, point_count, window_width};

#[derive(Args)]
pub struct Options {
    /// Like porep-2k
    #[arg(long, value_name = "ID")]
    circuit: CircuitId,
    /// A folder without real parameters in it
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What computes the points; the files come out the same [default: cuda for circuits of 2^27 rows, else cpu]
    #[arg(long, ignore_case = true)]
    backend: Option<BackendKind>,
    /// Write the prepared file instead of the .params, straight from the trapdoor
    #[arg(long)]
    prepared: bool,
}

pub fn run(Options { circuit, out, backend, prepared }: Options) -> anyhow::Result<()> {
    let basis = if prepared { Basis::Evaluation } else { Basis::Coefficient };
    test_params::check_destination(&out, circuit, basis)?;
    let on_gpu = backend.map_or(circuit.is_large(), |backend| backend == BackendKind::Cuda);
    let gpu =
        on_gpu.then(|| Gpu::open(0)).transpose().context("no usable GPU (--backend cpu works without one, slowly)")?;

    let progress = Progress::new();
    progress.stage(&format!("recording {circuit}"));
    let template = template_cache().template_of(circuit)?;
    let points = point_count(&template, basis);
    progress.counted_stage(&format!("making test parameters for {circuit}"), points);
    let multiples: Box<dyn Multiples> = match gpu {
        Some(gpu) => Box::new(GpuMultiples::new(&gpu, window_width(points))?),
        None => Box::new(CpuMultiples::new(window_width(points))),
    };
    test_params::write(&out, circuit, basis, &template, multiples.as_ref(), &|count| progress.advance(count))?;
    drop(progress);
    eprintln!("wrote INSECURE test parameters for {circuit} to {}", out.display());
    Ok(())
}
