//! A request for a proof, as either protocol delivers it.

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_bytes::ByteBuf;

use super::merkle::Node;
use super::{CircuitId, Kind, proof_type};
use crate::failure::Result;

/// More than a WindowPoSt partition has sectors. An empty one takes 24 times its size in memory.
pub const MAX_VANILLA_PROOFS: usize = 10_000;

/// A field that a kind does not use is ignored. The layout is part of the native protocol.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub kind: Kind,
    /// The number within the kind's own enum. A PoRep's vanilla proof also names one.
    pub registered_proof: Option<u64>,
    /// In bytes, or zero if the caller does not know.
    pub sector_size: u64,
    pub miner: u64,
    pub sector: u64,
    /// PoRep: one JSON envelope. Snap: one for each partition. PoSt: one for each sector.
    #[serde(deserialize_with = "few_enough")]
    pub vanilla_proofs: Vec<ByteBuf>,
    pub randomness: ByteBuf,
    pub partition_index: u32,
    pub comm_r_old: ByteBuf,
    pub comm_r_new: ByteBuf,
    pub comm_d_new: ByteBuf,
}

impl Request {
    pub fn bytes(&self) -> usize {
        let others = [&self.randomness, &self.comm_r_old, &self.comm_r_new, &self.comm_d_new];
        self.vanilla_proofs.iter().chain(others).map(|field| field.len()).sum()
    }

    /// The miner's number in unsigned LEB128, filled up with zeros.
    pub fn prover_id(&self) -> [u8; 32] {
        let (mut id, mut rest) = ([0; 32], self.miner);
        for byte in id.iter_mut().take(10) {
            *byte = rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7;
            rest >>= 7;
        }
        id
    }

    /// The proof number and its circuit, for the kinds that have no other source.
    pub(super) fn proof_type(&self) -> Result<(usize, CircuitId)> {
        let number = self.registered_proof.ok_or_else(|| failure!(Input, "registered_proof is missing"))?;
        let circuit = proof_type::circuit(self.kind, number)?;
        check_size("sector_size", self.sector_size, circuit)?;
        Ok((number as usize, circuit))
    }
}

fn few_enough<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ByteBuf>, D::Error> {
    struct Proofs;
    impl<'de> Visitor<'de> for Proofs {
        type Value = Vec<ByteBuf>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            write!(out, "at most {MAX_VANILLA_PROOFS} vanilla proofs")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            match list.size_hint().filter(|&count| count > MAX_VANILLA_PROOFS) {
                Some(count) => Err(A::Error::invalid_length(count, &self)),
                None => std::iter::from_fn(|| list.next_element().transpose()).collect(),
            }
        }
    }
    from.deserialize_seq(Proofs)
}

/// Zero stands for a size that the caller does not know.
pub(super) fn check_size(name: &str, stated: u64, circuit: CircuitId) -> Result<()> {
    let bytes = circuit.size.bytes();
    require!(
        stated == 0 || stated == bytes,
        Input,
        "{name} is {stated}, but the proof type is for sectors of {bytes} bytes"
    );
    Ok(())
}

pub(super) fn field_element(name: &str, bytes: &[u8]) -> Result<Node> {
    let bytes: [u8; 32] = bytes.try_into().map_err(|_| failure!(Input, "{name} has {} bytes, not 32", bytes.len()))?;
    Node::try_from(bytes).map_err(|error| failure!(Input, "{name}: {error}"))
}

/// A parser's complaint, which may quote a great deal of the input.
pub(super) fn shortened(error: impl ToString) -> String {
    let text = error.to_string();
    match (text.char_indices().nth(200), text.char_indices().nth_back(100)) {
        (Some((head, _)), Some((tail, _))) if head < tail => format!("{} ... {}", &text[..head], &text[tail..]),
        _ => text,
    }
}

/// Reads JSON, with or without a byte order mark, and says where it is wrong.
pub(super) fn parse_json<'a, T: Deserialize<'a>>(name: &str, bytes: &'a [u8]) -> Result<T> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        let verdict = if error.is_eof() { "is cut short" } else { "is malformed" };
        // Tracking the path is slow, so only a failure pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes)).err();
        let path = tracked.map(|tracked| tracked.path().to_string()).filter(|path| path.len() > 1);
        let place = path.map(|path| format!(" at {}", shortened(path))).unwrap_or_default();
        failure!(Input, "{name} {verdict}{place}: {}", shortened(error))
    })
}

/// Reads a Snap or PoSt vanilla proof. Like upstream, it lets bytes follow.
pub(super) fn parse_bincode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    bincode::deserialize(bytes).map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => failure!(Input, "the vanilla proof is cut short"),
        error => failure!(Input, "the vanilla proof is malformed: {}", shortened(error)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prover_ids_are_leb128() {
        let id = |miner| Request { miner, ..Request::default() }.prover_id();
        assert_eq!(id(0), [0; 32]);
        assert_eq!(id(127)[..2], [0x7f, 0]);
        assert_eq!(id(1000)[..3], [0xe8, 0x07, 0]);
        assert_eq!(id(u64::MAX)[..11], [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01, 0]);
    }

    #[test]
    fn a_complaint_does_not_quote_a_whole_request() {
        let error = parse_json::<u64>("it", format!("{:?}", "é".repeat(100_000)).as_bytes()).unwrap_err();
        assert!(error.message.len() < 1000 && error.message.contains("expected u64"), "{error}");
    }
}
