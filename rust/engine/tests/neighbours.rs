//! The cache gives way to other programs on the host.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::host::Host;
use super::*;
use crate::engine::MemoryLimits;
use crate::filecoin::Kind::PoRep;

#[tokio::test(start_paused = true)]
async fn the_cache_shrinks_when_a_rival_takes_the_hosts_ram_and_grows_again_when_there_is_room() {
    // The fake buffers take no real pages, so the host is taken to have 24 GiB to spare beyond what it has now.
    let available = || MemoryLimits::detect().available as i64;
    let offset = Arc::new(AtomicI64::new(24 * GIB as i64 - available()));
    let spare_memory = Arc::new({
        let offset = offset.clone();
        move || available() + offset.load(Relaxed)
    });
    let mut host = Host::with(16, Settings { spare_memory, ..settings() });
    host.prove(PoRep).await;
    let before = host.cached_segments();
    assert!((20..48).contains(&before), "{before}");

    let mut rival = Vec::new();
    while host.cached_segments() >= before {
        assert!(rival.len() < 32, "the cache does not yield");
        rival.push(std::hint::black_box(vec![1u8; 256 << 20]));
        host.stepped.pass(Duration::from_secs(2)).await;
    }
    host.prove(PoRep).await;

    // Other tests take memory too, so the rival's end alone need not make room.
    drop(rival);
    offset.fetch_add(16 * GIB as i64, Relaxed);
    host.prove(PoRep).await;
    assert!(host.cached_segments() > before);
}
