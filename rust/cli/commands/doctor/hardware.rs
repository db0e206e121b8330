//! Checks the driver, the cards and the host's memory.

use bytesize::ByteSize;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::findings::Findings;
use crate::backend::{DeviceMemory, DeviceReport};
use crate::cli::config::settings::budget;
use crate::cli::config::{BackendKind, Config, devices};
use crate::cli::forecast::PlannedDevice;
use crate::cli::terminal::logging::Logging;
use crate::engine::status::Status;
use crate::engine::{DeviceSpec, MemoryLimits};
use crate::failure::Cause;
use crate::gpu::sensors::{self, Reading};
use crate::gpu::{Identity, KERNEL_BUILD, driver_version};

const FREE_CARD_ADVICE: &str = "stop what else holds the card (nvidia-smi lists it), or choose another in gpus.devices";
const FAULT_ADVICE: &str = "look for Xid errors in dmesg, undo any overclock, or leave the card out of gpus.devices";
const BUILD_ADVICE: &str = "the manual's page on installing says which build suits which driver and card";
/// Curio's batch sealing needs these, and hardly anything else does.
const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages";

/// A configured device that this build can use. The CPU has no card.
pub struct Supported {
    spec: DeviceSpec,
    card: Option<Identity>,
}

/// Checks the driver and the cards against the build. It opens no card.
pub fn check_support(findings: &mut Findings, config: &Config) -> Vec<Supported> {
    let cards = if config.backend == Some(BackendKind::Cpu) { Ok(Vec::new()) } else { devices::list_cards() };
    let Ok(cards) = cards.inspect_err(|error| findings.fail("driver", format!("{error:#}"), BUILD_ADVICE)) else {
        return Vec::new();
    };
    match cards.first() {
        Some(card) => report_driver(findings, card),
        None => findings.warn(
            "driver",
            "the CPU makes the proofs, slowly",
            "for 32 GiB sectors, set daemon.backend to \"cuda\"",
        ),
    }
    let specs = devices::configured(config, &Logging::new("error", false));
    let specs = specs.inspect_err(|error| findings.fail("card", format!("{error:#}"), "correct gpus.devices"));
    let supported =
        specs.unwrap_or_default().into_iter().map(|spec| Supported { card: cards.get(spec.ordinal).cloned(), spec });
    let huge_pages = std::fs::read_to_string(HUGE_PAGES).unwrap_or_default();
    let mut check = |ordinal, card: &Identity| {
        check_sharing(
            findings,
            ordinal,
            card,
            config.vram_reserve,
            huge_pages.trim().parse().is_ok_and(|count: u32| count > 0),
        );
        sensors::read(&card.uuid).inspect(|reading| report_link(findings, ordinal, reading));
        check_architecture(findings, ordinal, card)
    };
    supported.filter(|it| it.card.as_ref().is_none_or(|card| check(it.spec.ordinal, card))).collect()
}

/// Whether Curio can use the card beside the daemon.
fn check_sharing(findings: &mut Findings, ordinal: usize, card: &Identity, reserve: Option<u64>, seals_batches: bool) {
    let topic = format!("card {ordinal}");
    if card.is_exclusive {
        let fact = "its compute mode is EXCLUSIVE_PROCESS, so the daemon would lock Curio out";
        findings.fail(&topic, fact, format!("run `sudo nvidia-smi -i {} -c DEFAULT`", card.uuid));
    }
    if seals_batches && reserve.is_none() {
        let fact = "this host has huge pages of 1 GiB, as for batch sealing, which can need more VRAM than the default reserve";
        findings.warn(&topic, fact, "set gpus.vram_reserve to 3, 4 or 5 GiB, for batches of 32, 64 or 128 sectors");
    }
}

/// A card that cannot hold its parameters is no faster than its link.
fn report_link(findings: &mut Findings, ordinal: usize, reading: &Reading) {
    let Some((link, best)) = reading.working_link().zip(reading.best_pcie_link) else { return };
    let (topic, rate) = (format!("card {ordinal}"), link.bytes_per_second() / 1e9);
    let fact = format!("its PCIe link is {link}, for about {rate:.0} GB/s; `outrigger plan` says what that allows");
    if link.lanes < best.lanes {
        findings.warn(&topic, fact, format!("it has {} lanes: check its slot and its riser", best.lanes));
    } else {
        findings.ok(&topic, fact);
    }
}

/// Returns whether the card can be used.
fn check_architecture(findings: &mut Findings, ordinal: usize, card: &Identity) -> bool {
    let topic = format!("card {ordinal}");
    let architecture = card.architecture;
    match card.require_support() {
        Err(error) => findings.fail(&topic, error.message, BUILD_ADVICE),
        Ok(()) if KERNEL_BUILD.is_some_and(|build| !build.has_machine_code(architecture)) => findings.warn(
            &topic,
            format!("this build has no machine code for sm_{architecture}, so the driver compiles the kernels, which takes minutes"),
            BUILD_ADVICE,
        ),
        Ok(()) => findings.ok(&topic, format!("sm_{architecture}, for which this build has machine code")),
    }
    card.require_support().is_ok()
}

/// For a host where no daemon runs. Opens each card, which runs its self-test.
pub fn open(findings: &mut Findings, devices: Vec<Supported>) -> Vec<PlannedDevice> {
    let mut opened = Vec::new();
    for Supported { spec, .. } in devices {
        match (spec.opener)().and_then(|backend| backend.report()) {
            Ok(report) => {
                report_card(findings, &format!("device {}", opened.len()), &report, spec.uuid.as_deref());
                opened.push(PlannedDevice::new(spec, report.memory));
            }
            Err(error) => {
                let advice = if error.cause == Cause::Memory { FREE_CARD_ADVICE } else { FAULT_ADVICE };
                findings.fail(&format!("card {}", spec.ordinal), error, advice);
            }
        }
    }
    opened
}

