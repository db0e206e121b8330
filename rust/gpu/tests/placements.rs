//! The sums equal the CPU's for every placement, after a change of placement, and when other circuits interrupt a task.

use std::sync::Arc;

use crate::backend::driver::Driven;
use crate::backend::{Backend, DeviceMemory, Needs, Outlook, Placement, Progress, WorkspaceSize, conformance};
use crate::cpu::{CpuBackend, CpuMultiples};
use crate::failure::Cause;
use crate::gpu::{Card, Gpu};
use crate::groth16::test_file::TestFile;
use crate::groth16::{Basis, Msm, Sums, Task, Vector, Work};
use crate::r1cs::toy::Toy;
use crate::r1cs::{Layout, Template, Witness, witness_from_gadgets};

struct Case {
    template: Arc<Template>,
    file: TestFile,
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
        Self { template, file, witnesses, expected }
    }

    /// The same sums, from partial witnesses.
    fn partial(blocks: usize, squarings: usize, basis: Basis) -> Self {
        let toys = [1, 2].map(|seed| Toy { squarings, ..Toy::new(seed, blocks) });
        let template = Arc::new(toys[0].template().with_solver());
        let witnesses = toys.map(|toy| Arc::new(witness_from_gadgets(toy, &template).unwrap())).to_vec();
        Self { template, witnesses, ..Self::new(blocks, squarings, basis) }
    }

    fn on(&self, card: &Card) -> Driven {
        Driven::new(card, &self.template, &self.file.source).unwrap()
    }

    /// Places the circuit, checks its sums, and returns how many segments it had to load.
    fn check(&self, driven: &mut Driven, placement: Placement, between: impl FnMut()) -> usize {
        let loaded = driven.place(placement).unwrap();
        assert!(conformance::run(driven, &self.witnesses, between).unwrap() == self.expected, "{placement:?}");
        loaded
    }
}

fn full(needs: &Needs, resident: usize) -> Placement {
    Placement { workspace: WorkspaceSize::Full(needs.workspace.full), resident }
}

fn compact(needs: &Needs, resident: usize) -> Placement {
    Placement { workspace: WorkspaceSize::Compact(needs.workspace.least_compact), resident }
}

fn uploaded_bytes(card: &Card) -> u64 {
    card.report().unwrap().uploaded_bytes
}

pub fn all_agree(gpu: &Gpu) {
    let card = Card::new(gpu).unwrap();
    let prepared = Case::new(2, 8, Basis::Evaluation);
    let sparse = Case::new(3, 8, Basis::Coefficient);
    let dense = Case::new(2, 450, Basis::Coefficient);
    for case in [&sparse, &dense, &prepared] {
        let driven = &mut case.on(&card);
        let needs = &driven.needs.clone();
        let h = needs.segments.of(Msm::H).end;
        assert!(h > 3);
        case.check(driven, compact(needs, 0), || ());
        // Only what becomes resident is loaded now, since the wide variables' bases stay gathered.
        assert_eq!(case.check(driven, full(needs, 1), || ()), 1);
        assert_eq!(case.check(driven, full(needs, h + 1), || ()), h + 1);
        driven.place(Placement { workspace: WorkspaceSize::None, resident: h + 1 }).unwrap();
        let large_pieces =
            Placement { workspace: WorkspaceSize::Compact(needs.workspace.best_compact), resident: h + 1 };
        assert_eq!(case.check(driven, large_pieces, || ()), 0);
    }

    // Another circuit runs between the steps, and the task repeats none of its work for that.
    let mut other = Driven::resident(&card, &dense.template, &dense.file.source).unwrap();
    let task = Task { work: Work::WideSums, witnesses: dense.witnesses[..1].to_vec() };
    let driven = &mut prepared.on(&card);
    let placement = full(&driven.needs, 0);
    let [mut alone, mut interrupted] = [0, 0];
    prepared.check(driven, placement, || ());
    prepared.check(driven, placement, || alone += 1);
    prepared.check(driven, placement, || {
        interrupted += 1;
        if interrupted % 9 == 0 {
            other.prover.start(task.clone(), Outlook::default()).unwrap();
            other.prover.step(&[]).unwrap();
        }
    });
    assert!(alone > 45 && interrupted == alone, "{alone} steps alone, and {interrupted} interrupted");
}

