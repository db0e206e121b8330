//! Prepared files that arrive, go and prove damaged while two devices work.

use super::fake::Mishap::*;
use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind::PoRep;
use crate::groth16::Basis::{self, *};

struct Rig {
    engine: Arc<Engine>,
    cards: [Fake; 2],
    files: Arc<FakeFiles>,
}

impl Rig {
    fn new(prepared: Option<(u32, bool)>) -> Self {
        let (cards, files) = ([80, 24].map(Fake::new), Arc::<FakeFiles>::default());
        files.folder().prepared = prepared;
        Self { engine: start_on(files.clone(), settings(), cards.iter().map(spec).collect()), cards, files }
    }

    /// Starts a job, and waits until one card is stalled in its quotient and the other has done all the rest.
    async fn half_way(&self) -> String {
        self.engine.preload(circuit(PoRep)).await.unwrap();
        self.cards.iter().for_each(|card| card.state().mishaps.push_back(Stall));
        let job = self.engine.submit("", request(PoRep, 1)).unwrap().job_id;
        until(&self.engine, |_| self.finished().len() == 4 && self.cards.iter().any(|card| card.state().stalls)).await;
        self.cards.iter().for_each(|card| card.state().mishaps.clear());
        job
    }

    async fn go_on(&self, job: &str) {
        self.cards.iter().for_each(|card| card.state().stalls = false);
        proved(&self.engine, job).await;
    }

    fn finished(&self) -> Vec<Basis> {
        self.cards.iter().flat_map(|card| card.state().finished.clone()).map(|(basis, _)| basis).collect()
    }

    fn tasks_in(&self, basis: Basis) -> usize {
        self.finished().into_iter().filter(|&it| it == basis).count()
    }

    fn refusal(&self) -> String {
        self.engine.status().prepared_errors.into_values().collect()
    }

    fn faults(&self) -> u64 {
        self.engine.status().devices.iter().map(|device| device.fault_count()).sum()
    }

    async fn until_prepared_is(&self, expected: bool) {
        until(&self.engine, |status| status.circuits[0].prepared == expected).await;
    }
}

#[tokio::test]
async fn a_file_that_arrives_or_goes_in_the_middle_of_a_job_discards_its_sums() {
    for (before, after, basis) in [(None, Some((1, true)), Evaluation), (Some((1, true)), None, Coefficient)] {
        let rig = Rig::new(before);
        let job = rig.half_way().await;
        rig.files.folder().prepared = after;
        rig.until_prepared_is(after.is_some()).await;
        rig.go_on(&job).await;
        // A sum of the old basis would have spoilt the proof, and caused a retry.
        assert_eq!((rig.tasks_in(basis), rig.engine.status().retries, rig.faults()), (5, 0, 0), "{basis:?}");
        until(&rig.engine, |status| status.circuits[0].devices == 2).await;
        assert!(rig.cards.iter().all(|card| card.state().provers.len() == 1));
    }
}

#[tokio::test]
async fn damage_that_one_device_meets_in_the_middle_of_a_job_moves_both_to_the_params() {
    let rig = Rig::new(Some((1, true)));
    let job = rig.half_way().await;
    rig.cards.iter().find(|card| !card.state().stalls).unwrap().state().mishaps.push_back(BadSegment);
    let second = rig.engine.submit("", request(PoRep, 2)).unwrap().job_id;
    rig.until_prepared_is(false).await;
    rig.go_on(&job).await;
    proved(&rig.engine, &second).await;
    assert_eq!((rig.tasks_in(Coefficient), rig.engine.status().retries, rig.faults()), (10, 0, 0));
    assert!(rig.refusal().starts_with("porep.prepared is damaged"));

    rig.files.folder().prepared = Some((2, true));
    rig.until_prepared_is(true).await;
    assert_eq!(rig.refusal(), "");
}

#[tokio::test]
async fn a_bad_file_is_named_and_no_card_is_blamed_with_or_without_the_params() {
    type Spoil = fn(&Rig, &Fake);
    let flaws: [(Spoil, &str); 3] = [
        (|rig, _| rig.files.folder().prepared = Some((1, false)), "porep.prepared is truncated"),
        (|_, card| card.state().unloadable_file = Some(Evaluation), "porep.prepared is damaged: a segment"),
        (|_, card| card.state().bad_file = Some(Evaluation), "porep.prepared is damaged: partition 0 does not verify"),
    ];
    for ((spoil, words), lacks_params) in flaws.into_iter().flat_map(|flaw| [(flaw, false), (flaw, true)]) {
        let rig = Rig::new(Some((1, true)));
        rig.files.folder().lacks_params = lacks_params;
        rig.cards.iter().for_each(|card| spoil(&rig, card));
        match rig.engine.prove("", request(PoRep, 1)).await {
            Ok(_) => assert!(!lacks_params),
            Err(error) => {
                assert!(lacks_params && error.cause == Cause::Parameters && error.message.contains(words), "{error}")
            }
        }
        assert!(rig.faults() == 0 && rig.refusal().contains(words), "{words}: {}", rig.refusal());
        rig.files.folder().prepared = None;
        until(&rig.engine, |status| status.prepared_errors.is_empty()).await;
    }
}

#[tokio::test]
async fn a_file_that_spoils_one_partition_of_four_gives_way_and_only_that_one_is_redone() {
    let (card, files) = (Fake::new(80), Arc::<FakeFiles>::default());
    files.folder().prepared = Some((1, true));
    card.state().bad_file = Some(Evaluation);
    card.state().spoils_only = Some(None);
    let engine = start_on(files, settings(), vec![spec(&card)]);
    let request = Sample::new("snap-8m".parse().unwrap(), 1).request().unwrap();
    assert_eq!(engine.prove("", request).await.unwrap().bytes.len(), 4 * 192);
    let redone = card.state().finished.iter().filter(|&&task| task == (Coefficient, "quotient")).count();
    let status = engine.status();
    assert_eq!((redone, status.devices[0].fault_count(), status.prepared_errors.len()), (1, 0, 1));
}

#[tokio::test]
async fn a_file_that_is_renamed_into_anothers_place_is_loaded_afresh() {
    let rig = Rig::new(Some((1, true)));
    rig.engine.preload(circuit(PoRep)).await.unwrap();
    rig.files.folder().prepared = Some((2, true));
    until(&rig.engine, |_| rig.cards.iter().all(|card| card.state().loads.len() == 2)).await;
    rig.engine.prove("", request(PoRep, 1)).await.unwrap();
    assert_eq!(rig.tasks_in(Evaluation), 5);
}
