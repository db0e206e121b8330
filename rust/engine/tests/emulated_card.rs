//! The engine with its real files, and the real GPU back end behind a worker's socket, on the emulator.

use std::os::unix::net::UnixStream;

use super::*;
use crate::backend::{Backend, Bases};
use crate::cpu::CpuMultiples;
use crate::filecoin::test_params;
use crate::gpu::worker::{Timeouts, Worker, serve};
use crate::gpu::{Card, Gpu};
use crate::groth16::{Basis, Segments};

#[tokio::test]
#[ignore = "skipped: slow"]
async fn slow_a_window_post_streams_through_the_cache_into_a_compact_workspace() {
    arm_deadline();
    let id = circuit(Kind::WindowPoSt);
    let template = id.template().unwrap();
    let folder = tempfile::tempdir().unwrap();
    test_params::write(folder.path(), id, Basis::Coefficient, &template, &CpuMultiples::new(8), &|_| ()).unwrap();
    let params = ParamCache::with_any_keys(folder.path());
    let segment_bytes = 96 << 10;
    let bases = Bases {
        source: params.source(id, Basis::Coefficient),
        segments: Segments::new(&template, Basis::Coefficient, segment_bytes),
    };
    let needs = Card::new(&Gpu::emulated()).unwrap().needs(&template, &bases);

    // The reserve also stands for what the memory plan allows for CUDA's context.
    let vram = (needs.tables + needs.workspace.best_compact + GIB) as usize + 3 * segment_bytes;
    let opener = Box::new(move || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(move || serve(theirs, Card::new(&Gpu::emulated_with(vram, usize::MAX))));
        Ok(Box::new(Worker::over(ours, None, Timeouts { opening: DEADLINE, step: DEADLINE })?) as _)
    });
    let device = DeviceSpec { ordinal: 0, uuid: None, kinds: Kind::ALL.into(), vram_limit: None, opener };
    let settings = Settings { params, segment_bytes, vram_reserve: Some(GIB), budget: GIB, ..settings() };
    let engine = Engine::start(settings, vec![device]).unwrap();
    // The second proof finds its segments checked and pinned, and so copies them while the card works.
    for seed in [1, 2] {
        engine.prove("", window(seed)).await.unwrap();
    }

    let status = engine.status();
    let placement = &status.devices[0].placements[0];
    assert!(placement.compact && placement.resident_bytes > 0 && placement.file_bytes() == Some(0), "{placement:?}");
    assert_eq!((status.retries, status.files[0].read_bytes), (0, needs.all_bases()));
}
