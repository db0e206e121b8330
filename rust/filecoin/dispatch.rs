//! Passes a request or a circuit to the module of its kind. Those modules build on `Statement` and
//! `CircuitId`, so the methods that call them are here, above both.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::proof_type::{SEAL, current_number};
use super::{CircuitId, Kind, Request, Statement, porep, post, snap};
use crate::failure::{Cause, Result, contain};
use crate::r1cs::{Blocks, Stride, Template, record};

impl Statement {
    /// Bad input is refused by a check, so a panic here or in a witness is a bug. It is an internal
    /// error, on which a caller may fall back to another prover.
    pub fn read(request: &Request) -> Result<Self> {
        contain(Cause::Internal, || match request.kind {
            Kind::PoRep => porep::read(request),
            Kind::Snap => snap::read(request),
            Kind::WindowPoSt | Kind::WinningPoSt => post::read(request),
        })
    }
}

impl CircuitId {
    /// In a request of the type that the network uses today.
    pub fn partitions(self) -> usize {
        match self.kind {
            Kind::PoRep => SEAL[current_number(self)].partitions().into(),
            // Upstream's `RegisteredUpdateProof::partitions` gives PoRep's number.
            Kind::Snap => snap::public_params(self.size).partition_count,
            Kind::WindowPoSt | Kind::WinningPoSt => 1,
        }
    }

    /// Upstream's name for the circuit, which its files carry.
    pub(super) fn identifier(self) -> &'static str {
        // The daemon looks for every circuit's files twice a second, and upstream derives a name afresh each time.
        static NAMES: LazyLock<BTreeMap<CircuitId, String>> = LazyLock::new(|| {
            let name = |id: CircuitId| match id.kind {
                Kind::PoRep => porep::identifier(id.size),
                Kind::Snap => snap::identifier(id.size),
                Kind::WindowPoSt | Kind::WinningPoSt => post::identifier(id),
            };
            CircuitId::all().map(|id| (id, name(id))).collect()
        });
        &NAMES[&self]
    }

    /// Records upstream's circuit, up to its second block. `TemplateCache` does so only if it has to.
    pub fn template(self) -> Result<Template> {
        let size = self.size;
        let stride = Stride::even(0);
        match self.kind {
            Kind::PoRep => record(
                porep::blank_circuit(size),
                Blocks { prefix: "challenge_", depth: 0, count: porep::challenges(size), stride },
            ),
            Kind::Snap => {
                let count = snap::challenges(size);
                let stride = snap::stride(size);
                record(snap::blank_circuit(size), Blocks { prefix: "get_challenge_high_bits", depth: 0, count, stride })
            }
            Kind::WindowPoSt | Kind::WinningPoSt => post::template(self, post::sectors(self)),
        }
    }
}
