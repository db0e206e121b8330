//! The eight calls of `cuzk.v1.ProvingEngine`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tonic::{Code, Response};

use super::proto::await_proof_response::Status as Outcome;
use super::proto::proving_engine_server::ProvingEngine;
use super::proto::*;
use super::{kind_name, kind_of};
use crate::engine::{self, Caller, Proof, Upload};
use crate::failure::{Cause, Failure};
use crate::filecoin::{Kind, Request};
use crate::rpc::Server;
use crate::rpc::listener::Peer;
use crate::rpc::metrics::metrics;

/// Stock Curio has five attempts for a WindowPoSt, within a deadline of half an hour. Each waits out trouble for this long,
/// so that together they span the deadline, and another node can take one.
const PATIENCE: Duration = Duration::from_secs(6 * 60);

type Call<T> = tonic::Request<T>;
type Answer<T> = Result<Response<T>, tonic::Status>;

/// It serves one call.
pub struct Service {
    pub server: Arc<Server>,
    pub peer: Peer,
    /// `None` unless the call is for a proof.
    pub upload: Mutex<Option<Upload>>,
}

impl From<Failure> for tonic::Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.cause {
            Cause::Input => Code::InvalidArgument,
            Cause::Parameters => Code::FailedPrecondition,
            Cause::Device | Cause::Stopping => Code::Unavailable,
            Cause::Busy | Cause::Memory => Code::ResourceExhausted,
            Cause::Cancelled => Code::Cancelled,
            Cause::Internal => Code::Internal,
            Cause::UnknownJob => Code::NotFound,
        };
        Self::new(code, failure.to_string())
    }
}

/// Stock Curio makes all its attempts at a PoSt with no pause, so each of this protocol's PoSts is persistent.
fn to_request(submit: SubmitProofRequest, service: &Service) -> Result<(Caller, Request), Failure> {
    let priority = match submit.priority() {
        Priority::Low => engine::Priority::Low,
        Priority::Unspecified | Priority::Normal => engine::Priority::Normal,
        Priority::High => engine::Priority::High,
        Priority::Critical => engine::Priority::Critical,
    };
    let kind = kind_of(submit.proof_kind());
    let kind = kind.ok_or_else(|| failure!(Input, "proof_kind is {}, not 1 to 4", submit.proof_kind))?;
    let vanilla_proofs = if kind == Kind::PoRep { Vec::new() } else { submit.vanilla_proofs };
    // cuzk has a field for one vanilla proof and another for several. The first counts only if the second is empty.
    let single = Some(submit.vanilla_proof).filter(|single| vanilla_proofs.is_empty() && !single.is_empty());
    let request = Request {
        kind,
        registered_proof: Some(submit.registered_proof),
        sector_size: submit.sector_size,
        miner: submit.miner_id,
        sector: submit.sector_number,
        vanilla_proofs: vanilla_proofs.into_iter().chain(single).map(Into::into).collect(),
        randomness: submit.randomness.into(),
        partition_index: submit.partition_index,
        comm_r_old: submit.comm_r_old.into(),
        comm_r_new: submit.comm_r_new.into(),
        comm_d_new: submit.comm_d_new.into(),
        is_bare: false,
    };
    let upload = service.upload.lock().expect("holders do not panic").take();
    let (patience, sender) = (kind.is_post().then_some(PATIENCE), service.peer.sender().to_string());
    Ok((
        Caller { priority, is_persistent: true, patience, sender, upload, ..submit.request_id.as_str().into() },
        request,
    ))
}

/// A job that failed is reported in the response. The call itself fails only if there is no job: because none was
/// admitted, or because the id is unknown.
fn to_response(job_id: String, outcome: Result<Option<Proof>, Failure>) -> Result<AwaitProofResponse, Failure> {
    let ended = |status: Outcome, error_message| AwaitProofResponse {
        job_id,
        status: status.into(),
        error_message,
        ..Default::default()
    };
    match outcome {
        Ok(Some(proof)) => {
            let ms =
                |stages: &[&str]| stages.iter().map(|stage| proof.time(stage)).sum::<Duration>().as_millis() as u64;
            Ok(AwaitProofResponse {
                status: Outcome::Completed.into(),
                error_message: String::new(),
                queue_wait_ms: ms(&["queue"]),
                srs_load_ms: ms(&["load"]),
                synthesis_ms: ms(&["read", "check", "synthesis"]),
                gpu_compute_ms: ms(&["device"]),
                total_ms: ms(&["total"]),
                job_id: proof.job_id,
                proof: proof.bytes,
            })
        }
        Ok(None) => Ok(ended(Outcome::Timeout, String::new())),
        Err(failure) => match failure.cause {
            Cause::Busy | Cause::UnknownJob | Cause::Stopping => Err(failure),
            Cause::Cancelled => Ok(ended(Outcome::Cancelled, failure.to_string())),
            _ => Ok(ended(Outcome::Failed, failure.to_string())),
        },
    }
}