pub fn all_agree_on_partial_witnesses(gpu: &Gpu) {
    let card = Card::new(gpu).unwrap();
    for case in [Case::partial(3, 8, Basis::Evaluation), Case::partial(2, 450, Basis::Coefficient)] {
        assert!(conformance::sums(&CpuBackend, &case.template, &case.file.source, &case.witnesses) == case.expected);
        // A block's first given value is the one whose bits it has.
        let Layout { preamble, block, .. } = case.template.host_layout();
        let broken = Arc::new(case.witnesses[0].with_wrong_values([preamble.wide + block.wide]));
        let driven = &mut case.on(&card);
        for placement in [compact(&driven.needs, 0), full(&driven.needs, 1)] {
            case.check(driven, placement, || ());
            for work in [Work::Quotient, Work::WideSums] {
                let task = Task { work, witnesses: vec![broken.clone()] };
                assert_eq!(
                    conformance::run_task(driven, task, Outlook::default(), || ()),
                    Err(failure!(Input, "blocks [1] are broken"))
                );
            }
            assert!(driven.sums(&case.witnesses).unwrap() == case.expected);
        }
    }
}

#[test]
fn the_resident_part_of_h_is_an_msm_of_its_own_only_if_it_is_long() {
    let case = Case::new(3, 8, Basis::Coefficient);
    let gpu = Gpu::emulated().timed();
    let driven = &mut case.on(&Card::new(&gpu).unwrap());
    let h = driven.needs.segments.of(Msm::H).end;
    let [none, short, long] = [0, 1, h - 1].map(|resident| {
        let mut folds = 0;
        let count_folds = || folds += gpu.take_times().get("collect_hessian").map_or(0, |time| time.launches);
        case.check(driven, full(&driven.needs, resident), count_folds);
        folds
    });
    assert!(short == none && long > none, "{none}, {short} and {long} folds");
}

#[test]
fn the_sums_are_right_when_pinning_is_refused() {
    let case = Case::new(1, 8, Basis::Coefficient);
    let driven = &mut case.on(&Card::new(&Gpu::emulated_with(1 << 30, 4)).unwrap());
    case.check(driven, full(&driven.needs, 0), || ());
}

#[test]
fn the_least_room_is_enough_and_a_dropped_circuit_gives_all_back() {
    let case = Case::new(1, 8, Basis::Coefficient);
    let needs = case.on(&Card::new(&Gpu::emulated()).unwrap()).needs.clone();
    let card = Card::new(&Gpu::emulated_with(needs.occupied(&compact(&needs, 0)) as usize, usize::MAX)).unwrap();
    let mut driven = case.on(&card);
    let too_large = Placement { workspace: WorkspaceSize::Full(128 << 20), resident: 0 };
    assert_eq!(driven.place(too_large).unwrap_err().cause, Cause::Memory);
    case.check(&mut driven, compact(&needs, 0), || ());
    drop(driven);
    let memory = card.report().unwrap().memory;
    assert!(matches!(memory, DeviceMemory::Card { total_bytes, free_bytes } if free_bytes == total_bytes));
}

#[test]
fn two_batches_share_one_copy_of_a_bit_sums_bases() {
    let case = Case::new(3, 8, Basis::Evaluation);
    let card = Card::new(&Gpu::emulated()).unwrap();
    let driven = &mut case.on(&card);
    driven.place(full(&driven.needs, 0)).unwrap();
    let segments = driven.needs.segments;
    let bases = 4 * segments.full_len(Msm::L)..5 * segments.full_len(Msm::L);
    let work = Work::BitSums { msm: Msm::L, bases };
    let mut on_cpu = Driven::resident(&CpuBackend, &case.template, &case.file.source).unwrap();
    let uploads = case.witnesses.iter().map(|witness| {
        let task = Task { work: work.clone(), witnesses: vec![witness.clone()] };
        let before = uploaded_bytes(&card);
        assert_eq!(
            conformance::run_task(driven, task.clone(), Outlook::default(), || ()),
            conformance::run_task(&mut on_cpu, task, Outlook::default(), || ())
        );
        uploaded_bytes(&card) - before
    });
    let [first, second] = uploads.collect::<Vec<_>>()[..] else { unreachable!() };
    assert_eq!(first - second, segments.full_bytes as u64);
    // Only the words that have these bases' variables are uploaded, with any padding between two blocks.
    assert!(second <= (segments.full_len(Msm::L) / 8 + 16) as u64, "{second}");
}

