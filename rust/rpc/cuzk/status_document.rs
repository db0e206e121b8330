//! cuzk's `GET /status`, with its keys.

use serde_json::{Map, Value, json};

use super::kind_name;
use crate::engine::status::{JobStatus, PartitionStatus, Phase, Status, Totals};

pub fn status_document(status: &Status) -> Value {
    let in_phase = |phase| status.jobs.iter().filter(|job| job.phase == phase).count();
    let by_kind = |count: fn(&Totals) -> u64| {
        status
            .totals
            .iter()
            .map(|(&kind, totals)| (kind_name(kind).into(), count(totals).into()))
            .collect::<Map<_, _>>()
    };
    let workers = status.devices.iter().enumerate().map(|(index, device)| {
        json!({
            "worker_id": index,
            "gpu_ordinal": device.ordinal,
            "state": if device.job.is_some() { "proving" } else { "idle" },
            "current_job": device.job,
            "current_partition": device.partition,
            "busy_secs": device.task_seconds,
        })
    });
    let srs = status.circuits.iter().filter(|circuit| circuit.devices > 0).map(|circuit| {
        json!({"circuit_id": circuit.id, "bytes": circuit.bytes, "last_used_secs_ago": circuit.idle_seconds, "evictable": circuit.evictable})
    });
    let memory = &status.memory;
    let (waiting, _) = status.count_jobs(|_| true);
    json!({
        "uptime_secs": status.uptime_seconds,
        "test_params_allowed": status.test_params_allowed,
        "memory": {"total_bytes": memory.host_total_bytes, "used_bytes": memory.resident_bytes, "available_bytes": memory.host_available_bytes},
        "synthesis": {"max_concurrent": status.synthesis_threads, "active": in_phase(Phase::Synthesizing)},
        "pipelines": status.jobs.iter().map(|job| pipeline(status, job)).collect::<Vec<_>>(),
        "gpu_workers": workers.collect::<Vec<_>>(),
        "allocations": {"srs": srs.collect::<Vec<_>>(), "pce": []},
        "counters": {
            "total_completed": status.total(|totals| totals.completed),
            "total_failed": status.total(|totals| totals.failed),
            "completed_by_kind": by_kind(|totals| totals.completed),
            "failed_by_kind": by_kind(|totals| totals.failed),
            "queue_depth": waiting,
        },
        "buffers": {"synth_in_flight": in_phase(Phase::Synthesizing), "provers_in_flight": in_phase(Phase::Proving), "aux_in_flight": 0, "shells_in_flight": 0, "pending_handles": 0},
    })
}

fn pipeline(status: &Status, job: &JobStatus) -> Value {
    let ms = |seconds: Option<f64>| seconds.map(|seconds| (seconds * 1e3) as u64);
    let describe = |index: usize, partition: &PartitionStatus| {
        let is_on_device =
            status.devices.iter().any(|device| device.job.as_ref() == Some(&job.id) && device.partition == Some(index));
        let state = match (partition.synthesis_seconds, partition.device_seconds) {
            (_, Some(_)) => "done",
            _ if is_on_device => "gpu",
            (Some(_), _) => "synth_done",
            _ if job.phase == Phase::Synthesizing => "synthesizing",
            _ => "pending",
        };
        json!({"index": index, "state": state, "synth_ms": ms(partition.synthesis_seconds), "gpu_ms": ms(partition.device_seconds)})
    };
    json!({
        "job_id": job.id,
        "proof_kind": kind_name(job.kind),
        "started_secs_ago": job.age_seconds,
        "total_partitions": job.partitions.len(),
        "partitions_done": job.partitions_done(),
        "partitions": job.partitions.iter().enumerate().map(|(index, partition)| describe(index, partition)).collect::<Vec<_>>(),
    })
}
