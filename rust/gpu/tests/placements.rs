//! The sums equal the CPU's for every placement of the bases, and when other circuits interrupt a task.

use std::sync::Arc;

use crate::backend::{Backend, DeviceMemory, Needs, Placement, conformance};
use crate::cpu::{CpuBackend, CpuMultiples};
use crate::failure::Cause;
use crate::gpu::{Card, Gpu};
use crate::groth16::test_file::TestFile;
use crate::groth16::{Basis, Sums, Task};
use crate::r1cs::toy::Toy;
use crate::r1cs::{Template, Witness, witness_from_gadgets};

struct Case {
    template: Arc<Template>,
    file: TestFile,
    needs: Needs,
    witnesses: Vec<Arc<Witness>>,
    expected: Vec<Sums>,
}

impl Case {
    fn new(blocks: usize, squarings: usize, basis: Basis) -> Self {
        let toys = [1, 2].map(|seed| Toy { squarings, ..Toy::new(seed, blocks) });
        let template = Arc::new(toys[0].template());
        let file = TestFile::from_trapdoor(&template, basis, &CpuMultiples::new(8));
        let witnesses = toys.map(|toy| Arc::new(witness_from_gadgets(toy, &template).unwrap())).to_vec();
        let expected = conformance::sums(&CpuBackend, &template, &file.source, &witnesses);
        Self { needs: crate::gpu::card::needs(&template, basis), template, file, witnesses, expected }
    }

    fn least(&self) -> Placement {
        let least = self.needs.place(self.needs.tables + self.needs.least_workspace, 0).unwrap();
        Placement { pinned: 0..u64::MAX, ..least }
    }

    /// Loads and runs the case, checks its sums, and returns the bytes that were pinned.
    fn check(&self, card: &Card, placement: &Placement, between: impl FnMut()) -> u64 {
        let (mut prover, pinned) = conformance::load_as(card, &self.template, &self.file.source, placement).unwrap();
        let sums = conformance::run(prover.as_mut(), &self.template, self.file.source.basis, &self.witnesses, between);
        assert!(sums == self.expected, "{placement:?}");
        pinned
    }
}

pub fn all_agree(gpu: &Gpu) {
    let card = Card::new(gpu).unwrap();
    let prepared = Case::new(2, 8, Basis::Evaluation);
    let sparse = Case::new(3, 8, Basis::Coefficient);
    let dense = Case::new(1, 900, Basis::Coefficient);
    for case in [&sparse, &dense, &prepared] {
        let Needs { h, segments, streaming_workspace, .. } = &case.needs;
        let bases = case.needs.bases();
        assert_eq!(case.check(&card, &case.least(), || ()), bases);
        // Part of h is resident, part is pinned, and the rest is in the file.
        let mixed = Placement { workspace: *streaming_workspace, resident: segments[0], pinned: 0..3 * segments[0] };
        assert_eq!(case.check(&card, &mixed, || ()), 2 * segments[0]);
        assert!(*h > 3 * segments[0]);
    }

    // Another circuit takes the workspace now and then, and a larger one comes and goes.
    let mut other = conformance::load(&card, &dense.template, &dense.file.source).unwrap();
    let task = Task::plan(&dense.template, Basis::Coefficient, &dense.witnesses).remove(0).task;
    let mut steps = 0;
    let h_and_some = |case: &Case| Placement { resident: case.needs.h + case.needs.segments[0], ..case.least() };
    for (case, placement) in
        [(&sparse, sparse.least()), (&sparse, h_and_some(&sparse)), (&prepared, h_and_some(&prepared))]
    {
        case.check(&card, &placement, || {
            steps += 1;
            if steps % 9 == 0 {
                other.start(task.clone()).unwrap();
                other.step().unwrap();
            } else if steps % 45 == 1 {
                let larger = Placement { workspace: 2 * dense.needs.streaming_workspace, ..dense.least() };
                card.load(&dense.template, &dense.file.source, &larger, None).unwrap();
            }
        });
    }
    assert!(steps > 45);
}

#[test]
fn the_sums_are_right_when_pinning_is_refused() {
    let case = Case::new(1, 8, Basis::Coefficient);
    for (pins, pinned) in [(0, 0), (4, 2 * case.needs.segments[0])] {
        let card = Card::new(&Gpu::emulated_with(1 << 30, pins)).unwrap();
        assert_eq!(case.check(&card, &case.least(), || ()), pinned);
    }
}

#[test]
fn the_least_room_is_enough_and_a_failed_load_gives_all_back() {
    let case = Case::new(1, 8, Basis::Coefficient);
    let gpu = Gpu::emulated_with((case.needs.tables + case.needs.least_workspace) as usize, usize::MAX);
    let card = Card::new(&gpu).unwrap();
    let too_large = Placement { workspace: 128 << 20, ..case.least() };
    assert_eq!(card.load(&case.template, &case.file.source, &too_large, None).err().unwrap().cause, Cause::Memory);
    case.check(&card, &case.least(), || ());
    let report = card.report().unwrap();
    assert!(matches!(report.memory, DeviceMemory::Card { total_bytes, free_bytes } if free_bytes == total_bytes));
    assert!(report.uploaded_bytes > 2 * case.needs.bases());
}
