//! The rules of `eviction.rs`. Every circuit has tables of 1 byte, a workspace of 9 or a compact one of 5 or 6,
//! and 44 bytes of bases, of which 12 are `h`.

use std::sync::Arc;
use std::time::Duration;

use super::eviction::Protection::{self, *};
use super::eviction::{Incoming, Occupant, Room, from_device, is_improvement};
use crate::backend::WorkspaceSize::{self, Compact, Full};
use crate::backend::{Placement, small_needs};
use crate::engine::circuits::Usage;
use crate::engine::tests::circuit;
use crate::filecoin::CircuitId;
use crate::filecoin::Kind::{self, *};

/// A workspace, and the resident bytes.
type Share = (WorkspaceSize, usize);
const WHOLE: Option<Share> = Some((Full(9), 20));
const NO_WORKSPACE: Option<Share> = Some((WorkspaceSize::None, 20));

fn usage(jobs: usize, idle_seconds: u64, is_preloaded: bool) -> Usage {
    Usage { jobs, idle: Duration::from_secs(idle_seconds), is_preloaded }
}

/// What the new circuit gets, and what each occupant keeps. Each has 30 bytes, and the first has been idle longest.
/// The reserve is 2 bytes beyond `room`.
fn outcome(
    kind: Kind,
    resident: usize,
    room: u64,
    occupants: &[Protection],
) -> Result<(Share, Vec<Option<Share>>), u64> {
    let ids: Vec<CircuitId> = CircuitId::all().take(occupants.len()).collect();
    let occupant = |(index, &protection): (usize, &Protection)| Occupant {
        id: ids[index],
        needs: Arc::new(small_needs()),
        placement: Placement { workspace: Full(9), resident: 20 },
        protection,
        idle: Duration::from_secs(9 - index as u64),
    };
    let incoming = Incoming { id: circuit(kind), needs: &small_needs(), resident, has_spill: true };
    let room = Room { sparing_reserve: room, using_reserve: room + 2 };
    let plan = from_device(incoming, room, occupants.iter().enumerate().map(occupant).collect())?;
    let share = |placement: Placement| (placement.workspace, placement.resident);
    let kept = |id: &CircuitId| {
        plan.concessions.iter().find(|(other, _)| other == id).map_or(WHOLE, |(_, kept)| kept.map(share))
    };
    Ok((share(plan.placement), ids.iter().map(kept).collect()))
}

#[test]
fn protection_follows_the_kind_and_the_use() {
    let of = |kind, usage, has_task| Protection::of(kind, usage, has_task, Duration::from_secs(5));
    assert_eq!(of(WinningPoSt, usage(0, 9, false), false), Permanent);
    assert_eq!(of(WindowPoSt, usage(0, 9, false), false), Idle);
    assert_eq!(of(WindowPoSt, usage(0, 9, true), false), Protected);
    assert_eq!(of(PoRep, usage(0, 1, false), false), Recent);
    assert_eq!(of(PoRep, usage(1, 0, false), true), Interrupted);
}

#[test]
fn idle_circuits_give_way_for_any_gain_and_the_least_recently_used_first() {
    assert_eq!(outcome(PoRep, 0, 114, &[Idle, Idle]), Ok(((Full(9), 44), vec![WHOLE, WHOLE])));
    assert_eq!(outcome(PoRep, 0, 105, &[Idle, Idle]), Ok(((Full(9), 44), vec![NO_WORKSPACE, WHOLE])));
    assert_eq!(outcome(WindowPoSt, 0, 80, &[Idle, Idle]), Ok(((Full(9), 44), vec![None, NO_WORKSPACE])));
}

#[test]
fn sealing_takes_from_a_circuit_in_use_only_what_its_h_needs() {
    assert_eq!(outcome(PoRep, 0, 50, &[Recent]), Ok(((Full(9), 19), vec![NO_WORKSPACE])));
    assert_eq!(outcome(PoRep, 0, 30, &[Recent]), Ok(((Full(9), 12), vec![Some((WorkspaceSize::None, 7))])));
    // WindowPoSt keeps its workspace where there is room for both, so that it can cut in at no cost.
    assert_eq!(outcome(PoRep, 0, 40, &[Protected]), Ok(((Full(9), 12), vec![Some((Full(9), 8))])));
    assert_eq!(outcome(PoRep, 0, 23, &[Protected]), Ok(((Full(9), 12), vec![Some((WorkspaceSize::None, 0))])));
}