#[test]
fn what_an_outlook_names_is_uploaded_beside_the_task_and_not_again() {
    let case = Case::new(3, 8, Basis::Evaluation);
    let card = Card::new(&Gpu::emulated()).unwrap();
    let driven = &mut case.on(&card);
    case.check(driven, full(&driven.needs, driven.needs.segments.of(Msm::H).end), || ());
    let len = driven.needs.segments.full_len(Msm::L);
    let bit_sums: Vec<_> = (3..5).map(|n| Work::BitSums { msm: Msm::L, bases: n * len..(n + 1) * len }).collect();
    let outlook = Outlook { bit_sums: bit_sums.clone(), witness: Some(case.witnesses[1].clone()) };
    let offers = driven.needs.offers(&Work::WideSums, &bit_sums, &driven.placement);
    let offered: Vec<_> = offers.into_iter().map(|segment| driven.offer(segment).unwrap()).collect();
    driven.prover.start(Task { work: Work::WideSums, witnesses: case.witnesses[..1].to_vec() }, outlook).unwrap();
    assert!((0..100).any(|_| matches!(driven.prover.step(&offered).unwrap(), Progress::Finished(_))));

    let mut on_cpu = Driven::resident(&CpuBackend, &case.template, &case.file.source).unwrap();
    let mut upload_for = |work: &Work| {
        let (task, before) =
            (Task { work: work.clone(), witnesses: case.witnesses[1..].to_vec() }, uploaded_bytes(&card));
        let [ours, theirs] =
            [&mut *driven, &mut on_cpu].map(|it| conformance::run_task(it, task.clone(), Outlook::default(), || ()));
        assert_eq!(ours, theirs);
        (uploaded_bytes(&card) - before) as usize
    };
    let layout = case.template.layout();
    assert!(bit_sums.iter().all(|work| upload_for(work) <= layout.bitmap_bytes()));
    // A quotient that is redone trusts nothing that the card has held.
    assert_eq!([upload_for(&Work::Quotient), upload_for(&Work::Quotient)], [0, layout.bytes()]);
}

#[test]
fn a_bad_point_in_a_streamed_segment_is_named_when_it_first_arrives() {
    let case = Case::new(1, 8, Basis::Coefficient);
    let mut bytes = case.file.bytes();
    bytes[Vector::H.offset(&case.template) as usize + 96 * 300 + 40] ^= 1;
    std::fs::write(&case.file.file, bytes).unwrap();
    let driven = &mut case.on(&Card::new(&Gpu::emulated()).unwrap());
    driven.place(full(&driven.needs, 0)).unwrap();
    let error = conformance::run(driven, &case.witnesses, || ()).unwrap_err();
    assert!(error.cause == Cause::Parameters && error.message.contains("point 300 of its h vector"), "{error}");
}

#[test]
#[ignore = "skipped: slow"]
fn slow_the_planned_traffic_is_what_a_batch_sends() {
    let dense = [Case::new, Case::partial].map(|case| case(2, 450, Basis::Coefficient));
    for case in dense.into_iter().chain([Case::new(2, 8, Basis::Evaluation)]) {
        let basis = case.file.source.basis;
        let card = Card::new(&Gpu::emulated()).unwrap();
        let driven = &mut case.on(&card);
        let needs = &driven.needs.clone();
        for placement in [compact(needs, 0), full(needs, needs.segments.of(Msm::H).end)] {
            driven.place(placement).unwrap();
            let before = uploaded_bytes(&card);
            assert!(driven.sums(&case.witnesses).unwrap() == case.expected);
            let planned = crate::gpu::Traffic::of(&case.template, basis, needs).of_proof(needs, &placement, 2);
            let ratio = planned as f64 / (uploaded_bytes(&card) - before) as f64;
            assert!((0.95..1.05).contains(&ratio), "{ratio} for {placement:?}");
        }
    }
}
