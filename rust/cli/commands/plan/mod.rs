//! `outrigger plan`: what a host does with all its circuits. For a host that is described, it needs no card and no files.

mod calculation;
mod report;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use clap::Args;

use self::calculation::Host;
use crate::cli::arguments::parse_memory;
use crate::cli::config::flags::ConfigFlag;
use crate::cli::config::folders::param_cache;
use crate::cli::config::{Config, devices};
use crate::cli::terminal::logging::Logging;
use crate::engine::MemoryLimits;
use crate::filecoin::{CircuitId, Kind, SectorSize};
use crate::gpu::Identity;
use crate::gpu::sensors::{self, Link};
use crate::groth16::Basis;

/// That of most cards in use.
const USUAL_LINK: Link = Link { generation: 4, lanes: 16 };

#[derive(Args)]
pub struct Options {
    /// The card's memory, like 24GiB. A card that is sold as 24 GB has 24 GiB [default: this host's smallest card]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    vram: Option<u64>,
    /// The RAM that other programs leave available, like 64GiB [default: all of this host's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    ram: Option<u64>,
    /// With commas between them [default: those that this host has files for, or else all four at 32 GiB]
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    circuits: Vec<CircuitId>,
    /// Plan PoRep and Snap from their .params files [default: from prepared files, unless this host has only the .params]
    #[arg(long)]
    unprepared: bool,
    /// What the disk reads in a second
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, default_value = "1GB")]
    disk_speed: u64,
    /// What the card's link carries in a second [default: by this host's link, or else PCIe 4.0 x16]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pcie_speed: Option<u64>,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: ConfigFlag,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    // This host's configuration and files say nothing about another host.
    let is_this_host = options.vram.is_none() || options.ram.is_none();
    let config = if is_this_host || options.file.is_named() { options.file.read()? } else { Config::default() };
    let (vram, link) = match options.vram {
        Some(vram) => (vram, None),
        None => {
            let card = smallest_card(&config).context("this host has no card to plan for, so give --vram")?;
            (card.total_bytes, sensors::read(&card.uuid).and_then(|reading| reading.working_link()))
        }
    };
    let host = Host {
        circuits: circuits(&options, &config, is_this_host),
        config: &config,
        vram,
        ram: options.ram.unwrap_or_else(|| MemoryLimits::detect().limit),
        disk_speed: options.disk_speed as f64,
        pcie_speed: options.pcie_speed.map_or(link.unwrap_or(USUAL_LINK).bytes_per_second(), |speed| speed as f64),
    };
    let plan = host.plan();
    if options.json {
        println!("{:#}", serde_json::json!(plan));
    } else {
        report::print(&plan);
    }
    let errors: Vec<&str> = plan.circuits.iter().filter_map(|row| row.error.as_deref()).collect();
    ensure!(errors.is_empty(), "{}", errors.join("; "));
    Ok(())
}

fn smallest_card(config: &Config) -> anyhow::Result<Identity> {
    let specs = devices::configured(config, &Logging::new("error", false))?;
    let is_used = |card: &Identity| specs.iter().any(|spec| spec.uuid.as_ref() == Some(&card.uuid));
    devices::list_cards()?
        .into_iter()
        .filter(is_used)
        .min_by_key(|card| card.total_bytes)
        .context("it is set to use none")
}

/// Each with the file that it proves from.
fn circuits(options: &Options, config: &Config, is_this_host: bool) -> BTreeMap<CircuitId, Basis> {
    let params = param_cache(config).ok().filter(|_| is_this_host);
    let present = params.iter().flat_map(|params| params.present()).collect();
    let usual = [Kind::PoRep, Kind::Snap, Kind::WindowPoSt].map(|kind| CircuitId { kind, size: SectorSize::GiB32 });
    let chosen: Vec<CircuitId> =
        [options.circuits.clone(), present].into_iter().find(|it| !it.is_empty()).unwrap_or(usual.into());
    let basis = |id: CircuitId| {
        let is_prepared =
            params.as_ref().filter(|it| it.has(id)).map_or(!id.kind.is_post(), |it| it.prepared_path(id).exists());
        if is_prepared && !options.unprepared { Basis::Evaluation } else { Basis::Coefficient }
    };
    chosen.into_iter().map(|id| (id, basis(id))).collect()
}
