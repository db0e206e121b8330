//! `outrigger dev kernels`: times the GPU's MSM and NTT kernels on random data.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::gpu::{Gpu, profile};

#[derive(Args)]
pub struct Options {
    /// The base-2 logarithm of the number of points
    #[arg(long, value_name = "N", default_value_t = 27, value_parser = clap::value_parser!(u32).range(3..=27))]
    log_size: u32,
    /// Other builds of cuda/kernels.cu, to time beside the built-in one
    #[arg(value_name = "CUBIN")]
    builds: Vec<PathBuf>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let built_in = Gpu::open(0)?;
    let data = profile::Data::random(&built_in, 1 << options.log_size)?;
    let mut builds = vec![("built in".into(), built_in)];
    for path in &options.builds {
        let kernels = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        builds.push((path.display().to_string(), Gpu::open_with(0, &kernels)?));
    }
    for (build, gpu) in builds {
        for profile::Measurement { name, time, kernels } in data.measure(&gpu)? {
            println!("{build}, 2^{} points: {name}: {time:.1?}", options.log_size);
            kernels.iter().for_each(|(kernel, time)| {
                println!("  {kernel:24}{:9.2} ms in {} launches", time.total.as_secs_f64() * 1e3, time.launches)
            });
        }
    }
    Ok(())
}
