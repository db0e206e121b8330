//! Parameter files that exist only in name, and a key whose proofs cost a fake card nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;

use super::fake_card::{GIB, needs};
use crate::backend::{Bases, CacheMemory, CachedSegment};
use crate::engine::circuits::{BackupProver, Circuit, Files, OpenFile};
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind, Parameters, SectorSize, Stamp, UsableFiles};
use crate::groth16::{Basis, FileIdentity, Key, Msm, Source, Sums};
use crate::r1cs::Fr;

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

/// What a read leaves at the start of its buffer, so that a fake card can tell whether it is offered the right one.
pub fn contents(kind: Kind, basis: Basis, segment: usize) -> [u8; 3] {
    [1 + kind as u8, basis as u8, segment as u8]
}

/// Every circuit has a `.params` file and no prepared one, until a test says otherwise.
#[derive(Default)]
pub struct FakeFiles(Arc<Mutex<Folder>>);

#[derive(Default)]
pub struct Folder {
    /// These kinds have no file at all.
    pub missing: Vec<Kind>,
    /// The CPU backup gives wrong sums.
    pub spoils_backup: bool,
    pub lacks_params: bool,
    pub prepared: Option<Prepared>,
    /// This many of the next reads fail, of files of this basis.
    pub failing_reads: BTreeMap<Basis, usize>,
    /// The segments that have been read of each kind's files, in order.
    pub reads: BTreeMap<Kind, Vec<usize>>,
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
    fn check(&self, id: CircuitId) -> Result<UsableFiles> {
        let folder = self.folder();
        require!(!folder.missing.contains(&id.kind), Parameters, "{id} has no files");
        Ok(UsableFiles { params: !folder.lacks_params, prepared: matches!(folder.prepared, Some(Prepared::Sound(_))) })
    }

    fn stamp(&self, id: CircuitId) -> Option<Stamp> {
        let is_there = id.size == SectorSize::KiB2 && !self.folder().missing.contains(&id.kind);
        is_there.then(|| self.prepared_stamp(id).unwrap_or_default())
    }

    fn load_backup(&self, _: CircuitId, _: Basis, parameters: &Parameters) -> Result<BackupProver> {
        let (template, folder) = (parameters.template.clone(), self.0.clone());
        Ok(Arc::new(move |witness, _| {
            let inputs: Fr = template.inputs().into_iter().map(|slot| witness.value(slot)).sum();
            let error = Fr::from(u64::from(lock(&folder).spoils_backup));
            Sums::of_g1(Msm::H, G1Affine::generator() * (error - inputs))
        }))
    }

    /// A job has one partition, which takes as much of the budget as a whole batch of 32 GiB sectors.
    fn batch_bytes(&self, circuit: &Circuit, _: usize) -> u64 {
        match circuit.id.kind {
            Kind::PoRep | Kind::Snap => 3 * GIB / 4,
            Kind::WindowPoSt => 33 * GIB / 8,
            Kind::WinningPoSt => 16 << 20,
        }
    }

    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        Ok(parameters(id))
    }

    fn open(&self, id: CircuitId, basis: Basis, _: &Parameters) -> Result<OpenFile> {
        let folder = self.folder();
        let path = format!("{}{}", id.kind.name(), if basis == Basis::Evaluation { ".prepared" } else { "" });
        let inode = match (basis, folder.prepared) {
            (Basis::Coefficient, _) if !folder.lacks_params => 0,
            (Basis::Evaluation, Some(Prepared::Sound(number))) => number,
            _ => return Err(failure!(Parameters, "{path} is truncated")),
        };
        let needs = needs(id.kind);
        let bases = Bases { source: Source { basis, path: path.clone().into() }, segments: needs.segments };
        let folder = self.0.clone();
        let read = move |cached: CachedSegment, cache: &CacheMemory| {
            let mut folder = lock(&folder);
            if let Some(count @ 1..) = folder.failing_reads.get_mut(&basis) {
                *count -= 1;
                return Err(failure!(Parameters, "cannot read {path}: it fails"));
            }
            folder.reads.entry(id.kind).or_default().push(cached.segment);
            cache
                .map(cached.buffer, 3)
                .map(|mut bytes| bytes.copy_from_slice(&contents(id.kind, basis, cached.segment)))
        };
        let identity = FileIdentity { device: 2 * id.kind as u64 + basis as u64, inode };
        Ok(OpenFile { bases, bytes: needs.all_bases(), identity, read: Box::new(read) })
    }

    fn prepared_header_error(&self, id: CircuitId) -> Option<Failure> {
        self.prepared_stamp(id).and_then(|_| self.open(id, Basis::Evaluation, &parameters(id)).err())
    }

    fn prepared_stamp(&self, _: CircuitId) -> Option<Stamp> {
        self.folder().prepared.map(|(Prepared::Sound(number) | Prepared::Truncated(number))| number.to_string())
    }
}