#[tonic::async_trait]
impl ProvingEngine for Service {
    async fn submit_proof(&self, call: Call<SubmitProofRequest>) -> Answer<SubmitProofResponse> {
        let (caller, request) = to_request(call.into_inner(), self)?;
        let receipt = self.server.engine.submit(caller, request)?;
        Ok(Response::new(SubmitProofResponse {
            job_id: receipt.job_id,
            queue_position: receipt.jobs_ahead,
            assigned_gpu: String::new(),
        }))
    }

    async fn await_proof(&self, call: Call<AwaitProofRequest>) -> Answer<AwaitProofResponse> {
        let AwaitProofRequest { job_id, timeout_ms } = call.into_inner();
        let outcome = self.server.wait(self.peer, &job_id, timeout_ms).await;
        Ok(Response::new(to_response(job_id, outcome)?))
    }

    async fn prove(&self, call: Call<ProveRequest>) -> Answer<ProveResponse> {
        let (caller, request) =
            to_request(call.into_inner().submit.ok_or_else(|| failure!(Input, "submit is missing"))?, self)?;
        let outcome = self.server.engine.prove(caller, request).await.map(Some);
        Ok(Response::new(ProveResponse { result: Some(to_response(String::new(), outcome)?) }))
    }

    async fn cancel_proof(&self, call: Call<CancelProofRequest>) -> Answer<CancelProofResponse> {
        Ok(Response::new(CancelProofResponse {
            was_running: self.server.cancel(self.peer, &call.get_ref().job_id).await?,
        }))
    }

    async fn get_status(&self, _: Call<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let status = self.server.engine.status();
        let gpus = status.devices.iter().map(|device| GpuStatus {
            ordinal: device.ordinal as u32,
            name: device.name.clone(),
            vram_total_bytes: device.total_bytes,
            vram_free_bytes: device.free_bytes,
            current_job_id: device.job.clone().unwrap_or_default(),
            current_proof_kind: device.kind.map(kind_name).unwrap_or_default().into(),
        });
        let loaded_srs = status.circuits.iter().map(|circuit| SrsStatus {
            circuit_id: circuit.id.clone(),
            tier: if circuit.devices > 0 { srs_status::Tier::Hot } else { srs_status::Tier::Cold }.into(),
            size_bytes: circuit.bytes,
            ref_count: circuit.jobs as u32,
            test_params: circuit.test_params,
        });
        let queues = Kind::ALL.map(|kind| {
            let (waiting, running) = status.count_jobs(|job| job.kind == kind);
            QueueStatus { proof_kind: kind_name(kind).into(), pending: waiting as u32, in_progress: running as u32 }
        });
        Ok(Response::new(GetStatusResponse {
            gpus: gpus.collect(),
            loaded_srs: loaded_srs.collect(),
            queues: queues.into(),
            total_proofs_completed: status.total(|totals| totals.completed),
            total_proofs_failed: status.total(|totals| totals.failed),
            uptime_seconds: status.uptime_seconds as u64,
            pinned_memory_bytes: status.circuits.iter().map(|circuit| circuit.host_bytes).sum(),
            pinned_memory_limit_bytes: status.memory.budget_bytes,
            test_params_allowed: status.test_params_allowed,
        }))
    }

    async fn get_metrics(&self, _: Call<GetMetricsRequest>) -> Answer<GetMetricsResponse> {
        Ok(Response::new(GetMetricsResponse { prometheus_text: metrics(&self.server) }))
    }

    async fn preload_srs(&self, call: Call<PreloadSrsRequest>) -> Answer<PreloadSrsResponse> {
        let began = Instant::now();
        let already_loaded = self.server.preload(self.peer, call.get_ref().circuit_id.parse()?).await?;
        Ok(Response::new(PreloadSrsResponse { already_loaded, load_time_ms: began.elapsed().as_millis() as u64 }))
    }

    async fn evict_srs(&self, call: Call<EvictSrsRequest>) -> Answer<EvictSrsResponse> {
        let freed_bytes = self.server.evict(self.peer, call.get_ref().circuit_id.parse()?).await?;
        Ok(Response::new(EvictSrsResponse { was_loaded: freed_bytes > 0, freed_bytes }))
    }
}
