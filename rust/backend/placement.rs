//! How much of a device's memory a circuit needs, and how much it gets. All sizes are in bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A device has one workspace, which its circuits use in turn.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The circuit's matrices and other tables, which cannot be streamed.
    pub tables: u64,
    pub least_workspace: u64,
    /// The size beyond which a larger workspace is no faster, if `h` is resident.
    pub best_workspace: u64,
    /// The same size if `h` is streamed.
    pub streaming_workspace: u64,
    /// The bases in the file's order, cut into the units that are resident or streamed whole.
    pub segments: Vec<u64>,
    /// The size of the `h` vector, which comes first among the bases. It gains most from being resident, since it
    /// is read for every partition and the other bases only once a batch.
    pub h: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub workspace: u64,
    /// The first `resident` bytes of the bases stay on the device.
    pub resident: u64,
    /// Bases in this range that are not resident may be pinned in the host's copy. All others are read from the
    /// file each time.
    pub pinned: Range<u64>,
}

impl Needs {
    pub fn bases(&self) -> u64 {
        self.segments.iter().sum()
    }

    /// Divides `room` between the workspace and resident bases, or returns `None` if the circuit does not fit.
    /// `floor` is the size of workspace that the device's other circuits have reserved.
    pub fn place(&self, room: u64, floor: u64) -> Option<Placement> {
        let least = self.least_workspace.max(floor);
        let spare = room.checked_sub(self.tables + least)?;
        let (resident_h, useful_workspace) =
            if spare >= self.h { (self.h, self.best_workspace) } else { (0, self.streaming_workspace) };
        let workspace = least + useful_workspace.saturating_sub(least).min(spare - resident_h);
        let ends = self.segments.iter().scan(0, |end, bytes| {
            *end += bytes;
            Some(*end)
        });
        let resident = ends.take_while(|end| self.tables + workspace + end <= room).last().unwrap_or(0);
        // Reserve no more than this circuit can use. Otherwise the workspace could not shrink when the circuit that
        // set `floor` is unloaded.
        Some(Placement { workspace: workspace.min(self.streaming_workspace), resident, pinned: 0..0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_goes_to_h_then_to_the_workspace_then_to_the_other_bases() {
        let segments = vec![2; 22];
        let needs =
            Needs { tables: 1, least_workspace: 8, best_workspace: 9, streaming_workspace: 12, segments, h: 12 };
        let place = |room, floor| needs.place(room, floor).map(|placement| (placement.workspace, placement.resident));
        assert_eq!(place(8, 0), None);
        assert_eq!(place(9, 0), Some((8, 0)));
        assert_eq!(place(16, 0), Some((12, 2)));
        assert_eq!(place(21, 0), Some((8, 12)));
        assert_eq!(place(25, 0), Some((9, 14)));
        assert_eq!(place(80, 0), Some((9, 44)));
        assert_eq!((place(25, 20), place(20, 20)), (Some((12, 4)), None));
    }
}
