//! A `Query` on the card: the table from which kernels find each base's variable in the witness.

use std::ops::Range;

use super::buckets::Buckets;
use super::device::{Address, Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::groth16::Point;
use crate::r1cs::{Layout, Place, Query, Slot};

/// The query of only the wide variables, if they are fewer than half of all. Such a vector is sparse: the bases of
/// its wide variables are gathered, and its bits are added by a bit sum. In any other vector, which is dense, the
/// bits go through the wide MSM too, so that its bases are read only once.
fn sparse_part(query: &Query) -> Option<Query> {
    (!is_dense(query)).then(|| query.wide_only())
}

pub fn is_dense(query: &Query) -> bool {
    let wide = |slots: &[Slot]| slots.iter().filter(|slot| slot.is_wide()).count();
    wide(&query.head) + query.blocks * wide(&query.body) >= query.len() / 2
}

/// The kernels' `Query`.
fn table(query: &Query) -> Vec<u32> {
    let header = [query.head.len(), query.body.len(), query.bits_per_block, query.wide_per_block];
    [&header.map(|number| number as u32), bytemuck::cast_slice(&query.head), bytemuck::cast_slice(&query.body)].concat()
}

pub struct DeviceQuery {
    gpu: Gpu,
    layout: Layout,
    /// The number of bases in a segment.
    segment_len: usize,
    /// For each segment of a sparse vector, the first bit that it or a later one reads, and then the end of the bitmap.
    first_bits: Vec<usize>,
    all_variables: Buffer,
    /// Only a sparse vector has this table.
    wide_variables: Option<Buffer>,
    /// The number of terms in the wide MSM.
    pub wide_len: usize,
}

impl DeviceQuery {
    /// The memory for the tables and for any gathered bases.
    pub fn bytes(query: &Query, point_bytes: usize) -> usize {
        let table_bytes = |query: &Query| 4 * (4 + query.head.len() + query.body.len());
        table_bytes(query) + sparse_part(query).map_or(0, |wide| table_bytes(&wide) + wide.len() * point_bytes)
    }

    pub fn new(gpu: &Gpu, query: &Query, layout: Layout, segment_len: usize) -> Result<Self> {
        let wide_variables = sparse_part(query);
        // A query has its bits in the order of the bitmap.
        let bit = |base: usize| if let Place::Bit(index) = query.slot(base).place() { Some(index) } else { None };
        let first_bit = |segment: usize| (segment * segment_len..query.len()).find_map(bit);
        let segments = wide_variables.iter().flat_map(|_| 0..=query.len().div_ceil(segment_len));
        Ok(Self {
            gpu: gpu.clone(),
            layout,
            segment_len,
            first_bits: segments.map(|segment| first_bit(segment).unwrap_or(8 * layout.bitmap_bytes())).collect(),
            all_variables: gpu.copy_of(&table(query))?,
            wide_len: wide_variables.as_ref().unwrap_or(query).len(),
            wide_variables: wide_variables.map(|wide| gpu.copy_of(&table(&wide))).transpose()?,
        })
    }

    pub fn is_dense(&self) -> bool {
        self.wide_variables.is_none()
    }

    /// Writes the scalars of these terms of the wide MSM.
    pub fn wide_scalars(&self, witness: &Buffer, terms: &Range<usize>, scalars: &Buffer) -> Result<()> {
        let query = self.wide_variables.as_ref().unwrap_or(&self.all_variables);
        let bitmap = witness.at(self.layout.wide_bytes());
        let grid = Grid::covering(terms.len(), 256);
        launch!(self.gpu, "wide_scalars", grid, query, terms.start, terms.len(), witness, bitmap, scalars)
    }

    /// The whole words of a witness's bitmap that a bit sum over these bases reads.
    pub fn bitmap_bytes(&self, bases: &Range<usize>) -> Range<usize> {
        let segments = [bases.start / self.segment_len, bases.end.div_ceil(self.segment_len)];
        let [start, end] = segments.map(|segment| self.first_bits.get(segment).copied().unwrap_or(0));
        4 * (start / 32)..4 * end.div_ceil(32)
    }

    /// Adds each of `points`, which start at `bases`, into one bucket: bit i of the bucket's number is the value of
    /// the point's variable in bitmap i. The fold's sum for bit i is then the bit sum of bitmap i. `bitmaps` has only
    /// `bitmap_bytes` of each bitmap, end to end.
    pub fn add_by_bits<P: Point>(
        &self,
        buckets: &Buckets<P>,
        witnesses: usize,
        points: &Range<usize>,
        bases: Address,
        bitmaps: &Buffer,
        bitmap_bytes: &Range<usize>,
    ) -> Result<()> {
        let grid = Grid::covering(points.len(), 256);
        launch!(
            self.gpu,
            "bit_keys",
            grid,
            &self.all_variables,
            points.start,
            points.len(),
            bitmaps,
            8 * bitmap_bytes.start,
            bitmap_bytes.len() / 4,
            witnesses,
            buckets.keys()
        )?;
        buckets.add(bases)
    }
}
