//! Parameter files that exist only in name, and a key whose proofs cost a fake card nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;

use super::fake_card::needs;
use crate::backend::{Bases, CacheMemory, CachedSegment};
use crate::engine::circuits::{BackupProver, Files, OpenFile, Part};
use crate::engine::host::Footprint;
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, KeyFile, Kind, Parameters, SectorSize, Stamp};
use crate::groth16::{Basis, FileIdentity, Key, Msm, Source, Sums};
use crate::r1cs::{Fr, Template};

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

/// Every 2 KiB circuit has a `.params` file and no prepared one, until a test says otherwise.
#[derive(Default)]
pub struct FakeFiles(Arc<Mutex<Folder>>);

#[derive(Default)]
pub struct Folder {
    /// These kinds have no file at all.
    pub missing: Vec<Kind>,
    /// Circuits of other sizes that have files.
    pub others: Vec<CircuitId>,
    /// Each circuit takes the RAM of 32 GiB sectors, and a job's one partition that of a whole batch.
    pub has_large_sizes: bool,
    /// The CPU backup gives wrong sums.
    pub spoils_backup: bool,
    pub lacks_params: bool,
    pub has_control_files: bool,
    /// If it is set, the keys are mainnet's, and this has the outcomes of hashing WindowPoSt's file, from the last.
    pub digests: Option<Vec<Result<Result<()>>>>,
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

    fn inode(&self, id: CircuitId, basis: Basis) -> Result<u64> {
        let folder = self.folder();
        match (basis, folder.prepared) {
            (Basis::Coefficient, _) if !folder.lacks_params => Ok(0),
            (Basis::Evaluation, Some(Prepared::Sound(number))) => Ok(number),
            _ => Err(failure!(Parameters, "{} is truncated", self.path(id, Part::Bases(basis)).display())),
        }
    }
}

impl Files for FakeFiles {
    fn footprint(&self, id: CircuitId) -> Footprint {
        let large = Footprint::of(CircuitId { size: SectorSize::GiB32, ..id });
        let as_one_partition = Footprint { witness: large.batch(), batch_partitions: 1, ..large };
        let in_ram = if self.folder().has_large_sizes { as_one_partition } else { Footprint::of(id) };
        let needs = needs(id.kind);
        let spill = if large.spill == 0 { 0 } else { needs.workspace.compact_host_bytes };
        Footprint {
            spill,
            least_vram: needs.tables + needs.workspace.least_compact,
            vram: needs.tables + needs.workspace.full,
            ..in_ram
        }
    }

    fn path(&self, id: CircuitId, part: Part) -> PathBuf {
        let name = if id.size == SectorSize::KiB2 { id.kind.name().into() } else { id.to_string() };
        PathBuf::from(name).with_extension(match part {
            Part::Key => "vk",
            Part::Bases(Basis::Coefficient) => "",
            Part::Bases(Basis::Evaluation) => "prepared",
            Part::AggregationKey => "srs",
            Part::SavedTemplate => "template",
            Part::ControlFile => "aria2",
        })
    }

    fn stamp(&self, id: CircuitId, part: Part) -> Option<Stamp> {
        let folder = self.folder();
        let is_there =
            (id.size == SectorSize::KiB2 || folder.others.contains(&id)) && !folder.missing.contains(&id.kind);
        match part {
            _ if !is_there => None,
            Part::Bases(Basis::Evaluation) => folder.prepared.map(|prepared| match prepared {
                Prepared::Sound(number) => number.to_string(),
                Prepared::Truncated(number) => format!("part of {number}"),
            }),
            Part::Bases(Basis::Coefficient) if folder.lacks_params => None,
            Part::ControlFile if !folder.has_control_files => None,
            _ => Some(Stamp::new()),
        }
    }

    fn read_key(&self, _: CircuitId) -> Result<KeyFile> {
        Ok(KeyFile { bytes: Vec::new(), is_mainnet: self.folder().digests.is_some() })
    }

    fn check(&self, id: CircuitId, basis: Basis, _: &KeyFile) -> Result<()> {
        self.inode(id, basis).map(drop)
    }

    fn compare_digest(&self, id: CircuitId) -> Result<Result<()>> {
        let mut folder = self.folder();
        folder.digests.as_mut().filter(|_| id.kind == Kind::WindowPoSt).and_then(Vec::pop).unwrap_or(Ok(Ok(())))
    }

    fn read_aggregation_key(&self) -> Result<Vec<u8>> {
        Err(failure!(Parameters, "there is no SRS"))
    }

    fn load_backup(&self, _: CircuitId, _: Basis, parameters: &Parameters) -> Result<BackupProver> {
        let (template, folder) = (parameters.template.clone(), self.0.clone());
        Ok(Arc::new(move |witness, _| {
            let inputs: Fr = template.inputs().into_iter().map(|slot| witness.value(slot)).sum();
            let error = Fr::from(u64::from(lock(&folder).spoils_backup));
            Some(Sums::of_g1(Msm::H, G1Affine::generator() * (error - inputs)))
        }))
    }

    fn saved_template(&self, _: CircuitId) -> Option<Arc<Template>> {
        None
    }

    fn record(&self, id: CircuitId, _: KeyFile, _: Option<Arc<Template>>) -> Result<Arc<Parameters>> {
        Ok(parameters(id))
    }

    fn open(&self, id: CircuitId, basis: Basis, _: &Parameters) -> Result<OpenFile> {
        let path = self.path(id, Part::Bases(basis)).display().to_string();
        let inode = self.inode(id, basis)?;
        let needs = needs(id.kind);
        let bases = Bases { source: Source { basis, path: path.clone().into() }, segments: needs.segments };
        let folder = self.0.clone();
        let read = move |cached: CachedSegment, cache: &CacheMemory| {
            let mut folder = lock(&folder);
            if let Some(count @ 1..) = folder.failing_reads.get_mut(&basis) {
                *count -= 1;
                return Err(Failure { is_passing: true, ..failure!(Parameters, "cannot read {path}: it fails") });
            }
            folder.reads.entry(id.kind).or_default().push(cached.segment);
            cache
                .map(cached.buffer, 3)
                .map(|mut bytes| bytes.copy_from_slice(&contents(id.kind, basis, cached.segment)))
        };
        let identity = FileIdentity { device: 2 * id.kind as u64 + basis as u64, inode };
        Ok(OpenFile { bases, bytes: needs.all_bases(), identity, read: Box::new(read) })
    }
}
