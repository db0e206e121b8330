//! Checks the parameter files, and where each circuit's parameters would be placed.

use std::sync::Arc;

use bytesize::ByteSize;

use super::findings::Findings;
use super::hardware::{self, OpenDevice};
use super::permissions;
use crate::backend::{Bases, Needs};
use crate::cli::commands::status::describe_placement;
use crate::cli::config::Config;
use crate::cli::config::folders::digest_cache;
use crate::cli::config::settings::{budget, settings};
use crate::cli::terminal::progress::Progress;
use crate::engine::MemoryLimits;
use crate::engine::status::{Digest, PlacementStatus, Status};
use crate::engine::{Planner, Policy, Settings};
use crate::failure::Failure;
use crate::filecoin::{CircuitId, Kind, ParamCache, preparation};
use crate::groth16::{Basis, Segments};

const FETCH_ADVICE: &str = "run `curio fetch-params 32GiB`, or name the folder in srs.param_cache";

fn refetch_advice(circuit: CircuitId) -> String {
    let size = ByteSize(circuit.size.bytes()).to_string().replace(".0 ", "");
    format!("if its permissions are right, delete the file and run `curio fetch-params {size}`")
}

/// For a host where no daemon runs.
pub fn check(findings: &mut Findings, config: &Config, devices: &[OpenDevice]) {
    let allowance = MemoryLimits::detect();
    hardware::report_memory(findings, allowance, budget(config, allowance));
    let settings = match settings(config) {
        Ok(settings) => settings,
        Err(error) => return findings.fail("parameters", error, FETCH_ADVICE),
    };
    permissions::check_service(findings, config, &settings.params);
    check_preloads(findings, config, &settings.params);
    let mut circuits = check_files(findings, &settings.params, |circuit| remembered_digest(&settings.params, circuit));
    // The daemon loads WinningPoSt first, and the other circuits get the memory that is left.
    circuits.sort_by_key(|circuit| Policy::of(circuit.kind).preload_order);
    let mut warm = vec![Vec::new(); devices.len()];
    circuits.into_iter().for_each(|circuit| forecast(findings, &settings, circuit, devices, &mut warm));
}

pub fn check_running_daemon(findings: &mut Findings, config: &Config, status: &Status) {
    let params = ParamCache {
        folder: status.param_cache.clone().into(),
        prepared_folder: status.prepared_dir.clone().map(Into::into),
        allow_test_params: status.test_params_allowed,
    };
    status.user.inspect(|&user| permissions::check_running_daemon(findings, user, config, &params));
    check_preloads(findings, config, &params);
    for circuit in check_files(findings, &params, |circuit| status.digests.get(&circuit.to_string()).copied()) {
        let id = circuit.to_string();
        // The daemon's own finding comes first, because it has read more of the prepared file than the header.
        let daemon_error = status.prepared_errors.get(&id);
        let outcome = daemon_error
            .map_or_else(|| params.open_prepared(circuit).map(drop), |error| Err(failure!(Parameters, "{error}")));
        report_prepared(findings, &params, circuit, outcome);
        let mut is_placed = false;
        for (index, device) in status.devices.iter().enumerate() {
            for place in device.placements.iter().filter(|place| place.circuit == id) {
                report_placement(findings, index, place);
                is_placed = true;
            }
        }
        if is_placed {
            continue;
        } else if circuit.kind.is_post() {
            let advice = format!("if this node proves it, run `outrigger preload {id}`, and add it to srs.preload");
            findings.warn("placement", format!("{id} is not loaded, so its first proof would wait for that"), advice);
        } else {
            findings.ok("placement", format!("{id} is not loaded yet; `outrigger preload {id}` places it now"));
        }
    }
}

fn check_preloads(findings: &mut Findings, config: &Config, params: &ParamCache) {
    for circuit in config.preload.iter().filter(|&&circuit| !params.has(circuit)) {
        findings.fail(
            &circuit.to_string(),
            "srs.preload names it, but it has no .params file, and none is prepared",
            FETCH_ADVICE,
        );
    }
}

fn remembered_digest(params: &ParamCache, circuit: CircuitId) -> Option<Digest> {
    let file = params.mainnet_file(circuit).ok()??;
    digest_cache().remembered(&file.path).map(|found| Digest::of(&file.check_digest(Ok(found))))
}

