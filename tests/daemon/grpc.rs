//! The cuzk.v1 calls.

use std::time::Duration;

use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use self::proto::await_proof_response::Status as Outcome;
use self::proto::proving_engine_client::ProvingEngineClient;
use self::proto::*;
use crate::deadline::{DEADLINE, in_time, wait_until};
use crate::faulty_disk::BASES;
use crate::support::{Daemon, assert_upstream_accepts, decoded, read_json};
use crate::wire::{Connection, method};

#[allow(clippy::enum_variant_names, dead_code, reason = "generated")]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/cuzk.v1.rs"));
}

/// Each call on this channel has a deadline. Waiting for a stream's messages needs one of its own.
pub async fn channel(daemon: &Daemon) -> Channel {
    let endpoint = Endpoint::from_shared(daemon.address.clone()).unwrap();
    endpoint.connect_timeout(DEADLINE).timeout(DEADLINE).connect().await.unwrap()
}

/// A request file as Curio would send it. The `request_id` is always the same.
pub fn submission(kind: ProofKind, path: &str) -> SubmitProofRequest {
    let file = read_json(path);
    let bytes = |name: &str| decoded(&file[name]).remove(0);
    SubmitProofRequest {
        request_id: "same\nid".into(),
        proof_kind: kind.into(),
        registered_proof: file["RegisteredProof"].as_u64().unwrap(),
        miner_id: 1000,
        vanilla_proofs: decoded(&file["VanillaProofs"]),
        randomness: bytes("Randomness"),
        comm_r_old: bytes("CommROld"),
        comm_r_new: bytes("CommRNew"),
        comm_d_new: bytes("CommDNew"),
        ..Default::default()
    }
}

pub fn to_prove(submit: SubmitProofRequest) -> ProveRequest {
    ProveRequest { submit: Some(submit) }
}

