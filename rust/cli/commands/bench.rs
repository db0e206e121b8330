//! `outrigger bench`: sends distinct requests through a daemon's socket and measures it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Args;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::{block_on, set_upstream_folder};
use crate::cli::terminal::progress::Progress;
use crate::engine::Proof;
use crate::engine::status::Status;
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, Request, Statement, verdict};

/// One request is being proved, one has its witnesses made, and one is being sent.
const IN_FLIGHT_PER_DEVICE: usize = 3;

#[derive(Args)]
pub struct Options {
    /// Like porep-32g
    #[arg(long, value_name = "ID")]
    circuit: CircuitId,
    /// The proofs to run back to back, after one to warm up and one alone
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    proofs: u16,
    /// Have Filecoin's own verifier check every proof, with the keys in this folder
    #[arg(long, value_name = "DIR")]
    param_cache: Option<PathBuf>,
    /// The first request's seed, as in `dev request`; the others count up [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Send the proofs one at a time, with this pause before each, like 500ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pause: Option<Duration>,
    /// How many requests to keep at the daemon [default: 3 for each device]
    #[arg(long, value_name = "N", conflicts_with = "pause", value_parser = clap::value_parser!(u16).range(1..=128))]
    queued: Option<u16>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: ConnectFlags,
}

#[derive(Serialize)]
struct Report {
    circuit: String,
    devices: Vec<String>,
    test_params: bool,
    prepared: bool,
    proofs: usize,
    partitions_per_proof: usize,
    /// The time that the back-to-back proofs took together, divided by their number.
    seconds_per_proof: f64,
    lone_proof_seconds: f64,
    /// The longest time from a request to its proof, among the back-to-back proofs.
    slowest_proof_seconds: f64,
    /// This includes loading the circuit, unless the daemon had loaded it already.
    first_proof_seconds: f64,
    device_seconds_per_partition: f64,
    device_busy_share: f64,
    /// Means over the back-to-back proofs.
    stage_seconds: BTreeMap<String, f64>,
    peak_rss_bytes: u64,
    /// From before the back-to-back proofs to after them.
    rss_growth_bytes: i64,
    peak_vram_bytes: u64,
    pcie_bytes_per_proof: u64,
    /// Tasks and partitions that the daemon did again during the back-to-back proofs.
    retries: u64,
    /// How many proofs Filecoin's verifier accepted, the first two included. Null without `--param-cache`.
    accepted_by_upstream: Option<usize>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    if let Some(folder) = &options.param_cache {
        // SAFETY: the command has started no thread yet.
        unsafe { set_upstream_folder("FIL_PROOFS_PARAMETER_CACHE", folder) };
        verdict::require_key(folder, options.circuit)?;
    }
    let report = block_on(measure(&options))?;
    if options.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        report.print();
    }
    Ok(())
}

