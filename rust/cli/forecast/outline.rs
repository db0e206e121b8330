//! All that planning needs of a circuit's file. Recording the circuits would take half a minute, so it is a table,
//! `outlines.jsonl`, which a test compares with the circuits themselves.

use serde::{Deserialize, Serialize};

use crate::backend::{Needs, WorkspaceNeeds};
use crate::filecoin::CircuitId;
use crate::gpu::Traffic;
use crate::groth16::{Basis, PerMsm, Segments};

/// A line for each circuit and basis, in the order of [`CircuitId::all`], the `.params` first.
const TABLE: &str = include_str!("outlines.jsonl");

/// In bytes.
#[derive(Serialize, Deserialize)]
pub struct Outline {
    circuit: String,
    /// But for its header.
    pub file_bytes: u64,
    /// The most disk that making the file takes.
    pub making_bytes: u64,
    tables: u64,
    workspace: WorkspaceNeeds,
    segments: Segments,
    is_dense: PerMsm<bool>,
    pub traffic: Traffic,
}

impl Outline {
    pub fn of(id: CircuitId, basis: Basis) -> Self {
        serde_json::from_str(line_of(id, basis)).expect("the table is valid")
    }

    /// On a card.
    pub fn needs(&self) -> Needs {
        let Self { tables, workspace, segments, is_dense, .. } = *self;
        Needs { tables, workspace, segments, segment_sizes: segments.sizes(), is_dense }
    }
}

fn line_of(id: CircuitId, basis: Basis) -> &'static str {
    let position = CircuitId::all().position(|other| other == id).expect("it is one of all");
    TABLE.lines().nth(2 * position + usize::from(basis == Basis::Evaluation)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Bases;
    use crate::engine::MAX_SEGMENT_BYTES;
    use crate::filecoin::{Kind, SectorSize, preparation};
    use crate::groth16::{Source, setup};
    use crate::r1cs::Template;

    fn measured(id: CircuitId, template: &Template, basis: Basis) -> String {
        let segments = Segments::new(template, basis, MAX_SEGMENT_BYTES);
        let needs = crate::gpu::needs(template, &Bases { source: Source { basis, path: "".into() }, segments });
        let (Needs { tables, workspace, is_dense, .. }, file_bytes) =
            (needs.clone(), setup::file_bytes(template, basis));
        let making_bytes = if basis == Basis::Evaluation { preparation::peak_bytes(template) } else { file_bytes };
        let (circuit, traffic) = (id.to_string(), Traffic::of(template, basis, &needs));
        serde_json::to_string(&Outline {
            circuit,
            file_bytes,
            making_bytes,
            tables,
            workspace,
            segments,
            is_dense,
            traffic,
        })
        .unwrap()
    }

    fn assert_lines_are_right(is_chosen: impl Fn(&CircuitId) -> bool) {
        let wrong_lines = |id: CircuitId| {
            let template = id.template().unwrap();
            [Basis::Coefficient, Basis::Evaluation]
                .map(|basis| Some(measured(id, &template, basis)).filter(|line| line != line_of(id, basis)))
        };
        let wrong: Vec<String> = CircuitId::all().filter(is_chosen).flat_map(wrong_lines).flatten().collect();
        assert!(wrong.is_empty(), "outlines.jsonl should have these lines:\n{}", wrong.join("\n"));
    }

    #[test]
    fn the_table_has_the_outlines_of_the_posts_and_of_the_smallest_snap() {
        assert_lines_are_right(|id| id.kind.is_post() || (id.kind, id.size) == (Kind::Snap, SectorSize::KiB2));
    }

    #[test]
    #[ignore = "skipped: slow"]
    fn slow_the_table_has_every_circuits_outline() {
        assert_lines_are_right(|_| true);
    }
}
