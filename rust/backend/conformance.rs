//! Checks that every back end must pass, against bellperson, plain arithmetic and EIP-2537.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use bellperson::Circuit;
use bellperson::groth16::{Parameters, create_proof, generate_random_parameters};
use blstrs::{Bls12, G1Projective, G2Projective};
use ff::Field;
use group::{Curve, Group};
use rand::Rng;

use super::driver::Driven;
use super::{Backend, CachedSegment, Cursor, Outlook, Progress};
use crate::failure::{Cause, Result};
use crate::groth16::prepare::{PointArithmetic, Step};
use crate::groth16::setup::Multiples;
use crate::groth16::test_file::{ORIGIN, TestFile};
use crate::groth16::{
    Basis, Encoding, Key, PROOF_BYTES, PlannedTask, Point, RawG1, Source, Sums, Task, Vector, Work, powers,
    root_of_unity, to_raw,
};
use crate::r1cs::toy::Toy;
use crate::r1cs::{Fr, Template, Witness, witness_from_gadgets};
use crate::testing::rng;

/// Far more steps than any task of a test takes.
const MAX_STEPS: usize = 100_000;

pub fn sums(backend: &dyn Backend, template: &Arc<Template>, source: &Source, witnesses: &[Arc<Witness>]) -> Vec<Sums> {
    run(&mut Driven::resident(backend, template, source).unwrap(), witnesses, || ()).unwrap()
}

/// Runs a batch's tasks one after another, and `between` after every step but a task's last. As in the engine, streamed
/// bit sums come in the outlook of the task before them.
pub fn run(driven: &mut Driven, witnesses: &[Arc<Witness>], mut between: impl FnMut()) -> Result<Vec<Sums>> {
    let mut sums = vec![Sums::default(); witnesses.len()];
    let is_streamed_bit_sum = |PlannedTask { task: Task { work, .. }, .. }: &PlannedTask| {
        matches!(work, Work::BitSums { .. }) && driven.needs.streamed(work, &driven.placement).next().is_some()
    };
    let (mut bit_sums, mut tasks): (VecDeque<_>, VecDeque<_>) =
        driven.tasks(witnesses).into_iter().partition(is_streamed_bit_sum);
    while let Some(PlannedTask { first_witness, task }) = tasks.pop_front().or_else(|| bit_sums.pop_front()) {
        let count = match task.work {
            Work::BitSums { .. } => usize::from(tasks.is_empty()),
            Work::Quotient | Work::WideSums => Outlook::MAX_BIT_SUMS,
        };
        let announced: Vec<_> = bit_sums.drain(..count.min(bit_sums.len())).collect();
        let outlook = Outlook {
            bit_sums: announced.iter().map(|planned| planned.task.work.clone()).collect(),
            witness: witnesses.get(first_witness + 1).filter(|_| task.work == Work::WideSums).cloned(),
        };
        announced.into_iter().rev().for_each(|planned| tasks.push_front(planned));
        // A task that was left half done must not disturb the next.
        if first_witness == 0 && witnesses.len() > 1 {
            driven.prover.start(task.clone(), outlook.clone())?;
            driven.prover.step(&[])?;
        }
        let parts = run_task(driven, task, outlook, &mut between)?;
        sums[first_witness..].iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
    }
    Ok(sums)
}

