//! The verdict, and a table that names no path, host or serial number, so that it can be shared.

use anyhow::ensure;
use serde::Serialize;

use super::trial::Timing;
use crate::cli::commands::status::describe_placement;
use crate::cli::terminal::table;
use crate::engine::BuildInfo;
use crate::engine::status::{PlacementStatus, Status};
use crate::filecoin::CircuitId;
use crate::gpu::driver_version;
use crate::gpu::monitor::{Conditions, Throttling};

pub const BESIDE_DAEMON: &str = "A DAEMON IS RUNNING: it holds VRAM and takes turns on the cards, so the placements and times are not this host's. Stop it first";

#[derive(Serialize)]
pub struct Report {
    passed: bool,
    /// Whether any circuit's key is not mainnet's.
    pub test_params: bool,
    /// Whether a daemon was using the same parameters, and so probably the same cards.
    pub beside_daemon: bool,
    build: BuildInfo,
    driver: Option<String>,
    /// What kept a circuit or a card from being tried.
    pub problems: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    card: usize,
    name: String,
    circuit: String,
    prepared: bool,
    placement: Option<PlacementStatus>,
    /// This and the next are null if there is an error.
    proofs: Option<usize>,
    seconds_per_proof: Option<f64>,
    error: Option<String>,
    #[serde(flatten)]
    conditions: Conditions,
}

impl Row {
    /// `status` is that of the device's engine, just after the trial.
    pub fn new(circuit: CircuitId, status: &Status, outcome: anyhow::Result<Timing>, conditions: Conditions) -> Self {
        let circuit = circuit.to_string();
        let device = &status.devices[0];
        Self {
            card: device.ordinal,
            name: device.name.clone(),
            prepared: status.circuits.iter().any(|it| it.id == circuit && it.prepared),
            placement: device.placements.iter().find(|it| it.circuit == circuit).cloned(),
            proofs: outcome.as_ref().ok().map(|timing| timing.proofs),
            seconds_per_proof: outcome.as_ref().ok().map(|timing| timing.seconds_per_proof),
            error: outcome.err().map(|error| format!("{error:#}")),
            circuit,
            conditions,
        }
    }

    fn cells(&self, driver: Option<&str>) -> Vec<String> {
        let Conditions { pcie_link, hottest_celsius, throttling } = &self.conditions;
        let cells = [
            Some(format!("{}: {}", self.card, self.name)),
            driver.map(Into::into),
            pcie_link.map(|link| link.to_string()),
            Some(format!("{}{}", self.circuit, if self.prepared { ", prepared" } else { "" })),
            self.placement.as_ref().map(describe_placement),
            self.proofs.map(|proofs| proofs.to_string()),
            self.seconds_per_proof.map(|seconds| format!("{seconds:.2}")),
            hottest_celsius.map(|celsius| format!("{celsius} °C")),
            throttling.as_ref().map(describe_throttling),
            Some(if self.error.is_some() { "FAIL" } else { "pass" }.into()),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).into()
    }
}

fn describe_throttling(&Throttling { power_limit, heat, hardware }: &Throttling) -> String {
    let causes = [("power limit", power_limit), ("HEAT", heat), ("HARDWARE", hardware)];
    let seen = causes
        .iter()
        .filter(|(_, share)| *share > 0.0)
        .map(|(cause, share)| format!("{cause} {:.0}%", (100.0 * share).ceil()));
    seen.reduce(|text, next| format!("{text}, {next}")).unwrap_or("none".into())
}

impl Report {
    pub fn new() -> Self {
        Self {
            passed: false,
            test_params: false,
            beside_daemon: false,
            build: BuildInfo::ours(),
            driver: driver_version(),
            problems: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Prints the report, and fails unless all has passed.
    pub fn conclude(mut self, is_json: bool) -> anyhow::Result<()> {
        let of_row = |row: &Row| Some(format!("{} on card {}: {}", row.circuit, row.card, row.error.as_ref()?));
        let errors: Vec<String> = self.problems.iter().cloned().chain(self.rows.iter().filter_map(of_row)).collect();
        self.passed = errors.is_empty();
        if is_json {
            println!("{}", serde_json::to_string_pretty(&self)?);
        } else {
            self.print();
        }
        ensure!(self.passed, "this host has not qualified:\n  {}", errors.join("\n  "));
        Ok(())
    }

    fn print(&self) {
        println!("outrigger {}\n", self.build);
        if !self.rows.is_empty() {
            let heading = [
                "Card",
                "Driver",
                "PCIe",
                "Circuit",
                "Placement",
                "Proofs",
                "Seconds a proof",
                "Hottest",
                "Throttling",
                "Result",
            ];
            let rows = self.rows.iter().map(|row| row.cells(self.driver.as_deref()));
            println!(
                "{}\n",
                table::markdown(&[heading.map(String::from).into()].into_iter().chain(rows).collect::<Vec<_>>())
            );
        }
        if self.beside_daemon {
            println!("{BESIDE_DAEMON}");
        }
        let proofs: usize = self.rows.iter().filter_map(|row| row.proofs).sum();
        match (self.passed, self.test_params) {
            (false, _) => println!("FAIL"),
            (true, false) => {
                println!("PASS: Filecoin's verifier accepts all {proofs} proofs, with mainnet's parameters")
            }
            (true, true) => println!("PASS, but with TEST PARAMETERS: no network accepts these {proofs} proofs"),
        }
    }
}
