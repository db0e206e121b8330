//! Checks the parameter files, and where each circuit's parameters would be placed.

use super::daemon::Running;
use super::findings::Findings;
use crate::cli::commands::status::describe_placement;
use crate::cli::config::Config;
use crate::cli::config::folders::digest_cache;
use crate::cli::forecast::{PlannedDevice, PlannedHost};
use crate::cli::terminal::progress::Progress;
use crate::engine::status::{Digest, PlacementStatus, Status};
use crate::engine::{Policy, Settings};
use crate::failure::Failure;
use crate::filecoin::{CircuitId, MissingFiles, ParamCache, preparation};
use crate::groth16::Basis;

/// For a host without mainnet's files.
pub fn fetch_advice(config: &Config) -> String {
    let command = match CircuitId::join(&config.preload, ",") {
        preloaded if preloaded.is_empty() => "setup".into(),
        preloaded => format!("params fetch --circuit {preloaded}"),
    };
    format!("run `outrigger {command}`, or name the folder in srs.param_cache")
}

fn fetch_command(circuit: CircuitId) -> String {
    format!("`outrigger params fetch --circuit {circuit}`")
}

fn refetch_advice(circuit: CircuitId) -> String {
    format!("if its permissions are right, run {}, which replaces it", fetch_command(circuit))
}

/// For a running daemon whose settings are unchanged.
pub fn report_placements(findings: &mut Findings, params: &ParamCache, circuits: &[CircuitId], status: &Status) {
    for &circuit in circuits {
        let id = circuit.to_string();
        // The daemon's own finding comes first, because it has read more of the prepared file than the header.
        let daemon_error = status.prepared_errors.get(&id);
        let outcome = daemon_error
            .map_or_else(|| params.open_prepared(circuit).map(drop), |error| Err(failure!(Parameters, "{error}")));
        report_prepared(findings, params, circuit, outcome);
        let mut is_placed = false;
        for (index, device) in status.devices.iter().enumerate() {
            for place in device.placements.iter().filter(|place| place.circuit == id) {
                report_placement(findings, index, place);
                is_placed = true;
            }
        }
        if is_placed {
            continue;
        } else if status.readiness.get(&id).is_some_and(|it| !it.ready) {
            findings.warn(
                "placement",
                format!("{id} is not loaded"),
                format!("`outrigger ready --circuit {id}` says why"),
            );
        } else if circuit.kind.is_post() {
            let advice = format!("if this node proves it, run `outrigger preload {id}`, and add it to srs.preload");
            findings.warn("placement", format!("{id} is not loaded, so its first proof would wait for that"), advice);
        } else {
            findings.ok("placement", format!("{id} is not loaded yet; `outrigger preload {id}` places it now"));
        }
    }
}

fn report_missing(findings: &mut Findings, config: &Config, params: &ParamCache) {
    let MissingFiles { required, optional, inner_product_srs } = config.missing_files(params);
    for circuit in required {
        let why = if config.preload.contains(&circuit) { "srs.preload names it" } else { "the other PoSt is in use" };
        let fact = format!("{why}, but it has no .params file, and none is prepared");
        findings.fail(&circuit.to_string(), fact, format!("run {}", fetch_command(circuit)));
    }
    if !optional.is_empty() {
        findings.ok(
            "parameters",
            format!("there are none for {}, so this host cannot prove those", CircuitId::join(&optional, ", ")),
        );
    }
    if let Some(Err(error)) = inner_product_srs {
        let fact = format!("{}; only non-interactive PoReps need it", error.message);
        let advice = "`outrigger params fetch --srs` gets it";
        match params.mainnet_srs().path.exists() {
            true => findings.warn("parameters", fact, advice),
            false => findings.ok("parameters", format!("{fact}, and {advice}")),
        }
    }
}

fn remembered_digest(params: &ParamCache, circuit: CircuitId) -> Option<Digest> {
    let file = params.mainnet_file(circuit).ok()??;
    digest_cache().remembered(&file.path).map(|found| Digest::of(&file.check_digest(Ok(found))))
}

