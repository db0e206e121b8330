//! Every rule by which a circuit loses memory: on a device to make room for another, and on the host to stay within
//! the memory budget.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Needs, Placement, WorkspaceSize};
use crate::engine::circuits::Usage;
use crate::engine::policy::{Policy, Retention};
use crate::filecoin::{CircuitId, Kind};

/// How firmly a circuit keeps its place on a device. The weakest protection comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// It has had no job lately.
    Idle,
    /// A sealing circuit that is preloaded or was used lately.
    Recent,
    /// A WindowPoSt circuit that is preloaded or was used lately.
    Protected,
    /// It has begun a task on the device, which it must begin again if it gives up anything.
    Interrupted,
    Permanent,
}

impl Protection {
    pub fn of(kind: Kind, usage: Usage, has_task: bool, min_idle: Duration) -> Self {
        match Policy::of(kind).retention {
            Retention::Permanent => Self::Permanent,
            _ if has_task => Self::Interrupted,
            _ if usage.jobs == 0 && !usage.is_preloaded && usage.idle >= min_idle => Self::Idle,
            Retention::Evictable => Self::Recent,
            Retention::Protected => Self::Protected,
        }
    }
}

/// What the new circuit is to gain.
#[derive(Clone, Copy)]
enum Gain {
    AllResident,
    /// Only for sealing, which reads its bases often enough to pay for moving them. A PoSt reads each base once.
    SealingAllResident,
    SealingHResident,
    /// Its tables and the least workspace.
    Fit,
    SealingFit,
}

/// What an occupant gives up.
#[derive(Clone, Copy)]
enum Loss {
    /// It is the cheapest to get back: one allocation.
    Workspace,
    /// As many as it takes, from the file's end. They must be copied to the card again.
    ResidentBases,
    /// It is evicted, and must make its tables and gather its bases again.
    Everything,
}

/// Each rule applies while its gain is out of reach, to the occupants that have at most its protection.
const RULES: [Rule; 10] = [
    (Gain::AllResident, Loss::Workspace, Protection::Idle),
    (Gain::SealingAllResident, Loss::Workspace, Protection::Recent),
    (Gain::AllResident, Loss::Everything, Protection::Idle),
    (Gain::SealingHResident, Loss::ResidentBases, Protection::Protected),
    (Gain::SealingHResident, Loss::Workspace, Protection::Protected),
    (Gain::Fit, Loss::Workspace, Protection::Interrupted),
    (Gain::Fit, Loss::ResidentBases, Protection::Interrupted),
    (Gain::SealingFit, Loss::Everything, Protection::Recent),
    (Gain::Fit, Loss::Everything, Protection::Interrupted),
    (Gain::Fit, Loss::Workspace, Protection::Permanent),
];
/// The rules from this one on are only for a circuit that could not run at all without them.
const FIRST_OF_LAST_RESORT: usize = 8;

type Rule = (Gain, Loss, Protection);

/// Another circuit that is on the device.
pub struct Occupant {
    pub id: CircuitId,
    pub needs: Arc<Needs>,
    pub placement: Placement,
    pub protection: Protection,
    pub idle: Duration,
}

/// The circuit that is to be placed.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub id: CircuitId,
    pub needs: &'a Needs,
    /// The segments that it has resident already.
    pub resident: usize,
}

/// The memory that all of a device's circuits may take together.
#[derive(Clone, Copy)]
pub struct Room {
    /// This leaves the VRAM reserve to other programs.
    pub sparing_reserve: u64,
    pub using_reserve: u64,
}

#[derive(Debug)]
pub struct Plan {
    /// The occupants that must give something up, each with what it keeps. `None` evicts it.
    pub concessions: Vec<(CircuitId, Option<Placement>)>,
    pub placement: Placement,
}

/// Places a circuit with a full workspace, or else a compact one, or else in the reserve. The error is the most
/// memory that the circuit could get.
pub fn from_device(incoming: Incoming, room: Room, mut occupants: Vec<Occupant>) -> Result<Plan, u64> {
    occupants.sort_by_key(|occupant| (occupant.protection, Reverse(occupant.idle)));
    let Incoming { id, needs, resident } = incoming;
    let full = needs.tables + needs.workspace.full;
    let compact = full.min(needs.tables + needs.workspace.least_compact);
    let usual_rules = &RULES[..FIRST_OF_LAST_RESORT];
    let attempts = [
        (full, room.sparing_reserve, usual_rules),
        (compact, room.sparing_reserve, usual_rules),
        (compact, room.using_reserve, &RULES[..]),
    ];
    let mut most = 0;
    for (least, bytes, rules) in attempts {
        let kept = concede(incoming, rules, least, bytes, &occupants);
        most = bytes.saturating_sub(occupied_bytes(&occupants, &kept));
        if most >= least {
            // As little of the reserve as can be, but a permanent circuit is small and is never placed again.
            let is_sparing = bytes > room.sparing_reserve && Policy::of(id.kind).retention != Retention::Permanent;
            let changes = occupants.iter().zip(kept).filter(|(occupant, kept)| *kept != Some(occupant.placement));
            let concessions = changes.map(|(occupant, kept)| (occupant.id, kept)).collect();
            return Ok(Plan { concessions, placement: place(needs, if is_sparing { least } else { most }, resident) });
        }
    }
    Err(most)
}

