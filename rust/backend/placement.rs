//! What a circuit asks of a device's memory, and the share that it gets. All sizes are in bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A device has one workspace, which its circuits use in turn.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The circuit's own, which cannot be streamed.
    pub tables: u64,
    pub least_workspace: u64,
    /// Where more stops helping, if `h` is resident and if it is not.
    pub best_workspace: u64,
    pub streaming_workspace: u64,
    /// The bases in the file's order, cut into the units that are resident or streamed whole.
    pub segments: Vec<u64>,
    /// The bases start with `h`, which every partition reads. The rest are read once a batch.
    pub h: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub workspace: u64,
    /// This much of the bases stays on the device, from their start.
    pub resident: u64,
    /// Of the rest, these may be kept in the host's copy. The others are read from the file each time.
    pub pinned: Range<u64>,
}

impl Needs {
    pub fn bases(&self) -> u64 {
        self.segments.iter().sum()
    }

    /// The best use of `room`, if it is enough. Other circuits keep the workspace at `floor` or more.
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
        // It claims no more than it can use, or it would keep another circuit's workspace after that has left.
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