/// Returns the circuits that a daemon would accept.
pub fn check_files(
    findings: &mut Findings,
    config: &Config,
    params: &ParamCache,
    running: Option<&Running>,
) -> Vec<CircuitId> {
    let digest = |circuit: CircuitId| match running.filter(|running| running.reads_alike()) {
        Some(running) => running.status.digests.get(&circuit.to_string()).copied(),
        None => remembered_digest(params, circuit),
    };
    let folder = params.folder.display();
    match std::fs::read_dir(&params.folder) {
        Err(error) => findings.fail("parameters", format!("{folder}: {error}"), "let this user read the folder"),
        Ok(_) if params.present().next().is_none() => {
            findings.fail("parameters", format!("{folder} has none"), fetch_advice(config))
        }
        Ok(_) => findings.ok("parameters", folder),
    }
    if let Some(problem) = params.unreachable_prepared_folder() {
        findings.warn("parameters", problem, "mount or make that folder, or correct the key");
    }
    report_missing(findings, config, params);
    let mut usable = Vec::new();
    for circuit in params.present() {
        let topic = circuit.to_string();
        match (params.check(circuit), digest(circuit)) {
            (Err(error), _) => {
                let advice = if !params.key_path(circuit).exists() {
                    format!("copy the .vk file too, or run {}", fetch_command(circuit))
                } else if params.read_key(circuit).is_ok() && !params.params_path(circuit).exists() {
                    preparation::remedy(params, circuit)
                } else {
                    refetch_advice(circuit)
                };
                findings.fail(&topic, error.message, advice);
                continue;
            }
            (Ok(key), _) if !key.is_mainnet => {
                findings.warn(&topic, "TEST PARAMETERS: no network accepts their proofs", fetch_advice(config))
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

/// Reports where each device would place each circuit.
pub fn forecast(
    findings: &mut Findings,
    settings: &Settings,
    mut circuits: Vec<CircuitId>,
    devices: Vec<PlannedDevice>,
) {
    // The daemon loads WinningPoSt first, and the other circuits get the memory that is left.
    circuits.sort_by_key(|circuit| Policy::of(circuit.kind).preload_order);
    let mut host = PlannedHost::new(settings, devices, settings.params.present());
    circuits.into_iter().for_each(|circuit| forecast_circuit(findings, &mut host, circuit));
}

fn forecast_circuit(findings: &mut Findings, host: &mut PlannedHost, circuit: CircuitId) {
    let settings = host.settings;
    let loaded = {
        let progress = Progress::only_on_terminal();
        progress.stage(&format!("recording {circuit}"));
        settings.params.load(circuit)
    };
    let chosen = loaded.and_then(|parameters| {
        let prepared = settings.params.open(circuit, Basis::Evaluation, &parameters);
        report_prepared(findings, &settings.params, circuit, prepared.as_ref().map(drop).map_err(Clone::clone));
        let file = prepared.or_else(|_| settings.params.open(circuit, Basis::Coefficient, &parameters))?;
        Ok((parameters.template, file.basis()))
    });
    let (template, basis) = match chosen {
        Ok(chosen) => chosen,
        Err(error) => return findings.fail(&circuit.to_string(), error.message, refetch_advice(circuit)),
    };
    let takes_it = |&index: &usize| host.devices[index].spec.kinds.contains(&circuit.kind);
    let takers: Vec<usize> = (0..host.devices.len()).filter(takes_it).collect();
    if !host.devices.is_empty() && takers.is_empty() {
        findings.warn(
            "placement",
            format!("no device takes {circuit}"),
            "if this node proves it, correct gpus.devices",
        );
    }
    for index in takers {
        let needs = host.devices[index].needs(&template, basis, settings);
        match host.place(index, circuit, &needs) {
            Ok(forecast) => {
                report_placement(findings, index, &forecast.status);
                host.devices[index].load(circuit, needs);
            }
            Err(error) => {
                let advice =
                    "free that memory, raise the limit if one is set, or keep this kind off the device (gpus.devices)";
                findings.fail("placement", error.message, advice);
            }
        }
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
