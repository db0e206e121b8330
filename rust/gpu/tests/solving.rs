//! The card's solution of a partial witness is the gadgets' whole witness, bit for bit.

use crate::filecoin::sample::Sample;
use crate::filecoin::{Kind, Request, Statement};
use crate::gpu::Gpu;
use crate::gpu::solver::{DeviceSolver, SolverLayout};
use crate::gpu::uploader::Uploader;
use crate::gpu::witness_window::{WindowSource, WitnessWindow};
use crate::r1cs::{BrokenBlocks, Layout, Limbs, Template, Witness};

fn window_post(circuit: &str, sectors: usize) -> Request {
    Sample { sectors: Some(sectors), ..Sample::new(circuit.parse().unwrap(), 1) }.request().unwrap()
}

/// Solves the witness, and then writes its blocks again through a window, which must give the same values.
fn solve(gpu: &Gpu, template: &Template, partial: &Witness) -> Result<Vec<u8>, BrokenBlocks> {
    let (layout, solver_layout) = (template.layout(), SolverLayout::of(template));
    let solver = DeviceSolver::new(gpu, template).unwrap().unwrap();
    let areas = solver_layout.take_from(&mut gpu.allocate(solver_layout.bytes()).unwrap());
    let (whole, uploader) = (gpu.allocate(layout.bytes()).unwrap(), &mut Uploader::new(gpu).unwrap());
    solver.solve(partial, &areas, &whole, uploader).unwrap()?;
    let bytes = whole.download::<u8>(layout.bytes()).unwrap();

    let window = WitnessWindow::of(template);
    let memory = gpu.allocate(window.bytes()).unwrap();
    window.upload_preamble_and_bitmap(&memory, partial, uploader).unwrap();
    let [first, each] = [layout.preamble.wide, layout.block.wide].map(|values| values * size_of::<Limbs>());
    for blocks in window.block_ranges() {
        let written = memory.slice(first, blocks.len() * each);
        written.zero(0, written.bytes()).unwrap();
        let source = WindowSource { witness: partial, solved: Some((&solver, &areas)) };
        window.fill_with_blocks(&memory, source, &blocks, uploader).unwrap();
        let expected = &bytes[first + blocks.start * each..][..written.bytes()];
        assert!(written.download::<u8>(written.bytes()).unwrap() == expected, "blocks {blocks:?}");
    }
    Ok(bytes)
}

fn assert_equals_gadgets(gpu: &Gpu, request: &Request, blocks: usize) {
    let statement = Statement::read(request).unwrap();
    let template = statement.short_template(blocks);
    let partial = statement.host_witness(0, &template, &|| false).unwrap();
    let whole = statement.witness(0, template.layout(), &|| false).unwrap();
    assert!(solve(gpu, &template, &partial).unwrap() == whole.to_bytes(), "{}", statement.circuit);
}

pub fn window_posts_equal_the_gadgets(gpu: &Gpu, max_bits: u32) {
    // Either way there are several warps, of which the last is not full, and a window holds several blocks.
    let many = if max_bits < 20 { 35 } else { 300 };
    for (circuit, sectors, blocks) in [("2k", 2, 2), ("8m", 2, 2), ("512m", 1, 2), ("32g", many, many), ("64g", 3, 4)] {
        assert_equals_gadgets(gpu, &window_post(&format!("wpost-{circuit}"), sectors), blocks);
    }
}

fn a_real_window_post_equals_the_gadgets(gpu: &Gpu) {
    let vanilla = std::fs::read(crate::testing::public_data().join("post/post.vproof")).unwrap();
    let request = Request {
        kind: Kind::WindowPoSt,
        registered_proof: Some(8),
        miner: 1000,
        randomness: vec![0; 32].into(),
        vanilla_proofs: vec![vanilla.into()],
        ..Request::default()
    };
    assert_equals_gadgets(gpu, &request, 2);
}

#[test]
#[ignore = "skipped: needs the public test files"]
fn with_public_data_a_real_window_post_equals_the_gadgets() {
    a_real_window_post_equals_the_gadgets(&Gpu::emulated());
}

mod on_gpu {
    #[test]
    #[ignore = "skipped: needs a GPU and the public test files"]
    fn with_public_data_a_real_window_post_equals_the_gadgets() {
        super::a_real_window_post_equals_the_gadgets(&super::Gpu::open(0).unwrap());
    }
}

pub fn a_wrong_value_breaks_only_its_own_block(gpu: &Gpu) {
    let statement = Statement::read(&window_post("wpost-64g", 1)).unwrap();
    let template = statement.short_template(8);
    let Layout { preamble, block, .. } = template.host_layout();
    // The three commitments, a leaf, the last path's top sibling, and its position.
    let wrong = [0, 1, 2, 3, block.wide - 2, block.wide - 1].into_iter().zip(1..);
    let sound = statement.host_witness(0, &template, &|| false).unwrap();
    let partial = sound.with_wrong_values(wrong.map(|(at, index)| preamble.wide + index * block.wide + at));

    let expected = Some(BrokenBlocks((1..=6).collect()));
    assert_eq!(solve(gpu, &template, &partial).err(), expected);
    assert_eq!(template.solver.as_ref().unwrap().solve(&template, &partial).unwrap().err(), expected);
}

/// A compact workspace writes each block four more times, so no run may be much longer than a hash.
#[test]
fn a_sector_has_a_chain_for_each_path_and_a_run_for_each_hash() {
    let template = Statement::read(&window_post("wpost-32g", 1)).unwrap().short_template(2);
    let solver = template.solver.as_ref().unwrap();
    let longest = |spans: &[std::ops::Range<u32>]| spans.iter().map(|span| span.len()).max().unwrap();
    // Three commitments, and for each of ten paths the leaf, ten levels of siblings and the position.
    assert_eq!(solver.given.len(), 3 + 10 * (1 + 10 * 7 + 1));
    let rows = solver.unknowns.len();
    assert!(longest(&solver.chains) <= rows / 10 && longest(&solver.runs) <= rows / 95, "{:?}", solver.runs);
    assert!(solver.links.len() <= 120, "{}", solver.links.len());
}