/// Each step is offered between none and eleven segments. A buffer is overwritten as soon as the cursor allows that.
pub fn run_task(driven: &mut Driven, task: Task, outlook: Outlook, mut between: impl FnMut()) -> Result<Vec<Sums>> {
    let streamed = driven.needs.offers(&task.work, &outlook.bit_sums, &driven.placement);
    driven.prover.start(task, outlook)?;
    let mut rng = rng(streamed.len() as u64);
    let mut cursor = Cursor::default();
    let mut held = Vec::<CachedSegment>::new();
    let (cache, bytes) = (driven.cache.clone(), driven.needs.segments.full_bytes);
    let overwrite = |offer: CachedSegment| cache.map(offer.buffer, bytes).map(|mut buffer| buffer.fill(0x55));
    for _ in 0..MAX_STEPS {
        let wanted = streamed.iter().filter(|&&segment| segment >= cursor.next).take(rng.gen_range(0..12));
        let offered = wanted.map(|&segment| driven.offer(segment)).collect::<Result<Vec<_>>>()?;
        cursor = match driven.prover.step(&offered)? {
            Progress::Unfinished(cursor) => cursor,
            Progress::Finished(sums) => {
                held.extend(offered);
                return held.into_iter().try_for_each(overwrite).map(|()| sums);
            }
            Progress::Broken(blocks) => return Err(failure!(Input, "blocks {:?} are broken", blocks.0)),
        };
        assert!(!cursor.is_waiting || offered.iter().all(|offer| offer.segment < cursor.next), "it ignores an offer");
        held.extend(offered);
        let copying = cursor.copying_from.unwrap_or(cursor.next)..cursor.next;
        held.extract_if(.., |offer| !copying.contains(&offer.segment)).try_for_each(overwrite)?;
        between();
    }
    panic!("the task has not ended after {MAX_STEPS} steps")
}

/// bellperson's proof without blinding (r = s = 0).
pub fn bellpersons_proof(circuit: impl Circuit<Fr> + Send, params: &Parameters<Bls12>) -> [u8; PROOF_BYTES] {
    let mut bytes = [0; PROOF_BYTES];
    create_proof(circuit, params, Fr::ZERO, Fr::ZERO).unwrap().write(&mut bytes[..]).unwrap();
    bytes
}

/// `file` is `params`, or was prepared from it.
fn toy_proofs_equal_bellpersons(backend: &dyn Backend, toys: &[Toy], params: &TestFile, file: &TestFile) {
    let bytes = params.bytes();
    let params = Parameters::<Bls12>::read(&bytes[..], true).unwrap();
    let key = Key::parse(&bytes).unwrap();
    let template = Arc::new(toys[0].template());
    let witnesses: Vec<_> =
        toys.iter().map(|toy| Arc::new(witness_from_gadgets(toy.clone(), &template).unwrap())).collect();
    for ((toy, witness), sums) in toys.iter().zip(&witnesses).zip(sums(backend, &template, &file.source, &witnesses)) {
        assert_eq!(key.assemble_unblinded(&sums), bellpersons_proof(toy.clone(), &params));
        let proof = key.assemble(&sums);
        let mut inputs: Vec<Fr> = template.inputs()[1..].iter().map(|&slot| witness.value(slot)).collect();
        assert!(key.accepts(&proof, &inputs));
        inputs[0] += Fr::ONE;
        assert!(!key.accepts(&proof, &inputs));
    }
}

/// On parameters that bellperson generated.
pub fn proofs_equal_bellpersons(backend: &dyn Backend) {
    let toys: Vec<Toy> = (0..3).map(|seed| Toy { stride: 3, ..Toy::new(seed, 3) }).collect();
    let params = TestFile::of_bellpersons(&generate_random_parameters(toys[0].clone(), &mut rng(7)).unwrap());
    toy_proofs_equal_bellpersons(backend, &toys, &params, &params);
}

/// On parameters that bellperson generated, and the real transform prepared.
pub fn prepared_proofs_equal_bellpersons(backend: &dyn Backend, arithmetic: &dyn PointArithmetic) {
    let toys: Vec<Toy> = (0..3).map(|seed| Toy { stride: 3, ..Toy::new(seed, 2) }).collect();
    let params = TestFile::of_bellpersons(&generate_random_parameters(toys[0].clone(), &mut rng(8)).unwrap());
    toy_proofs_equal_bellpersons(backend, &toys, &params, &params.prepared(&toys[0].template(), arithmetic));
}

pub fn test_parameters_serve_bellperson_too(backend: &dyn Backend, multiples: &dyn Multiples) {
    let toy = Toy { stride: 2, ..Toy::new(9, 8) };
    let files =
        [Basis::Coefficient, Basis::Evaluation].map(|basis| TestFile::from_trapdoor(&toy.template(), basis, multiples));
    files.iter().for_each(|file| toy_proofs_equal_bellpersons(backend, std::slice::from_ref(&toy), &files[0], file));
}