#[tokio::test]
async fn equal_ids_get_their_own_proofs_while_bad_requests_fail_beside_them() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let mut jobs = Vec::new();
    for path in [1, 2].map(|seed| daemon.scratch.request("wpost-2k", seed, &[])) {
        jobs.push((
            client.submit_proof(submission(ProofKind::WindowPostPartition, &path)).await.unwrap().into_inner().job_id,
            path,
        ));
    }

    // Larger than gRPC's usual limit, as a 32 GiB request is.
    let garbage = SubmitProofRequest { proof_kind: 1, vanilla_proof: vec![b'['; 60 << 20], ..Default::default() };
    let no_parameters = submission(ProofKind::WinningPost, &daemon.scratch.request("winning-64g", 1, &[]));
    let result = client.prove(to_prove(garbage)).await.unwrap().into_inner().result.unwrap();
    assert!(
        result.status() == Outcome::Failed && result.error_message.starts_with("bad input: the SectorNum"),
        "{result:?}"
    );
    let refusal = client.prove(to_prove(no_parameters)).await.unwrap_err();
    assert!(
        refusal.code() == Code::FailedPrecondition && refusal.message().contains("winning-64g has no parameters"),
        "{refusal}"
    );
    assert_eq!(client.prove(ProveRequest { submit: None }).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(client.submit_proof(SubmitProofRequest::default()).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(
        client.await_proof(AwaitProofRequest { job_id: "same\nid".into(), timeout_ms: 0 }).await.unwrap_err().code(),
        Code::NotFound
    );

    for (job_id, path) in jobs {
        let result = client.await_proof(AwaitProofRequest { job_id, timeout_ms: 0 }).await.unwrap().into_inner();
        assert!(
            result.status() == Outcome::Completed
                && result.total_ms >= result.gpu_compute_ms
                && result.gpu_compute_ms > 0
        );
        assert_upstream_accepts(&path, "1000", &daemon.scratch.write("proof", result.proof));
    }
    let status = client.get_status(GetStatusRequest {}).await.unwrap().into_inner();
    assert_eq!((status.total_proofs_completed, status.total_proofs_failed, status.test_params_allowed), (2, 2, true));
    assert!(status.loaded_srs[0].circuit_id == "wpost-2k" && status.loaded_srs[0].test_params);
    let metrics = client.get_metrics(GetMetricsRequest {}).await.unwrap().into_inner().prometheus_text;
    for line in [
        "cuzk_proofs_completed_total 2",
        "cuzk_proofs_failed{proof_kind=\"porep_c2\"} 1",
        "cuzk_proof_duration_seconds_count{proof_kind=\"window_post\"} 2",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    assert!(daemon.log().contains(r#""same\nid""#), "{}", daemon.log());
}

#[tokio::test]
async fn waits_time_out_and_jobs_are_cancelled() {
    let (daemon, mut hold) = Daemon::holding_jobs("", "wpost-2k");
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let submit = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    let job_id = client.submit_proof(submit.clone()).await.unwrap().into_inner().job_id;
    let briefly = AwaitProofRequest { job_id: job_id.clone(), timeout_ms: 1 };
    assert_eq!(client.await_proof(briefly.clone()).await.unwrap().get_ref().status(), Outcome::Timeout);
    daemon.await_job("loading");
    assert!(!client.cancel_proof(CancelProofRequest { job_id }).await.unwrap().get_ref().was_running);
    assert_eq!(client.await_proof(briefly).await.unwrap().get_ref().status(), Outcome::Cancelled);
    hold.release();

    let (daemon, file) = Daemon::on_faulty_disk(&["wpost-2k"]);
    file.set("hang", BASES);
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let job_id = client.submit_proof(submit).await.unwrap().into_inner().job_id;
    daemon.await_job("proving");
    let queues = client.get_status(GetStatusRequest {}).await.unwrap().into_inner().queues;
    assert!(queues.iter().any(|queue| queue.proof_kind == "window-post" && queue.in_progress == 1), "{queues:?}");
    assert!(client.cancel_proof(CancelProofRequest { job_id }).await.unwrap().get_ref().was_running);
}

/// Curio never calls `CancelProof`: it only drops its call.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_dropped_call_cancels_its_job() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let submit = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    let mut caller = client.clone();
    let call = tokio::spawn(async move { caller.prove(to_prove(submit)).await });
    daemon.await_job("loading");
    call.abort();
    daemon.await_log("cancelled: by its caller");
    wait_until("the job has ended", || daemon.status().contains("0 running, 0 waiting"));
    let status = client.get_status(GetStatusRequest {}).await.unwrap().into_inner();
    assert_eq!((status.total_proofs_completed, status.total_proofs_failed), (0, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_last_proof_of_a_stopping_daemon_reaches_its_caller() {
    let (mut daemon, mut hold) = Daemon::holding_jobs("", "wpost-2k");
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let submit = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    let mut caller = client.clone();
    let call = tokio::spawn(async move { caller.prove(to_prove(submit)).await });
    daemon.await_job("loading");
    daemon.terminate();
    daemon.await_log("stopping once");
    let sealing = SubmitProofRequest { proof_kind: 1, ..Default::default() };
    assert_eq!(client.submit_proof(sealing).await.unwrap_err().code(), Code::Unavailable);
    hold.release();
    assert_eq!(in_time(call).await.unwrap().unwrap().into_inner().result.unwrap().status(), Outcome::Completed);
    daemon.await_log("stopped");
    assert!(daemon.process.wait().success());
}

#[tokio::test]
async fn circuits_are_preloaded_and_evicted() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    for expected in [false, true] {
        assert_eq!(
            client
                .preload_srs(PreloadSrsRequest { circuit_id: "wpost-2k".into() })
                .await
                .unwrap()
                .get_ref()
                .already_loaded,
            expected
        );
    }
    for expected in [true, false] {
        let evicted = client.evict_srs(EvictSrsRequest { circuit_id: "wpost-2k".into() }).await.unwrap().into_inner();
        assert_eq!((evicted.was_loaded, evicted.freed_bytes > 0), (expected, expected));
    }
    assert_eq!(
        client.preload_srs(PreloadSrsRequest { circuit_id: "wpost".into() }).await.unwrap_err().code(),
        Code::InvalidArgument
    );
}

#[tokio::test]
async fn health_and_reflection_answer() {
    use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
    use tonic_reflection::pb::v1::{
        ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
        server_reflection_request::MessageRequest,
    };

    let daemon = Daemon::with(&["wpost-2k"]);
    for service in ["", "cuzk.v1.ProvingEngine"] {
        let health =
            HealthClient::new(channel(&daemon).await).check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
    }
    let question = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut answers = ServerReflectionClient::new(channel(&daemon).await)
        .server_reflection_info(futures::stream::iter([question]))
        .await
        .unwrap()
        .into_inner();
    assert!(format!("{:?}", in_time(answers.message()).await.unwrap()).contains("cuzk.v1.ProvingEngine"));
}

#[tokio::test]
async fn messages_past_the_limits_are_refused_and_a_channel_reconnects_after_it_is_closed_as_idle() {
    let daemon = Daemon::configured("daemon.max_request_size = '1MiB'\ndaemon.idle_time = 3", &["wpost-2k"]);
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let long = SubmitProofRequest { vanilla_proof: vec![0; 2 << 20], ..Default::default() };
    let many = SubmitProofRequest { vanilla_proofs: vec![Vec::new(); 10_001], ..Default::default() };
    for (submit, words) in [(long, "daemon.max_request_size"), (many, "10001 vanilla proofs")] {
        let refusal = client.prove(to_prove(submit)).await.unwrap_err();
        assert!(refusal.code() == Code::OutOfRange && refusal.message().contains(words), "{refusal}");
    }
    client.get_status(GetStatusRequest {}).await.unwrap();
    let mut watcher = Connection::to(&daemon);
    in_time(async {
        while !watcher.call::<String>(method::METRICS, ()).contains("\noutrigger_connections 1\n") {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    assert_eq!(client.get_status(GetStatusRequest {}).await.unwrap().get_ref().total_proofs_failed, 0);
}

#[tokio::test]
async fn health_reports_not_serving_while_the_daemon_drains() {
    use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let submit = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    ProvingEngineClient::new(channel(&daemon).await).submit_proof(submit).await.unwrap();
    let mut health = HealthClient::new(channel(&daemon).await);
    let mut changes = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(in_time(changes.message()).await.unwrap().unwrap().status(), ServingStatus::Serving);
    daemon.terminate();
    assert_eq!(in_time(changes.message()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[tokio::test]
async fn calls_that_time_out_while_the_daemon_is_paused_do_not_cancel_the_post_beside_them() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let post = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    let client = ProvingEngineClient::new(channel(&daemon).await);
    client.clone().get_status(GetStatusRequest {}).await.unwrap();
    daemon.signal(nix::sys::signal::Signal::SIGSTOP);
    let mut poster = client.clone();
    let post = tokio::spawn(async move { poster.prove(to_prove(post)).await });
    let time_out = async |_| {
        let call = async { client.clone().get_status(GetStatusRequest {}).await };
        tokio::time::timeout(std::time::Duration::from_millis(200), call).await.unwrap_err()
    };
    // The second round gives the client the time to send the first round's resets.
    for _ in 0..2 {
        futures::future::join_all((0..100).map(time_out)).await;
    }
    daemon.signal(nix::sys::signal::Signal::SIGCONT);
    assert_eq!(post.await.unwrap().unwrap().into_inner().result.unwrap().status(), Outcome::Completed);
}
