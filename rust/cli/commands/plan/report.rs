//! A plan in words.

use bytesize::ByteSize;

use super::calculation::{Plan, Row};
use crate::cli::terminal::table;
use crate::filecoin::CircuitId;

const HEADING: [&str; 10] = [
    "Circuit",
    "Disk",
    "On the card",
    "From RAM",
    "From the file",
    "Workspace",
    "PCIe a proof",
    "PCIe floor",
    "Disk floor",
    "RAM wanted",
];

pub fn print(plan: &Plan) {
    let Plan { vram_bytes, ram_bytes, wanted_ram_bytes, circuits: rows, .. } = plan;
    let [pcie, disk] = [plan.pcie_bytes_per_second, plan.disk_bytes_per_second].map(|speed| speed / 1e9);
    println!(
        "For {} of VRAM, {} of RAM, a link of {pcie:.1} GB/s (--pcie-speed) and a disk of {disk:.1} GB/s (--disk-speed).",
        ByteSize(*vram_bytes),
        ByteSize(*ram_bytes)
    );
    if let Some(gb) =
        [vram_bytes, ram_bytes].into_iter().find(|&bytes| bytes % 1_000_000_000 == 0).map(|bytes| bytes / 1_000_000_000)
    {
        println!("G and GB are decimal. Memory that is sold as {gb} GB has {gb}GiB.");
    }
    let lines: Vec<Vec<String>> =
        [HEADING.map(String::from).into()].into_iter().chain(rows.iter().map(cells)).collect();
    println!("\n{}\n", table::markdown(&lines));
    rows.iter().filter_map(warning).for_each(|line| println!("{line}"));
    if let Some(wanted) = wanted_ram_bytes.filter(|_| rows.len() > 1) {
        let verdict = if wanted > *ram_bytes { ", so here a change of circuit reads it" } else { "" };
        println!("With {} of RAM the circuits take turns without reading the disk{verdict}.", ByteSize(wanted));
    }
    let beside = if rows.iter().any(|row| row.prepared) {
        ", beside the .params that the prepared ones are made from"
    } else {
        ""
    };
    println!("The files take {} of disk{beside}.", size(rows.iter().map(|row| row.disk_bytes).sum()));
    println!(
        "A floor is the least time for one proof alone. With its RAM wanted, a circuit's next proof reads no file."
    );
    println!("These figures are calculated, and say nothing of a card's speed.");
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".into() } else { ByteSize(bytes).to_string() }
}

fn cells(row: &Row) -> Vec<String> {
    let time = |seconds: f64| if seconds == 0.0 { "-".into() } else { format!("{seconds:.1} s") };
    let placed = row.placement.as_ref().map(|it| {
        let workspace = if it.compact { "compact" } else { "full" }.into();
        let [card, ram, file, pcie] = [it.card_bytes, it.ram_bytes, it.file_bytes, it.pcie_bytes_per_proof].map(size);
        [card, ram, file, workspace, pcie, time(it.pcie_seconds), time(it.disk_seconds)]
    });
    let name = format!("{}{}", row.circuit, if row.prepared { ", prepared" } else { "" });
    let placed = placed.unwrap_or_else(|| ["DOES NOT FIT", "", "", "", "", "", ""].map(String::from));
    [name, size(row.disk_bytes)].into_iter().chain(placed).chain([size(row.wanted_ram_bytes.unwrap_or(0))]).collect()
}

fn warning(row: &Row) -> Option<String> {
    let has_several = row.circuit.parse().is_ok_and(|id: CircuitId| id.partitions() > 1);
    let it = row.placement.as_ref().filter(|it| has_several && it.disk_bytes_per_partition > 0)?;
    Some(format!(
        "SLOW: every partition of {} reads {} from the disk, which queued proofs cannot share. A proof takes at least {:.0} s.",
        row.circuit,
        ByteSize(it.disk_bytes_per_partition),
        it.disk_seconds
    ))
}
