use futures::FutureExt;

use super::*;
use crate::engine::rank::Priority::{self, *};
use crate::filecoin::Kind::{self, *};

const GIB: u64 = 1 << 30;

fn rank(kind: Kind, priority: Priority) -> Rank {
    Rank::of_job(kind, priority, tokio::time::Instant::now())
}

#[test]
fn work_queues_for_memory_and_a_post_has_its_own_share() {
    let budget = Budget::new(32 * GIB, 0, true);
    let reserve = |kind, gib| Box::pin(budget.reserve(rank(kind, Normal), gib * GIB, "it"));
    let sealing = reserve(PoRep, 27).now_or_never().unwrap().unwrap();
    let mut next = reserve(Snap, 1);
    assert!(next.as_mut().now_or_never().is_none());
    let window = reserve(WindowPoSt, 4).now_or_never().unwrap().unwrap();

    // A PoSt that waits goes first, though the sealing would fit sooner.
    let mut large = reserve(WindowPoSt, 30);
    assert!(large.as_mut().now_or_never().is_none());
    drop(sealing);
    assert!(next.as_mut().now_or_never().is_none());
    drop(window);
    drop(large.now_or_never().unwrap().unwrap());
    drop(next.now_or_never().unwrap().unwrap());
    assert_eq!(budget.reserved(), 0);
}

#[test]
fn a_higher_priority_gets_its_memory_first() {
    let budget = Budget::new(32 * GIB, 0, false);
    let reserve = |priority| Box::pin(budget.reserve(rank(PoRep, priority), 20 * GIB, "it"));
    let running = reserve(Normal).now_or_never().unwrap().unwrap();
    let [mut low, mut high] = [Low, High].map(reserve);
    assert!(low.as_mut().now_or_never().is_none() && high.as_mut().now_or_never().is_none());
    drop(running);
    assert!(low.as_mut().now_or_never().is_none() && high.now_or_never().is_some());
}

#[test]
fn a_second_batch_leaves_room_for_the_workspace_that_the_first_needs() {
    let budget = Budget::new(12 * GIB, GIB, true);
    let batch = |spare| Box::pin(budget.reserve(rank(WindowPoSt, Normal), Amount { bytes: 4 * GIB, spare }, "it"));
    let first = batch(8 * GIB).now_or_never().unwrap().unwrap();
    let mut second = batch(4 * GIB);
    assert!(second.as_mut().now_or_never().is_none());
    let _workspace = budget.claim(Urgency::Window, (4 * GIB).into(), "it").unwrap();
    drop(first);
    assert!(second.now_or_never().unwrap().is_ok());
}

#[test]
fn a_hopeless_wait_fails_with_the_numbers() {
    let budget = Budget::new(32 * GIB, GIB, false);
    let _tables = budget.claim(Urgency::Sealing, (28 * GIB).into(), "tables").unwrap();
    let error = budget.reserve(rank(PoRep, Normal), 4 * GIB, "a batch").now_or_never().unwrap().err().unwrap();
    assert!(error.message.starts_with("a batch takes 4096 MiB") && error.message.contains("hold 28672"), "{error}");
}

#[test]
fn the_cache_takes_all_but_the_headroom_and_gives_way_down_to_its_floor() {
    let budget = Budget::new(32 * GIB, 2 * GIB, true);
    let mut buffers: Vec<_> = std::iter::from_fn(|| budget.grow_cache(GIB, true)).collect();
    assert_eq!(buffers.len(), 28);

    let mut post = Box::pin(budget.reserve(rank(WindowPoSt, Normal), 5 * GIB, "it"));
    assert!(post.as_mut().now_or_never().is_none());
    assert_eq!(budget.cache_excess(), GIB + WINNING_SHARE);
    buffers.truncate(26);
    let _post = post.now_or_never().unwrap().unwrap();

    let mut claim = budget.claim(Urgency::Window, (23 * GIB).into(), "it").unwrap();
    assert!(!claim.try_grant() && budget.cache_excess() == 22 * GIB + WINNING_SHARE);
    buffers.truncate(3);
    assert!(claim.try_grant() && budget.reserved() == 31 * GIB && budget.grow_cache(GIB, true).is_none());
}

#[test]
fn a_claim_waits_for_work_to_end_and_holds_up_all_new_work_but_winning_post() {
    let budget = Budget::new(12 * GIB, GIB, true);
    let reserve = |kind, bytes: u64| Box::pin(budget.reserve(rank(kind, Normal), bytes, "it"));
    let sealing = reserve(PoRep, 4 * GIB).now_or_never().unwrap().unwrap();
    let _post = reserve(WindowPoSt, 4 * GIB).now_or_never().unwrap().unwrap();
    let workspace = Amount { bytes: 4 * GIB, spare: 4 * GIB };
    let mut claim = budget.claim(Urgency::Window, workspace, "it").unwrap();
    assert!(!claim.try_grant() && reserve(WindowPoSt, 1).now_or_never().is_none());
    assert!(reserve(WinningPoSt, WINNING_SHARE).now_or_never().unwrap().is_ok());
    drop(sealing);
    assert!(claim.try_grant());
    // A second card's would leave no room for a witness.
    assert!(budget.claim(Urgency::Window, workspace, "it").is_err());
}
