//! Parameter files that exist only in name, and a key whose proofs cost a fake card nothing.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;

use super::fake_card::needs;
use crate::engine::circuits::Files;
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Parameters, Stamp, UsableFile};
use crate::groth16::{Basis, Key, Source};

/// Every point of the key is a generator. A proof then verifies if its sums for h and l come to
/// minus the sum of its inputs.
pub fn parameters(id: CircuitId) -> Arc<Parameters> {
    static MADE: [[OnceLock<Arc<Parameters>>; 5]; 4] = [const { [const { OnceLock::new() }; 5] }; 4];
    let make = || {
        let template = Arc::new(id.template().unwrap());
        let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
        let ic = vec![g1; template.inputs().len()];
        let mut key = Vec::new();
        VerifyingKey::<Bls12> { alpha_g1: g1, beta_g1: g1, beta_g2: g2, gamma_g2: g2, delta_g1: g1, delta_g2: g2, ic }
            .write(&mut key)
            .unwrap();
        Arc::new(Parameters { template, key: Key::parse(&key).unwrap(), is_mainnet: false, key_digest: String::new() })
    };
    MADE[id.kind as usize][id.size as usize].get_or_init(make).clone()
}

/// Every circuit has a `.params` file and no prepared one, until a test says otherwise.
#[derive(Default)]
pub struct FakeFiles(Mutex<Folder>);

#[derive(Default)]
pub struct Folder {
    pub lacks_params: bool,
    pub prepared: Option<Prepared>,
}

/// Every circuit's prepared file. The number serves as its stamp and its inode.
#[derive(Clone, Copy)]
pub enum Prepared {
    Sound(u64),
    Truncated(u64),
}

impl FakeFiles {
    pub fn folder(&self) -> MutexGuard<'_, Folder> {
        lock(&self.0)
    }
}

impl Files for FakeFiles {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        Ok(parameters(id))
    }

    fn usable(&self, id: CircuitId, basis: Basis, _: &Parameters) -> Result<UsableFile> {
        let folder = self.folder();
        let path = format!("{}{}", id.kind.name(), if basis == Basis::Evaluation { ".prepared" } else { "" });
        let inode = match (basis, folder.prepared) {
            (Basis::Coefficient, _) if !folder.lacks_params => 0,
            (Basis::Evaluation, Some(Prepared::Sound(number))) => number,
            _ => return Err(failure!(Parameters, "{path} is truncated")),
        };
        Ok(UsableFile { inode, source: Source { basis, path: path.into() }, bytes: needs(id.kind).bases() })
    }

    fn prepared_header_error(&self, id: CircuitId) -> Option<Failure> {
        self.prepared_stamp(id).and_then(|_| self.usable(id, Basis::Evaluation, &parameters(id)).err())
    }

    fn prepared_stamp(&self, _: CircuitId) -> Option<Stamp> {
        self.folder().prepared.map(|(Prepared::Sound(number) | Prepared::Truncated(number))| number.to_string())
    }
}
