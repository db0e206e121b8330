//! A card as the engine's back end.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use super::device::Gpu;
use super::prover::GpuProver;
use super::query::DeviceQuery;
use super::quotient::Quotient;
use super::store::segments;
use super::task_sums::TaskSums;
use super::workspace::{Workspace, WorkspaceLayout};
use crate::backend::{Backend, DeviceReport, Needs, Placement, Prover};
use crate::failure::Result;
use crate::groth16::{BaseFile, Basis, Msm, Source};
use crate::r1cs::Template;

/// CUDA rounds a large allocation up to 2 MiB.
const ROUNDING_BYTES: usize = 20 << 20;

pub struct Card {
    gpu: Gpu,
    workspace: Rc<RefCell<Workspace>>,
}

impl Card {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), workspace: Rc::new(RefCell::new(Workspace::new(gpu)?)) })
    }
}

/// A circuit's needs are the same on every card, so the daemon can compute them without asking a worker.
pub fn needs(template: &Template, basis: Basis) -> Needs {
    let workspace_layout = WorkspaceLayout::of(template, basis);
    let queries = Msm::OF_WITNESS.map(|msm| DeviceQuery::bytes(msm.query(template, basis), msm.point_bytes()));
    Needs {
        tables: (Quotient::bytes(template) + queries.iter().sum::<usize>() + TaskSums::BYTES + ROUNDING_BYTES) as u64,
        least_workspace: workspace_layout.least_bytes() as u64,
        best_workspace: workspace_layout.best_bytes() as u64,
        streaming_workspace: workspace_layout.best_streaming_bytes() as u64,
        segments: segments(template, basis, workspace_layout.segment_bytes)
            .map(|segment| segment.bytes() as u64)
            .collect(),
        h: (Msm::H.len(template, basis) * Msm::H.point_bytes()) as u64,
    }
}

impl Backend for Card {
    fn report(&self) -> Result<DeviceReport> {
        self.gpu.report()
    }

    fn needs(&self, template: &Template, basis: Basis) -> Needs {
        needs(template, basis)
    }

    fn load(
        &self,
        template: &Arc<Template>,
        source: &Source,
        placement: &Placement,
        host_copy: Option<File>,
    ) -> Result<Box<dyn Prover>> {
        let file = BaseFile::open(source, template)?;
        Ok(Box::new(GpuProver::new(&self.gpu, &self.workspace, template, file, placement, host_copy)?))
    }
}