pub fn multiples_are_right(multiples: &dyn Multiples) {
    let scalars: Vec<Fr> = edge_scalars().into_iter().chain((0..20).map(|seed| Fr::random(rng(seed)))).collect();
    let g1: Vec<_> = scalars.iter().map(|scalar| (G1Projective::generator() * scalar).to_affine()).collect();
    let g2: Vec<_> = scalars.iter().map(|scalar| (G2Projective::generator() * scalar).to_affine()).collect();
    for encoding in [Encoding::Standard, Encoding::Montgomery] {
        assert_eq!(multiples.g1(&scalars, encoding).unwrap(), G1Projective::encode_all(&g1, encoding));
        assert_eq!(multiples.g2(&scalars, encoding).unwrap(), G2Projective::encode_all(&g2, encoding));
    }
}

/// Checks both kinds of `Step` with infinity, equal and opposite points, and scalars whose GLV halves are edge
/// cases.
pub fn point_steps_are_right(arithmetic: &dyn PointArithmetic) {
    let check = |logarithms: &[Fr], step: Step, expected: &[Fr]| {
        let points = |logarithms: &[Fr]| -> Vec<RawG1> {
            logarithms.iter().map(|logarithm| to_raw(&(G1Projective::generator() * logarithm).to_affine())).collect()
        };
        let mut transformed = points(logarithms);
        arithmetic.transform(&mut transformed, &[step]).unwrap();
        assert_eq!(transformed.iter().zip(points(expected)).position(|(got, expected)| *got != expected), None);
    };
    let some = Fr::random(rng(1));
    let other = Fr::random(rng(2));
    let z_squared = Fr::from(0xd201000000010000).square();
    let near_halves = (0..17).map(Fr::from).flat_map(|k| [k, z_squared - k, z_squared * k, (z_squared + Fr::ONE) * k]);
    let scalars: Vec<Fr> =
        edge_scalars().into_iter().chain(near_halves).chain([root_of_unity(4), some, other]).collect();
    for logarithm in [some, Fr::ZERO] {
        let expected: Vec<Fr> = scalars.iter().map(|scalar| scalar * logarithm).collect();
        check(&vec![logarithm; scalars.len()], Step::scale(scalars.clone()), &expected);
    }
    let repeated = Step::Scale { scalars: vec![Fr::ONE, other], repeat: 2 };
    check(&[some; 8], repeated, &[some, some, some * other, some * other].repeat(2));

    let zero = Fr::ZERO;
    for (low, high) in [(some, other), (some, some), (some, -some), (zero, some), (some, zero), (zero, zero)] {
        let expected = [low + high, some + other, low - high, some - other].repeat(2);
        check(&[low, some, high, other].repeat(2), Step::Butterflies { gap: 2 }, &expected);
    }
}

