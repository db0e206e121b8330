//! Drives one circuit on a back end as the engine would, but with no scheduler: for tests and for fuzzing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::{Backend, Bases, CacheMemory, CachedSegment, Needs, Placement, Prover};
use crate::failure::Result;
use crate::groth16::{BaseFile, STRIPE_BYTES, Segments, Source};
use crate::r1cs::Template;

/// The shortest segment that is a multiple of both a page and a point, so that a toy circuit has many.
pub const SMALL_SEGMENT_BYTES: usize = 12 << 10;
const DEADLINE: Duration = Duration::from_secs(300);

/// Every circuit of every back end uses this, and no buffer is given to two of them.
pub static CACHE: LazyLock<Arc<CacheMemory>> =
    LazyLock::new(|| Arc::new(CacheMemory::new(STRIPE_BYTES, 1 << 30).expect("it is sparse")));

pub struct Driven {
    pub prover: Box<dyn Prover>,
    pub needs: Needs,
    pub placement: Placement,
    file: BaseFile,
    buffers: BTreeMap<usize, usize>,
}

impl Driven {
    /// Waits for the circuit's tables. It has no workspace yet.
    pub fn new(backend: &dyn Backend, template: &Arc<Template>, source: &Source) -> Result<Self> {
        let file = BaseFile::open(source, template)?;
        let segment_bytes = if template.domain() < 1 << 16 { SMALL_SEGMENT_BYTES } else { STRIPE_BYTES };
        let bases = Bases { source: source.clone(), segments: Segments::new(template, source.basis, segment_bytes) };
        let mut prover = backend.load(template, &bases, &CACHE)?;
        let began = Instant::now();
        while !prover.has_tables()? {
            assert!(began.elapsed() < DEADLINE, "the tables are never made");
            std::thread::sleep(Duration::from_millis(1));
        }
        let needs = backend.needs(template, &bases);
        Ok(Self { prover, needs, placement: Placement::default(), file, buffers: BTreeMap::new() })
    }

    /// With all of its bases resident.
    pub fn resident(backend: &dyn Backend, template: &Arc<Template>, source: &Source) -> Result<Self> {
        let mut driven = Self::new(backend, template, source)?;
        driven.place(driven.needs.place(u64::MAX).expect("any circuit fits")).map(|_| driven)
    }

    /// Loads the segments that the placement needs, last first, and returns how many those were.
    pub fn place(&mut self, placement: Placement) -> Result<usize> {
        self.placement = placement;
        let missing = self.prover.place(&placement)?;
        let offered = missing.iter().rev().map(|&segment| self.offer(segment)).collect::<Result<Vec<_>>>()?;
        let mut loaded = 0;
        while loaded < offered.len() {
            let count = self.prover.load_segments(&offered[loaded..])?;
            assert!(count > 0, "a step has loaded nothing");
            loaded += count;
        }
        Ok(loaded)
    }

    /// Reads a segment into its buffer.
    pub fn offer(&mut self, segment: usize) -> Result<CachedSegment> {
        static BUFFERS_USED: AtomicUsize = AtomicUsize::new(0);
        let buffer = *self.buffers.entry(segment).or_insert_with(|| BUFFERS_USED.fetch_add(1, Relaxed));
        let piece = self.needs.segments.piece(segment);
        self.file.stream(&piece, &mut CACHE.map(buffer, piece.bytes())?).map(|()| CachedSegment { segment, buffer })
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        self.prover.stop();
        self.buffers.values().for_each(|&buffer| CACHE.free(buffer).expect("it is a memfd"));
    }
}
