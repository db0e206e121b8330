//! A request for a proof, as either protocol delivers it.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::porep::vanilla::Envelope;
use super::{CircuitId, Kind, bounds, proof_type};
use crate::failure::Result;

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
    #[serde(deserialize_with = "bounds::vanilla_proofs")]
    pub vanilla_proofs: Vec<ByteBuf>,
    pub randomness: ByteBuf,
    pub partition_index: u32,
    pub comm_r_old: ByteBuf,
    pub comm_r_new: ByteBuf,
    pub comm_d_new: ByteBuf,
    /// Whether a PoRep's vanilla proof is its `Phase1Out` itself, without the envelope's base64. The method says so.
    #[serde(skip)]
    pub is_bare: bool,
}

/// A registered proof number, and the circuit that it stands for.
pub(super) struct ProofType {
    pub number: usize,
    pub circuit: CircuitId,
}

impl Request {
    /// The circuit that a request's first fields name, if they do. A PoRep's vanilla proof has the last word.
    pub fn announced_circuit(kind: Kind, registered_proof: Option<u64>, sector_size: u64) -> Option<CircuitId> {
        if kind != Kind::PoRep {
            return proof_type::circuit(kind, registered_proof?).ok();
        }
        CircuitId::all().find(|id| id.kind == kind && id.size.bytes() == sector_size)
    }

    /// Takes a PoRep out of its envelope, since base64 compresses badly.
    pub fn into_bare(mut self) -> Result<Self> {
        if let (Kind::PoRep, false, [wrapped]) = (self.kind, self.is_bare, &mut self.vanilla_proofs[..]) {
            let envelope = Envelope::parse(wrapped)?;
            (self.sector_size, *wrapped) = (envelope.sector_size, envelope.phase1_json()?.into());
        }
        Ok(Self { is_bare: true, ..self })
    }

    pub fn bytes(&self) -> usize {
        let others = [&self.randomness, &self.comm_r_old, &self.comm_r_new, &self.comm_d_new];
        self.vanilla_proofs.iter().chain(others).map(|field| field.len()).sum()
    }

    /// The miner's number in unsigned LEB128, filled up with zeros.
    pub fn prover_id(&self) -> [u8; 32] {
        let mut id = [0; 32];
        let mut rest = self.miner;
        for byte in id.iter_mut().take(10) {
            *byte = rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7;
            rest >>= 7;
        }
        id
    }

    /// For a Snap or a PoSt. A PoRep's type is in its vanilla proof.
    pub(super) fn proof_type(&self) -> Result<ProofType> {
        let number = self.registered_proof.ok_or_else(|| failure!(Input, "registered_proof is missing"))?;
        let circuit = proof_type::circuit(self.kind, number)?;
        check_size("sector_size", self.sector_size, circuit)?;
        Ok(ProofType { number: number as usize, circuit })
    }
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
}
