use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tempfile::NamedTempFile;

use super::*;
use crate::cpu::{CpuArithmetic, CpuMultiples};
use crate::groth16::base_file::STRIPE_BYTES;
use crate::groth16::test_file::{ORIGIN, TestFile};
use crate::groth16::{from_raw, to_raw};
use crate::r1cs::toy::Toy;

fn from_trapdoor(template: &Template) -> [TestFile; 2] {
    [Basis::Coefficient, Basis::Evaluation].map(|basis| TestFile::from_trapdoor(template, basis, &CpuMultiples::new(8)))
}

/// The CPU's arithmetic, with a hook that is called after each transform, with the transform's number and its
/// result.
struct Intercepted<F> {
    transforms: AtomicUsize,
    hook: F,
}

impl<F> Intercepted<F> {
    fn new(hook: F) -> Self {
        Self { transforms: AtomicUsize::new(0), hook }
    }
}

impl<F: Fn(usize, &mut [RawG1]) -> Result<()> + Sync> PointArithmetic for Intercepted<F> {
    fn transform(&self, points: &mut [RawG1], steps: &[Step]) -> Result<()> {
        CpuArithmetic.transform(points, steps)?;
        (self.hook)(self.transforms.fetch_add(1, Relaxed), points)
    }

    fn msm(&self, points: &[RawG1], scalars: &[Fr]) -> Result<G1Projective> {
        CpuArithmetic.msm(points, scalars)
    }
}

struct Broken;

impl PointArithmetic for Broken {
    fn transform(&self, _: &mut [RawG1], _: &[Step]) -> Result<()> {
        Err(failure!(Device, "broken"))
    }

    fn msm(&self, _: &[RawG1], _: &[Fr]) -> Result<G1Projective> {
        Err(failure!(Device, "broken"))
    }
}

#[test]
fn a_run_that_is_stopped_again_and_again_ends_with_the_trapdoors_bytes() {
    let template = Toy { stride: 1, ..Toy::new(1, 2) }.template();
    let [params, expected] = from_trapdoor(&template);
    let prepared = TestFile::empty(Basis::Evaluation);
    assert!(is_shifted(&template).iter().filter(|&&is_one| is_one).count() > 500);
    let scratch = NamedTempFile::new().unwrap();
    let mut runs = 0;
    // The whole takes 86 transforms, so three runs of 26 cannot finish it. The longest phase takes 24.
    let stop = |count: usize, _: &mut [RawG1]| if count < 26 { Ok(()) } else { Err(failure!(Device, "stopped")) };
    while let Err(error) = params.prepare_into(&prepared, &scratch, &template, &Intercepted::new(stop)) {
        runs += 1;
        assert!(error.message == "stopped" && runs < 9, "{error}");
    }
    assert!(runs >= 3, "{runs}");
    assert!(prepared.bytes() == expected.bytes());
}

#[test]
fn a_wrong_point_fails_the_check_and_the_next_run_starts_afresh() {
    let template = Toy::new(1, 1).template();
    let [params, expected] = from_trapdoor(&template);
    let prepared = TestFile::empty(Basis::Evaluation);
    let scratch = NamedTempFile::new().unwrap();
    let negate_one = |count: usize, points: &mut [RawG1]| {
        points[3] = if count == 1 { to_raw(&-from_raw(points[3])) } else { points[3] };
        Ok(())
    };
    let error = params.prepare_into(&prepared, &scratch, &template, &Intercepted::new(negate_one)).unwrap_err();
    assert!(error.message.contains("g or l' is wrong"), "{error}");
    params.prepare_into(&prepared, &scratch, &template, &CpuArithmetic).unwrap();
    assert!(prepared.bytes() == expected.bytes());

    // A card that fails during the check costs only the check.
    let at_the_check = Position { phase: Phase::Check as usize, chunk: 0 };
    let journal = Scratch::new(scratch.as_file(), scratch.path(), ORIGIN, &template, template.domain() / 8);
    assert_eq!(params.prepare_into(&prepared, &scratch, &template, &Broken).unwrap_err().message, "broken");
    assert_eq!(journal.position(), at_the_check);

    // Only the check is left to do, and it finds a wrong point in each vector.
    for (msm, words) in
        [(Msm::H, "g or l'"), (Msm::L, "g or l'"), (Msm::A, "point 0 of a"), (Msm::B, "point 0 of b_g2")]
    {
        std::fs::write(&prepared.file, expected.bytes()).unwrap();
        let draft = prepared.draft(&template);
        let mut second = vec![0; msm.point_bytes()];
        draft
            .read(msm, 1, &mut second)
            .and_then(|()| draft.write(msm, 0, &second))
            .and_then(|()| draft.finish(ORIGIN))
            .unwrap();
        journal.record(at_the_check).unwrap();
        let error = params.prepare_into(&prepared, &scratch, &template, &CpuArithmetic).unwrap_err();
        assert!(error.message.contains(words) && journal.position() == Position::START, "{error}");
    }
}

#[test]
fn a_journal_is_trusted_only_if_it_is_whole_and_of_this_preparation() {
    let template = Toy::new(1, 1).template();
    let file = NamedTempFile::new().unwrap();
    let scratch = |origin, chunk_len| Scratch::new(file.as_file(), file.path(), origin, &template, chunk_len);
    scratch(ORIGIN, 64).record(Position { phase: 3, chunk: 5 }).unwrap();
    assert_eq!(scratch(ORIGIN, 64).position(), Position { phase: 3, chunk: 5 });
    assert_eq!(scratch(ORIGIN, 128).position(), Position::START);
    assert_eq!(scratch(Origin { params: [3; 16], ..ORIGIN }, 64).position(), Position::START);
    let intact = std::fs::read(&file).unwrap();
    for index in 0..68 {
        std::fs::write(&file, [&intact[..index], &[intact[index] ^ 1], &intact[index + 1..]].concat()).unwrap();
        assert_eq!(scratch(ORIGIN, 64).position(), Position::START, "{index}");
    }
}

/// Operators keep these files. If this fails, the format has changed, and needs a new version and a
/// reader for this one.
#[test]
fn version_1_has_the_bytes_that_it_was_released_with() {
    let template = Toy::new(1, 60).template();
    let file = TestFile::from_trapdoor(&template, Basis::Evaluation, &CpuMultiples::new(8));
    assert_eq!(&blake2b_simd::blake2b(&file.bytes()).to_hex()[..32], "425258b9324e9c33a040842282b84b25");

    // Reads may begin and end anywhere in a stripe.
    let opened = BaseFile::open(&file.source, &template).unwrap();
    let mut whole = vec![0; STRIPE_BYTES + 960];
    opened.read(Msm::H, 0, &mut whole).unwrap();
    assert!(whole == file.bytes()[4096..][..whole.len()]);
    let mut across = vec![0; 96 * 7];
    opened.read(Msm::H, STRIPE_BYTES / 96 - 2, &mut across).unwrap();
    assert!(across == whole[STRIPE_BYTES - 192..][..across.len()]);
}
