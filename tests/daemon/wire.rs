//! A native client, byte by byte as `docs/protocol.md` gives it, with no tarpc on this side.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::deadline::{DEADLINE, wait_until};
use crate::support::{Daemon, decoded, read_json};

/// The numbers of the methods.
pub mod method {
    pub const HELLO: u32 = 0;
    pub const STATUS: u32 = 1;
    pub const PROVE: u32 = 2;
    pub const SUBMIT: u32 = 3;
    pub const WAIT: u32 = 4;
    pub const CANCEL: u32 = 5;
    pub const PRELOAD: u32 = 6;
    pub const EVICT: u32 = 7;
    pub const METRICS: u32 = 8;
    pub const TRACE: u32 = 9;
    pub const PROVE_PERSISTENTLY: u32 = 10;
}

/// The numbers of the kinds of proof that the tests send.
pub mod kind {
    pub const SNAP: u32 = 1;
    pub const WINDOW_POST: u32 = 2;
    pub const WINNING_POST: u32 = 3;
}

/// The numbers of the causes of failure that the tests expect.
pub mod cause {
    pub const INPUT: u32 = 0;
    pub const BUSY: u32 = 3;
    pub const UNKNOWN_JOB: u32 = 7;
    pub const STOPPING: u32 = 8;
}

/// This client gives the same id to every call whose answer it reads, so it can have only one of those in flight.
const CALL_ID: u64 = 9;

/// tarpc's tracing context: a trace's id, a span's id, and the decision not to sample.
const NO_TRACE: ([u8; 16], u64, u32) = ([0; 16], 0, 1);

/// The cause and the message.
pub type Failure = (u32, String);
/// The job's id, the proof's bytes, and the microseconds of each stage.
pub type Proof = (String, Vec<u8>, BTreeMap<String, u64>);

pub struct Connection(pub UnixStream);

impl Connection {
    pub fn to(daemon: &Daemon) -> Self {
        Self::over(UnixStream::connect(daemon.address.strip_prefix("unix://").unwrap()).unwrap())
    }

    pub fn over(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        Self(stream)
    }

    pub fn receive(&mut self) -> std::io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).map(|()| frame)
    }

    pub fn send(&mut self, method: u32, arguments: impl Serialize) {
        self.0.write_all(&frame(method, arguments)).unwrap();
    }

    /// Asks for more answers than the socket and the daemon's queue hold. If they are not read, calls stay in flight.
    pub fn send_many_calls_for_the_metrics(&mut self) {
        let frames: Vec<u8> = (1000..1400).flat_map(|id| frame_with_id(id, method::METRICS, ())).collect();
        self.0.write_all(&frames).unwrap();
    }

    pub fn answer<T: DeserializeOwned>(&mut self, method: u32) -> T {
        let (header, value): ((u64, u32, u32), T) = bincode::options().deserialize(&self.receive().unwrap()).unwrap();
        assert_eq!(header, (CALL_ID, 0, method));
        value
    }

    pub fn call<T: DeserializeOwned>(&mut self, method: u32, arguments: impl Serialize) -> T {
        self.send(method, arguments);
        self.answer(method)
    }

    /// Waits for the daemon to close the connection, and discards whatever arrives before that.
    pub fn is_closed_by_the_daemon(&mut self) -> bool {
        !self.0.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn status(&mut self) -> serde_json::Value {
        serde_json::from_str(&self.call::<String>(method::STATUS, ())).unwrap()
    }
}

pub fn frame(method: u32, arguments: impl Serialize) -> Vec<u8> {
    frame_with_id(CALL_ID, method, arguments)
}

fn frame_with_id(id: u64, method: u32, arguments: impl Serialize) -> Vec<u8> {
    let time_left = DEADLINE;
    framed((0u32, time_left, NO_TRACE, id, method, arguments))
}

/// Cancels the call in flight.
pub fn cancel_frame() -> Vec<u8> {
    framed((1u32, NO_TRACE, CALL_ID))
}

fn framed(message: impl Serialize) -> Vec<u8> {
    let payload = bincode::options().serialize(&message).unwrap();
    [&(payload.len() as u32).to_be_bytes(), &payload[..]].concat()
}

/// The arguments of `prove` and `submit`: a label, and the request in the file at `path`.
pub fn request(kind: u32, path: &str) -> impl Serialize + use<> {
    labelled("label", kind, path)
}

pub fn labelled(label: &str, kind: u32, path: &str) -> impl Serialize + use<> {
    let file = read_json(path);
    let [randomness, old, new, data] =
        ["Randomness", "CommROld", "CommRNew", "CommDNew"].map(|name| decoded(&file[name]).remove(0));
    let sector_size = 0u64;
    let miner = 1000u64;
    let sector = 0u64;
    let partition_index = 0u32;
    (
        label.to_owned(),
        kind,
        file["RegisteredProof"].as_u64(),
        sector_size,
        miner,
        sector,
        decoded(&file["VanillaProofs"]),
        randomness,
        partition_index,
        old,
        new,
        data,
    )
}

/// The same for a PoRep of sector 1, whose envelope is given.
pub fn porep(miner: u64, envelope: &[u8]) -> impl Serialize + '_ {
    with_one_proof(0, miner, envelope)
}

pub fn with_one_proof(kind: u32, miner: u64, proof: &[u8]) -> impl Serialize + '_ {
    let (registered_proof, sector_size, sector, partition_index) = (None::<u64>, 0u64, 1u64, 0u32);
    let proofs = vec![serde_bytes::Bytes::new(proof)];
    ("label", kind, registered_proof, sector_size, miner, sector, proofs, "", partition_index, "", "", "")
}

/// A call that arrives slowly. It sends a byte now and then, so that it never counts as stalled.
pub struct SlowCall {
    finish: mpsc::Sender<()>,
    sender: JoinHandle<Connection>,
}

impl SlowCall {
    /// Returns once the daemon has taken the call's first bytes as an upload.
    pub fn begin(daemon: &Daemon, frame: Vec<u8>) -> Self {
        let mut watcher = Connection::to(daemon);
        let mut uploads = || watcher.status()["uploads"].as_u64().unwrap();
        let before = uploads();
        let call = Self::over(Connection::to(daemon), frame);
        wait_until("the upload has begun", || uploads() > before);
        call
    }

    pub fn over(mut connection: Connection, frame: Vec<u8>) -> Self {
        let (finish, told) = mpsc::channel();
        let mut sent = 200;
        connection.0.write_all(&frame[..sent]).unwrap();
        let sender = std::thread::spawn(move || {
            while told.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
                connection.0.write_all(&frame[sent..=sent]).unwrap();
                sent += 1;
            }
            connection.0.write_all(&frame[sent..]).map(|()| connection).unwrap()
        });
        Self { finish, sender }
    }

    /// Sends the rest of a call to `prove`.
    pub fn finish(self) -> Result<Proof, Failure> {
        drop(self.finish);
        self.sender.join().unwrap().answer(method::PROVE)
    }
}
