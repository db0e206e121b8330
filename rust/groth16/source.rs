//! Opens a file of bases with the reader of its format.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{BaseFile, Basis, params, prepared};
use crate::failure::Result;
use crate::r1cs::Template;

/// Where a circuit's bases come from. The basis tells the file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub basis: Basis,
    pub path: PathBuf,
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
