//! `outrigger status`: what a daemon is doing.

use std::io::IsTerminal;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;

use crate::cli::arguments::ConnectFlags;
use crate::cli::process::block_on;
use crate::cli::terminal::printing;
use crate::engine::status::{
    BackupTotals, CircuitStatus, Cost, DeviceStatus, FailureStatus, FileStatus, JobStatus, PlacementStatus, Status,
};
use crate::filecoin::preparation;
use crate::gpu::sensors::{Reading, Throttle};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Options {
    /// Show the status again every second
    #[arg(long)]
    watch: bool,
    /// Print the daemon's own JSON, on one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: ConnectFlags,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let clears = options.watch && !options.json && std::io::stdout().is_terminal();
    block_on(async {
        let client = options.daemon.client().await?;
        loop {
            let text = if options.json { client.status_json().await? } else { describe(&client.status().await?) };
            println!("{}{text}", if clears { CLEAR_SCREEN } else { "" });
            if !options.watch || printing::has_failed() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    })
}

fn describe(status: &Status) -> String {
    let uptime = humantime::format_duration(Duration::from_secs(status.uptime_seconds as u64));
    let memory = &status.memory;
    let [proved, failed, cancelled] =
        [status.total(|it| it.completed), status.total(|it| it.failed), status.total(|it| it.cancelled)];
    let mut lines = vec![
        format!("up {uptime}: {proved} proved, {failed} failed, {cancelled} cancelled, {} retries", status.retries),
        format!(
            "RAM: {} in use, {} reserved of {}",
            ByteSize(memory.resident_bytes),
            ByteSize(memory.reserved_bytes),
            ByteSize(memory.budget_bytes)
        ),
    ];
    if !status.version.is_empty() {
        lines.insert(0, format!("outrigger {} on {}", status.version, status.host));
    }
    lines.extend(describe_readiness(status));
    lines.extend(status.stopping.then(|| "STOPPING: only PoSts are admitted".into()));
    let BackupTotals { started, won } = status.cpu_backups;
    lines.extend(
        (started > 0).then(|| format!("CPU BACKUP: it began {started} WinningPoSts, and finished {won} first")),
    );
    lines.extend(status.test_params_allowed.then(|| "TEST PARAMETERS are allowed".into()));
    lines.extend(
        status.damaged_files().map(|circuit| format!("DAMAGED: the parameter file of {circuit} is not mainnet's")),
    );
    lines.extend(
        status.prepared_errors.values().map(|error| format!("UNUSABLE: {error} (`outrigger doctor` says what to do)")),
    );
    lines.extend(status.files.iter().flat_map(describe_file_trouble));
    lines.extend(status.circuits.iter().map(|it| describe_circuit(it, status.prepared_errors.contains_key(&it.id))));
    lines.extend((!status.costs.is_empty()).then(|| "\nover the last day, or since the start:".into()));
    lines.extend(status.costs.iter().map(|(kind, cost)| format!("  {:8} {}", kind.name(), describe_cost(cost))));
    lines.extend(status.devices.iter().enumerate().flat_map(|(index, device)| describe_device(index, device)));
    let (waiting, running) = status.count_jobs(|_| true);
    lines.push(format!("\njobs: {running} running, {waiting} waiting, {} arriving", status.uploads));
    lines.extend(status.jobs.iter().map(describe_job));
    lines.extend((!status.failures.is_empty()).then(|| "\nthe latest failures:".into()));
    lines.extend(status.failures.iter().map(describe_failure));
    lines.join("\n")
}

fn describe_readiness(status: &Status) -> Vec<String> {
    let reasons = &status.unready_reasons;
    let mut lines: Vec<String> = reasons.iter().map(|reason| format!("NOT READY: {reason}")).collect();
    let mut ready = Vec::new();
    for (id, circuit) in status.circuits_in_use() {
        match circuit.reason.as_ref().map(|reason| format!("{id}: {reason}")) {
            None => ready.push(id.as_str()),
            Some(line) if status.stopping || reasons.contains(&line) => {}
            Some(line) => lines.push(format!("CANNOT PROVE {line}")),
        }
    }
    lines.extend((!ready.is_empty()).then(|| format!("can prove: {}", ready.join(" "))));
    lines
}

fn describe_file_trouble(
    FileStatus { path, failed_reads, last_failure, stalled_seconds, .. }: &FileStatus,
) -> Vec<String> {
    let stall = stalled_seconds.map(|seconds| format!("STALLED: a read of {path} has lasted {seconds:.0} s"));
    let failure = last_failure.as_ref().map(|last| format!("FAILED READS: {failed_reads}; the last: {last}"));
    stall.into_iter().chain(failure).collect()
}

fn describe_circuit(CircuitStatus { id, prepared, .. }: &CircuitStatus, has_bad_prepared_file: bool) -> String {
    match id.parse() {
        _ if *prepared && has_bad_prepared_file => format!("{id}: CANNOT BE LOADED again, since it has no other file"),
        _ if *prepared => format!("{id}: prepared"),
        Ok(circuit) if !has_bad_prepared_file => format!("{id}: not prepared; {}", preparation::advice(circuit)),
        _ => format!("{id}: not prepared"),
    }
}

fn describe_device(index: usize, device: &DeviceStatus) -> Vec<String> {
    let state = match &device.job {
        _ if device.benched => "BENCHED".into(),
        Some(job) => format!("proving {job}"),
        None => "idle".into(),
    };
    let mut lines = vec![format!("\ndevice {index}: {}, {state}", device.name)];
    if let Some(uuid) = &device.uuid {
        let [free, total] = [device.free_bytes, device.total_bytes].map(ByteSize);
        lines.push(format!("  card {} ({uuid}), {free} of {total} free", device.ordinal));
    }
    lines.extend(device.sensors.as_ref().map(|reading| format!("  {}", describe_sensors(reading))));
    let faults = device.fault_count();
    lines.extend(device.last_fault.as_ref().map(|last| format!("  faults: {faults}; the last: {last}")));
    lines.extend(device.placements.iter().map(|place| format!("  {}: {}", place.circuit, describe_placement(place))));
    lines
}

fn describe_cost(Cost { proofs_per_hour, device_seconds, joules, more_per_day }: &Cost) -> String {
    let energy = joules.map_or(String::new(), |joules| format!(" and {joules:.0} J"));
    format!(
        "{proofs_per_hour:.1} an hour; one takes {device_seconds:.2} s of a device{energy}; {more_per_day} more a day would fit"
    )
}

fn describe_sensors(reading: &Reading) -> String {
    let throttle = |cause: &Throttle| match cause {
        Throttle::PowerLimit => "at its power limit".into(),
        _ => format!("THROTTLED by {}", cause.name()),
    };
    let link = reading.pcie_link.zip(reading.best_pcie_link).map(|(link, best)| match link == best {
        true => format!("PCIe {link}"),
        false => format!("PCIe {link} (at best {best})"),
    });
    let parts = [reading.celsius.map(|it| format!("{it} °C")), reading.watts.map(|it| format!("{it:.0} W")), link];
    parts
        .into_iter()
        .flatten()
        .chain(reading.throttled_by.iter().flatten().map(throttle))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Where a circuit's parameters are, in words.
pub fn describe_placement(place: &PlacementStatus) -> String {
    let (Some(pinned), Some(file)) = (place.pinned_bytes, place.file_bytes()) else { return "loading".into() };
    let places = [(place.resident_bytes, "on the card"), (pinned, "streamed from RAM"), (file, "read from the file")];
    let used: Vec<String> = places
        .into_iter()
        .filter(|&(bytes, _)| bytes > 0)
        .map(|(bytes, place)| format!("{} {place}", ByteSize(bytes)))
        .chain(place.compact.then(|| "compact workspace".into()))
        .collect();
    if used.is_empty() { "in RAM".into() } else { used.join(", ") }
}

/// The label comes from a caller, so it is printed with `{:?}`, which escapes the terminal's control characters.
fn describe_job(job: &JobStatus) -> String {
    let circuit = job.circuit.as_deref().unwrap_or(job.kind.name());
    let phase = format!("{:?}", job.phase).to_lowercase();
    let progress = format!("{}/{}", job.partitions_done(), job.partitions.len());
    let JobStatus { id, subject, age_seconds, label, .. } = job;
    format!("  {id}  {circuit:12} {:24} {phase:12} {progress:>7} {age_seconds:7.1} s  {label:?}", subject.to_string())
}

fn describe_failure(FailureStatus { id, label, subject, circuit, error, seconds_ago }: &FailureStatus) -> String {
    let ago = humantime::format_duration(Duration::from_secs(*seconds_ago as u64));
    format!("  {id}  {circuit:12} {:24} {ago} ago  {label:?}\n    {error}", subject.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn problems_are_shown_in_capitals_and_a_label_is_escaped() {
        let streamed = json!({"circuit": "porep-32g", "resident_bytes": 1 << 30, "streamed_bytes": 3u64 << 30, "pinned_bytes": 1 << 30});
        let partitions = json!([{"device_seconds": 1.0}, {}]);
        let link = |lanes| json!({"generation": 4, "lanes": lanes});
        let sensors = json!({"celsius": 88, "watts": 301.2, "throttled_by": ["heat"], "pcie_link": link(4), "best_pcie_link": link(16)});
        let status = json!({
            "digests": {"snap-32g": "wrong", "porep-32g": "mainnet"},
            "cpu_backups": {"started": 3, "won": 2},
            "devices": [{"name": "card", "benched": true, "faults": {"crash": 5}, "last_fault": "it hangs", "placements": [streamed]}, {"sensors": sensors}],
            "costs": {"porep": {"proofs_per_hour": 90.0, "device_seconds": 5.4, "joules": 3200.4, "more_per_day": 13840}},
            "jobs": [{"id": "j-1", "label": "a\n\u{1b}[2J", "kind": "porep", "phase": "proving", "age_seconds": 2.0, "partitions": partitions}],
        });
        let text = describe(&serde_json::from_value(status).unwrap());
        for words in [
            "DAMAGED: the parameter file of snap-32g is not mainnet's\n",
            "porep    90.0 an hour; one takes 5.40 s of a device and 3200 J; 13840 more a day would fit",
            "88 °C, 301 W, PCIe 4.0 x4 (at best 4.0 x16), THROTTLED by heat",
            "device 0: card, BENCHED\n  faults: 5; the last: it hangs",
            "CPU BACKUP: it began 3 WinningPoSts, and finished 2 first",
            "porep-32g: 1.0 GiB on the card, 1.0 GiB streamed from RAM, 2.0 GiB read from the file",
            r#"1/2     2.0 s  "a\n\u{1b}[2J""#,
        ] {
            assert!(text.contains(words) && text.matches("DAMAGED").count() == 1, "{text}");
        }
    }
}
