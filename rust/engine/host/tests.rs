//! The plan's promises for circuits of their real sizes, and how the cache yields.

use std::collections::BTreeMap;

use futures::FutureExt;
use rand::Rng;
use rand::seq::IteratorRandom;

use super::*;
use crate::engine::policy::Policy;
use crate::engine::settings::Settings;
use crate::engine::tests::fake_card::{FakeCard, GIB};
use crate::engine::tests::spec;
use crate::filecoin::Kind::{self, *};
use crate::filecoin::{CircuitId, ParamCache, SectorSize, Statement};

const MIB: u64 = 1 << 20;

fn large(kind: Kind) -> CircuitId {
    CircuitId { kind, size: SectorSize::GiB32 }
}

fn settings(budget: u64) -> Settings {
    Settings { backup_threads: 16, ..Settings::new(ParamCache::with_any_keys(""), budget) }
}

fn card(vram: u64) -> Capacity {
    Capacity { kinds: Kind::ALL.into(), vram: Some(vram), most_vram: vram + 2 * GIB }
}

fn plan(budget: u64, vram: &[u64], circuits: &[CircuitId]) -> MemoryPlan {
    let cards: Vec<_> = vram.iter().map(|&vram| card(vram)).collect();
    MemoryPlan::new(&settings(budget), &cards, &circuits.iter().map(|&id| (id, Footprint::of(id))).collect())
}

fn reading_bytes(id: CircuitId) -> u64 {
    Statement::reading_bytes(Footprint::of(id).request as usize)
}

/// Random hosts, each with a budget, cards and circuits.
fn hosts() -> impl Iterator<Item = (u64, Vec<u64>, Vec<CircuitId>)> {
    let mut rng = crate::testing::rng(0);
    (0..3000).map(move |_| {
        let vram = (0..rng.gen_range(1..5)).map(|_| rng.gen_range(3 * GIB..16 * GIB)).collect();
        let count = rng.gen_range(1..9);
        (rng.gen_range(64 * MIB..32 * GIB), vram, CircuitId::all().choose_multiple(&mut rng, count))
    })
}

#[test]
fn all_quotas_fit_the_budget_together_and_the_posts_get_theirs_first() {
    for (budget, vram, circuits) in hosts() {
        let plan = plan(budget, &vram, &circuits);
        let shares =
            plan.shares.iter().map(|(&id, it)| it.loaded_bytes + it.permits as u64 * Footprint::of(id).batch());
        let total: u64 = shares.chain(plan.requests.values().copied()).chain(plan.spills.iter().copied()).sum();
        assert!(total + settings(budget).cache_floor() <= budget, "{budget} {plan:?}");
        assert_eq!(plan.shares.len() + plan.refusals.len(), circuits.len());
        for &id in plan.shares.keys() {
            assert_eq!(plan.require_room_for_request(id.kind, reading_bytes(id)), Ok(()));
            let mut short_of_ram = plan.refusals.iter().filter(|(_, error)| !error.message.contains("VRAM"));
            assert!(short_of_ram.all(|(other, _)| Policy::of(other.kind).urgency >= Policy::of(id.kind).urgency));
        }
    }
}

#[test]
fn more_ram_or_vram_never_admits_less() {
    let mut rng = crate::testing::rng(1);
    let assert_no_less = |less: &MemoryPlan, more: &MemoryPlan| {
        let has_permits =
            |(id, share): (_, &plan::Share)| more.shares.get(id).is_some_and(|it| it.permits >= share.permits);
        let has_requests = |kind| more.request_quota(kind) >= less.request_quota(kind);
        assert!(less.shares.iter().all(has_permits) && Kind::ALL.into_iter().all(has_requests), "{less:?} {more:?}");
    };
    for (budget, mut vram, circuits) in hosts() {
        let less = plan(budget, &vram, &circuits);
        assert_no_less(&less, &plan(budget + rng.gen_range(0..GIB), &vram, &circuits));
        *vram.iter_mut().choose(&mut rng).unwrap() += rng.gen_range(0..8 * GIB);
        assert_no_less(&less, &plan(budget, &vram, &circuits));
    }
    // The cache's floor doubles at a budget of 9 GiB.
    let around = (8700..9400).map(|mib| plan(mib * MIB, &[5 * GIB], &Kind::ALL.map(large))).collect::<Vec<_>>();
    around.windows(2).for_each(|pair| assert_no_less(&pair[0], &pair[1]));
}

