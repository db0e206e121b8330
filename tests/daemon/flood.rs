//! Honest PoSts among floods of full-size sealing requests, stalls, signals and cancellations, under a memory cap.
//! The seed fixes what each caller does, though not how the callers interleave.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::resource::Resource;
use nix::sys::signal::Signal::*;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::deadline::wait_until;
use crate::grpc::proto::proving_engine_client::ProvingEngineClient;
use crate::grpc::proto::{ProofKind, SubmitProofRequest};
use crate::grpc::{channel, submission, to_prove};
use crate::support::{Daemon, assert_upstream_accepts};
use crate::wire::{Connection, Failure, Proof, cancel_frame, cause, frame, kind, method, porep, request};

const CAP: u64 = 1536 << 20;
const NATIVE_CALLERS: u64 = 12;
const GRPC_CALLS: usize = 8;
/// The native PoSts' seeds count up from 0, and a seed names its request's file.
const GRPC_POST_SEED: u64 = 1 << 32;
/// The request is not this miner's, which the daemon finds only once it has parsed all of it.
const OTHER_MINER: u64 = 1001;

/// Sends two requests on a slow link, and gives some of them up.
fn native_caller(daemon: &Daemon, frames: &[Vec<u8>; 2], mut rng: ChaCha8Rng) {
    let [refused, honest] = frames;
    for _ in 0..2 {
        let mut caller = Connection::to(daemon);
        let choice = rng.gen_range(0..4);
        let frame = if choice == 0 { honest } else { refused };
        let sent = if choice == 1 { rng.gen_range(1..frame.len()) } else { frame.len() };
        for piece in frame[..sent].chunks(4 << 20) {
            caller.0.write_all(piece).unwrap();
            std::thread::sleep(Duration::from_millis(rng.gen_range(0..60)));
        }
        match choice {
            0 => caller.0.write_all(&cancel_frame()).unwrap(),
            // It stalls, and then hangs up.
            1 => std::thread::sleep(Duration::from_millis(rng.gen_range(0..1500))),
            _ => assert_eq!(caller.answer::<Result<Proof, Failure>>(method::PROVE).unwrap_err().0, cause::INPUT),
        }
    }
}

/// Sends PoSts behind sealing requests on one connection, as stock Curio does.
#[tokio::main(flavor = "current_thread")]
async fn grpc_caller(daemon: &Daemon, envelope: &[u8]) {
    let client = ProvingEngineClient::new(channel(daemon).await);
    let call = async |_| {
        let submit = SubmitProofRequest {
            proof_kind: 1,
            miner_id: OTHER_MINER,
            vanilla_proof: envelope.into(),
            ..Default::default()
        };
        let result = client.clone().prove(to_prove(submit)).await.unwrap().into_inner().result.unwrap();
        assert!(result.error_message.starts_with("bad input: replica_id"), "{result:?}");
    };
    let posts = async {
        for (circuit, kind) in [("winning-2k", ProofKind::WinningPost), ("wpost-2k", ProofKind::WindowPostPartition)] {
            let path = daemon.scratch.request(circuit, GRPC_POST_SEED, &[]);
            let answer = client.clone().prove(to_prove(submission(kind, &path))).await.unwrap();
            let result = answer.into_inner().result.unwrap();
            assert_eq!(result.error_message, "");
            assert_upstream_accepts(&path, "1000", &daemon.scratch.write("grpc-proof", result.proof));
        }
    };
    futures::join!(futures::future::join_all((0..GRPC_CALLS).map(call)), posts);
}

#[test]
fn every_post_is_proved_and_the_memory_stays_within_the_cap() {
    let seed = std::env::var("OUTRIGGER_SIMULATION_SEED").map_or(1, |seed| seed.parse().unwrap());
    let rng = |stream: u64| ChaCha8Rng::seed_from_u64(seed << 8 | stream);
    let mut daemon = Daemon::limited(Resource::RLIMIT_DATA, CAP, "", &["wpost-2k", "winning-2k"]);
    let envelope = std::fs::read(daemon.scratch.request("porep-32g", 1, &[])).unwrap();
    let frames = [OTHER_MINER, 1000].map(|miner| frame(method::PROVE, porep(miner, &envelope)));
    let is_flooding = AtomicBool::new(true);

    let prove_posts = |mut rng: ChaCha8Rng| {
        let mut caller = Connection::to(&daemon);
        let mut count = 0;
        while count < 3 || is_flooding.load(Relaxed) {
            let (circuit, kind) = [("wpost-2k", kind::WINDOW_POST), ("winning-2k", kind::WINNING_POST)][count % 2];
            let path = daemon.scratch.request(circuit, count as u64, &[]);
            caller.send(method::PROVE, request(kind, &path));
            match *[SIGHUP, SIGUSR1, SIGSTOP].choose(&mut rng).unwrap() {
                SIGSTOP => [SIGSTOP, SIGCONT].into_iter().for_each(|signal| daemon.signal(signal)),
                signal => daemon.signal(signal),
            }
            let (_, proof, _) = caller.answer::<Result<Proof, Failure>>(method::PROVE).unwrap();
            assert_upstream_accepts(&path, "1000", &daemon.scratch.write("proof", proof));
            let memory = &caller.status()["memory"];
            assert!(memory["reserved_bytes"].as_u64() <= memory["budget_bytes"].as_u64(), "{memory}");
            count += 1;
        }
    };
    std::thread::scope(|scope| {
        let (daemon, frames) = (&daemon, &frames);
        scope.spawn(|| prove_posts(rng(0)));
        let mut callers: Vec<_> =
            (1..=NATIVE_CALLERS).map(|index| scope.spawn(move || native_caller(daemon, frames, rng(index)))).collect();
        callers.push(scope.spawn(|| grpc_caller(daemon, &envelope)));
        let outcomes: Vec<_> = callers.into_iter().map(|caller| caller.join()).collect();
        is_flooding.store(false, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok), "{}", daemon.log());
    });

    let mut watcher = Connection::to(&daemon);
    wait_until("nothing is left", || {
        let status = watcher.status();
        status["uploads"] == 0 && status["jobs"][0].is_null()
    });
    let memory = &watcher.status()["memory"];
    println!("{memory}");
    assert!(memory["peak_resident_bytes"].as_u64().unwrap() <= CAP, "{memory}");
    daemon.terminate();
    assert!(daemon.process.wait().success());
}
