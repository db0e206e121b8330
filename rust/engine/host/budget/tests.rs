use futures::FutureExt;

use super::*;
use crate::engine::rank::Priority::{self, *};
use crate::filecoin::Kind::{self, *};

const GIB: u64 = 1 << 30;

fn rank(kind: Kind, priority: Priority) -> Rank {
    Rank::of_job(kind, priority, tokio::time::Instant::now())
}

fn new_budget(limit: u64, cache_floor: u64, expects_window_post: bool) -> Arc<Budget> {
    let budget = Budget::new(limit, cache_floor, 2 * GIB);
    budget.expect_window_post(expects_window_post);
    budget
}

#[test]
fn work_queues_for_memory_and_a_post_has_its_own_share() {
    let budget = new_budget(32 * GIB, 0, true);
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
    let budget = new_budget(32 * GIB, 0, false);
    let reserve = |priority| Box::pin(budget.reserve(rank(PoRep, priority), 20 * GIB, "it"));
    let running = reserve(Normal).now_or_never().unwrap().unwrap();
    let [mut low, mut high] = [Low, High].map(reserve);
    assert!(low.as_mut().now_or_never().is_none() && high.as_mut().now_or_never().is_none());
    drop(running);
    assert!(low.as_mut().now_or_never().is_none() && high.now_or_never().is_some());
}

#[test]
fn a_claim_displaces_work_from_the_last_in_rank_on_until_it_has_room() {
    let budget = new_budget(12 * GIB, GIB, false);
    let work = |kind, gib| budget.reserve(rank(kind, Normal), gib * GIB, "it").now_or_never().unwrap().unwrap();
    let batch = |kind, gib| work(kind, gib).displaceable();
    let mut batches = vec![batch(WindowPoSt, 4), batch(PoRep, 2), batch(PoRep, 2), batch(Snap, 1)];
    let _recording = work(Snap, 0);
    let blocking = |batches: &[Reservation]| batches.iter().position(|batch| batch.blocked_claim().is_some());
    assert_eq!(blocking(&batches), None);

    let mut workspace = budget.claim(Urgency::Window, 4 * GIB, 4 * GIB, "it").unwrap();
    for last in [3, 2] {
        assert_eq!((workspace.try_grant(), blocking(&batches)), (false, Some(last)));
        batches.pop();
    }
    assert!(blocking(&batches).is_none() && workspace.try_grant());
}

#[test]
fn a_claim_displaces_neither_more_urgent_work_nor_the_one_batch_that_it_serves() {
    let budget = new_budget(12 * GIB, GIB, false);
    let work = |kind, gib| budget.reserve(rank(kind, Normal), gib * GIB, "it").now_or_never().unwrap().unwrap();
    let batch = |kind, gib| work(kind, gib).displaceable();
    let _recording = work(PoRep, 0);
    let batches = [batch(WindowPoSt, 4), batch(WindowPoSt, 4), batch(PoRep, 1)];
    let mut workspace = budget.claim(Urgency::Sealing, 4 * GIB, GIB, "it").unwrap();
    assert!(!workspace.try_grant() && !batches.iter().any(|batch| batch.blocked_claim().is_some()));
    assert_eq!(budget.most_urgent_shortage(), Some(Urgency::Sealing));
}

#[test]
fn a_hopeless_wait_fails_with_the_numbers() {
    let budget = new_budget(32 * GIB, GIB, false);
    let _tables = budget.claim(Urgency::Sealing, 28 * GIB, 0, "tables").unwrap();
    let error = budget.reserve(rank(PoRep, Normal), 4 * GIB, "a batch").now_or_never().unwrap().err().unwrap();
    assert!(error.message.starts_with("a batch takes 4096 MiB") && error.message.contains("hold 28672"), "{error}");
}

#[test]
fn the_cache_takes_all_but_the_headroom_and_gives_way_down_to_its_floor() {
    let budget = new_budget(32 * GIB, 2 * GIB, true);
    let mut buffers: Vec<_> = std::iter::from_fn(|| budget.grow_cache(GIB, true)).collect();
    assert_eq!(buffers.len(), 28);

    let mut post = Box::pin(budget.reserve(rank(WindowPoSt, Normal), 5 * GIB, "it"));
    assert!(post.as_mut().now_or_never().is_none());
    assert_eq!(budget.cache_excess(), GIB + WINNING_SHARE);
    buffers.truncate(26);
    let _post = post.now_or_never().unwrap().unwrap();

    let mut claim = budget.claim(Urgency::Window, 23 * GIB, 0, "it").unwrap();
    assert!(!claim.try_grant() && budget.cache_excess() == 22 * GIB + WINNING_SHARE);
    buffers.truncate(3);
    assert!(claim.try_grant() && budget.reserved() == 31 * GIB && budget.grow_cache(GIB, true).is_none());
}

#[test]
fn a_claim_waits_for_work_to_end_and_holds_up_all_new_work_but_winning_post() {
    let budget = new_budget(12 * GIB, GIB, true);
    let reserve = |kind, bytes: u64| Box::pin(budget.reserve(rank(kind, Normal), bytes, "it"));
    let sealing = reserve(PoRep, 4 * GIB).now_or_never().unwrap().unwrap();
    let _post = reserve(WindowPoSt, 4 * GIB).now_or_never().unwrap().unwrap();
    let mut claim = budget.claim(Urgency::Window, 4 * GIB, 4 * GIB, "it").unwrap();
    assert!(!claim.try_grant() && reserve(WindowPoSt, 1).now_or_never().is_none());
    assert!(reserve(WinningPoSt, WINNING_SHARE).now_or_never().unwrap().is_ok());
    drop(sealing);
    assert!(claim.try_grant());
    // A second card's would leave no room for a witness.
    assert!(budget.claim(Urgency::Window, 4 * GIB, 4 * GIB, "it").is_err());
}

