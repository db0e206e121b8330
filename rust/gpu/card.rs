//! A card as the engine's back end.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::device::Gpu;
use super::host_memory::HostMemory;
use super::prover::{DeviceCircuit, GpuProver};
use super::query::{self, DeviceQuery};
use super::quotient::Quotient;
use super::solver::DeviceSolver;
use super::task_sums::TaskSums;
use super::workspace::WorkspaceLayout;
use crate::backend::{Backend, Bases, CacheMemory, Deferred, DeviceReport, Needs, Prover};
use crate::failure::Result;
use crate::groth16::{Msm, PerMsm};
use crate::r1cs::Template;

/// CUDA rounds a large allocation up to 2 MiB.
const ROUNDING_BYTES: usize = 20 << 20;

pub struct Card {
    gpu: Gpu,
    host: Rc<RefCell<HostMemory>>,
}

impl Card {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), host: Rc::new(RefCell::new(HostMemory::new(gpu)?)) })
    }
}

/// A circuit's needs are the same on every card, so the daemon can compute them without asking a worker.
pub fn needs(template: &Template, Bases { source, segments }: &Bases) -> Needs {
    let queries = Msm::OF_WITNESS.map(|msm| DeviceQuery::bytes(msm.query(template, source.basis), msm.point_bytes()));
    let matrices = Quotient::bytes(template) + DeviceSolver::bytes(template);
    Needs {
        tables: (matrices + queries.iter().sum::<usize>() + TaskSums::BYTES + ROUNDING_BYTES) as u64,
        workspace: WorkspaceLayout::of(template, source.basis, *segments).needs(),
        segments: *segments,
        segment_sizes: segments.sizes(),
        is_dense: PerMsm::new(|msm| msm == Msm::H || query::is_dense(msm.query(template, source.basis))),
    }
}

impl Backend for Card {
    fn report(&self) -> Result<DeviceReport> {
        self.gpu.report()
    }

    fn needs(&self, template: &Template, bases: &Bases) -> Needs {
        needs(template, bases)
    }

    fn load(&self, template: &Arc<Template>, bases: &Bases, cache: &Arc<CacheMemory>) -> Result<Box<dyn Prover>> {
        let make_tables = {
            let gpu = self.gpu.clone();
            let template = template.clone();
            let bases = bases.clone();
            let cache = cache.clone();
            move || DeviceCircuit::new(&gpu, &template, bases, cache)
        };
        let gpu = self.gpu.clone();
        let host = self.host.clone();
        Ok(Deferred::spawn(make_tables, |circuit| Ok(Box::new(GpuProver::new(gpu, host, circuit)))))
    }

    fn release_buffers(&self, unpinned: &[usize]) -> Result<()> {
        self.gpu.driver.await_uploads()?;
        unpinned.iter().for_each(|&buffer| self.host.borrow_mut().unpin(buffer));
        Ok(())
    }
}
