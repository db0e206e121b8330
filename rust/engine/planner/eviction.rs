//! Finds room for a circuit on a device: who must leave, and how much of it is streamed.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use crate::backend::{Needs, Placement};
use crate::filecoin::CircuitId;

/// What it takes to make a circuit leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// That the newcomer would be streamed otherwise.
    Idle,
    /// That the host could not pin what would be streamed.
    Recent,
    /// That the newcomer could not work at all, even with the reserve.
    Firm,
    Forever,
}

pub struct Tenant {
    pub id: CircuitId,
    /// Its tables and resident bases.
    pub bytes: u64,
    pub workspace: u64,
    /// What the host would get back.
    pub host_bytes: u64,
    pub hold: Hold,
    pub idle: Duration,
}

/// For all of a device's circuits together.
#[derive(Clone, Copy)]
pub struct Room {
    pub usual: u64,
    /// With the reserve for other programs, which is given up before a circuit is refused.
    pub utmost: u64,
    /// What the host can pin for the newcomer.
    pub host: u64,
}

#[derive(Debug)]
pub struct Plan {
    pub leaving: Vec<CircuitId>,
    pub placement: Placement,
}

/// It leaves the least that the `expected` circuits need, if it can. The error is the room that
/// the newcomer would have with only those tenants that never leave.
pub fn plan(needs: &Needs, room: Room, mut tenants: Vec<Tenant>, expected: &[Needs]) -> Result<Plan, u64> {
    tenants.sort_by_key(|tenant| (tenant.hold, Reverse(tenant.idle)));
    let movable = tenants.partition_point(|tenant| tenant.hold != Hold::Forever);
    let held = |leaving: usize| tenants[leaving..].iter().map(|tenant| tenant.bytes).sum::<u64>();
    let floor = |leaving: usize| tenants[leaving..].iter().map(|tenant| tenant.workspace).max().unwrap_or(0);

    let usual = |leaving: usize| {
        let beside = |expected: &[Needs]| {
            let tables: u64 = expected.iter().map(|needs| needs.tables).sum();
            let floor = expected.iter().map(|needs| needs.least_workspace).fold(floor(leaving), u64::max);
            needs.place(room.usual.checked_sub(held(leaving) + tables)?, floor)
        };
        let placement = beside(expected).or_else(|| beside(&[]))?;
        let tolerable = match tenants.get(leaving).map(|next| next.hold) {
            Some(Hold::Idle) => 0,
            Some(Hold::Recent) => room.host + tenants[..leaving].iter().map(|tenant| tenant.host_bytes).sum::<u64>(),
            _ => u64::MAX,
        };
        (needs.bases() - placement.resident <= tolerable).then_some((leaving, placement))
    };
    let cramped = |leaving: usize| {
        let least = needs.tables + needs.least_workspace.max(floor(leaving));
        Some((leaving, needs.place(least, floor(leaving)).filter(|_| held(leaving) + least <= room.utmost)?))
    };
    let among = |counts: Range<usize>| counts.clone().find_map(usual).or_else(|| counts.clone().find_map(cramped));
    let loose = tenants.partition_point(|tenant| tenant.hold < Hold::Firm);
    let found = among(0..loose + 1).or_else(|| among(loose + 1..movable + 1));
    let (leaving, placement) = found.ok_or_else(|| room.utmost.saturating_sub(held(movable)))?;
    Ok(Plan { leaving: tenants[..leaving].iter().map(|tenant| tenant.id).collect(), placement })
}

#[cfg(test)]
mod tests {
    use super::Hold::*;
    use super::*;

    fn needs(workspace: u64) -> Needs {
        let (least_workspace, best_workspace, streaming_workspace) = (workspace, workspace, workspace);
        Needs { tables: 1, least_workspace, best_workspace, streaming_workspace, segments: vec![1; 44], h: 12 }
    }

    /// How many leave, and the resident bytes. The tenants have 20 bytes each, and the first is idlest.
    fn outcome(usual: u64, host: u64, holds: &[Hold], expected: &[Needs]) -> Result<(Vec<usize>, u64), u64> {
        let ids: Vec<CircuitId> = CircuitId::all().collect();
        let tenant = |(index, &hold): (usize, &Hold)| {
            let idle = Duration::from_secs(9 - index as u64);
            Tenant { id: ids[index], bytes: 20, workspace: 8, host_bytes: 0, hold, idle }
        };
        let tenants = holds.iter().enumerate().map(tenant).collect();
        let plan = plan(&needs(8), Room { usual, utmost: usual + 2, host }, tenants, expected)?;
        Ok((plan.leaving.iter().map(|id| ids.binary_search(id).unwrap()).collect(), plan.placement.resident))
    }

    #[test]
    fn the_least_recently_used_leave_and_no_more_than_need_be() {
        assert_eq!(outcome(100, 99, &[Idle, Idle], &[]), Ok((vec![], 44)));
        assert_eq!(outcome(80, 99, &[Idle, Idle], &[]), Ok((vec![0], 44)));
        assert_eq!(outcome(60, 99, &[Recent, Idle], &[]), Ok((vec![1], 31)));
        assert_eq!(outcome(60, 12, &[Recent], &[]), Ok((vec![0], 44)));
        assert_eq!(outcome(60, 0, &[Firm], &[]), Ok((vec![], 31)));
        assert_eq!(outcome(45, 0, &[Forever, Firm], &[]), Ok((vec![1], 16)));
    }

    #[test]
    fn the_reserve_goes_before_a_refusal_and_a_refusal_evicts_nothing() {
        assert_eq!(outcome(27, 99, &[Forever, Idle], &[]), Ok((vec![1], 0)));
        assert_eq!(outcome(27, 99, &[Firm], &[]), Ok((vec![], 0)));
        assert_eq!(outcome(26, 99, &[Forever, Idle], &[]), Err(8));
    }

    #[test]
    fn room_is_left_for_a_circuit_that_is_expected() {
        assert_eq!(outcome(24, 99, &[], &[needs(12)]), Ok((vec![], 10)));
        assert_eq!(outcome(12, 99, &[], &[needs(12)]), Ok((vec![], 3)));
    }
}
