//! The figures of a plan. All sizes are in bytes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::config::Config;
use crate::cli::config::settings::settings_within;
use crate::cli::forecast::{Forecast, Outline, PlannedDevice, PlannedHost};
use crate::engine::{DeviceSpec, MemoryLimits, Settings};
use crate::filecoin::{CircuitId, Kind, ParamCache};
use crate::groth16::Basis;

/// No set of circuits needs this much RAM.
const MOST_RAM_GIB: u64 = 1024;

pub struct Host<'a> {
    pub config: &'a Config,
    pub circuits: BTreeMap<CircuitId, Basis>,
    pub vram: u64,
    pub ram: u64,
    /// This and the next are for a second.
    pub disk_speed: f64,
    pub pcie_speed: f64,
}

#[derive(Serialize)]
pub struct Plan {
    pub vram_bytes: u64,
    pub ram_bytes: u64,
    pub disk_bytes_per_second: f64,
    pub pcie_bytes_per_second: f64,
    /// RAM with which the circuits take turns and read nothing from the disk. A very large card may need less. Null if the card is too small.
    pub wanted_ram_bytes: Option<u64>,
    pub circuits: Vec<Row>,
}

/// One circuit in its turn, while all the others are loaded.
#[derive(Serialize)]
pub struct Row {
    pub circuit: String,
    pub prepared: bool,
    pub disk_bytes: u64,
    /// Null if the circuit cannot be proved.
    pub placement: Option<Division>,
    /// Why it cannot.
    pub error: Option<String>,
    /// The least RAM with which one of its proofs after another reads nothing from the disk. Null if the card is too small.
    pub wanted_ram_bytes: Option<u64>,
}

/// What it says of a proof is for one alone. Queued sealing proofs share what is read once for each.
#[derive(Serialize)]
pub struct Division {
    pub card_bytes: u64,
    pub ram_bytes: u64,
    pub file_bytes: u64,
    pub compact: bool,
    pub pcie_bytes_per_proof: u64,
    pub disk_bytes_per_proof: u64,
    /// The part of `file_bytes` that a proof reads again for each of its partitions.
    pub disk_bytes_per_partition: u64,
    /// The least time that the link and the disk each allow a proof.
    pub pcie_seconds: f64,
    pub disk_seconds: f64,
}

impl Host<'_> {
    pub fn plan(&self) -> Plan {
        Plan {
            vram_bytes: self.vram,
            ram_bytes: self.ram,
            disk_bytes_per_second: self.disk_speed,
            pcie_bytes_per_second: self.pcie_speed,
            wanted_ram_bytes: self.least_ram(|host| self.has_ram_for_turns(host)),
            circuits: self.circuits.iter().map(|(&id, &basis)| self.row(id, basis)).collect(),
        }
    }

    fn row(&self, id: CircuitId, basis: Basis) -> Row {
        let outline = Outline::of(id, basis);
        let needs = outline.needs();
        let divide = |Forecast { placement, status, .. }| {
            let (ram_bytes, file_bytes) = (status.pinned_bytes.unwrap_or(0), status.file_bytes().unwrap_or(0));
            // The cache keeps those bases first that each partition reads.
            let disk_bytes_per_partition = needs.streamed_per_partition(&placement).saturating_sub(ram_bytes);
            let disk_bytes_per_proof = file_bytes + (id.partitions() as u64 - 1) * disk_bytes_per_partition;
            let pcie_bytes_per_proof = outline.traffic.of_proof(&needs, &placement, id.partitions());
            Division {
                card_bytes: status.resident_bytes,
                ram_bytes,
                file_bytes,
                compact: status.compact,
                pcie_bytes_per_proof,
                disk_bytes_per_proof,
                disk_bytes_per_partition,
                pcie_seconds: pcie_bytes_per_proof as f64 / self.pcie_speed,
                disk_seconds: disk_bytes_per_proof as f64 / self.disk_speed,
            }
        };
        let division = self.with_ram(self.ram, |host| host.place(0, id, &needs)).map(divide);
        Row {
            circuit: id.to_string(),
            prepared: basis == Basis::Evaluation,
            disk_bytes: outline.file_bytes,
            error: division.as_ref().err().map(|error| error.message.clone()),
            placement: division.ok(),
            wanted_ram_bytes: self
                .least_ram(|host| host.place(0, id, &needs).is_ok_and(|it| it.status.file_bytes() == Some(0))),
        }
    }

    /// Circuits that do not fit the card together take it from each other, so the cache must hold all their bases.
    fn has_ram_for_turns(&self, host: &PlannedHost) -> bool {
        let place = |(&id, &basis)| Some((id, host.place(0, id, &Outline::of(id, basis).needs()).ok()?));
        let Some(forecasts) = self.circuits.iter().map(place).collect::<Option<Vec<_>>>() else { return false };
        let turning = || forecasts.iter().filter(|(id, _)| id.kind != Kind::WinningPoSt).map(|(_, it)| it);
        let total = |part: fn(&Forecast) -> u64| turning().map(part).sum::<u64>();
        let all_at_once = host.devices[0].holds_at_once(
            host.settings,
            turning().map(|it| it.placement.workspace.bytes() + it.status.resident_bytes),
        );
        let displaced = if all_at_once || turning().count() < 2 { 0 } else { total(|it| it.status.resident_bytes) };
        let wanted = displaced + total(|it| it.status.streamed_bytes) + turning().map(|it| it.spill).max().unwrap_or(0);
        forecasts.iter().all(|&(id, _)| wanted <= host.room_for_cache(0, id))
    }

    fn least_ram(&self, is_enough: impl Fn(&PlannedHost) -> bool) -> Option<u64> {
        let sizes: Vec<u64> = (1..=MOST_RAM_GIB).map(|gib| gib << 30).collect();
        sizes.get(sizes.partition_point(|&ram| !self.with_ram(ram, &is_enough))).copied()
    }

    fn with_ram<T>(&self, ram: u64, ask: impl Fn(&PlannedHost) -> T) -> T {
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
        let mut card = PlannedDevice::empty_card(spec, self.vram);
        // A daemon always loads WinningPoSt.
        let winning = self.circuits.keys().map(|&id| (CircuitId { kind: Kind::WinningPoSt, ..id }, Basis::Coefficient));
        let loaded: BTreeMap<_, _> = winning.chain(self.circuits.clone()).collect();
        loaded.iter().for_each(|(&id, &basis)| card.load(id, Outline::of(id, basis).needs()));
        ask(&PlannedHost::new(&settings, vec![card], loaded.into_keys()))
    }
}