/// The devices as a restart would find them. A card that the running daemon does not use counts as empty.
pub fn after_restart(devices: Vec<Supported>, status: &Status) -> Vec<PlannedDevice> {
    let plan = |Supported { spec, card }| {
        let Some(Identity { total_bytes, .. }) = card else { return PlannedDevice::new(spec, DeviceMemory::Host) };
        let on_card = || status.devices.iter().filter(|device| device.uuid == spec.uuid);
        let Some(free_now) = on_card().map(|device| device.free_bytes).min() else {
            return PlannedDevice::empty_card(spec, total_bytes);
        };
        let held = on_card().flat_map(|device| &device.placements).map(|it| it.resident_bytes + it.workspace_bytes);
        let free_bytes = total_bytes.min(free_now + held.sum::<u64>());
        PlannedDevice::new(spec, DeviceMemory::Card { total_bytes, free_bytes })
    };
    devices.into_iter().map(plan).collect()
}

pub fn check_running_daemon(findings: &mut Findings, status: &Status) {
    for (index, device) in status.devices.iter().enumerate() {
        let topic = format!("device {index}");
        let faults = device.fault_count();
        let free = format!(", {} of {} free", ByteSize(device.free_bytes), ByteSize(device.total_bytes));
        let name = format!("{}{}", device.name, if device.uuid.is_some() { &free } else { "" });
        match &device.last_fault {
            Some(last) if device.benched => findings.fail(&topic, format!("{name}, is BENCHED: {last}"), FAULT_ADVICE),
            Some(last) => {
                findings.warn(&topic, format!("{name}, has had {faults} faults; the last: {last}"), FAULT_ADVICE)
            }
            None => findings.ok(&topic, name),
        }
    }
    let sizes = [status.memory.resident_bytes, status.memory.budget_bytes, status.memory.host_total_bytes];
    let [used, budget, total] = sizes.map(ByteSize);
    findings.ok("RAM", format!("{used} in use, with a budget of {budget}; the host has {total}"));
}

fn report_driver(findings: &mut Findings, card: &Identity) {
    let version = driver_version().unwrap_or_else(|| "of unknown version".into());
    let built = KERNEL_BUILD.map_or("none".into(), |build| build.toolkit.to_string());
    findings.ok("driver", format!("NVIDIA {version}, for CUDA {}; this build is for CUDA {built}", card.driver_cuda));
}

fn report_card(findings: &mut Findings, topic: &str, report: &DeviceReport, uuid: Option<&str>) {
    let (Some(uuid), DeviceMemory::Card { total_bytes, free_bytes }) = (uuid, report.memory) else {
        return findings.ok(topic, &report.name);
    };
    let [free, total] = [free_bytes, total_bytes].map(ByteSize);
    let fact = format!("{} ({uuid}) passes its test; {free} of {total} free", report.name);
    // CUDA's own context takes less than 2 GiB, so another program must be using the card.
    if total_bytes - free_bytes > 2 << 30 {
        findings.warn(topic, fact, format!("for more speed, {FREE_CARD_ADVICE}"));
    } else {
        findings.ok(topic, fact);
    }
}

pub fn report_memory(findings: &mut Findings, config: &Config, limits: MemoryLimits) {
    let MemoryLimits { total, limit, available } = limits;
    let budget = budget(config, limits);
    if let Some(wanted) = config.total_budget.filter(|&wanted| wanted > budget) {
        let [wanted, most] = [wanted, budget].map(ByteSize);
        findings.warn(
            "RAM",
            format!("memory.total_budget is {wanted}, and this host can give only {most}"),
            "lower it, or remove the key so that the daemon takes what the host can spare",
        );
    }
    let cgroup = if limit < total {
        format!("limited to {} by a cgroup or ulimit", ByteSize(limit))
    } else {
        "no cgroup limit".into()
    };
    let [total, available, budget] = [total, available, budget].map(ByteSize);
    findings.ok("RAM", format!("{total}, {cgroup}, {available} available: the budget would be {budget}"));
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((RLIM_INFINITY, _)) | Err(_) => findings.ok("locked RAM", "no limit"),
        Ok((limit, _)) => findings.ok(
            "locked RAM",
            format!(
                "{}; the driver pins beyond it. Raise it only if the log says that pinning was refused",
                ByteSize(limit)
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_slot_gets_a_warning_and_an_idle_link_none() {
        let severities = |generation, lanes| {
            let [pcie_link, best_pcie_link] =
                [(generation, lanes), (4, 16)].map(|(generation, lanes)| Some(sensors::Link { generation, lanes }));
            let mut findings = Findings::new(true);
            report_link(&mut findings, 0, &Reading { pcie_link, best_pcie_link, ..Reading::default() });
            findings.severities()
        };
        assert_eq!([severities(4, 4), severities(1, 16)], [["warn"], ["ok"]]);
    }

    #[test]
    fn a_card_that_would_lock_curio_out_fails_and_batch_sealing_asks_for_a_reserve() {
        let severities = |is_exclusive, reserve, seals_batches| {
            let mut findings = Findings::new(true);
            check_sharing(&mut findings, 0, &Identity { is_exclusive, ..Identity::default() }, reserve, seals_batches);
            findings.severities()
        };
        assert_eq!([severities(true, None, false), severities(false, None, true)], [["fail"], ["warn"]]);
        assert!(severities(false, None, false).is_empty() && severities(false, Some(5 << 30), true).is_empty());
    }
}