#[test]
fn fifteen_gib_prove_every_kind_on_the_smallest_card_and_sixteen_keep_a_spill_and_a_shared_pass_on_24_gb() {
    let small = plan(15 * GIB * 3 / 4, &[5 * GIB], &Kind::ALL.map(large));
    assert!(small.refusals.is_empty() && small.has_spill(0, &Footprint::of(large(WindowPoSt))), "{small:?}");
    let usual = plan(12 * GIB, &[19 * GIB], &Kind::ALL.map(large));
    assert!(usual.permits(large(PoRep)) >= 3 && usual.has_spill(0, &Footprint::of(large(WindowPoSt))), "{usual:?}");
}

#[test]
fn many_small_cards_need_one_spill_and_a_host_that_is_too_small_is_told_the_numbers() {
    let crowded = plan(12 * GIB, &[5 * GIB; 8], &Kind::ALL.map(large));
    assert!(crowded.refusals.is_empty() && crowded.spills.iter().filter(|&&spill| spill > 0).count() == 1);
    let error = plan(3 * GIB, &[19 * GIB], &Kind::ALL.map(large)).require(large(Snap)).unwrap_err();
    assert!(error.is_lasting && error.message.contains("of RAM with winning-32g, wpost-32g, porep-32g"), "{error}");
    assert!(error.message.ends_with("is 3072"), "{error}");
    let needed: u64 = error.message.split(' ').nth(2).unwrap().parse().unwrap();
    let fits = |mib| plan(mib * MIB, &[19 * GIB], &Kind::ALL.map(large)).refusals.is_empty();
    assert!(fits(needed) && !fits(needed - 2), "{error}");
}

fn budget_for_all_kinds(bytes: u64) -> std::sync::Arc<Budget> {
    let budget = Budget::new(&settings(bytes), &[spec(&FakeCard::new(24))]);
    budget.plan_for_device(0, card(19 * GIB));
    Kind::ALL.map(large).into_iter().for_each(|id| budget.plan_for_circuit(id, Footprint::of(id)));
    budget
}

#[test]
fn a_request_waits_only_for_earlier_ones_of_its_own_kind_and_never_takes_more_than_half() {
    for mib in [8800, 9000, 12288] {
        let budget = budget_for_all_kinds(mib * MIB);
        let take =
            |kind| budget.reserve_for_request(kind, reading_bytes(large(kind))).now_or_never().map(Result::unwrap);
        let mut held: BTreeMap<_, Vec<_>> =
            Kind::ALL.map(|kind| (kind, std::iter::from_fn(|| take(kind)).collect())).into();
        assert!(held.values().all(|requests| requests.len() >= 2) && budget.reserved() <= budget.limit());
        held.remove(&PoRep);
        assert!(take(WindowPoSt).is_none() && take(PoRep).is_some());
        let too_large = budget.reserve_for_request(PoRep, budget.plan().request_quota(PoRep) / 2 + 1);
        assert!(too_large.now_or_never().unwrap().is_err_and(|error| error.message.contains("memory.total_budget")));
    }
}

#[test]
fn the_cache_yields_to_work_stays_out_of_its_way_and_never_delays_a_first_post() {
    let budget = budget_for_all_kinds(12 * GIB);
    let mut buffers: Vec<_> = std::iter::from_fn(|| budget.grow_cache(96 * MIB)).collect();
    assert!(buffers.len() as u64 * 96 * MIB > 11 * GIB);

    let mut sealing = Box::pin(budget.reserve(Holder::Batch(PoRep), GIB));
    assert!(sealing.as_mut().now_or_never().is_none() && budget.cache_excess() > 0);
    for id in [WindowPoSt, WinningPoSt].map(large) {
        let request = budget.reserve_for_request(id.kind, reading_bytes(id)).now_or_never();
        let batch = budget.reserve(Holder::Batch(id.kind), Footprint::of(id).batch()).now_or_never();
        assert!(request.is_some() && batch.is_some() && budget.reserved() <= budget.limit());
    }

    while budget.cache_excess() > 0 {
        buffers.pop();
    }
    drop(sealing.now_or_never().unwrap());
    assert!(budget.grow_cache(96 * MIB).is_none());
}
