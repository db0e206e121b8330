//! What a host proves, and what Curio must be told of that.

use std::io::IsTerminal;
use std::str::FromStr;

use anyhow::{anyhow, ensure};

use crate::cli::config::Config;
use crate::cli::process::systemd::SERVICE_USER;
use crate::filecoin::{CircuitId, Kind, SectorSize, required_circuits};
use crate::rpc::Address;

const CHOICES: &str = "sealing, post, both, or circuits like porep-32g,snap-32g";
/// Stock Curio counts all of a node's proving tasks against its `MaxPending`. This many sealing proofs keep a card busy.
const PENDING_FOR_SEALING: usize = 10;
/// A node that has reached the limit claims no PoSt, so this is beyond the partitions of any deadline.
const PENDING_WITH_POST: usize = 100;

#[derive(Clone)]
pub enum Role {
    Kinds(&'static [Kind]),
    Circuits(Vec<CircuitId>),
}

impl FromStr for Role {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match text.trim().to_lowercase().as_str() {
            "sealing" => Self::Kinds(&[Kind::PoRep, Kind::Snap]),
            "post" => Self::Kinds(&[Kind::WindowPoSt, Kind::WinningPoSt]),
            "both" => Self::Kinds(&Kind::ALL),
            list => {
                let circuits: Result<_, _> = list.split(',').map(|id| id.trim().parse()).collect();
                Self::Circuits(circuits.map_err(|_| anyhow!("a host proves {CHOICES}"))?)
            }
        })
    }
}

impl Role {
    pub fn ask() -> anyhow::Result<Self> {
        ensure!(std::io::stdin().is_terminal(), "say what this host is to prove: {CHOICES}");
        eprintln!("What is this host to prove: {CHOICES}?");
        std::io::stdin().lines().next().transpose()?.unwrap_or_default().parse()
    }

    /// One PoSt brings the other, without which the daemon is not ready.
    pub fn circuits(self, size: SectorSize) -> Vec<CircuitId> {
        let chosen = match self {
            Self::Kinds(kinds) => kinds.iter().map(|&kind| CircuitId { kind, size }).collect(),
            Self::Circuits(circuits) => circuits,
        };
        required_circuits(&chosen, &[], |_| true).into_iter().collect()
    }
}

pub fn print_for_curio(config: &Config, has_service: bool) {
    let circuits = &config.preload;
    let socket = config.listen.iter().find(|address| matches!(address, Address::Unix(_))).cloned();
    let address =
        socket.unwrap_or_else(|| if has_service { Address::default() } else { config.addresses()[0].for_dialling() });
    let proves_post = circuits.iter().any(|id| id.kind.is_post());
    let pending = if proves_post { PENDING_WITH_POST } else { PENDING_FOR_SEALING };
    // The daemon would refuse any more.
    let pending = pending.min(config.max_jobs.unwrap_or(usize::MAX));
    if has_service {
        println!("\nLet the user that Curio runs as open the socket:\n\n  sudo usermod -aG {SERVICE_USER} curio");
    }
    println!("\nPut this in a configuration layer of the node, and restart Curio:\n");
    println!("  [Cuzk]\n  Address = {}\n  MaxPending = {pending}\n", toml::Value::from(address.to_string()));
    match (proves_post, circuits.iter().any(|id| !id.kind.is_post())) {
        (true, true) => println!(
            "Stock Curio claims no PoSt while {pending} sectors wait for a proof, so keep them fewer, or patch it."
        ),
        (true, false) => println!("All of that node's proofs then come here, so choose a node that does not seal."),
        (false, _) => println!("All of that node's proofs then come here, so choose a node that proves no PoSt."),
    }
}
