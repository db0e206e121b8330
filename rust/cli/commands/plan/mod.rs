//! `outrigger plan`: what a host of a given size would do with each circuit. It needs no card and no files.

use std::collections::BTreeSet;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use serde::Serialize;

use crate::cli::arguments::parse_memory;
use crate::cli::config::Config;
use crate::cli::config::flags::ConfigFlag;
use crate::cli::config::folders::template_cache;
use crate::cli::config::settings::settings_within;
use crate::cli::forecast::{Forecast, PlannedCircuit, PlannedDevice, PlannedHost};
use crate::cli::terminal::progress::Progress;
use crate::cli::terminal::table;
use crate::engine::{DeviceSpec, MemoryLimits, Settings};
use crate::failure::{Result, plain};
use crate::filecoin::{CircuitId, Kind, ParamCache};
use crate::gpu;
use crate::groth16::{Basis, setup};

/// No circuit needs this much RAM.
const MOST_RAM_GIB: u64 = 256;

#[derive(Args)]
pub struct Options {
    /// The card's memory, like 24GiB. A card that is sold as 24 GB has 24 GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    vram: u64,
    /// The RAM that other programs leave available, like 64GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    ram: u64,
    /// With commas between them
    #[arg(long, value_name = "IDS", value_delimiter = ',', default_value = "porep-32g,snap-32g,wpost-32g")]
    circuits: Vec<CircuitId>,
    /// Plan PoRep and Snap from their .params files [default: from prepared files]
    #[arg(long)]
    unprepared: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: ConfigFlag,
}

/// One circuit that has the card to itself, but for WinningPoSt. All sizes are in bytes.
#[derive(Serialize)]
struct Row {
    circuit: String,
    prepared: bool,
    disk_bytes: u64,
    /// Null if the circuit cannot be proved.
    placement: Option<Division>,
    /// Why it cannot.
    error: Option<String>,
    /// The least RAM with which a proof reads nothing from the disk. Null if the card is too small.
    wanted_ram_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Division {
    card_bytes: u64,
    ram_bytes: u64,
    file_bytes: u64,
    compact: bool,
    pcie_bytes_per_proof: u64,
}

struct Host<'a> {
    config: &'a Config,
    vram: u64,
    /// The WinningPoSt circuits, which a daemon always loads.
    permanent: &'a [PlannedCircuit],
    /// All that have files.
    circuits: BTreeSet<CircuitId>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    // This host's own file says nothing about another host.
    let config = if options.file.is_named() { options.file.read()? } else { Config::default() };
    let circuits: BTreeSet<CircuitId> = options.circuits.iter().copied().collect();
    let progress = Progress::only_on_terminal();
    let record = |id: CircuitId| {
        progress.stage(&format!("recording {id}"));
        let basis = if id.kind.is_post() || options.unprepared { Basis::Coefficient } else { Basis::Evaluation };
        template_cache().template_of(id).map(|template| PlannedCircuit { id, template, basis }).map_err(plain)
    };
    let winning: BTreeSet<_> = circuits.iter().map(|id| CircuitId { kind: Kind::WinningPoSt, ..*id }).collect();
    let host = Host {
        config: &config,
        vram: options.vram,
        permanent: &winning.iter().copied().map(record).collect::<anyhow::Result<Vec<_>>>()?,
        circuits: &circuits | &winning,
    };
    let rows =
        circuits.iter().map(|&id| Ok(host.row(&record(id)?, options.ram))).collect::<anyhow::Result<Vec<_>>>()?;
    drop(progress);
    if options.json {
        println!("{:#}", serde_json::json!({"circuits": rows}));
    } else {
        print_table(&rows);
    }
    let errors: Vec<&str> = rows.iter().filter_map(|row| row.error.as_deref()).collect();
    ensure!(errors.is_empty(), "{}", errors.join("; "));
    Ok(())
}

impl Host<'_> {
    fn row(&self, circuit: &PlannedCircuit, ram: u64) -> Row {
        let PlannedCircuit { id, ref template, basis } = *circuit;
        let division = self.place(circuit, ram).map(|Forecast { placement, status, needs }| Division {
            card_bytes: status.resident_bytes,
            ram_bytes: status.pinned_bytes.unwrap_or(0),
            file_bytes: status.file_bytes().unwrap_or(0),
            compact: status.compact,
            pcie_bytes_per_proof: gpu::uploaded_bytes(template, basis, &needs, &placement, id.partitions()),
        });
        let is_enough = |ram: u64| self.place(circuit, ram).is_ok_and(|it| it.status.file_bytes() == Some(0));
        let sizes: Vec<u64> = (1..=MOST_RAM_GIB).map(|gib| gib << 30).collect();
        Row {
            circuit: id.to_string(),
            prepared: basis == Basis::Evaluation,
            disk_bytes: setup::file_bytes(template, basis),
            error: division.as_ref().err().map(|error| error.message.clone()),
            placement: division.ok(),
            wanted_ram_bytes: sizes.get(sizes.partition_point(|&ram| !is_enough(ram))).copied(),
        }
    }

    fn place(&self, circuit: &PlannedCircuit, ram: u64) -> Result<Forecast> {
        let memory = MemoryLimits { total: ram, limit: ram, available: ram };
        // The planned host's number of threads is unknown, so this allows for the largest CPU backup.
        let settings = Settings {
            backup_threads: usize::MAX,
            ..settings_within(self.config, ParamCache::with_any_keys(""), memory)
        };
        let spec = DeviceSpec {
            ordinal: 0,
            uuid: None,
            kinds: Kind::ALL.into(),
            vram_limit: self.config.vram_limit,
            opener: Box::new(|| Err(failure!(Internal, "a planned card is never opened"))),
        };
        let cards = vec![PlannedDevice::empty_card(spec, self.vram)];
        let mut host = PlannedHost::new(&settings, cards, self.circuits.iter().copied());
        for permanent in self.permanent.iter().filter(|permanent| permanent.id != circuit.id) {
            host.place(0, permanent)?;
        }
        host.place(0, circuit)
    }
}

fn print_table(rows: &[Row]) {
    let size = |bytes: u64| if bytes == 0 { "-".into() } else { ByteSize(bytes).to_string() };
    let heading =
        ["Circuit", "Disk", "On the card", "From RAM", "From the file", "Workspace", "PCIe a proof", "RAM wanted"];
    let line = |row: &Row| {
        let mut cells =
            vec![format!("{}{}", row.circuit, if row.prepared { ", prepared" } else { "" }), size(row.disk_bytes)];
        cells.extend(match &row.placement {
            Some(it) => {
                let workspace = if it.compact { "compact" } else { "full" }.into();
                [size(it.card_bytes), size(it.ram_bytes), size(it.file_bytes), workspace, size(it.pcie_bytes_per_proof)]
            }
            None => ["DOES NOT FIT", "", "", "", ""].map(String::from),
        });
        cells.push(size(row.wanted_ram_bytes.unwrap_or(0)));
        cells
    };
    let lines: Vec<Vec<String>> = [heading.map(String::from).into()].into_iter().chain(rows.iter().map(line)).collect();
    println!("{}\n", table::markdown(&lines));
    println!("The files take {} of disk in all.", size(rows.iter().map(|row| row.disk_bytes).sum()));
    if rows.iter().any(|row| row.prepared) {
        println!("That is without the .params files that the prepared ones are made from, which Curio keeps.");
    }
    println!(
        "Each row is for one circuit beside WinningPoSt. With the RAM wanted, its proofs read nothing from the file."
    );
    println!("These figures are calculated, and say nothing of a card's speed.");
}
