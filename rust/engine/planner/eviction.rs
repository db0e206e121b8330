//! Every rule by which the engine evicts a circuit: from a device to make room for another, from a
//! device to place it better, and from the host to stay within the memory budget.

use std::cmp::Reverse;
use std::time::Duration;

use crate::backend::{Needs, Placement};
use crate::engine::circuits::Usage;
use crate::engine::policy::{Policy, Retention, Urgency};
use crate::filecoin::{CircuitId, Kind};

/// What it takes to evict a circuit from a device, for a new one. The weakest protection comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// Unused lately: evicted whenever that keeps more of the new circuit on the card.
    Idle,
    /// Evicted if the new circuit would otherwise stream more than the host can pin.
    Recent,
    /// Evicted only if the new circuit could not run otherwise, even with the VRAM reserve.
    Strong,
    /// Never evicted.
    Permanent,
}

impl Protection {
    /// `has_task` means that a more urgent job has interrupted one of the occupant's tasks on this device.
    pub fn of(occupant: Kind, usage: Usage, has_task: bool, incoming: Kind, min_idle: Duration) -> Self {
        let is_idle = usage.jobs == 0 && !usage.is_preloaded && usage.idle >= min_idle;
        // A permanent circuit would keep its gain for ever, so nothing in use is evicted just to speed it up.
        let is_for_permanent = Policy::of(incoming).retention == Retention::Permanent;
        match Policy::of(occupant).retention {
            Retention::Permanent => Self::Permanent,
            _ if is_idle => Self::Idle,
            Retention::Evictable if !has_task && !is_for_permanent => Self::Recent,
            Retention::Evictable | Retention::Protected => Self::Strong,
        }
    }
}

/// A circuit that is on the device.
pub struct Occupant {
    pub id: CircuitId,
    /// Its tables and its resident bases.
    pub own_bytes: u64,
    /// The device's circuits share one workspace, of the largest size that any of them was given.
    pub workspace: u64,
    /// The pinned memory that the host would get back if the circuit left this device.
    pub host_bytes: u64,
    pub protection: Protection,
    pub idle: Duration,
}

/// The memory that all of a device's circuits may take together.
#[derive(Clone, Copy)]
pub struct Room {
    /// This leaves the VRAM reserve to other programs.
    pub without_reserve: u64,
    /// This includes the reserve, which is used before a circuit is refused.
    pub with_reserve: u64,
    /// What the host can pin for the new circuit.
    pub pinnable: u64,
}

#[derive(Debug)]
pub struct Plan {
    pub evicted: Vec<CircuitId>,
    pub placement: Placement,
}

/// The device memory that these circuits hold together.
pub fn occupied_bytes(occupants: &[Occupant]) -> u64 {
    own_bytes(occupants) + shared_workspace(occupants)
}

fn own_bytes(occupants: &[Occupant]) -> u64 {
    occupants.iter().map(|occupant| occupant.own_bytes).sum()
}

fn shared_workspace(occupants: &[Occupant]) -> u64 {
    occupants.iter().map(|occupant| occupant.workspace).max().unwrap_or(0)
}

/// Places a new circuit, and evicts as few occupants as their protection allows: the least protected
/// first, and among those the least recently used. The error is the most memory that the circuit could get.
pub fn from_device(needs: &Needs, room: Room, mut occupants: Vec<Occupant>, expected: &[Needs]) -> Result<Plan, u64> {
    occupants.sort_by_key(|occupant| (occupant.protection, Reverse(occupant.idle)));
    let weak = occupants.partition_point(|occupant| occupant.protection < Protection::Strong);
    let evictable = occupants.partition_point(|occupant| occupant.protection < Protection::Permanent);

    // The reserve is used after every weakly protected occupant has gone, and before any strongly protected one.
    for counts in [0..=weak, weak + 1..=evictable] {
        for uses_reserve in [false, true] {
            for count in counts.clone() {
                let (evicted, staying) = occupants.split_at(count);
                let placement = if uses_reserve {
                    smallest_placement(needs, room, staying)
                } else {
                    best_placement(needs, room, staying, expected).filter(|placement| {
                        needs.bases() - placement.resident <= tolerable_streaming(room, evicted, staying)
                    })
                };
                if let Some(placement) = placement {
                    return Ok(Plan { evicted: evicted.iter().map(|occupant| occupant.id).collect(), placement });
                }
            }
        }
    }
    Err(room.with_reserve.saturating_sub(own_bytes(&occupants[evictable..])))
}

