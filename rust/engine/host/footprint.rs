//! What each circuit takes of RAM and VRAM. The plan needs that before any circuit is recorded, so it is a table, which
//! a test compares with the circuits themselves.

use crate::cpu::HostBases;
use crate::filecoin::{CircuitId, Kind};
use crate::groth16::MAX_BATCH;

/// In bytes. Unless a field says otherwise, it is for whichever of the circuit's files needs more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub template: u64,
    /// One partition's.
    pub witness: u64,
    /// The partitions of a batch.
    pub batch_partitions: usize,
    /// A request of the type that the network uses today, as it is sent.
    pub request: u64,
    /// The host's part of a compact workspace. A circuit with none never gets such a workspace.
    pub spill: u64,
    /// Its tables and the least workspace on a card, from the file that needs less.
    pub least_vram: u64,
    /// Its tables and a full workspace on a card.
    pub vram: u64,
    /// Its tables on the CPU back end, which hold all its bases.
    pub host_tables: u64,
    /// The size of its evaluation domain, in rows.
    pub domain: usize,
}

/// By sector size: `template`, `witness`, `request`, `spill`, `least_vram`, `vram` and `host_tables` in MiB, and log2 of `domain`.
fn rows(kind: Kind) -> [[u64; 8]; 5] {
    match kind {
        Kind::PoRep => [
            [95, 2, 1, 96, 574, 1113, 1769, 22],
            [136, 4, 1, 96, 620, 1161, 2039, 22],
            [156, 5, 1, 192, 777, 1320, 3326, 23],
            [507, 68, 52, 3712, 5776, 9185, 66724, 27],
            [510, 71, 53, 3712, 5805, 9218, 66939, 27],
        ],
        Kind::Snap => [
            [32, 1, 1, 48, 462, 1001, 969, 21],
            [434, 4, 1, 384, 1186, 1740, 6908, 24],
            [453, 31, 8, 1856, 3026, 4799, 31657, 26],
            [472, 39, 10, 3712, 5536, 8917, 55513, 27],
            [476, 42, 10, 3712, 5554, 8937, 56424, 27],
        ],
        Kind::WindowPoSt => [
            [2, 1, 1, 1, 64, 99, 17, 15],
            [4, 1, 1, 2, 95, 144, 40, 16],
            [5, 1, 1, 3, 118, 195, 65, 17],
            [6, 52, 59, 3712, 5036, 12216, 77961, 27],
            [6, 52, 59, 3712, 5037, 12357, 79476, 27],
        ],
        Kind::WinningPoSt => [
            [1, 3, 1, 0, 114, 189, 63, 17],
            [1, 8, 1, 0, 210, 321, 141, 18],
            [1, 10, 1, 0, 217, 502, 234, 19],
            [1, 12, 1, 0, 246, 508, 255, 19],
            [1, 12, 1, 0, 254, 514, 261, 19],
        ],
    }
}

impl Footprint {
    pub fn of(id: CircuitId) -> Self {
        let [sizes @ .., domain_bits] = rows(id.kind)[id.size as usize];
        let [template, witness, request, spill, least_vram, vram, host_tables] = sizes.map(|mib| mib << 20);
        // A request may have more partitions than today's type, which then go in several batches.
        let is_sized_for_one_job = id.is_large() || id.kind == Kind::WinningPoSt;
        let batch_partitions = if is_sized_for_one_job { id.partitions().min(MAX_BATCH) } else { MAX_BATCH };
        Self {
            template,
            witness,
            batch_partitions,
            request,
            spill,
            least_vram,
            vram,
            host_tables,
            domain: 1 << domain_bits,
        }
    }

    /// One permit: the witnesses of a batch.
    pub fn batch(&self) -> u64 {
        self.batch_partitions as u64 * self.witness
    }

    /// The CPU backup, while it proves too.
    pub fn backup(&self, threads: usize) -> u64 {
        self.host_tables + HostBases::working_bytes(self.domain, threads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Backend, Bases};
    use crate::cpu::CpuBackend;
    use crate::engine::settings::MAX_SEGMENT_BYTES;
    use crate::filecoin::SectorSize;
    use crate::filecoin::sample::Sample;
    use crate::groth16::{Basis, Segments, Source};

    fn measured_row(id: CircuitId) -> [u64; 8] {
        let template = id.template().unwrap();
        let bases = [Basis::Coefficient, Basis::Evaluation].map(|basis| Bases {
            source: Source { basis, path: "".into() },
            segments: Segments::new(&template, basis, MAX_SEGMENT_BYTES),
        });
        let most = |size: &dyn Fn(&Bases) -> u64| size(&bases[0]).max(size(&bases[1]));
        let on_card = |bases: &Bases| crate::gpu::needs(&template, bases);
        // JSON gives a byte one to three digits, so the size of a request varies a little.
        let request = Sample::new(id, 1).request().unwrap().bytes() as u64 * 21 / 20;
        let spill = most(&|bases| on_card(bases).workspace.compact_host_bytes);
        let sizes = [
            template.bytes() as u64,
            template.host_layout().bytes() as u64,
            request,
            if id.kind == Kind::WinningPoSt { 0 } else { spill },
            bases.iter().map(on_card).map(|needs| needs.tables + needs.workspace.least_compact).min().unwrap(),
            most(&|bases| on_card(bases).tables + on_card(bases).workspace.full),
            most(&|bases| CpuBackend.needs(&template, bases).tables),
        ];
        let mut row = [template.domain().ilog2().into(); 8];
        row[..7].copy_from_slice(&sizes.map(|bytes| bytes.div_ceil(1 << 20)));
        row
    }

    fn assert_rows_are_right(is_chosen: impl Fn(&CircuitId) -> bool) {
        let measured = CircuitId::all().filter(is_chosen).map(|id| (id, measured_row(id)));
        let wrong = measured.filter(|(id, row)| *row != rows(id.kind)[id.size as usize]);
        let wrong: Vec<_> = wrong.map(|(id, row)| format!("{id} is {row:?}")).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn the_table_has_the_sizes_of_the_smallest_circuits_and_of_every_winning_post() {
        assert_rows_are_right(|id| id.size == SectorSize::KiB2 || id.kind == Kind::WinningPoSt);
    }

    #[test]
    #[ignore = "skipped: slow"]
    fn slow_the_table_has_every_circuits_sizes() {
        assert_rows_are_right(|_| true);
    }
}