/// Applies the rules, and returns what each occupant keeps. `least` is what [`Gain::Fit`] takes.
fn concede(
    Incoming { id, needs, .. }: Incoming,
    rules: &[Rule],
    least: u64,
    room: u64,
    occupants: &[Occupant],
) -> Vec<Option<Placement>> {
    let is_sealing = !Policy::of(id.kind).has_deadline;
    let mut kept: Vec<_> = occupants.iter().map(|occupant| Some(occupant.placement)).collect();
    for &(gain, loss, most_protection) in rules {
        let wanted = match gain {
            Gain::SealingAllResident | Gain::SealingHResident | Gain::SealingFit if !is_sealing => continue,
            Gain::AllResident | Gain::SealingAllResident => needs.tables + needs.workspace.full + needs.all_bases(),
            Gain::SealingHResident => needs.tables + needs.workspace.full + needs.h_bytes(),
            Gain::Fit | Gain::SealingFit => least,
        };
        for (index, occupant) in occupants.iter().enumerate().filter(|(_, it)| it.protection <= most_protection) {
            let shortfall = (occupied_bytes(occupants, &kept) + wanted).saturating_sub(room);
            let Some(placement) = kept[index].filter(|_| shortfall > 0) else { continue };
            let resident_bytes = occupant.needs.bytes_of(placement.resident);
            kept[index] = match loss {
                Loss::Workspace if placement.workspace.bytes() > 0 => {
                    Some(Placement { workspace: WorkspaceSize::None, ..placement })
                }
                Loss::ResidentBases if resident_bytes > 0 => {
                    let resident = occupant.needs.segments_within(resident_bytes.saturating_sub(shortfall));
                    Some(Placement { resident, ..placement })
                }
                Loss::Workspace | Loss::ResidentBases => Some(placement),
                Loss::Everything => None,
            };
        }
    }
    kept
}

fn occupied_bytes(occupants: &[Occupant], kept: &[Option<Placement>]) -> u64 {
    occupants.iter().zip(kept).filter_map(|(occupant, kept)| Some(occupant.needs.occupied(kept.as_ref()?))).sum()
}

/// A vector that changes its resident length must be copied to the card again, so the circuit keeps the `resident`
/// segments that it has, unless they no longer fit or it can have many more.
fn place(needs: &Needs, room: u64, resident: usize) -> Placement {
    let fresh = needs.place(room).expect("the room is at least the least");
    if resident == 0 || resident > fresh.resident || is_worth_reloading(needs, resident, fresh.resident) {
        return fresh;
    }
    Placement { resident, ..fresh }
}

fn is_worth_reloading(needs: &Needs, old_resident: usize, new_resident: usize) -> bool {
    let [old, new] = [old_resident, new_resident].map(|resident| needs.bytes_of(resident));
    let reaches = |bytes: u64| old < bytes && bytes <= new;
    reaches(needs.h_bytes()) || reaches(needs.all_bases()) || new > old + needs.all_bases() / 16
}

/// Whether a circuit that has a workspace should change to a new placement. It never shrinks by itself: memory that
/// another program has taken is probably the reserve that was left for it.
pub fn is_improvement(needs: &Needs, old: &Placement, new: &Placement) -> bool {
    match (old.workspace, new.workspace) {
        (WorkspaceSize::Compact(_), WorkspaceSize::Full(_)) => true,
        (WorkspaceSize::Full(_), WorkspaceSize::Compact(_)) => false,
        _ if new.resident == old.resident => new.workspace.bytes() > old.workspace.bytes(),
        _ => is_worth_reloading(needs, old.resident, new.resident),
    }
}

/// A circuit that holds host memory.
pub struct HostOccupant {
    pub id: CircuitId,
    pub usage: Usage,
    pub template_bytes: u64,
}

pub fn is_evictable_from_host(id: CircuitId, usage: Usage) -> bool {
    usage.jobs == 0 && Policy::of(id.kind).retention != Retention::Permanent
}

/// The next circuit to evict for work that needs `bytes`, and may fill the budget up to `ceiling`. Nothing is
/// evicted for work that could never fit.
pub fn from_host(bytes: u64, ceiling: u64, occupants: &[HostOccupant]) -> Option<CircuitId> {
    let (unused, in_use): (Vec<_>, Vec<_>) =
        occupants.iter().partition(|occupant| is_evictable_from_host(occupant.id, occupant.usage));
    if bytes + in_use.iter().map(|occupant| occupant.template_bytes).sum::<u64>() > ceiling {
        return None;
    }
    // Preloaded circuits go last, and otherwise the least recently used goes first.
    unused.iter().max_by_key(|occupant| (!occupant.usage.is_preloaded, occupant.usage.idle)).map(|occupant| occupant.id)
}
