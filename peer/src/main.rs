//! Proves the same PoReps with Outrigger and then with crates.io's bellperson, and prints the ratios.
//! `docs/performance.md` says how the peer is treated.

mod ours;
mod partitions;
mod stopwatch;
mod theirs;

use std::path::PathBuf;

use anyhow::ensure;
use clap::Parser;

use self::ours::Outrigger;

/// Times bellperson beside Outrigger, on the same requests and parameters
#[derive(Parser)]
struct Options {
    /// The outrigger binary
    #[arg(long, value_name = "FILE", default_value = "outrigger")]
    outrigger: PathBuf,
    #[arg(long, value_name = "ID", value_parser = ["porep-2k", "porep-32g"])]
    circuit: String,
    /// A folder that `outrigger dev params` has filled. Outrigger uses a prepared file if there is one
    #[arg(long, value_name = "DIR")]
    param_cache: PathBuf,
    /// For a host without room for both files: after Outrigger's turn, DELETE the prepared file and make the .params
    #[arg(long)]
    replace_prepared: bool,
    /// Outrigger's proofs, after one to warm up and one alone
    #[arg(long, value_name = "N", default_value_t = 10)]
    proofs: u16,
    /// The peer's partitions, the first of which warms it up. At 32 GiB each takes 17 GiB of RAM
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(2..))]
    partitions: u16,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    ensure!(
        options.partitions <= options.proofs,
        "--partitions must be at most --proofs: the peer proves one partition a request"
    );
    let outrigger = Outrigger::new(options.outrigger, options.circuit, options.param_cache)?;
    let seed = rand::random::<u16>().into();
    let on_gpu = cfg!(feature = "cuda");

    let ours = outrigger.bench(if on_gpu { "cuda" } else { "cpu" }, seed, options.proofs)?;
    println!("Outrigger: {:#}", ours.whole);
    if options.replace_prepared {
        outrigger.replace_prepared()?;
    }

    let requests = (seed..).take(options.partitions.into()).map(|seed| outrigger.request(seed));
    let theirs = theirs::prove(&requests.collect::<Result<Vec<_>, _>>()?, outrigger.param_cache())?;
    for (index, timing) in theirs.iter().enumerate() {
        println!(
            "bellperson, partition {index}{}: synthesis {:.2} s, proving {:.3} s, verified",
            if index == 0 { " (warming up)" } else { "" },
            timing.synthesis,
            timing.proving
        );
    }

    let best = |time: fn(&theirs::Timing) -> f64| theirs.iter().map(time).fold(f64::INFINITY, f64::min);
    let row = |name: &str, ours: f64, theirs: f64| println!("{name:24}{ours:10.3}{theirs:12.3}{:9.2}", theirs / ours);
    println!("\n{:24}{:>10}{:>12}{:>9}", "seconds a partition", "Outrigger", "bellperson", "ratio");
    row("after synthesis", ours.device_seconds_per_partition, best(|timing| timing.proving));
    // The peer synthesises a proof's partitions side by side, so only a single one compares as a whole.
    if ours.partitions_per_proof == 1 {
        row("a lone proof", ours.lone_proof_seconds, best(|timing| timing.synthesis + timing.proving));
    }
    Ok(())
}
