//! A card's scratch memory. Its circuits use it in turn, so that a second one costs little room.

use std::collections::BTreeMap;

use super::buckets::Buckets;
use super::device::{ALIGNMENT, Buffer, Gpu};
use super::store::Staged;
use super::uploader::Uploader;
use crate::failure::Result;
use crate::groth16::{Basis, MAX_BATCH, Msm};
use crate::r1cs::{Limbs, Template};

/// The segments of one stage. Shorter stages make the MSM's windows narrower.
const SHORT_STAGE: usize = 4;
const LONG_STAGE: usize = 8;
/// A multiple of both a page and a point.
const SMALLEST_SEGMENT: usize = 12 << 10;

pub struct Workspace {
    gpu: Gpu,
    pub uploader: Uploader,
    memory: Option<Buffer>,
    /// The bytes that each prover was promised.
    shares: BTreeMap<u64, usize>,
    provers_seen: u64,
    user: Option<u64>,
    pub contents: Contents,
}

/// What the last user left there. A task that finds its part gone makes it again.
#[derive(Default)]
pub struct Contents {
    /// A witness's id, and how much of it has arrived.
    pub witness: Option<(u64, usize)>,
    pub scalars: Option<Scalars>,
    pub staged: Staged,
}

#[derive(PartialEq, Eq)]
pub enum Scalars {
    /// After this many of its steps.
    Quotient(usize),
    Wide(Msm),
    /// Not scalars, but the bitmaps of the witnesses with these ids.
    Bitmaps(Vec<u64>),
}

impl Workspace {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let (memory, shares, user, contents) = Default::default();
        Ok(Self { gpu: gpu.clone(), uploader: Uploader::new(gpu)?, memory, shares, provers_seen: 0, user, contents })
    }

    /// Gives a new prover its number.
    pub fn join(&mut self, bytes: usize) -> u64 {
        self.provers_seen += 1;
        self.shares.insert(self.provers_seen, bytes);
        self.provers_seen
    }

    pub fn leave(&mut self, prover: u64) {
        self.shares.remove(&prover);
        // Whoever uses it next meets the same error.
        let _ = self.hand_to(None).and_then(|()| self.resize());
    }

    pub fn use_for(&mut self, prover: u64) -> Result<Buffer> {
        self.hand_to(Some(prover))?;
        self.resize()?;
        Ok(self.memory.as_ref().expect("a prover has a share").slice(0, self.shares[&prover]))
    }

    fn hand_to(&mut self, user: Option<u64>) -> Result<()> {
        if std::mem::replace(&mut self.user, user) != user {
            self.contents = Contents::default();
            self.gpu.driver.await_uploads()?;
        }
        Ok(())
    }

    fn resize(&mut self) -> Result<()> {
        let bytes = self.shares.values().copied().max();
        if self.memory.as_ref().map(Buffer::bytes) != bytes {
            (self.memory, self.contents) = Default::default();
            self.memory = bytes.map(|bytes| self.gpu.allocate(bytes)).transpose()?;
        }
        Ok(())
    }
}

/// How one circuit divides its share: the witness, the scalars, and an arena for the rest.
#[derive(Clone, Copy)]
pub struct WorkspaceLayout {
    witness: usize,
    scalars: usize,
    domain: usize,
    longest: usize,
    pub segment: usize,
}

/// The last three overlap: the quotient's second vector is dead once the sums begin.
pub struct Areas {
    pub witness: Buffer,
    pub scalars: Buffer,
    pub second_vector: Buffer,
    pub buckets: Buckets,
    /// Where streamed bases land. They are empty for a task that streams none.
    pub stages: [Buffer; 2],
}

impl WorkspaceLayout {
    pub fn of(template: &Template, basis: Basis) -> Self {
        let (domain, layout) = (template.domain(), template.layout());
        let longest = Msm::OF_WITNESS.iter().map(|msm| msm.len(template, basis)).fold(domain, usize::max);
        let scalars = super::scalars::bytes(longest).max(MAX_BATCH * layout.bitmap_bytes());
        Self {
            witness: layout.bytes().next_multiple_of(ALIGNMENT),
            scalars: scalars.next_multiple_of(ALIGNMENT),
            domain,
            longest,
            segment: (domain * Msm::H.point_bytes() / 64).max(SMALLEST_SEGMENT),
        }
    }

    pub fn least(&self) -> usize {
        self.with_arena(Buckets::least_bytes(self.longest) + 2 * SHORT_STAGE * self.segment)
    }

    pub fn best(&self) -> usize {
        self.with_arena(Buckets::best_bytes(self.longest)).max(self.least())
    }

    pub fn streaming(&self) -> usize {
        self.with_arena(Buckets::best_bytes(self.longest) + 2 * LONG_STAGE * self.segment)
    }

    /// The bytes of each stage, in a share of this size.
    pub fn stage(&self, share: usize) -> usize {
        let for_long = self.with_arena(Buckets::least_bytes(self.longest) + 2 * LONG_STAGE * self.segment);
        self.segment * if share >= for_long { LONG_STAGE } else { SHORT_STAGE }
    }

    pub fn areas(&self, gpu: &Gpu, mut share: Buffer, streams: bool) -> Areas {
        let stage = if streams { self.stage(share.bytes()) } else { 0 };
        let (witness, scalars) = (share.take_front(self.witness), share.take_front(self.scalars));
        let second_vector = share.slice(0, self.domain * size_of::<Limbs>());
        let stages = [share.take_front(stage), share.take_front(stage)];
        Areas { witness, scalars, second_vector, buckets: Buckets::within(gpu, self.longest, share), stages }
    }

    fn with_arena(&self, arena: usize) -> usize {
        self.witness + self.scalars + arena.max(self.domain * size_of::<Limbs>())
    }
}
