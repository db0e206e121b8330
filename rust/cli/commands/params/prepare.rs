//! `outrigger params prepare`: makes a circuit's prepared file from its `.params` file.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use clap::Args;

use crate::cli::config::folders::{digest_cache, param_cache};
use crate::cli::config::{BackendKind, Config};
use crate::cli::terminal::progress::Progress;
use crate::cpu::CpuArithmetic;
use crate::failure::{Cause, Failure, plain};
use crate::filecoin::CircuitId;
use crate::filecoin::preparation::{Run, draft_path, remedy};
use crate::gpu::{Gpu, GpuArithmetic, cards};
use crate::groth16::prepare::{PointArithmetic, chunk_len};

#[derive(Args, Default, PartialEq)]
#[group(id = "preparing")]
pub struct Options {
    /// What computes the points; the files come out the same. cuda takes the first card that CUDA shows [default: the daemon's]
    #[arg(long, ignore_case = true)]
    backend: Option<BackendKind>,
    /// A folder for the scratch file, which takes up to 36 GiB [default: that of the prepared file]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

pub fn run(circuit: CircuitId, config: &Config, options: Options) -> anyhow::Result<()> {
    let params = param_cache(config)?;
    let began = Instant::now();
    let path = params.prepared_path(circuit);
    params.read_key(circuit).map_err(plain)?;
    if path.exists() {
        params.open_prepared(circuit).map_err(|error| anyhow!("{}; {}", error.message, remedy(&params, circuit)))?;
        eprintln!("{circuit} is prepared already; `outrigger params verify` reads {} whole", path.display());
        if draft_path(&params, circuit).exists() {
            eprintln!("{} and its scratch file are no longer needed", draft_path(&params, circuit).display());
        }
        return print_digest(&path);
    }
    let on_cpu = options.backend.or(config.backend) == Some(BackendKind::Cpu);
    if !on_cpu {
        cards()
            .map_err(plain)
            .context("no usable GPU (--backend cpu works without one, but only the smallest circuits end soon)")?;
    }

    let progress = Progress::new();
    progress.stage(&format!("recording {circuit}"));
    let run = Run::new(&params, circuit, options.scratch.as_deref()).map_err(plain)?;
    let arithmetic = if on_cpu { Box::new(CpuArithmetic) } else { on_card(chunk_len(&run.parameters.template))? };
    progress
        .counted_stage("taking the digest of the .params file", params.params_path(circuit).metadata()?.len() as usize);
    let origin = run.origin(&digest_cache(), |bytes| progress.advance(bytes)).map_err(plain)?;
    let has_begun = AtomicBool::new(false);
    let show = |stage: &str, share: f64| {
        if !has_begun.swap(true, Relaxed) && share > 0.0 {
            progress.print("going on from an earlier run");
        }
        progress.estimate(stage, share);
    };
    run.prepare(origin, &*arithmetic, &show).map_err(with_vram_advice)?;
    drop(progress);
    let time = humantime::format_duration(Duration::from_secs(began.elapsed().as_secs()));
    eprintln!("wrote {} in {time}; a running daemon starts to use it by itself", path.display());
    print_digest(&path)
}

fn print_digest(path: &Path) -> anyhow::Result<()> {
    let progress = Progress::new();
    progress.counted_stage(
        "taking its digest, for `params fetch --prepared` on other hosts",
        path.metadata()?.len() as usize,
    );
    let digest = digest_cache().digest_of(path, |bytes| progress.advance(bytes))?;
    drop(progress);
    println!("{digest}  {}", path.display());
    Ok(())
}

fn on_card(chunk_len: usize) -> anyhow::Result<Box<dyn PointArithmetic>> {
    let opened = Gpu::open(0).and_then(|gpu| gpu.self_test().and_then(|()| GpuArithmetic::new(&gpu, chunk_len)));
    Ok(Box::new(opened.map_err(with_vram_advice)?))
}

/// While preparing, only a card can report that it is out of memory, so such an error gets advice about VRAM.
fn with_vram_advice(error: Failure) -> anyhow::Error {
    match (error.cause == Cause::Memory).then(cards) {
        Some(Ok(cards)) => anyhow!(vram_advice(cards[0].total_bytes)),
        _ => plain(error),
    }
}

fn vram_advice(total_bytes: u64) -> String {
    let needed = GpuArithmetic::MOST_BYTES >> 20;
    let total = total_bytes >> 20;
    format!(
        "the card is too full: preparing needs up to {needed} of its {total} MiB. If the daemon fills it, set \
         gpus.vram_limit = \"{}MiB\", less what other programs hold, and restart the daemon",
        total.saturating_sub(needed)
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_full_card_gets_the_limit_that_leaves_room() {
        assert!(super::vram_advice(24 << 30).contains(r#"gpus.vram_limit = "21504MiB""#));
    }
}
