//! The parsers that we wrote, as fuzz targets. An input's first byte is a tag, which chooses among a target's parsers.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use bincode::Options;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::backend::driver::Driven;
use crate::cpu::{CpuBackend, CpuMultiples};
use crate::failure::{Cause, Result};
use crate::filecoin::sample::Sample;
use crate::filecoin::{Aggregator, Request, Statement, request_file, test_params};
use crate::groth16::prepared::{Draft, Origin};
use crate::groth16::setup::{self, Output};
use crate::groth16::{Basis, Key, Source};
use crate::r1cs::Template;
use crate::r1cs::toy::Toy;
use crate::rpc::grpc_messages;
use crate::rpc::native::frames;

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
    let Err(error) = outcome else { return true };
    // No parser reports a panic as bad input, and a message about bad input may quote any text.
    assert!(error.cause == Cause::Input || !error.message.contains("panicked: "), "{error}");
    false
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
    is_accepted(request.and_then(|request| read_within_reservation(&request)?.check(&|| false)))
}

/// Panics if parsing takes more memory than the daemon reserves for it, or if the statement holds more than it says.
fn read_within_reservation(request: &Request) -> Result<Statement> {
    // Allocations are counted by thread.
    static ONE_THREAD: LazyLock<ThreadPool> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(1).build().expect("there is a thread to spare"));
    let read = || {
        let mut outcome = None;
        let counts = allocation_counter::measure(|| outcome = Some(Statement::read(request)));
        let outcome = outcome.expect("it has run");
        let bytes = request.bytes();
        let excess = if bytes as u64 + counts.bytes_max > Statement::reading_bytes(bytes) {
            Some(format!("parsing {bytes} bytes takes {}", counts.bytes_max))
        } else {
            let stated = outcome.as_ref().map_or(u64::MAX, Statement::bytes);
            (counts.bytes_current.max(0) as u64 > stated)
                .then(|| format!("{} bytes count as {stated}", counts.bytes_current))
        };
        (outcome, excess)
    };
    ONE_THREAD.install(|| match read() {
        (outcome, None) => outcome,
        // The first reading may have made one of upstream's tables of constants, which are kept for good.
        _ => match read() {
            (outcome, None) => outcome,
            (_, Some(excess)) => panic!("{excess}"),
        },
    })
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
    let native = async |input: &[u8]| {
        let mut payload = frames::begin(input, || ()).await.ok()?.payload;
        payload.read_until(frames::announcement_in).await.ok()?;
        payload.finish_control().await.ok()?;
        frames::decode(&payload.bytes).ok().map(drop)
    };
    let grpc = async |input: &[u8]| {
        let path = grpc_messages::request_path("Prove")?;
        let mut message = grpc_messages::begin(input).await.ok()?;
        message.read_until(|start| grpc_messages::announcement_in(start, path)).await.ok()?;
        message.finish_control().await.ok()?;
        grpc_messages::check(&message.bytes, path).ok()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("it needs only memory").block_on(async {
        match input {
            [0, frame @ ..] => native(frame).await.is_some(),
            [_, message @ ..] => grpc(message).await.is_some(),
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

    #[test]
    fn full_size_and_inflated_requests_stay_within_their_reservations() {
        let sample = |id: &str| Sample { sectors: Some(300), ..Sample::new(id.parse().unwrap(), 1) }.request().unwrap();
        let window = sample("wpost-64g");
        let legacy = Request { registered_proof: Some(9), partition_index: 999, ..window.clone() };
        let stubs = Request {
            vanilla_proofs: (0..2300u64).map(|id| id.to_le_bytes().to_vec().into()).collect(),
            ..window.clone()
        };
        for request in [window, legacy, stubs] {
            assert!(read_within_reservation(&request).is_ok());
        }

        let porep =
            |envelope: String| Request { vanilla_proofs: vec![envelope.into_bytes().into()], ..Request::default() };
        let wrapped =
            |phase1: String| format!(r#"{{"SectorNum":1,"SectorSize":0,"Phase1Out":"{}"}}"#, BASE64.encode(phase1));
        let many = |unit: &str| unit.repeat((9 << 20) / unit.len());
        for envelope in [
            wrapped(format!(r#"{{"vanilla_proofs":{{"StackedDrg32GiBV1":[{}[]]}}}}"#, many("[],"))),
            wrapped(format!(r#"{{"extra":{}"#, many("["))),
            wrapped(format!(r#"{{"registered_proof":"{}"}}"#, many("x"))),
            format!(r#"{{"SectorNum":"{}"}}"#, many("\x7f")),
            format!(r#"{{"SectorNum":1,"SectorSize":0,"Phase1Out":"{}"}}"#, many(&format!(r"{}\/", "A".repeat(999)))),
        ] {
            assert!(read_within_reservation(&porep(envelope)).is_err());
        }
    }
}
