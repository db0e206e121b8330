//! A native client, byte by byte as `docs/protocol.md` gives it, with no tarpc on this side.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::deadline::DEADLINE;
use crate::support::{Daemon, decoded, read_json};

pub type Failure = (u32, String);
pub type Proof = (String, Vec<u8>, BTreeMap<String, u64>);

pub struct Connection(pub UnixStream);

impl Connection {
    pub fn to(daemon: &Daemon) -> Self {
        let stream = UnixStream::connect(daemon.address.strip_prefix("unix://").unwrap()).unwrap();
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

    pub fn answer<T: DeserializeOwned>(&mut self, method: u32) -> T {
        let (header, value): ((u64, u32, u32), T) = bincode::options().deserialize(&self.receive().unwrap()).unwrap();
        assert_eq!(header, (9, 0, method));
        value
    }

    pub fn call<T: DeserializeOwned>(&mut self, method: u32, arguments: impl Serialize) -> T {
        self.send(method, arguments);
        self.answer(method)
    }

    /// It waits for that, and reads past whatever comes first.
    pub fn is_closed_by_the_daemon(&mut self) -> bool {
        !self.0.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn status(&mut self) -> serde_json::Value {
        serde_json::from_str(&self.call::<String>(1, ())).unwrap()
    }
}

pub fn frame(method: u32, arguments: impl Serialize) -> Vec<u8> {
    let call = (0u32, (300u64, 0u32), ([0u8; 16], 0u64, 1u32), 9u64, method, arguments);
    let payload = bincode::options().serialize(&call).unwrap();
    [&(payload.len() as u32).to_be_bytes(), &payload[..]].concat()
}

/// A label, and the request in a file.
pub fn request(kind: u32, path: &str) -> impl Serialize + use<> {
    labelled("label", kind, path)
}

pub fn labelled(label: &str, kind: u32, path: &str) -> impl Serialize + use<> {
    let file = read_json(path);
    let [randomness, old, new, data] =
        ["Randomness", "CommROld", "CommRNew", "CommDNew"].map(|name| decoded(&file[name]).remove(0));
    (
        label.to_owned(),
        kind,
        file["RegisteredProof"].as_u64(),
        0u64,
        1000u64,
        0u64,
        decoded(&file["VanillaProofs"]),
        randomness,
        0u32,
        old,
        new,
        data,
    )
}