/// It leaves the `expected` circuits the least that they need, if it can.
fn best_placement(needs: &Needs, room: Room, staying: &[Occupant], expected: &[Needs]) -> Option<Placement> {
    let beside = |expected: &[Needs]| {
        let tables: u64 = expected.iter().map(|needs| needs.tables).sum();
        let workspace = expected.iter().map(|needs| needs.least_workspace).fold(shared_workspace(staying), u64::max);
        needs.place(room.without_reserve.checked_sub(own_bytes(staying) + tables)?, workspace)
    };
    beside(expected).or_else(|| beside(&[]))
}

/// It streams all the bases, so that it takes as little of the reserve as it can.
fn smallest_placement(needs: &Needs, room: Room, staying: &[Occupant]) -> Option<Placement> {
    let bytes = needs.tables + needs.least_workspace.max(shared_workspace(staying));
    needs.place(bytes, shared_workspace(staying)).filter(|_| own_bytes(staying) + bytes <= room.with_reserve)
}

/// How many bytes the new circuit may stream before the first of `staying` must go too.
fn tolerable_streaming(room: Room, evicted: &[Occupant], staying: &[Occupant]) -> u64 {
    match staying.first().map(|next| next.protection) {
        Some(Protection::Idle) => 0,
        Some(Protection::Recent) => room.pinnable + evicted.iter().map(|occupant| occupant.host_bytes).sum::<u64>(),
        Some(Protection::Strong | Protection::Permanent) | None => u64::MAX,
    }
}

/// Whether a streaming circuit gains enough from a new placement to pay for loading it again.
/// `unbudgeted` is what it reads from the file because the budget had no room to pin that.
pub fn is_worth_reloading(needs: &Needs, resident: u64, unbudgeted: u64, new: &Placement, budget_room: u64) -> bool {
    let makes_h_resident = resident < needs.h && new.resident >= needs.h;
    let ends_streaming = new.resident == needs.bases();
    let ends_file_reads = (1..=budget_room).contains(&unbudgeted);
    makes_h_resident || ends_streaming || ends_file_reads
}

/// A circuit that holds host memory.
pub struct HostOccupant {
    pub id: CircuitId,
    pub usage: Usage,
    pub template_bytes: u64,
    pub pinned_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HostEviction {
    /// Drop the circuit's template, and unload it from every device.
    Circuit(CircuitId),
    /// Unload the circuit from every device, which frees its pinned copy. Its jobs will load it again.
    PinnedCopy(CircuitId),
}

pub fn is_evictable_from_host(id: CircuitId, usage: Usage) -> bool {
    usage.jobs == 0 && Policy::of(id.kind).retention != Retention::Permanent
}

/// The next thing to evict for work that needs `bytes`, and may fill the budget up to `ceiling`.
/// Nothing is evicted for work that could never fit.
pub fn from_host(urgency: Urgency, bytes: u64, ceiling: u64, occupants: &[HostOccupant]) -> Option<HostEviction> {
    let (unused, in_use): (Vec<_>, Vec<_>) =
        occupants.iter().partition(|occupant| is_evictable_from_host(occupant.id, occupant.usage));
    if bytes + in_use.iter().map(|occupant| occupant.template_bytes).sum::<u64>() > ceiling {
        return None;
    }
    // Preloaded circuits go last, and otherwise the least recently used goes first.
    if let Some(occupant) = unused.iter().max_by_key(|occupant| (!occupant.usage.is_preloaded, occupant.usage.idle)) {
        return Some(HostEviction::Circuit(occupant.id));
    }
    let can_spare_its_copy = |occupant: &&HostOccupant| {
        let policy = Policy::of(occupant.id.kind);
        occupant.pinned_bytes > 0 && policy.urgency >= urgency && policy.retention != Retention::Permanent
    };
    let largest = in_use.into_iter().filter(can_spare_its_copy).max_by_key(|occupant| occupant.pinned_bytes);
    largest.map(|occupant| HostEviction::PinnedCopy(occupant.id))
}

#[cfg(test)]
mod tests {
    use super::Protection::*;
    use super::*;
    use crate::filecoin::Kind::*;
    use crate::filecoin::SectorSize;

    fn needs(workspace: u64) -> Needs {
        let (least_workspace, best_workspace, streaming_workspace) = (workspace, workspace, workspace);
        Needs { tables: 1, least_workspace, best_workspace, streaming_workspace, segments: vec![1; 44], h: 12 }
    }

    fn usage(jobs: usize, idle_seconds: u64, is_preloaded: bool) -> Usage {
        Usage { jobs, idle: Duration::from_secs(idle_seconds), is_preloaded }
    }

