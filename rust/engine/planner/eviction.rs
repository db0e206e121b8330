//! What circuits take from each other on a device. One order, [`Worth`], decides it all.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Needs, Placement, WorkspaceNeeds, WorkspaceSize};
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

/// What is on a device or wants to be, from the least valuable up. The circuit whose turn it is, the *incoming* one,
/// gets each thing that it wants at the cost of whatever is worth less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    IdleWorkspace,
    IdleCircuit,
    /// A workspace comes back with one allocation.
    SealingWorkspace,
    /// Incoming: all its bases.
    AllBases,
    /// Of circuits in use. They must be copied to the card again.
    ResidentBases,
    /// With it, a WindowPoSt cuts in at no cost to sealing.
    PostWorkspace,
    /// Incoming sealing: its `h`, which every partition reads. A PoSt reads each base once.
    QuotientBases,
    /// A task that has been begun must begin again if its circuit loses anything.
    InterruptedWorkspace,
    InterruptedBases,
    /// Incoming PoSt: a workspace that spares the reserve.
    WorkspaceForPost,
    /// A circuit that loses its tables must make them, and gather its bases, again.
    SealingTables,
    /// Incoming sealing: a workspace that spares the reserve.
    WorkspaceForSealing,
    /// Of a WindowPoSt or an interrupted circuit.
    OtherTables,
    WinningWorkspace,
    /// Incoming: its tables and the least workspace.
    Least,
}

/// What an occupant gives up.
#[derive(Clone, Copy)]
enum Loss {
    Workspace,
    /// As many as it takes, from the file's end.
    ResidentBases,
    Everything,
}

impl Protection {
    /// All that an occupant can lose. WinningPoSt never loses its tables or its bases.
    fn losses(self) -> &'static [(Worth, Loss)] {
        use {Loss::*, Worth as W};
        match self {
            Self::Idle => &[(W::IdleWorkspace, Workspace), (W::IdleCircuit, Everything)],
            Self::Recent => {
                &[(W::SealingWorkspace, Workspace), (W::ResidentBases, ResidentBases), (W::SealingTables, Everything)]
            }
            Self::Protected => {
                &[(W::ResidentBases, ResidentBases), (W::PostWorkspace, Workspace), (W::OtherTables, Everything)]
            }
            Self::Interrupted => &[
                (W::InterruptedWorkspace, Workspace),
                (W::InterruptedBases, ResidentBases),
                (W::OtherTables, Everything),
            ],
            Self::Permanent => &[(W::WinningWorkspace, Workspace)],
        }
    }
}

/// The incoming circuit would like this many bytes, within this much room for all circuits.
#[derive(Clone, Copy)]
struct Want {
    worth: Worth,
    bytes: u64,
    room: u64,
}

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
    /// Whether the memory plan allows it a compact workspace.
    pub has_spill: bool,
}

impl Incoming<'_> {
    pub fn least_bytes(&self) -> u64 {
        let WorkspaceNeeds { full, least_compact, .. } = self.needs.workspace;
        self.needs.tables + if self.has_spill { full.min(least_compact) } else { full }
    }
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
    let Incoming { id, needs, resident, .. } = incoming;
    let is_sealing = !Policy::of(id.kind).has_deadline;
    let sparing = |worth, bytes| Want { worth, bytes, room: room.sparing_reserve };
    let full = needs.tables + needs.workspace.full;
    let mut for_bases = vec![sparing(Worth::AllBases, full + needs.all_bases())];
    for_bases.extend(is_sealing.then(|| sparing(Worth::QuotientBases, full + needs.h_bytes())));

    let of_workspace = if is_sealing { Worth::WorkspaceForSealing } else { Worth::WorkspaceForPost };
    let least = incoming.least_bytes();
    let in_reserve = Want { worth: Worth::Least, bytes: least, room: room.using_reserve };
    let mut most = 0;
    for workspace in [sparing(of_workspace, full), sparing(of_workspace, least), in_reserve] {
        let mut kept = concede(&[&for_bases[..], &[workspace]].concat(), &occupants);
        most = workspace.room.saturating_sub(occupied_bytes(&occupants, &kept));
        if most < workspace.bytes {
            continue;
        }
        // As little of the reserve as can be, but a permanent circuit is small and is never placed again.
        let takes_minimum = workspace.worth == Worth::Least && Policy::of(id.kind).retention != Retention::Permanent;
        let placement = place(needs, if takes_minimum { least } else { most }, resident);
        // A device has one spill.
        for other in
            kept.iter_mut().flatten().filter(|it| it.workspace.is_compact() && placement.workspace.is_compact())
        {
            other.workspace = WorkspaceSize::None;
        }
        let changes = occupants.iter().zip(kept).filter(|(occupant, kept)| *kept != Some(occupant.placement));
        return Ok(Plan { concessions: changes.map(|(occupant, kept)| (occupant.id, kept)).collect(), placement });
    }
    Err(most)
}

/// Returns what each occupant keeps. Of equal worth, an earlier occupant's goes first.
fn concede(wants: &[Want], occupants: &[Occupant]) -> Vec<Option<Placement>> {
    let of_occupant = |(index, occupant): (usize, &Occupant)| {
        occupant.protection.losses().iter().map(move |&(worth, loss)| (worth, loss, index))
    };
    let mut losses: Vec<_> = occupants.iter().enumerate().flat_map(of_occupant).collect();
    losses.sort_by_key(|&(worth, ..)| worth);
    let mut kept: Vec<_> = occupants.iter().map(|occupant| Some(occupant.placement)).collect();
    for (worth, loss, index) in losses {
        let occupied = occupied_bytes(occupants, &kept);
        let greater = wants.iter().filter(|want| want.worth > worth);
        let shortfall = greater.map(|want| (occupied + want.bytes).saturating_sub(want.room)).max().unwrap_or(0);
        let Some(placement) = kept[index].filter(|_| shortfall > 0) else { continue };
        let needs = &occupants[index].needs;
        kept[index] = match loss {
            Loss::Workspace => Some(Placement { workspace: WorkspaceSize::None, ..placement }),
            Loss::ResidentBases => {
                let resident = needs.segments_within(needs.bytes_of(placement.resident).saturating_sub(shortfall));
                Some(Placement { resident, ..placement })
            }
            Loss::Everything => None,
        };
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