pub fn damaged_files_are_named(backend: &dyn Backend, multiples: &dyn Multiples) {
    let template = Arc::new(Toy::new(1, 2).template());
    let load_error = |file: &TestFile, bytes: &[u8]| {
        std::fs::write(&file.file, bytes).unwrap();
        let error = Driven::resident(backend, &template, &file.source).err()?;
        assert!(
            error.cause == Cause::Parameters && error.message.contains(file.source.path.to_str().unwrap()),
            "{error}"
        );
        Some(error.message)
    };

    let prepared = TestFile::from_trapdoor(&template, Basis::Evaluation, multiples);
    let intact = prepared.bytes();
    let with_flip = |index: usize| [&intact[..index], &[intact[index] ^ 2], &intact[index + 1..]].concat();
    let of_another_circuit = TestFile::from_trapdoor(&Toy::new(1, 1).template(), Basis::Evaluation, multiples).bytes();
    assert_eq!(load_error(&prepared, &intact), None);
    for (bytes, words) in [
        (&intact[..intact.len() - 1], "truncated"),
        (&intact[..20], "truncated"),
        (&with_flip(0), "is not a prepared file"),
        (&with_flip(16), "has format version 3"),
        (&with_flip(68), "stripe 0 of its g vector fails its checksum"),
        (&with_flip(intact.len() - 5000), "stripe 0 of its b_g2 vector fails its checksum"),
        (&of_another_circuit, "is not for this circuit"),
    ] {
        assert!(load_error(&prepared, bytes).unwrap().contains(words), "{words}");
    }
    // A file whose checksums are right, but which has a point off the curve.
    std::fs::write(&prepared.file, with_flip(4096 + 96 * 7)).unwrap();
    prepared.draft(&template).finish(ORIGIN).unwrap();
    assert!(load_error(&prepared, &prepared.bytes()).unwrap().contains("point 7 of its g vector"));

    let params = TestFile::from_trapdoor(&template, Basis::Coefficient, multiples);
    let intact = params.bytes();
    let params_error = |bytes: &[u8]| load_error(&params, bytes);
    let flipped = |vector: Vector, offset: i64| {
        let mut bytes = intact.clone();
        bytes[(vector.offset(&template) as i64 + offset) as usize] ^= 1;
        bytes
    };
    assert_eq!(params_error(&[&intact[..], b"ceremony data"].concat()), None);
    assert!(params_error(&intact[..intact.len() - 1]).unwrap().contains("truncated"));
    assert!(params_error(&flipped(Vector::A, -1)).unwrap().contains("its a vector has"));
    assert!(params_error(&flipped(Vector::H, 96 * 5 + 40)).unwrap().contains("point 5 of its h vector"));
    assert!(params_error(&flipped(Vector::BG2, 192 * 2 + 150)).unwrap().contains("point 2 of its b_g2 vector"));
}

/// Zero, one, r - 1, and runs of ones that carry through every signed window.
fn edge_scalars() -> Vec<Fr> {
    let power = |bits: u64| Fr::from(2).pow_vartime([bits]);
    let runs = [1, 2, 15, 16, 31, 32, 33, 64, 128, 253, 254]
        .into_iter()
        .flat_map(|bits| [power(bits), power(bits) - Fr::ONE, -power(bits)]);
    [Fr::ZERO, Fr::ONE, -Fr::ONE].into_iter().chain(runs).collect()
}

/// Checks `msm` on edge cases and on random terms. `size` is the number of terms in the larger cases.
pub fn msm_is_right<P: Point>(size: usize, msm: impl Fn(&[P::Affine], &[Fr]) -> P) {
    // Points are known by their logarithms, so the expected sum is one multiplication.
    let check = |case: &str, logarithms: &[Fr], points: &[P::Affine], scalars: &[Fr]| {
        let expected: Fr = logarithms.iter().zip(scalars).map(|(logarithm, scalar)| logarithm * scalar).sum();
        assert!(msm(points, scalars) == P::generator() * expected, "{} MSM of {case}", P::GROUP);
    };
    let mut rng = rng(3);
    let (some, other) = (Fr::random(&mut rng), Fr::random(&mut rng));
    let pool = [Fr::ZERO, some, -some, some.double(), other];
    let pool = pool.map(|logarithm| (logarithm, (P::generator() * logarithm).to_affine()));
    let from_pool = |case: &str, terms: Vec<(usize, Fr)>| {
        let (logarithms, points): (Vec<_>, Vec<_>) = terms.iter().map(|&(index, _)| pool[index]).unzip();
        check(case, &logarithms, &points, &terms.iter().map(|&(_, scalar)| scalar).collect::<Vec<_>>());
    };
    let edges = edge_scalars();
    from_pool("nothing", vec![]);
    from_pool("infinity", vec![(0, other); 3]);
    from_pool("zero", vec![(1, Fr::ZERO); 3]);
    from_pool("r - 1", vec![(1, -Fr::ONE)]);
    from_pool("equal points", vec![(1, other); 2]);
    from_pool("opposite points", vec![(1, other), (2, other)]);
    from_pool("a sum that meets its next point", vec![(1, other), (1, other), (3, other), (2, other), (4, other)]);
    from_pool("edge scalars", edges.iter().map(|&scalar| (4, scalar)).collect());
    from_pool("one crowded bucket", vec![(1, other); size]);
    from_pool(
        "a crowd of edge cases",
        (0..size).map(|_| (rng.gen_range(0..pool.len()), edges[rng.gen_range(0..edges.len())])).collect(),
    );

    let logarithms: Vec<Fr> =
        std::iter::successors(Some(some), |last| Some(last.double() + other)).take(size).collect();
    let points = std::iter::successors(Some(P::generator() * some), |last| Some(last.double() + pool[4].1));
    let points: Vec<P::Affine> = points.take(size).map(|point| point.to_affine()).collect();
    check("random terms", &logarithms, &points, &(0..size).map(|_| Fr::random(&mut rng)).collect::<Vec<_>>());
}

