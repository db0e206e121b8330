//! A file that hangs before its circuit has been loaded holds up only that circuit, and is named.

use tokio::time::Instant;

use super::host::Host;
use super::*;
use crate::filecoin::Kind::*;

fn stalled_paths(status: &Status) -> Vec<&str> {
    status.files.iter().filter(|file| file.stalled_seconds.is_some()).map(|file| file.path.as_str()).collect()
}

fn reason(host: &Host, kind: Kind) -> Option<String> {
    host.engine.status().readiness.remove(&circuit(kind).to_string()).unwrap().reason
}

#[tokio::test(start_paused = true)]
async fn a_key_that_hangs_from_the_start_is_named_and_files_that_arrive_later_are_found() {
    let mut host = Host::new(24, 128);
    host.stepped.hang_paths_with(Some("snap.vk"));
    host.stepped.files.folder().missing = vec![WindowPoSt];
    let waiting = host.submit(Snap);
    let engine = host.engine.clone();
    host.stepped.drive(engine.preload_all([Snap, WinningPoSt].map(circuit).into())).await;
    host.prove(PoRep).await;
    assert_eq!(stalled_paths(&engine.status()), ["snap.vk"]);
    assert_eq!(reason(&host, Snap).unwrap(), "a read of snap.vk has stalled");

    host.stepped.files.folder().missing.clear();
    host.stepped.until(|status| status.readiness["wpost-2k"].ready).await;
    host.prove(WindowPoSt).await;

    host.stepped.hang_paths_with(None);
    host.await_proof(&waiting).await;
    assert!(stalled_paths(&engine.status()).is_empty() && reason(&host, Snap).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_hung_folder_of_prepared_files_is_named_and_every_circuit_proves_from_its_params() {
    for hangs_from_the_start in [true, false] {
        let mut host = Host::new(80, 128);
        if !hangs_from_the_start {
            host.prove(PoRep).await;
        }
        host.stepped.hang_paths_with(Some(".prepared"));
        for kind in Kind::ALL {
            host.prove(kind).await;
        }
        let status = host.engine.status();
        let stalled = stalled_paths(&status);
        assert!(stalled.contains(&"porep.prepared") && stalled.iter().all(|path| path.ends_with(".prepared")));
        assert_eq!(status.unready_reasons, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_circuit_keeps_its_memory_and_no_other_kind_waits_for_it() {
    for (hung, other) in [(PoRep, WindowPoSt), (WindowPoSt, PoRep), (PoRep, Snap)] {
        // Every circuit gets a compact workspace, and the budget has little more than the least for all four.
        let mut host = Host::new(9, 20);
        host.prove(hung).await;
        host.stepped.hung_files = Some(hung);
        let waiting = [(); 5].map(|()| host.submit(hung));
        host.stepped.until(|status| in_phase(status, Phase::Proving) > 0 && !stalled_paths(status).is_empty()).await;

        let (began, job) = (Instant::now(), host.submit(other));
        host.stepped.until(|status| status.jobs.iter().any(|it| it.id == job && it.phase == Phase::Proving)).await;
        assert!(began.elapsed() < Duration::from_secs(2), "{:?}", began.elapsed());
        host.await_proof(&job).await;
        assert!(in_phase(&host.engine.status(), Phase::Proving) > 0);
        host.stepped.hung_files = None;
        for job in waiting {
            host.await_proof(&job).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_proves_though_its_saved_template_or_the_aggregation_key_hangs() {
    let mut host = Host::new(80, 128);
    host.stepped.hang_paths_with(Some(".template"));
    let jobs = [PoRep, Snap].map(|kind| host.submit(kind));
    for job in jobs {
        host.await_proof(&job).await;
    }
    assert_eq!(stalled_paths(&host.engine.status()), ["porep.template", "snap.template"]);

    host.stepped.hang_paths_with(Some(".srs"));
    let owner = host.engine.shared.circuits.owner(circuit(PoRep)).clone();
    let error = host.stepped.drive(owner.aggregator(13)).await.err().unwrap();
    assert_eq!((&*error.message, reason(&host, PoRep)), ("a read of porep.srs has stalled", None));
}
