//! What a card keeps of one circuit, apart from the workspace.

use crate::failure::Result;
use crate::gpu::device::Gpu;
use crate::gpu::query::DeviceQuery;
use crate::gpu::quotient::Quotient;
use crate::gpu::store::Store;
use crate::gpu::workspace::WorkspaceLayout;
use crate::groth16::{BaseFile, Msm};
use crate::r1cs::{Layout, Template};

pub struct DeviceCircuit {
    pub witness_layout: Layout,
    pub workspace_layout: WorkspaceLayout,
    pub quotient: Quotient,
    pub queries: Queries,
    pub store: Store,
}

/// The queries of the three MSMs whose scalars are the witness's variables.
pub struct Queries {
    l: DeviceQuery,
    a: DeviceQuery,
    b: DeviceQuery,
}

impl Queries {
    pub fn of(&self, msm: Msm) -> &DeviceQuery {
        match msm {
            Msm::H => unreachable!("the scalars of H are not variables"),
            Msm::L => &self.l,
            Msm::A => &self.a,
            Msm::B => &self.b,
        }
    }
}

impl DeviceCircuit {
    /// Uploads the circuit's tables, and allocates room for the bases, which are loaded later.
    pub fn new(gpu: &Gpu, template: &Template, file: BaseFile, resident_bytes: u64) -> Result<Self> {
        let basis = file.basis();
        let witness_layout = template.layout();
        let workspace_layout = WorkspaceLayout::of(template, basis);
        let query = |msm: Msm| DeviceQuery::new(gpu, msm.query(template, basis), witness_layout);
        let queries = Queries { l: query(Msm::L)?, a: query(Msm::A)?, b: query(Msm::B)? };
        let indices_to_gather = |msm: Msm| {
            let is_sparse = msm != Msm::H && !queries.of(msm).is_dense();
            is_sparse.then(|| msm.query(template, basis).wide_indices())
        };
        let store = Store::new(gpu, template, file, workspace_layout.segment_bytes, resident_bytes, indices_to_gather)?;
        let quotient = Quotient::new(gpu, template, basis, store.h_order())?;
        Ok(Self { witness_layout, workspace_layout, quotient, queries, store })
    }
}