/// `msm` against the EIP-2537 vectors for its group.
pub fn msm_passes_eip_2537<P: Point>(msm: impl Fn(&[P::Affine], &[Fr]) -> P) {
    // In EIP-2537 a field element is padded to 64 bytes, c0 comes before c1, and all zeros are infinity.
    let point = |bytes: &[u8]| {
        let coordinates = bytes.chunks(bytes.len() / 2);
        let mut plain: Vec<u8> =
            coordinates.flat_map(|parts| parts.chunks(64).rev().flat_map(|part| part[16..].to_vec())).collect();
        if plain.iter().all(|&byte| byte == 0) {
            plain[0] = 0x40;
        }
        P::decode(&plain, Encoding::Standard).unwrap()
    };
    let scalar =
        |bytes: &[u8]| bytes.iter().fold(Fr::ZERO, |sum, &byte| sum * Fr::from(256) + Fr::from(u64::from(byte)));
    let point_bytes = P::BYTES / 48 * 64;
    let files = if P::GROUP == "g1" {
        [("add_G1_bls.json", 0), ("msm_G1_bls.json.gz", 32)]
    } else {
        [("add_G2_bls.json", 0), ("multiexp_G2_bls.json", 32)]
    };
    for (name, scalar_bytes) in files {
        let mut text = std::fs::read(crate::testing::public_data().join("eip-2537").join(name)).unwrap();
        if name.ends_with(".gz") {
            flate2::read::GzDecoder::new(&std::mem::take(&mut text)[..]).read_to_end(&mut text).unwrap();
        }
        let cases: Vec<serde_json::Value> = serde_json::from_slice(&text).unwrap();
        assert!(cases.len() >= 7);
        for case in cases {
            let [input, expected] = ["Input", "Expected"].map(|key| hex::decode(case[key].as_str().unwrap()).unwrap());
            let term = |term: &[u8]| {
                (point(&term[..point_bytes]), if scalar_bytes == 0 { Fr::ONE } else { scalar(&term[point_bytes..]) })
            };
            let (points, scalars): (Vec<_>, Vec<_>) = input.chunks(point_bytes + scalar_bytes).map(term).unzip();
            assert!(msm(&points, &scalars) == P::identity() + point(&expected), "{}", case["Name"]);
        }
    }
}

/// A polynomial whose coefficients include 0 and r - 1, and its values by Horner's rule at `shift` times some of
/// the domain's points. A small domain has all of its points evaluated.
pub fn polynomial_and_values(size: usize, shift: Fr) -> (Vec<Fr>, Vec<(usize, Fr)>) {
    let mut rng = rng(size as u64);
    let coefficients: Vec<Fr> = (0..size)
        .map(|_| [Fr::ZERO, -Fr::ONE, Fr::random(&mut rng), Fr::random(&mut rng)][rng.gen_range(0..4)])
        .collect();
    let points: Vec<Fr> = powers(shift, root_of_unity(size)).take(size).collect();
    let indices: Vec<usize> =
        if size <= 512 { (0..size).collect() } else { (0..16).map(|_| rng.gen_range(0..size)).collect() };
    let value = |index: usize| {
        (index, coefficients.iter().rev().fold(Fr::ZERO, |sum, coefficient| sum * points[index] + coefficient))
    };
    let values = indices.into_iter().map(value).collect();
    (coefficients, values)
}