async fn measure(options: &Options) -> anyhow::Result<Report> {
    let client = options.daemon.client().await?;
    let progress = Progress::new();
    let count = usize::from(options.proofs);
    progress.counted_stage("making requests", count + 2);
    let first_seed = u64::from(options.seed.unwrap_or_else(rand::random));
    let make = |seed| Sample::new(options.circuit, seed).request().inspect(|_| progress.advance(1));
    let requests: Vec<Request> = (first_seed..).take(count + 2).map(make).collect::<Result<_, _>>()?;

    let prove = async |request: &Request| {
        tokio::time::sleep(options.pause.unwrap_or_default()).await;
        let began = Instant::now();
        let proof = client.prove("bench".into(), request.clone()).await?;
        progress.advance(1);
        anyhow::Ok((proof, began.elapsed().as_secs_f64()))
    };
    progress.counted_stage("warming up", 1);
    let (first, first_proof_seconds) = prove(&requests[0]).await?;
    progress.counted_stage("proving one alone", 1);
    let (lone, lone_proof_seconds) = prove(&requests[1]).await?;
    progress.counted_stage("proving back to back", count);
    let before = client.status().await?;
    let began = Instant::now();
    let queued = options.queued.map_or(IN_FLIGHT_PER_DEVICE * before.devices.len(), usize::from);
    let in_flight = if options.pause.is_some() { 1 } else { queued };
    let (steady, times): (Vec<Proof>, Vec<f64>) =
        futures::stream::iter(&requests[2..]).map(prove).buffered(in_flight).try_collect().await?;
    let seconds = began.elapsed().as_secs_f64();
    let after = client.status().await?;

    if options.param_cache.is_some() {
        progress.stage("asking Filecoin's verifier");
        for (index, (request, proof)) in requests.iter().zip([&first, &lone].into_iter().chain(&steady)).enumerate() {
            ensure!(
                verdict::upstream_accepts(request, &proof.bytes)?,
                "Filecoin's verifier rejects the proof for seed {}",
                first_seed + index as u64
            );
        }
    }
    let mut stage_seconds = BTreeMap::<String, f64>::new();
    for (stage, micros) in steady.iter().flat_map(|proof| &proof.micros) {
        *stage_seconds.entry(stage.clone()).or_default() += *micros as f64 / 1e6 / count as f64;
    }
    let partitions = Statement::read(&requests[0])?.partitions();
    let busy = |status: &Status| status.devices.iter().map(|device| device.busy_seconds).sum::<f64>();
    let uploaded = |status: &Status| status.devices.iter().map(|device| device.uploaded_bytes).sum::<u64>();
    let loaded = after.circuits.iter().find(|circuit| circuit.id == options.circuit.to_string());
    Ok(Report {
        circuit: options.circuit.to_string(),
        devices: after.devices.iter().map(|device| device.name.clone()).collect(),
        test_params: loaded.is_some_and(|circuit| circuit.test_params),
        prepared: loaded.is_some_and(|circuit| circuit.prepared),
        proofs: count,
        partitions_per_proof: partitions,
        seconds_per_proof: seconds / count as f64,
        lone_proof_seconds,
        slowest_proof_seconds: times.into_iter().fold(0.0, f64::max),
        first_proof_seconds,
        device_seconds_per_partition: stage_seconds.get("device").unwrap_or(&0.0) / partitions as f64,
        device_busy_share: (busy(&after) - busy(&before)) / seconds / after.devices.len() as f64,
        stage_seconds,
        peak_rss_bytes: after.memory.peak_resident_bytes,
        peak_vram_bytes: after.devices.iter().map(|device| device.peak_used_bytes).max().unwrap_or(0),
        rss_growth_bytes: after.memory.resident_bytes as i64 - before.memory.resident_bytes as i64,
        pcie_bytes_per_proof: (uploaded(&after) - uploaded(&before)) / count as u64,
        retries: after.retries - before.retries,
        accepted_by_upstream: options.param_cache.as_ref().map(|_| requests.len()),
    })
}

impl Report {
    fn print(&self) {
        let gib = |bytes: u64| bytes as f64 / f64::from(1 << 30);
        println!(
            "{}, {}, on {}{}",
            self.circuit,
            if self.prepared { "prepared" } else { "unprepared" },
            self.devices.join(", "),
            if self.test_params { ", with test parameters" } else { "" }
        );
        println!("steady state        {:8.3} s a proof, over {}", self.seconds_per_proof, self.proofs);
        println!("lone proof          {:8.3} s", self.lone_proof_seconds);
        println!("slowest proof       {:8.3} s, with its wait", self.slowest_proof_seconds);
        println!("first proof         {:8.3} s", self.first_proof_seconds);
        println!(
            "device              {:8.3} s a partition, busy {:.1}% of the time",
            self.device_seconds_per_partition,
            100.0 * self.device_busy_share
        );
        println!(
            "peak RSS            {:8.2} GiB; it changed by {:+} MiB",
            gib(self.peak_rss_bytes),
            self.rss_growth_bytes >> 20
        );
        println!("peak VRAM           {:8.2} GiB", gib(self.peak_vram_bytes));
        println!("sent to the card    {:8.2} GiB a proof", gib(self.pcie_bytes_per_proof));
        println!("retries             {:8}", self.retries);
        println!("stages of a proof");
        self.stage_seconds.iter().for_each(|(stage, seconds)| println!("  {stage:18}{seconds:8.3} s"));
        match self.accepted_by_upstream {
            Some(count) => println!("Filecoin's verifier accepts all {count} proofs"),
            None => println!("the daemon verified every proof; --param-cache asks Filecoin's verifier too"),
        }
    }
}
