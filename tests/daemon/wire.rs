//! A native client, byte by byte as `docs/protocol.md` gives it, with no tarpc on this side.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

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
    pub const PROVE_COMPRESSED: u32 = 11;
    pub const AVAILABILITY: u32 = 12;
}

/// The numbers of the kinds of proof that the tests send.
pub mod kind {
    pub const POREP: u32 = 0;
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

    /// Asks for more answers than the socket and the daemon's queue hold. Later ones lie behind them.
    pub fn send_many_calls_for_the_metrics(&mut self) {
        let frames: Vec<u8> = (1000..1400).flat_map(|id| frame_with_id(id, method::METRICS, ())).collect();
        self.0.write_all(&frames).unwrap();
    }

    pub fn answer<T: DeserializeOwned>(&mut self, method: u32) -> T {
        let (header, value): ((u64, u32, u32), T) = bincode::options().deserialize(&self.receive().unwrap()).unwrap();
        assert_eq!(header, (CALL_ID, 0, method));
        value
    }

    /// Waits until the daemon has read all that was sent, by a last call whose refusal it logs. It works once for a daemon.
    pub fn until_all_is_read(&mut self, daemon: &Daemon) {
        self.0.write_all(&frame_with_id(CALL_ID + 1, method::SUBMIT, "")).unwrap();
        daemon.await_log("a frame is malformed");
    }

    /// Skips the answers to other calls.
    pub fn answer_behind_others<T: DeserializeOwned>(&mut self, method: u32) -> T {
        loop {
            if let Some(value) = self.receive().unwrap().strip_prefix(&[CALL_ID as u8, 0, method as u8]) {
                return bincode::options().deserialize(value).unwrap();
            }
        }
    }

    pub fn call<T: DeserializeOwned>(&mut self, method: u32, arguments: impl Serialize) -> T {
        self.send(method, arguments);
        self.answer(method)
    }

    /// Waits for the daemon to close the connection, and discards whatever arrives before that.
    pub fn is_closed_by_the_daemon(&mut self) -> bool {
        !self.0.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn uploads(&mut self) -> u64 {
        self.status()["uploads"].as_u64().unwrap()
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
    padded(label, kind, path, 0)
}

/// The padding goes into a field that a PoSt does not use.
pub fn padded(label: &str, kind: u32, path: &str, padding_bytes: usize) -> impl Serialize + use<> {
    let file = read_json(path);
    let [randomness, old, new, mut data] =
        ["Randomness", "CommROld", "CommRNew", "CommDNew"].map(|name| decoded(&file[name]).remove(0));
    data.resize(data.len() + padding_bytes, 0);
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
        serde_bytes::ByteBuf::from(data),
    )
}

/// The same for a PoRep of sector 1, whose envelope is given.
pub fn porep(miner: u64, envelope: &[u8]) -> impl Serialize + '_ {
    let (registered_proof, sector_size, sector, partition_index) = (None::<u64>, 0u64, 1u64, 0u32);
    let proofs = vec![serde_bytes::Bytes::new(envelope)];
    ("label", kind::POREP, registered_proof, sector_size, miner, sector, proofs, "", partition_index, "", "", "")
}

/// A call of which only the start has been sent.
pub struct SlowCall<'a> {
    connection: Connection,
    rest: &'a [u8],
}

impl<'a> SlowCall<'a> {
    /// A request of this size has minutes in which to arrive.
    pub const BYTES: usize = 60 << 20;
    /// More than the daemon reads of a request that waits, and less than a socket holds.
    const FIRST_BYTES: usize = 32 << 10;

    /// Returns once the daemon has taken the call's first bytes as an upload.
    pub fn begin(daemon: &Daemon, frame: &'a [u8]) -> Self {
        let mut watcher = Connection::to(daemon);
        let before = watcher.uploads();
        let call = Self::over(Connection::to(daemon), frame);
        wait_until("the upload has begun", || watcher.uploads() > before);
        call
    }

    pub fn over(mut connection: Connection, frame: &'a [u8]) -> Self {
        let (start, rest) = frame.split_at(Self::FIRST_BYTES);
        connection.0.write_all(start).unwrap();
        Self { connection, rest }
    }

    /// Sends the rest of a call to `prove`.
    pub fn finish(mut self) -> Result<Proof, Failure> {
        self.connection.0.write_all(self.rest).unwrap();
        self.connection.answer(method::PROVE)
    }
}
