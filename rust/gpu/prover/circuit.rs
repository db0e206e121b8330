//! What a card keeps of one circuit, apart from the workspace.

use std::sync::Arc;

use crate::backend::{Bases, CacheMemory};
use crate::failure::Result;
use crate::gpu::device::Gpu;
use crate::gpu::query::DeviceQuery;
use crate::gpu::quotient::Quotient;
use crate::gpu::solver::DeviceSolver;
use crate::gpu::store::Store;
use crate::gpu::task_sums::TaskSums;
use crate::gpu::workspace::WorkspaceLayout;
use crate::groth16::Msm;
use crate::r1cs::{Layout, Template};

pub struct DeviceCircuit {
    pub witness_layout: Layout,
    /// The layout of the witnesses that tasks bring, which are partial if there is a solver.
    pub host_layout: Layout,
    pub solver: Option<DeviceSolver>,
    pub workspace_layout: WorkspaceLayout,
    pub quotient: Quotient,
    pub queries: Queries,
    pub store: Store,
    pub sums: TaskSums,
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
    /// Makes and uploads the circuit's tables, which takes about a second for a large one.
    pub fn new(gpu: &Gpu, template: &Template, bases: Bases, cache: Arc<CacheMemory>) -> Result<Self> {
        let basis = bases.source.basis;
        let witness_layout = template.layout();
        let workspace_layout = WorkspaceLayout::of(template, basis, bases.segments);
        let query =
            |msm: Msm| DeviceQuery::new(gpu, msm.query(template, basis), witness_layout, bases.segments.full_len(msm));
        let queries = Queries { l: query(Msm::L)?, a: query(Msm::A)?, b: query(Msm::B)? };
        let indices_to_gather = |msm: Msm| {
            let is_sparse = msm != Msm::H && !queries.of(msm).is_dense();
            is_sparse.then(|| msm.query(template, basis).wide_indices())
        };
        let store = Store::new(gpu, bases, cache, indices_to_gather)?;
        let quotient = Quotient::new(gpu, template, basis)?;
        let (host_layout, solver) = (template.host_layout(), DeviceSolver::new(gpu, template)?);
        let sums = TaskSums::new(gpu)?;
        Ok(Self { witness_layout, host_layout, solver, workspace_layout, quotient, queries, store, sums })
    }

    /// About how many of `count` terms of an MSM have a scalar other than zero.
    pub fn expected_nonzero(&self, msm: Msm, count: usize) -> usize {
        if msm == Msm::H { self.quotient.expected_nonzero(count) } else { count }
    }
}
