//! A file of bases by its path and its format: how to open it, and how to decode what was read from it.

use std::path::PathBuf;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{BaseFile, Basis, Piece, Point, params, prepared};
use crate::failure::Result;
use crate::r1cs::Template;

/// Where a circuit's bases come from. The basis tells the file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub basis: Basis,
    pub path: PathBuf,
}

impl Source {
    /// Decodes a piece from its bytes in the file. `P` must be its MSM's group.
    pub fn decode<P: Point>(&self, piece: &Piece, bytes: &[u8], out: &mut [P::Affine]) -> Result<()> {
        let path = self.path.display();
        let name = piece.msm.bases_name(self.basis);
        let points = out.par_iter_mut().zip(bytes.par_chunks(P::BYTES)).zip(piece.points.clone());
        points.try_for_each(|((point, bytes), index)| {
            *point = P::decode(bytes, self.basis.encoding()).ok_or_else(|| {
                failure!(Parameters, "{path} is damaged: point {index} of its {name} vector is not on the curve")
            })?;
            Ok(())
        })
    }
}

impl BaseFile {
    /// Fails unless the file's lengths fit the circuit.
    pub fn open(source: &Source, template: &Template) -> Result<Self> {
        match source.basis {
            Basis::Coefficient => params::open(&source.path, template),
            Basis::Evaluation => prepared::open(&source.path).and_then(|(file, _)| file.checked_against(template)),
        }
    }
}
