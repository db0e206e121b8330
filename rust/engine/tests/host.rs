//! A stepped engine and its first card, with the steps that the tests of its memory share.

use super::stepped::SteppedEngine;
use super::*;

pub struct Host {
    pub stepped: SteppedEngine,
    pub engine: Arc<Engine>,
    pub card: FakeCard,
}

impl Host {
    pub fn new(vram_gib: u64, budget_gib: u64) -> Self {
        Self::with(vram_gib, Settings { budget: budget_gib * GIB, ..settings() })
    }

    pub fn with(vram_gib: u64, settings: Settings) -> Self {
        let (stepped, [card]) = SteppedEngine::with(settings, [vram_gib]);
        stepped.files.folder().has_large_sizes = true;
        Self { engine: stepped.engine.clone(), stepped, card }
    }

    /// Two cards of one size, each of which takes only its own kinds.
    pub fn with_two_cards(vram_gib: u64, budget_gib: u64, kinds: [&[Kind]; 2]) -> Self {
        let cards = [vram_gib; 2].map(FakeCard::new);
        let specs = cards.iter().zip(kinds).map(|(card, kinds)| DeviceSpec { kinds: kinds.to_vec(), ..spec(card) });
        let stepped = SteppedEngine::new(Settings { budget: budget_gib * GIB, ..settings() }, specs.collect());
        stepped.files.folder().has_large_sizes = true;
        Self { engine: stepped.engine.clone(), stepped, card: cards[0].clone() }
    }

    pub fn submit(&self, kind: Kind) -> String {
        self.engine.submit("", request(kind, 1)).unwrap().job_id
    }

    pub async fn await_proof(&mut self, job: &str) {
        self.stepped.drive(proved(&self.engine, job)).await;
    }

    pub async fn prove(&mut self, kind: Kind) {
        self.await_proof(&self.submit(kind)).await;
    }

    pub async fn preload(&mut self, kind: Kind) {
        self.stepped.drive(self.engine.preload(circuit(kind))).await.unwrap();
    }

    /// Submits a job, and runs until the card has begun it and can get no further.
    pub async fn stick(&mut self, kind: Kind) -> String {
        self.card.state().blocks_tasks = Some(kind);
        let job = self.submit(kind);
        self.stepped.until(|status| status.devices[0].job.as_ref() == Some(&job)).await;
        job
    }

    /// How many segments have been read since the last call.
    pub fn take_reads(&self) -> usize {
        std::mem::take(&mut self.stepped.files.folder().reads).values().map(Vec::len).sum()
    }

    pub fn cached_segments(&self) -> usize {
        self.engine.status().circuits.iter().map(|circuit| circuit.host_bytes as usize / SEGMENT_BYTES).sum()
    }
}
