//! How much of a device's memory a circuit needs, and how much it gets. All sizes are in bytes.

use serde::{Deserialize, Serialize};

use crate::groth16::{Msm, PerMsm, Segments, Work};

#[derive(Clone, Debug)]
pub struct Needs {
    /// The circuit's matrices and other tables, which cannot be streamed.
    pub tables: u64,
    pub workspace: WorkspaceNeeds,
    pub segments: Segments,
    /// What each segment takes when it is resident. A device that cannot stream counts its bases among the tables,
    /// and has zeros here.
    pub segment_sizes: Vec<u64>,
    /// Whether all of a vector's bases go through its MSM. Otherwise the vector is sparse: the bases of its few
    /// wide variables are among the tables, and only the bit sums read the others.
    pub is_dense: PerMsm<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WorkspaceNeeds {
    /// The least for a [`WorkspaceSize::Compact`], and the size beyond which that is no faster.
    pub least_compact: u64,
    pub best_compact: u64,
    /// The pinned host memory that the least compact workspace takes. A larger one takes no more.
    pub compact_host_bytes: u64,
    /// The size of a [`WorkspaceSize::Full`]. Any further room saves more time as resident bases.
    pub full: u64,
}

/// The memory that a circuit computes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkspaceSize {
    /// The circuit can do nothing until it is placed again.
    #[default]
    None,
    /// It has room for one of the quotient's two vectors. What does not fit of the other waits in the host's memory, and
    /// the witness is uploaded for each use. That is slower.
    Compact(u64),
    Full(u64),
}

impl WorkspaceSize {
    pub fn is_compact(self) -> bool {
        matches!(self, Self::Compact(_))
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::None => 0,
            Self::Compact(bytes) | Self::Full(bytes) => bytes,
        }
    }
}

/// What a circuit has of a device beyond its tables. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub workspace: WorkspaceSize,
    /// How many of the file's first segments stay on the device. `h` comes first, and gains most, since it is read
    /// for every partition and the other bases only once a batch.
    pub resident: usize,
}

impl Needs {
    /// The size of the file's first `count` segments.
    pub fn bytes_of(&self, count: usize) -> u64 {
        self.segment_sizes[..count].iter().sum()
    }

    pub fn all_bases(&self) -> u64 {
        self.segment_sizes.iter().sum()
    }

    pub fn h_bytes(&self) -> u64 {
        self.bytes_of(self.segments.of(Msm::H).end)
    }

    /// All that the circuit holds of the device with this placement.
    pub fn occupied(&self, placement: &Placement) -> u64 {
        self.tables + placement.workspace.bytes() + self.bytes_of(placement.resident)
    }

    /// How many of the first segments fit in `room`.
    pub fn segments_within(&self, room: u64) -> usize {
        let ends = self.segment_sizes.iter().scan(0, |end, bytes| {
            *end += bytes;
            Some(*end)
        });
        ends.take_while(|&end| end <= room).count()
    }

    /// The segments that a task must be offered, in the order in which it reads them.
    pub fn streamed(&self, work: &Work, placement: &Placement) -> impl Iterator<Item = usize> + use<> {
        let is_read = |msm: Msm| match work {
            Work::Quotient => true,
            Work::WideSums => self.is_dense[msm],
            Work::BitSums { .. } => !self.is_dense[msm],
        };
        let all = work.segments(&self.segments);
        let of_vector = |msm: Msm| {
            let vector = self.segments.of(msm);
            let end = if is_read(msm) { vector.end.min(all.end) } else { 0 };
            vector.start.max(all.start).max(placement.resident)..end
        };
        Msm::ALL.map(of_vector).into_iter().flatten()
    }

    pub fn streamed_bytes(&self, work: &Work, placement: &Placement) -> u64 {
        self.streamed(work, placement).map(|segment| self.segment_sizes[segment]).sum()
    }

    /// The streamed bases that each partition reads. The others are read once for a batch.
    pub fn streamed_per_partition(&self, placement: &Placement) -> u64 {
        self.streamed_bytes(&Work::Quotient, placement) + self.streamed_bytes(&Work::WideSums, placement)
    }

    /// The segments that a task is offered, in order: its own, and then those of the bit sums in its outlook.
    pub fn offers(&self, work: &Work, outlook: &[Work], placement: &Placement) -> Vec<usize> {
        [work].into_iter().chain(outlook).flat_map(|work| self.streamed(work, placement)).collect()
    }

    /// Divides `room` between the tables, a workspace and resident bases. `None` if the circuit does not fit.
    pub fn place(&self, room: u64) -> Option<Placement> {
        let WorkspaceNeeds { least_compact, best_compact, full, .. } = self.workspace;
        let workspace = match room.checked_sub(self.tables)? {
            room if room >= full => WorkspaceSize::Full(full),
            room if room >= least_compact => WorkspaceSize::Compact(room.min(best_compact)),
            _ => return None,
        };
        Some(Placement { workspace, resident: self.segments_within(room - self.tables - workspace.bytes()) })
    }
}

#[cfg(test)]
pub mod tests {
    use super::WorkspaceSize::{Compact, Full};
    use super::*;

    /// Tables of 1 byte, a workspace of 9 or a compact one of 5, and 44 segments of 1, of which 12 are `h`.
    pub fn small_needs() -> Needs {
        let segments = Segments { lengths: PerMsm { h: 24, l: 24, a: 24, b: 8 }, full_bytes: 192 };
        let workspace = WorkspaceNeeds { least_compact: 5, best_compact: 6, compact_host_bytes: 4, full: 9 };
        let is_dense = PerMsm { h: true, l: false, a: true, b: false };
        Needs { tables: 1, workspace, segments, segment_sizes: vec![1; 44], is_dense }
    }

    #[test]
    fn room_goes_to_a_full_workspace_then_to_h_then_to_the_other_bases() {
        let place = |room| small_needs().place(room).map(|placement| (placement.workspace, placement.resident));
        assert_eq!(place(5), None);
        assert_eq!([6, 8].map(place), [(Compact(5), 0), (Compact(6), 1)].map(Some));
        assert_eq!([10, 15, 80].map(place), [(Full(9), 0), (Full(9), 5), (Full(9), 44)].map(Some));
    }

    #[test]
    fn wide_sums_stream_the_dense_vectors_and_bit_sums_the_sparse_ones() {
        let streamed = |work: Work, resident| {
            small_needs().streamed(&work, &Placement { workspace: Full(9), resident }).collect::<Vec<_>>()
        };
        assert_eq!(streamed(Work::Quotient, 10), [10, 11]);
        assert_eq!(streamed(Work::WideSums, 10), (24..36).collect::<Vec<_>>());
        assert_eq!(streamed(Work::BitSums { msm: Msm::L, bases: 2..8 }, 14), [14, 15]);
        assert!(streamed(Work::BitSums { msm: Msm::A, bases: 2..8 }, 0).is_empty());
    }
}
