//! The parsers that we wrote, as fuzz targets. An input's first byte is a tag, which chooses among a target's parsers.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use bincode::Options;

use crate::backend::driver::Driven;
use crate::cpu::{CpuBackend, CpuMultiples};
use crate::failure::Result;
use crate::filecoin::sample::Sample;
use crate::filecoin::{Aggregator, Request, Statement, request_file, test_params};
use crate::groth16::prepared::{Draft, Origin};
use crate::groth16::setup::{self, Output};
use crate::groth16::{Basis, Key, Source};
use crate::r1cs::Template;
use crate::r1cs::toy::Toy;
use crate::rpc::native::frames::{self, Frame};
use crate::rpc::{MessageReader, read_grpc_call};

const BASE64: base64::engine::GeneralPurpose = base64::engine::general_purpose::STANDARD;

#[derive(Clone, Copy)]
pub struct Target {
    name: &'static str,
    /// Returns whether the input was accepted. A panic is always a bug.
    pub run: fn(&[u8]) -> bool,
    /// Returns valid inputs, for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 3] = [
    Target { name: "request", run: request, seeds: request_seeds },
    Target { name: "parameters", run: parameters, seeds: parameter_seeds },
    Target { name: "frames", run: frames, seeds: frame_seeds },
];

impl Target {
    pub fn named(name: &str) -> Option<Self> {
        TARGETS.into_iter().find(|target| target.name == name)
    }
}

/// Also panics if `failure::contain` caught a panic. That is a bug too, because its message names no cause.
fn is_accepted<T>(outcome: Result<T>) -> bool {
    outcome.inspect_err(|error| assert!(!error.message.contains("panicked: "), "{error}")).is_ok()
}

fn tagged(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag], bytes].concat()
}

fn request(input: &[u8]) -> bool {
    let from_file = |bytes: Vec<u8>| request_file::read(bytes, Sample::MINER);
    let request = match input {
        [0, file @ ..] => from_file(file.into()),
        // A PoRep's `Phase1Out` is encoded here, because base64 would hide its structure from the fuzzer.
        [1, phase1 @ ..] => {
            from_file(format!(r#"{{"SectorNum":1,"SectorSize":0,"Phase1Out":"{}"}}"#, BASE64.encode(phase1)).into())
        }
        [_, fields @ ..] => {
            bincode::options().deserialize::<Request>(fields).map_err(|error| failure!(Input, "{error}"))
        }
        [] => return false,
    };
    is_accepted(request.and_then(|request| Statement::read(&request)?.check(&|| false)))
}

fn request_seeds() -> Vec<Vec<u8>> {
    let sample = |id: &str| Sample::new(id.parse().expect("it is a circuit"), 1).request().expect("samples are valid");
    let porep = sample("porep-2k");
    let others = ["snap-2k", "wpost-2k", "winning-2k"].map(sample);
    let envelope: serde_json::Value = serde_json::from_slice(&porep.vanilla_proofs[0]).expect("samples are valid");
    let phase1 = envelope["Phase1Out"].as_str().and_then(|text| BASE64.decode(text).ok()).expect("samples are valid");
    let fields = |request| tagged(2, &bincode::options().serialize(request).expect("it is plain data"));
    let files = [&porep, &others[1]].map(|request| tagged(0, &request_file::write(request)));
    others.iter().map(fields).chain(files).chain([tagged(1, &phase1)]).collect()
}

static TEMPLATE: LazyLock<Arc<Template>> = LazyLock::new(|| Arc::new(Toy::new(0, 1).template()));

fn with_file<T>(bytes: &[u8], action: impl FnOnce(&std::fs::File, &Path) -> T) -> T {
    let mut file = crate::files::anonymous("fuzz").expect("there is memory");
    std::io::Write::write_all(&mut file, bytes).expect("there is memory");
    action(&file, Path::new(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file))))
}

fn parameters(input: &[u8]) -> bool {
    match input {
        [0, key @ ..] => is_accepted(Key::parse(key)),
        [1, srs @ ..] => is_accepted(Aggregator::new(srs, 2)),
        [tag, file @ ..] => with_file(file, |_, path| {
            let source =
                Source { basis: if *tag == 3 { Basis::Evaluation } else { Basis::Coefficient }, path: path.into() };
            is_accepted(Driven::resident(&CpuBackend, &TEMPLATE, &source))
        }),
        [] => false,
    }
}

fn parameter_seeds() -> Vec<Vec<u8>> {
    let write =
        |output: Output| setup::write(&TEMPLATE, &CpuMultiples::new(8), output, &|_| ()).expect("there is memory");
    let (key, params) = with_file(&[], |file, path| (write(Output::Params(file)), std::fs::read(path)));
    let prepared = with_file(&[], |file, path| {
        let draft = Draft::new(file, path, &TEMPLATE).expect("there is memory");
        write(Output::Prepared(&draft));
        draft.finish(Origin { key: [0; 16], params: [0; 16] }).expect("there is memory");
        std::fs::read(path)
    });
    let [params, prepared] = [params, prepared].map(|file| file.expect("it was just written"));
    vec![tagged(0, &key), tagged(1, &test_params::inner_product_srs(2)), tagged(2, &params), tagged(3, &prepared)]
}

fn frames(input: &[u8]) -> bool {
    let reader = MessageReader::new(1 << 10, 1 << 10);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("it needs only memory").block_on(async {
        match input {
            [0, frame @ ..] => matches!(frames::read(&reader, frame, || ()).await, Ok(Frame::Whole(_))),
            [_, message @ ..] => read_grpc_call(&reader, "Prove", message, || ()).await.is_ok(),
            [] => false,
        }
    })
}

fn frame_seeds() -> Vec<Vec<u8>> {
    let golden = include_str!("../testdata/frames.hex").lines().filter_map(|line| line.split_once(' '));
    let calls = golden.filter(|&(name, _)| name.ends_with("-call") || name == "cancel");
    let calls = calls.map(|(_, digits)| tagged(0, &hex::decode(digits.replace(' ', "")).expect("it is hex")));
    calls.chain([tagged(1, b"\0\0\0\0\x0a\x0a\x08\x10\x03\x5a\x02ab\x5a\0")]).collect()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The inputs with which the fuzzer once found a bug, if there are any.
    fn findings(target: &Target) -> impl Iterator<Item = Vec<u8>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/fuzz").join(target.name);
        std::fs::read_dir(folder).into_iter().flatten().map(|entry| std::fs::read(entry.unwrap().path()).unwrap())
    }

    #[test]
    fn seeds_are_accepted_and_damage_to_them_is_refused_without_a_panic() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(7);
        for (target, seed) in
            TARGETS.iter().flat_map(|target| (target.seeds)().into_iter().map(move |seed| (target, seed)))
        {
            assert!((target.run)(&seed), "{} {}", target.name, seed[0]);
            assert!(!(target.run)(&seed[..seed.len() / 2]), "{} {}", target.name, seed[0]);
            for _ in 0..10 {
                let mut damaged = seed.clone();
                damaged[rng.gen_range(1..seed.len())] = rng.r#gen();
                (target.run)(&damaged);
            }
        }
        assert!(TARGETS.iter().all(|target| findings(target).all(|finding| !(target.run)(&finding))));
    }
}
