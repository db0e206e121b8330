//! Drives one circuit on a back end as the engine would, but with no scheduler: for a card's self-test, for tests
//! and for fuzzing.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Backend, Bases, CacheMemory, CachedSegment, Needs, Outlook, Placement, Progress, Prover};
use crate::failure::Result;
use crate::groth16::{BaseFile, PlannedTask, Sums, Task};
use crate::r1cs::{Template, Witness};

/// The shortest segment that is a multiple of both a page and a point, so that a toy circuit has many.
pub const SMALL_SEGMENT_BYTES: usize = 12 << 10;
const DEADLINE: Duration = Duration::from_secs(300);

pub struct Driven {
    pub prover: Box<dyn Prover>,
    pub needs: Needs,
    pub placement: Placement,
    pub(super) cache: Arc<CacheMemory>,
    /// One for each segment.
    buffers: Range<usize>,
    file: BaseFile,
}

impl Driven {
    /// Waits for the circuit's tables. It has no workspace yet. The cache's buffers from `first_buffer` on must be unused.
    pub fn with_cache(
        backend: &dyn Backend,
        template: &Arc<Template>,
        bases: Bases,
        cache: Arc<CacheMemory>,
        first_buffer: usize,
    ) -> Result<Self> {
        let file = BaseFile::open(&bases.source, template)?;
        let mut prover = backend.load(template, &bases, &cache)?;
        let began = Instant::now();
        while !prover.has_tables()? {
            require!(began.elapsed() < DEADLINE, Device, "the tables are never made");
            std::thread::sleep(Duration::from_millis(1));
        }
        let needs = backend.needs(template, &bases);
        let buffers = first_buffer..first_buffer + bases.segments.count();
        Ok(Self { prover, needs, placement: Placement::default(), cache, buffers, file })
    }

    /// With buffers of one cache, so that several circuits can share a back end.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn new(backend: &dyn Backend, template: &Arc<Template>, source: &crate::groth16::Source) -> Result<Self> {
        use std::sync::LazyLock;
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

        use crate::groth16::{STRIPE_BYTES, Segments};

        static CACHE: LazyLock<Arc<CacheMemory>> =
            LazyLock::new(|| Arc::new(CacheMemory::new(STRIPE_BYTES, 1 << 36).expect("it is sparse")));
        static BUFFERS_USED: AtomicUsize = AtomicUsize::new(0);
        let segment_bytes = if template.domain() < 1 << 16 { SMALL_SEGMENT_BYTES } else { STRIPE_BYTES };
        let segments = Segments::new(template, source.basis, segment_bytes);
        let first_buffer = BUFFERS_USED.fetch_add(segments.count(), Relaxed);
        Self::with_cache(backend, template, Bases { source: source.clone(), segments }, CACHE.clone(), first_buffer)
    }

    /// With all of its bases resident.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn resident(backend: &dyn Backend, template: &Arc<Template>, source: &crate::groth16::Source) -> Result<Self> {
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
            require!(count > 0, Internal, "a step has loaded nothing");
            loaded += count;
        }
        Ok(loaded)
    }

    /// Reads a segment into its buffer.
    pub fn offer(&self, segment: usize) -> Result<CachedSegment> {
        let buffer = self.buffers.start + segment;
        let piece = self.needs.segments.piece(segment);
        self.cache.fill(buffer, piece.bytes(), |out| self.file.stream(&piece, out, |_| ()))?;
        Ok(CachedSegment { segment, buffer })
    }

    pub fn tasks(&self, witnesses: &[Arc<Witness>]) -> Vec<PlannedTask> {
        Task::plan(&self.needs.segments, self.placement.resident < self.needs.segments.count(), witnesses)
    }

    /// Runs all of a batch's tasks.
    pub fn sums(&mut self, witnesses: &[Arc<Witness>]) -> Result<Vec<Sums>> {
        let mut sums = vec![Sums::default(); witnesses.len()];
        for PlannedTask { first_witness, task } in self.tasks(witnesses) {
            sums[first_witness..].iter_mut().zip(self.run(task)?).for_each(|(sum, part)| *sum += part);
        }
        Ok(sums)
    }

    fn run(&mut self, task: Task) -> Result<Vec<Sums>> {
        let streamed = self.needs.streamed(&task.work, &self.placement);
        let mut offered = streamed.map(|segment| self.offer(segment)).collect::<Result<Vec<_>>>()?;
        self.prover.start(task, Outlook::default())?;
        loop {
            match self.prover.step(&offered)? {
                Progress::Unfinished(cursor) => offered.retain(|offer| offer.segment >= cursor.next),
                Progress::Finished(sums) => return Ok(sums),
                Progress::Broken(blocks) => return Err(failure!(Input, "blocks {:?} are broken", blocks.0)),
            }
        }
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        self.prover.stop();
        self.buffers.clone().for_each(|buffer| self.cache.free(buffer).expect("it is a memfd"));
    }
}
