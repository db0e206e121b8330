//! A dense witness is as large as one of the quotient's vectors. Where a card cannot hold both, the witness passes
//! through a window, a few blocks at a time:
//!
//! ```text
//! | the preamble's wide values | the wide values of some blocks, or all the inputs | the whole bitmap |
//! ```
//!
//! The blocks of a whole witness are uploaded. Those of a partial one are written by the card's solver.

use std::ops::Range;

use super::device::Buffer;
use super::rows::Values;
use super::solver::{DeviceSolver, SolverAreas};
use super::uploader::Uploader;
use crate::failure::Result;
use crate::r1cs::{Layout, Limbs, Slot, Template, Witness, to_limbs};

/// The blocks in a window take about this fraction of one of the quotient's vectors.
const FRACTION: usize = 16;

/// Where a window gets its values.
#[derive(Clone, Copy)]
pub struct WindowSource<'a> {
    pub witness: &'a Witness,
    /// If the witness is partial: the solver, and what that has kept of it.
    pub solved: Option<(&'a DeviceSolver, &'a SolverAreas)>,
}

#[derive(Clone, Copy)]
pub struct WitnessWindow {
    layout: Layout,
    blocks: usize,
    /// The number of values in the middle part.
    capacity: usize,
}

impl WitnessWindow {
    pub fn of(template: &Template) -> Self {
        let layout = template.layout();
        let values = template.domain() / FRACTION;
        let blocks = (values / layout.block.wide.max(1)).clamp(1, layout.blocks.max(1));
        let capacity = values.max(blocks * layout.block.wide).max(template.closing().subcircuit.rows());
        Self { layout, blocks, capacity }
    }

    pub fn bytes(&self) -> usize {
        self.bitmap_offset() + self.layout.bitmap_bytes()
    }

    pub fn values(&self, window: &Buffer) -> Values {
        Values { wide: window.at(0), bitmap: window.at(self.bitmap_offset()) }
    }

    fn bitmap_offset(&self) -> usize {
        (self.layout.preamble.wide + self.capacity) * size_of::<Limbs>()
    }

    /// The blocks of each filling of the window.
    pub fn block_ranges(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { layout, blocks, .. } = *self;
        (0..layout.blocks).step_by(blocks).map(move |first| first..layout.blocks.min(first + blocks))
    }

    pub fn upload_preamble_and_bitmap(
        &self,
        window: &Buffer,
        witness: &Witness,
        uploader: &mut Uploader,
    ) -> Result<()> {
        let preamble = window.slice(0, self.layout.preamble.wide * size_of::<Limbs>());
        uploader.upload(&preamble, |offset, out| witness.read(offset, out))?;
        let bitmap = window.slice(self.bitmap_offset(), self.layout.bitmap_bytes());
        uploader.upload(&bitmap, |offset, out| witness.read(witness.layout().wide_bytes() + offset, out))
    }

    /// The preamble and the bitmap must be in the window.
    pub fn fill_with_blocks(
        &self,
        window: &Buffer,
        WindowSource { witness, solved }: WindowSource,
        blocks: &Range<usize>,
        uploader: &mut Uploader,
    ) -> Result<()> {
        if let Some((solver, areas)) = solved {
            return solver.write_blocks(blocks, areas, self.values(window));
        }
        let start = (self.layout.preamble.wide + blocks.start * self.layout.block.wide) * size_of::<Limbs>();
        let to = self.middle(window, blocks.len() * self.layout.block.wide);
        uploader.upload(&to, |offset, out| witness.read(start + offset, out))
    }

    /// Returns where the values are.
    pub fn upload_values(&self, window: &Buffer, witness: &Witness, slots: &[Slot]) -> Result<Buffer> {
        let values: Vec<Limbs> = slots.iter().map(|&slot| to_limbs(witness.value(slot))).collect();
        let to = self.middle(window, values.len());
        to.upload(0, &values).map(|()| to)
    }

    fn middle(&self, window: &Buffer, values: usize) -> Buffer {
        window.slice(self.layout.preamble.wide * size_of::<Limbs>(), values * size_of::<Limbs>())
    }
}