#[test]
fn a_post_takes_only_what_it_cannot_run_without() {
    assert_eq!(outcome(WindowPoSt, 0, 40, &[Interrupted]), Ok(((Full(9), 0), vec![WHOLE])));
    assert_eq!(outcome(WindowPoSt, 0, 31, &[Interrupted]), Ok(((Full(9), 0), vec![NO_WORKSPACE])));
    assert_eq!(outcome(WindowPoSt, 0, 21, &[Recent]), Ok(((Full(9), 0), vec![Some((WorkspaceSize::None, 10))])));
}

#[test]
fn only_sealing_evicts_for_a_full_workspace_and_winning_post_gives_way_last_of_all() {
    let stripped = Some((WorkspaceSize::None, 0));
    assert_eq!(outcome(PoRep, 0, 40, &[Permanent, Recent]), Ok(((Full(9), 0), vec![WHOLE, None])));
    assert_eq!(
        outcome(WindowPoSt, 0, 39, &[Permanent, Recent]),
        Ok(((Compact(5), 0), vec![WHOLE, Some((WorkspaceSize::None, 2))]))
    );
    assert_eq!(outcome(WindowPoSt, 0, 35, &[Permanent, Recent]), Ok(((Compact(5), 0), vec![WHOLE, stripped])));
    assert_eq!(outcome(WindowPoSt, 0, 34, &[Permanent, Recent]), Ok(((Compact(5), 0), vec![WHOLE, None])));
    assert_eq!(outcome(WindowPoSt, 0, 33, &[Permanent, Recent]), Ok(((Compact(5), 0), vec![NO_WORKSPACE, None])));
}

#[test]
fn a_compact_workspace_comes_before_the_reserve_and_that_before_a_refusal() {
    assert_eq!(outcome(PoRep, 0, 8, &[]), Ok(((Compact(6), 1), vec![])));
    assert_eq!(outcome(PoRep, 0, 5, &[]), Ok(((Compact(5), 0), vec![])));
    assert_eq!(outcome(PoRep, 0, 24, &[Permanent, Idle]), Err(5));
}

#[test]
fn without_a_spill_a_full_workspace_uses_the_reserve_and_with_one_no_other_circuit_keeps_it() {
    let needs = Arc::new(small_needs());
    let plan = |has_spill, bytes, occupants| {
        let incoming = Incoming { id: circuit(WindowPoSt), needs: &needs, resident: 0, has_spill };
        from_device(incoming, Room { sparing_reserve: bytes, using_reserve: bytes + 2 }, occupants)
    };
    assert_eq!(plan(false, 8, vec![]).unwrap().placement.workspace, Full(9));
    assert_eq!(plan(false, 7, vec![]).unwrap_err(), 9);
    let placement = Placement { workspace: Compact(1), resident: 0 };
    let other =
        Occupant { id: circuit(PoRep), needs: needs.clone(), placement, protection: Interrupted, idle: Duration::ZERO };
    assert_eq!(plan(true, 9, vec![other]).unwrap().concessions, [(circuit(PoRep), Some(Placement::default()))]);
}

#[test]
fn resident_bases_stay_as_they_are_unless_many_more_fit_or_they_no_longer_do() {
    let placed = |resident, room| outcome(PoRep, resident, room, &[]).unwrap().0;
    assert_eq!([30, 32, 33].map(|room| placed(20, room)), [(Full(9), 20), (Full(9), 20), (Full(9), 23)]);
    assert_eq!([placed(20, 28), placed(11, 22)], [(Full(9), 18), (Full(9), 12)]);

    let improves = |(workspace, resident), (new_workspace, new_resident)| {
        let new = Placement { workspace: new_workspace, resident: new_resident };
        is_improvement(&small_needs(), &Placement { workspace, resident }, &new)
    };
    assert!(improves((Compact(6), 1), (Full(9), 0)) && improves((Compact(5), 0), (Compact(6), 0)));
    assert!(!improves((Full(9), 20), (Full(9), 15)) && !improves((Full(9), 0), (Compact(6), 9)));
}
