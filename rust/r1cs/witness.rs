//! A compact witness: one bit for each boolean variable, a field element for each other one.
//! It lives in an anonymous file, so a worker process can map it without a copy.

use std::fs::File;
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Mmap, MmapMut, MmapOptions};
use serde::{Deserialize, Serialize};

use super::{Fr, Limbs, Place, Slot, from_limbs, to_limbs};
use crate::failure::{Failure, Result};
use crate::files;

/// How many bits and wide variables one subcircuit has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub bits: usize,
    pub wide: usize,
}

impl Extent {
    /// Subcircuits start on a word, so that threads can write them side by side.
    pub fn padded_bits(&self) -> usize {
        self.bits.next_multiple_of(64)
    }

    pub(super) fn allocate(&mut self, is_bit: bool) -> Slot {
        let slot = Slot::new(if is_bit { Place::Bit(self.bits) } else { Place::Wide(self.wide) });
        *(if is_bit { &mut self.bits } else { &mut self.wide }) += 1;
        slot
    }
}

/// In memory: every subcircuit's field elements, then every subcircuit's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub preamble: Extent,
    pub block: Extent,
    pub blocks: usize,
}

impl Layout {
    pub fn wide_bytes(&self) -> usize {
        (self.preamble.wide + self.blocks * self.block.wide) * size_of::<Limbs>()
    }

    pub fn bitmap_bytes(&self) -> usize {
        (self.preamble.padded_bits() + self.blocks * self.block.padded_bits()) / 8
    }

    pub fn bytes(&self) -> usize {
        self.wide_bytes() + self.bitmap_bytes()
    }
}

pub struct Witness {
    id: u64,
    layout: Layout,
    file: File,
    map: Mmap,
}

impl Witness {
    /// `fill` gets a writer for the preamble and then one for each block, and must fill them all.
    pub fn build(layout: Layout, fill: impl FnOnce(&mut [Writer]) -> Result<()>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let no_memory =
            |error: std::io::Error| failure!(Memory, "no room for a witness of {} bytes: {error}", layout.bytes());
        let file = files::anonymous("witness").map_err(no_memory)?;
        file.set_len(layout.bytes() as u64).map_err(no_memory)?;
        // SAFETY: the file is anonymous and new, so nothing else can map or resize it.
        let mut map = unsafe { MmapMut::map_mut(&file) }.map_err(no_memory)?;

        let (wide, bits) = map.split_at_mut(layout.wide_bytes());
        let (mut wide, mut words) = (bytemuck::cast_slice_mut(wide), bytemuck::cast_slice_mut(bits));
        let extents = std::iter::once(layout.preamble).chain(std::iter::repeat_n(layout.block, layout.blocks));
        let mut writers: Vec<Writer> = (extents.clone())
            .map(|extent| Writer {
                words: words.split_off_mut(..extent.padded_bits() / 64).expect("the layout counts every word"),
                wide: wide.split_off_mut(..extent.wide).expect("the layout counts every value"),
                ..Writer::default()
            })
            .collect();
        writers[0].bit(true);
        fill(&mut writers)?;
        for (subcircuit, (writer, extent)) in writers.iter_mut().zip(extents).enumerate() {
            writer.flush();
            let written = writer.written;
            require!(
                written == extent,
                Internal,
                "subcircuit {subcircuit} of the witness got {written:?}, not {extent:?}"
            );
        }

        let map = map.make_read_only().map_err(no_memory)?;
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), layout, file, map })
    }

    /// Maps a witness that another process built.
    pub fn adopt(id: u64, layout: Layout, file: File) -> Result<Self, Failure> {
        // SAFETY: the sender keeps only a read-only mapping and never resizes the file.
        let map = unsafe { MmapOptions::new().map(&file) }
            .map_err(|error| failure!(Memory, "cannot map a witness: {error}"))?;
        require!(map.len() == layout.bytes(), Internal, "a witness has {} bytes, not {}", map.len(), layout.bytes());
        Ok(Self { id, layout, file, map })
    }

    /// Unique among the daemon's witnesses.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Reads some of the witness's bytes from its file, which avoids the page faults of reading them from the
    /// mapping.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        files::read_in_parallel(&self.file, offset as u64, out)
            .map_err(|error| failure!(Internal, "cannot read a witness: {error}"))
    }

    #[cfg(test)]
    pub fn to_bytes(&self) -> Vec<u8> {
        self.map.to_vec()
    }

    /// A copy in which these wide values are greater by one.
    #[cfg(test)]
    pub fn with_wrong_values(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        use std::os::unix::fs::FileExt;
        let file = files::anonymous("witness").unwrap();
        file.write_all_at(&self.map, 0).unwrap();
        for index in indices {
            let wrong = to_limbs(self.wide_value(index) + Fr::from(1));
            file.write_all_at(bytemuck::bytes_of(&wrong), (index * size_of::<Limbs>()) as u64).unwrap();
        }
        Self::adopt(!self.id, self.layout, file).unwrap()
    }

    fn bitmap(&self) -> &[u8] {
        &self.map[self.layout.wide_bytes()..]
    }

    pub fn bit(&self, index: usize) -> bool {
        self.bitmap()[index / 8] >> (index % 8) & 1 == 1
    }

    pub fn wide_value(&self, index: usize) -> Fr {
        from_limbs(bytemuck::cast_slice(&self.map[..self.layout.wide_bytes()])[index])
    }

    /// The value at a resolved slot.
    pub fn value(&self, slot: Slot) -> Fr {
        match slot.place() {
            Place::Bit(index) => Fr::from(u64::from(self.bit(index))),
            Place::Wide(index) => self.wide_value(index),
            Place::Outside(_) => unreachable!("an outside slot has no value until it is resolved"),
        }
    }
}

