//! The golden frames, which the Go client checks too.

use std::time::{Duration, Instant};

use bincode::Options;
use serde::de::DeserializeOwned;
use tarpc::{ClientMessage, Response};

use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind;

fn golden(name: &str) -> Vec<u8> {
    let mut lines = include_str!("../../../testdata/frames.hex").lines();
    hex::decode(lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap().replace(' ', "")).unwrap()
}

fn read<T: DeserializeOwned>(name: &str) -> T {
    let frame = golden(name);
    assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
    bincode::options().deserialize(&frame[4..]).unwrap()
}

#[test]
fn the_golden_calls_are_understood() {
    let request = Request {
        kind: Kind::WindowPoSt,
        registered_proof: Some(13),
        sector_size: 32 << 30,
        miner: 65536,
        sector: 1000,
        vanilla_proofs: vec![vec![1, 2].into(), vec![3].into()],
        randomness: vec![4].into(),
        partition_index: 5,
        comm_r_old: vec![6].into(),
        comm_r_new: vec![7].into(),
        comm_d_new: vec![8].into(),
        is_bare: false,
    };
    for (name, id, expected) in [
        ("hello-call", 1, OutriggerRequest::Hello { caller: Version { protocol: 1, software: "test".into() } }),
        ("status-call", 250, OutriggerRequest::Status {}),
        ("prove-call", 251, OutriggerRequest::Prove { label: "é".into(), request }),
    ] {
        let before = Instant::now();
        let ClientMessage::<OutriggerRequest>::Request(call) = read(name) else { panic!("{name} is no call") };
        assert_eq!((call.id, format!("{:?}", call.message)), (id, format!("{expected:?}")));
        assert!((before..=Instant::now()).contains(&(call.context.deadline - Duration::from_secs(10))));
    }
    assert!(matches!(read("cancel"), ClientMessage::<OutriggerRequest>::Cancel { request_id: 251, .. }));
}

#[test]
fn answers_are_the_golden_frames() {
    let micros = [("device".into(), 900), ("total".into(), 70_000)].into();
    let proof = Proof { job_id: "j-1".into(), bytes: vec![0xaa, 0xbb], micros };
    for (name, request_id, message) in [
        ("hello-answer", 1, Ok(OutriggerResponse::Hello(Version { protocol: 1, software: "daemon".into() }))),
        ("status-answer", 250, Ok(OutriggerResponse::Status("{}".into()))),
        ("prove-answer", 251, Ok(OutriggerResponse::Prove(Ok(proof)))),
        ("failure-answer", 251, Ok(OutriggerResponse::Prove(Err(failure!(Busy, "full"))))),
        ("refusal-answer", 251, Err(tarpc::ServerError::new(std::io::ErrorKind::Other, "no".into()))),
    ] {
        assert_eq!(bincode::options().serialize(&Response { request_id, message }).unwrap(), golden(name)[4..]);
    }
}

#[test]
fn kinds_and_causes_keep_their_numbers() {
    use Cause::*;
    let causes = [Input, Parameters, Device, Busy, Cancelled, Internal, Memory, UnknownJob, Stopping];
    assert_eq!(bincode::options().serialize(&Kind::ALL).unwrap(), golden("kinds"));
    assert_eq!(bincode::options().serialize(&causes).unwrap(), golden("causes"));
}