/// Returns the circuits that a daemon would accept. `digest` gives what is known of a circuit's `.params` file.
fn check_files(
    findings: &mut Findings,
    params: &ParamCache,
    digest: impl Fn(CircuitId) -> Option<Digest>,
) -> Vec<CircuitId> {
    let folder = params.folder.display();
    match std::fs::read_dir(&params.folder) {
        Err(error) => findings.fail("parameters", format!("{folder}: {error}"), "let this user read the folder"),
        Ok(_) if params.present().next().is_none() => {
            findings.fail("parameters", format!("{folder} has none"), FETCH_ADVICE)
        }
        Ok(_) => findings.ok("parameters", folder),
    }
    if let Some(problem) = params.unreachable_prepared_folder() {
        findings.warn("parameters", problem, "mount or make that folder, or correct the key");
    }
    let mut usable = Vec::new();
    for circuit in params.present() {
        let topic = circuit.to_string();
        match (params.check(circuit).map(|(key, _)| key), digest(circuit)) {
            (Err(error), _) => {
                let advice = if !params.key_path(circuit).exists() {
                    "copy the .vk file too, or run `curio fetch-params`".into()
                } else if params.read_key(circuit).is_ok() && !params.params_path(circuit).exists() {
                    preparation::remedy(params, circuit)
                } else {
                    refetch_advice(circuit)
                };
                findings.fail(&topic, error.message, advice);
                continue;
            }
            (Ok(key), _) if !key.is_mainnet => {
                findings.warn(&topic, "TEST PARAMETERS: no network accepts their proofs", FETCH_ADVICE)
            }
            (_, Some(Digest::Wrong)) => findings.fail(
                &topic,
                format!("{} is DAMAGED", params.params_path(circuit).display()),
                refetch_advice(circuit),
            ),
            (_, Some(Digest::Mainnet)) => findings.ok(&topic, "both files are mainnet's"),
            _ => findings.ok(&topic, "its key is mainnet's; `outrigger params verify` reads the large file too"),
        }
        usable.push(circuit);
    }
    usable
}

/// Reports where each device would place the circuit. For each device, `warm` lists the circuits that have been
/// forecast there before, and this adds the circuit.
fn forecast(
    findings: &mut Findings,
    settings: &Settings,
    circuit: CircuitId,
    devices: &[OpenDevice],
    warm: &mut [Vec<(CircuitId, Arc<Needs>)>],
) {
    let loaded = {
        let progress = Progress::only_on_terminal();
        progress.stage(&format!("recording {circuit}"));
        settings.params.load(circuit)
    };
    let chosen = loaded.and_then(|parameters| {
        let prepared = settings.params.open(circuit, Basis::Evaluation, &parameters);
        report_prepared(findings, &settings.params, circuit, prepared.as_ref().map(drop).map_err(Clone::clone));
        let file = prepared.or_else(|_| settings.params.open(circuit, Basis::Coefficient, &parameters))?;
        Ok((parameters.template, file.source()))
    });
    let (template, source) = match chosen {
        Ok(chosen) => chosen,
        Err(error) => return findings.fail(&circuit.to_string(), error.message, refetch_advice(circuit)),
    };
    let bases = Bases { segments: Segments::new(&template, source.basis, settings.segment_bytes), source };
    let budget = settings.new_budget();
    budget.expect_window_post(settings.params.present().any(|id| id.kind == Kind::WindowPoSt));
    let eligible: Vec<_> = devices.iter().enumerate().filter(|(_, it)| it.spec.kinds.contains(&circuit.kind)).collect();
    if eligible.is_empty() && !devices.is_empty() {
        findings.warn(
            "placement",
            format!("no device takes {circuit}"),
            "if this node proves it, correct gpus.devices",
        );
    }
    for (index, OpenDevice { spec, backend, report }) in eligible {
        let needs = backend.needs(&template, &bases);
        let planner = Planner { settings, spec, memory: report.memory, budget_room: budget.room_for_circuits() };
        match planner.forecast(circuit, &needs, &warm[index], budget.room_for_cache()) {
            Ok(place) => report_placement(findings, index, &place),
            Err(error) => {
                let advice =
                    "free that memory, raise the limit if one is set, or keep this kind off the device (gpus.devices)";
                findings.fail("placement", error.message, advice);
            }
        }
        warm[index].push((circuit, Arc::new(needs)));
    }
}

fn report_prepared(findings: &mut Findings, params: &ParamCache, circuit: CircuitId, outcome: Result<(), Failure>) {
    let topic = circuit.to_string();
    let advice = preparation::remedy(params, circuit);
    match outcome {
        _ if params.prepared_stamp(circuit).is_none() => {
            findings.ok(&topic, format!("not prepared; {}", preparation::advice(circuit)))
        }
        Ok(()) => findings.ok(&topic, "prepared; `outrigger params verify` reads that file whole"),
        Err(error) if params.params_path(circuit).exists() => {
            findings.warn(&topic, format!("{}, so proofs come from the .params file", error.message), advice)
        }
        Err(error) => findings.fail(&topic, error.message, advice),
    }
}

fn report_placement(findings: &mut Findings, device: usize, place: &PlacementStatus) {
    let fact = format!("{} on device {device}: {}", place.circuit, describe_placement(place));
    match place.file_bytes() {
        Some(bytes @ 1..) => {
            let gib = bytes.div_ceil(1 << 30);
            findings.warn(
                "placement",
                fact,
                format!("that makes its proofs slower: find {gib} GiB more of RAM (memory.total_budget) or VRAM"),
            );
        }
        _ if place.compact => findings.warn(
            "placement",
            fact,
            "that makes its proofs slower: if Curio does not use this card, lower gpus.vram_reserve",
        ),
        _ => findings.ok("placement", fact),
    }
}