#[test]
fn one_of_two_cards_gets_its_workspace_although_work_leaves_no_room_for_both() {
    let budget = new_budget(16 * GIB, GIB, true);
    let work = budget.reserve(rank(WindowPoSt, Normal), 8 * GIB, "it").now_or_never().unwrap().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| budget.claim(Urgency::Window, 4 * GIB, 0, "it").unwrap());
    assert!(first.try_grant() && !second.try_grant());
    drop(work);
    assert!(second.try_grant());
}

#[test]
fn window_post_gets_its_share_once_it_is_expected() {
    let budget = new_budget(32 * GIB, 0, false);
    let fits = || budget.reserve(rank(PoRep, Normal), 30 * GIB, "it").now_or_never().unwrap().is_ok();
    assert!(fits());
    budget.expect_window_post(true);
    assert!(!fits());
}

#[test]
fn sealing_requests_wait_at_both_of_their_limits_and_hold_up_neither_a_post_nor_their_own_jobs() {
    let budget = new_budget(13 * GIB, 0, false);
    let request = |urgency| Box::pin(budget.reserve_for_request(urgency, GIB));
    let granted = |urgency| request(urgency).now_or_never().unwrap().unwrap();
    let [first, second] = [Urgency::Sealing; 2].map(granted);
    let mut third = request(Urgency::Sealing);
    assert!(third.as_mut().now_or_never().is_none());
    drop(granted(Urgency::Window));

    let parsed = [first, second].map(|memory| memory.keep_for_parsed_form(GIB));
    let _third = third.now_or_never().unwrap().unwrap();
    // A fourth would take the requests past a quarter of the 12.9 GiB that sealing has.
    let mut fourth = request(Urgency::Sealing);
    assert!(fourth.as_mut().now_or_never().is_none());
    drop(budget.reserve(rank(PoRep, Normal), 9 * GIB, "it").now_or_never().unwrap().unwrap());
    drop(parsed);
    assert!(fourth.now_or_never().unwrap().is_ok());
}

#[test]
fn work_waits_for_a_request_to_shrink_and_no_new_request_passes_it() {
    let budget = new_budget(16 * GIB, 0, false);
    let request = |bytes| Box::pin(budget.reserve_for_request(Urgency::Sealing, bytes));
    let arriving = request(GIB).now_or_never().unwrap().unwrap();
    let mut work = Box::pin(budget.reserve(rank(PoRep, Normal), 15 * GIB, "it"));
    assert!(work.as_mut().now_or_never().is_none() && request(1).now_or_never().is_none());
    let _parsed = arriving.keep_for_parsed_form(GIB / 2);
    assert!(work.now_or_never().unwrap().is_ok());
    assert!(request(16 * GIB).now_or_never().unwrap().is_err_and(|error| error.is_lasting));
}

#[test]
fn the_cache_gives_way_to_a_request() {
    let budget = new_budget(32 * GIB, GIB, false);
    let mut buffers: Vec<_> = std::iter::from_fn(|| budget.grow_cache(GIB, true)).collect();
    let mut request = Box::pin(budget.reserve_for_request(Urgency::Sealing, 5 * GIB));
    assert!(request.as_mut().now_or_never().is_none() && budget.cache_excess() > GIB);
    buffers.truncate(26);
    assert!(request.now_or_never().unwrap().is_ok());
}

/// As many requests as are admitted. Each is as large as a 32 GiB PoRep.
fn fill_queue(budget: &Arc<Budget>, urgency: Urgency) -> Vec<Reservation> {
    let parsed = || Some(budget.reserve_for_request(urgency, 200 << 20).now_or_never()?.unwrap());
    std::iter::from_fn(|| Some(parsed()?.keep_for_parsed_form(12 << 20))).collect()
}

#[test]
fn queued_requests_leave_a_window_post_its_witness_and_a_compact_workspace() {
    const WITNESS: u64 = 64 << 20;
    for limit in [6 * GIB, 8 * GIB, 11 * GIB] {
        let budget = new_budget(limit, GIB, true);
        let _queued = Urgency::ALL.map(|urgency| fill_queue(&budget, urgency));
        let _witness = budget.reserve(rank(WindowPoSt, Normal), WITNESS, "it").now_or_never().unwrap().unwrap();
        assert!(budget.claim(Urgency::Window, 7 * GIB / 2, WITNESS, "it").unwrap().try_grant(), "{limit}");
    }
}

#[test]
fn every_budget_queues_a_batch_of_sealing_and_a_larger_one_queues_no_fewer() {
    let queued = |limit| fill_queue(&new_budget(limit, GIB, true), Urgency::Sealing).len();
    let counts: Vec<_> = (4 * GIB..=16 * GIB).step_by(64 << 20).map(queued).collect();
    assert!(counts[0] >= 4 && counts.is_sorted(), "{counts:?}");
}

#[test]
fn an_upload_is_in_a_posts_way_only_if_its_memory_would_be_enough() {
    let budget = new_budget(16 * GIB, 0, false);
    let _arriving = budget.reserve_for_request(Urgency::Sealing, 2 * GIB).now_or_never().unwrap().unwrap();
    let _running = budget.reserve(rank(PoRep, Normal), 4 * GIB, "it").now_or_never().unwrap().unwrap();
    let is_in_the_way = |kind, gib| {
        let mut work = Box::pin(budget.reserve(rank(kind, Normal), gib * GIB, "it"));
        assert!(work.as_mut().now_or_never().is_none());
        budget.is_post_behind_sealing_uploads()
    };
    assert!(is_in_the_way(WindowPoSt, 11) && !is_in_the_way(WindowPoSt, 13) && !is_in_the_way(PoRep, 11));
}