    /// Which occupants are evicted, and the resident bytes. Each has 20 bytes, and the first has been idle longest.
    fn outcome(
        room: u64,
        pinnable: u64,
        occupants: &[Protection],
        expected: &[Needs],
    ) -> Result<(Vec<usize>, u64), u64> {
        let ids: Vec<CircuitId> = CircuitId::all().collect();
        let occupant = |(index, &protection): (usize, &Protection)| {
            let idle = Duration::from_secs(9 - index as u64);
            Occupant { id: ids[index], own_bytes: 20, workspace: 8, host_bytes: 0, protection, idle }
        };
        let room = Room { without_reserve: room, with_reserve: room + 2, pinnable };
        let plan = from_device(&needs(8), room, occupants.iter().enumerate().map(occupant).collect(), expected)?;
        Ok((plan.evicted.iter().map(|id| ids.binary_search(id).unwrap()).collect(), plan.placement.resident))
    }

    #[test]
    fn protection_follows_the_kind_and_the_use() {
        let of =
            |kind, usage, has_task, incoming| Protection::of(kind, usage, has_task, incoming, Duration::from_secs(5));
        assert_eq!(of(WinningPoSt, usage(0, 9, false), false, PoRep), Permanent);
        assert_eq!(of(WindowPoSt, usage(0, 9, false), false, PoRep), Idle);
        assert_eq!(of(WindowPoSt, usage(0, 9, true), false, PoRep), Strong);
        assert_eq!(of(PoRep, usage(0, 1, false), false, Snap), Recent);
        assert_eq!(of(PoRep, usage(1, 0, false), true, WindowPoSt), Strong);
        assert_eq!(of(PoRep, usage(0, 1, false), false, WinningPoSt), Strong);
    }

    #[test]
    fn the_least_recently_used_are_evicted_and_no_more_than_need_be() {
        assert_eq!(outcome(100, 99, &[Idle, Idle], &[]), Ok((vec![], 44)));
        assert_eq!(outcome(80, 99, &[Idle, Idle], &[]), Ok((vec![0], 44)));
        assert_eq!(outcome(60, 99, &[Recent, Idle], &[]), Ok((vec![1], 31)));
        assert_eq!(outcome(60, 12, &[Recent], &[]), Ok((vec![0], 44)));
        assert_eq!(outcome(60, 0, &[Strong], &[]), Ok((vec![], 31)));
        assert_eq!(outcome(45, 0, &[Permanent, Strong], &[]), Ok((vec![1], 16)));
    }

    #[test]
    fn the_reserve_is_used_before_a_refusal_and_a_refusal_evicts_nothing() {
        assert_eq!(outcome(27, 99, &[Permanent, Idle], &[]), Ok((vec![1], 0)));
        assert_eq!(outcome(27, 99, &[Strong], &[]), Ok((vec![], 0)));
        assert_eq!(outcome(26, 99, &[Permanent, Idle], &[]), Err(8));
    }

    #[test]
    fn room_is_left_for_a_circuit_that_is_expected() {
        assert_eq!(outcome(24, 99, &[], &[needs(12)]), Ok((vec![], 10)));
        assert_eq!(outcome(12, 99, &[], &[needs(12)]), Ok((vec![], 3)));
    }

    #[test]
    fn the_host_evicts_unused_circuits_and_then_the_copies_of_those_no_more_urgent() {
        let id = |kind| CircuitId { kind, size: SectorSize::KiB2 };
        let occupant =
            |kind, usage, pinned_bytes| HostOccupant { id: id(kind), usage, template_bytes: 10, pinned_bytes };
        let mut occupants = vec![
            occupant(WinningPoSt, usage(0, 99, false), 9),
            occupant(WindowPoSt, usage(1, 0, false), 8),
            occupant(PoRep, usage(0, 9, true), 7),
            occupant(Snap, usage(0, 1, false), 6),
        ];
        assert_eq!(from_host(Urgency::Sealing, 80, 100, &occupants), Some(HostEviction::Circuit(id(Snap))));
        assert_eq!(from_host(Urgency::Sealing, 81, 100, &occupants), None);
        occupants.iter_mut().for_each(|occupant| occupant.usage.jobs = 1);
        assert_eq!(from_host(Urgency::Sealing, 1, 100, &occupants), Some(HostEviction::PinnedCopy(id(PoRep))));
        assert_eq!(from_host(Urgency::Winning, 1, 100, &occupants), Some(HostEviction::PinnedCopy(id(WindowPoSt))));
    }
}
