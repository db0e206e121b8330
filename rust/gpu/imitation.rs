//! A developer's switch that gives a data-centre card a consumer card's shared memory, or a slower PCIe link, or both.
//! It does not slow the card's memory or arithmetic.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use memmap2::MmapMut;

use super::device::Driver;
use crate::failure::Result;

const VARIABLE: &str = "OUTRIGGER_IMITATE";
/// The shared memory that CUDA reserves for itself in each block.
const RESERVED_BYTES: usize = 1 << 10;
/// The size of the uploads that measure the real link.
const PROBE_BYTES: usize = 96 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Imitation {
    /// Of a multiprocessor.
    shared_bytes: Option<usize>,
    link_bytes_per_second: Option<u64>,
}

impl Imitation {
    pub fn from_environment() -> Result<Self> {
        let imitation = Self::parse(&std::env::var(VARIABLE).unwrap_or_default())?;
        if imitation != Self::default() {
            tracing::warn!("{VARIABLE} is set: the card works within a consumer card's limits");
        }
        Ok(imitation)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut imitation = Self::default();
        for word in text.to_lowercase().split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match (word, word.strip_suffix("/s").and_then(|size| size.parse::<ByteSize>().ok())) {
                ("geforce", _) => imitation.shared_bytes = Some(100 << 10),
                ("turing", _) => imitation.shared_bytes = Some(65 << 10),
                (_, Some(rate)) if rate >= ByteSize::gb(1) => imitation.link_bytes_per_second = Some(rate.as_u64()),
                _ => {
                    let choices = "geforce or turing, a PCIe rate from 1GB/s up, or both, like geforce,25GB/s";
                    return Err(failure!(Device, "{VARIABLE} has {word:?}; use {choices}"));
                }
            }
        }
        Ok(imitation)
    }

    /// `real_bytes` is the shared memory of the real card's multiprocessors.
    pub fn shared_memory(self, real_bytes: usize) -> Option<SharedMemory> {
        self.shared_bytes.map(|bytes| SharedMemory { imitated_bytes: bytes.min(real_bytes), real_bytes })
    }

    /// It measures the real link, if a rate is to be imitated.
    pub fn link(self, driver: &dyn Driver) -> Result<Link> {
        let Some(imitated_rate) = self.link_bytes_per_second else { return Ok(Link::REAL) };
        let real_rate = PROBE_BYTES as f64 / probe_time(driver)?.as_secs_f64();
        tracing::info!(real_rate = real_rate as u64, imitated_rate, "imitating a PCIe link, in bytes a second");
        Ok(Link { slowdown: (real_rate / imitated_rate as f64).max(1.0) })
    }
}

/// The best of a few uploads.
fn probe_time(driver: &dyn Driver) -> Result<Duration> {
    let mut bytes = MmapMut::map_anon(PROBE_BYTES).map_err(|error| failure!(Memory, "no room for a probe: {error}"))?;
    let address = driver.allocate(PROBE_BYTES)?;
    // SAFETY: the bytes are unpinned below, before they are unmapped.
    let times = unsafe { driver.pin(&mut bytes) }.and_then(|()| {
        let time = |_| {
            let began = Instant::now();
            driver.upload(address, &bytes).map(|()| began.elapsed())
        };
        (0..5).map(time).collect::<Result<Vec<_>>>()
    });
    driver.unpin(&mut bytes);
    driver.free(address);
    Ok(times?.into_iter().min().expect("there are five"))
}

/// A slower link is imitated by copying bytes more than once.
#[derive(Clone, Copy)]
pub struct Link {
    slowdown: f64,
}

impl Link {
    pub const REAL: Self = Self { slowdown: 1.0 };

    /// How many of its first bytes each repeat of a copy takes. The first is the whole.
    pub fn repeats(self, bytes: usize) -> impl Iterator<Item = usize> {
        let total = (bytes as f64 * self.slowdown) as usize;
        (0..total).step_by(bytes.max(1)).map(move |done| bytes.min(total - done))
    }
}

/// Of a multiprocessor, on the imitated card and on the real one.
#[derive(Clone, Copy)]
pub struct SharedMemory {
    imitated_bytes: usize,
    real_bytes: usize,
}

impl SharedMemory {
    /// The most that a block can have.
    pub fn block_bytes(self) -> usize {
        self.imitated_bytes - RESERVED_BYTES
    }

    /// For a block that uses `bytes`: how many more it must ask for, so that no more blocks share a
    /// multiprocessor than would on the imitated card.
    pub fn padding(self, bytes: usize) -> usize {
        let blocks = (self.imitated_bytes / (bytes + RESERVED_BYTES)).max(1);
        if bytes == 0 { 0 } else { (self.real_bytes / blocks / 256 * 256).saturating_sub(bytes + RESERVED_BYTES) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_blocks_are_as_few_as_on_the_imitated_card() {
        let geforce = Imitation::parse("GeForce").unwrap().shared_memory(228 << 10).unwrap();
        let blocks = |bytes| geforce.real_bytes / (bytes + geforce.padding(bytes) + RESERVED_BYTES);
        assert_eq!([16 << 10, 24 << 10, 32 << 10, geforce.block_bytes()].map(blocks), [5, 4, 3, 1]);
    }

    #[test]
    fn a_rate_comes_with_a_card_or_alone() {
        let rate = Some(25_000_000_000);
        let both = Imitation { shared_bytes: Some(100 << 10), link_bytes_per_second: rate };
        assert_eq!(Imitation::parse("geforce, 25GB/s"), Ok(both));
        assert_eq!(Imitation::parse("25gb/s"), Ok(Imitation { shared_bytes: None, ..both }));
        for bad in ["volta", "25GB", "0GB/s"] {
            assert!(Imitation::parse(bad).unwrap_err().message.contains(&bad.to_lowercase()));
        }
    }

    #[test]
    fn a_slower_link_carries_more_bytes_and_begins_with_the_whole() {
        assert!(Link::REAL.repeats(1000).eq([1000]) && Link::REAL.repeats(0).count() == 0);
        assert!(Link { slowdown: 2.25 }.repeats(1000).eq([1000, 1000, 250]));
    }
}