/// Takes a subcircuit's values in the order that its gadgets allocate them, inputs included. Values beyond its
/// capacity are counted and dropped, so the default writer, which has no capacity, serves for a dry run.
#[derive(Default)]
pub struct Writer<'a> {
    words: &'a mut [u64],
    wide: &'a mut [Limbs],
    written: Extent,
    pending: u64,
}

impl Writer<'_> {
    pub fn bit(&mut self, value: bool) {
        self.bits(u64::from(value), 1);
    }

    /// Writes the low `count` bits of `value` (1 to 64), lowest first. The rest must be zero.
    #[inline]
    pub fn bits(&mut self, value: u64, count: u32) {
        let used = self.written.bits as u32 % 64;
        self.pending |= value << used;
        if used + count >= 64 {
            self.flush();
            self.pending = value >> 1 >> (63 - used);
        }
        self.written.bits += count as usize;
    }

    #[inline]
    pub fn wide(&mut self, value: Fr) {
        if let Some(destination) = self.wide.get_mut(self.written.wide) {
            *destination = to_limbs(value);
        }
        self.written.wide += 1;
    }

    #[inline]
    fn flush(&mut self) {
        let pending = take(&mut self.pending);
        if let Some(word) = self.words.get_mut(self.written.bits / 64) {
            *word = pending;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn runs_of_any_length_read_back_bit_by_bit() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let runs: Vec<(u64, u32)> = (0..500)
            .map(|_| rng.gen_range(1..=64))
            .collect::<Vec<u32>>()
            .into_iter()
            .map(|count| (rng.r#gen::<u64>() >> (64 - count), count))
            .collect();
        let expected: Vec<bool> =
            runs.iter().flat_map(|&(value, count)| (0..count).map(move |i| value >> i & 1 == 1)).collect();
        let layout = Layout {
            preamble: Extent { bits: 1, wide: 0 },
            block: Extent { bits: expected.len(), wide: 0 },
            blocks: 1,
        };
        let witness = Witness::build(layout, |writers| {
            runs.iter().for_each(|&(value, count)| writers[1].bits(value, count));
            Ok(())
        })
        .unwrap();
        assert!(witness.bit(0));
        assert_eq!((0..expected.len()).map(|i| witness.bit(64 + i)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_short_or_long_subcircuit_is_an_error() {
        let layout = Layout { preamble: Extent { bits: 1, wide: 2 }, block: Extent::default(), blocks: 0 };
        for count in [1, 3] {
            let built = Witness::build(layout, |writers| {
                (0..count).for_each(|i| writers[0].wide(Fr::from(i)));
                Ok(())
            });
            assert!(built.is_err_and(|error| error.message.contains("subcircuit 0")));
        }
    }
}
